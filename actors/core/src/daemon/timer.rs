//! Every timer that a daemon sets, except its uplink's and its lease's.

use rlaunch_wire::{AttemptId, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DaemonTimer {
    Tick,
    /// A new daemon has reached no parent in its time.
    FirstContact,
    /// A daemon that is on its way out has waited long enough.
    Leave,
    /// A signal for ranks has waited long enough for Slurm to send it itself.
    HeldSignal,
    /// The ranks of a Slurm step that ends have had their grace period.
    StepEnd,
    Part(AttemptId, PartTimer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PartTimer {
    /// The ranks have had their time to stop.
    Grace,
    /// So has one rank that is being cleared.
    RankGrace(Rank),
    /// It is time to ask which ranks have shown life.
    Pulse,
}
