//! Every timer that a daemon sets, except its uplink's and its lease's.

use rlaunch_wire::{AttemptId, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Tick,
    FirstContact,
    Leave,
    Job(AttemptId, JobTimer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum JobTimer {
    Grace,
    RankGrace(Rank),
    Pulse,
}
