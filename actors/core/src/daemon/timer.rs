//! Every timer that a daemon sets, except its uplink's and its lease's.

use rlaunch_wire::{AttemptId, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DaemonTimer {
    Tick,
    FirstContact,
    Leave,
    Job(AttemptId, PartTimer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PartTimer {
    Grace,
    RankGrace(Rank),
    Pulse,
}
