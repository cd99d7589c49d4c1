//! Every timer that a daemon sets, except its uplink's and its lease's.

use rlaunch_wire::{AttemptId, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DaemonTimer {
    Tick,
    FirstContact,
    Leave,
    /// A signal for ranks has waited long enough for Slurm to send it itself.
    HeldSignal,
    /// The ranks of a Slurm step that ends have had their grace period.
    StepEnd,
    Job(AttemptId, PartTimer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PartTimer {
    Grace,
    RankGrace(Rank),
    Pulse,
}
