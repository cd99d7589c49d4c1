//! All that the head can be waiting for, by the component that waits.

use rlaunch_wire::pmix::Caller;
use rlaunch_wire::{JobId, Position};

use super::interface::ClientId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeadTimer {
    Tick,
    Cluster(ClusterTimer),
    Job(JobId, JobTimer),
    /// A PMIx request's own time limit.
    Call(Caller),
    /// Hosts have had their time to answer this client's question.
    Survey(ClientId),
    Shutdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClusterTimer {
    /// The end of a backoff, or of the time that a host has to come up.
    Launch(Position),
    /// A lease runs out before the next tick.
    Lease(Position),
    Eviction(Position),
    /// A draining host's children have had their time to move.
    Drain(Position),
    /// A failed start has waited long enough for the other agents.
    StartUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobTimer {
    Timeout,
    /// The job was called off, and has waited long enough for its hosts.
    Deadline,
    /// The end of a restart's delay, or of its wait for room.
    Restart,
    /// No client has come to take the job's output.
    OutputClient,
    Notes,
    /// The other ranks have outlived one that never finalized, or never joined them.
    Unfinalized,
    /// An echo has waited long enough for its cause.
    Echo,
    Silence,
    /// Hosts have had their time to say where the ranks are.
    Inquest,
    Growth,
}

impl JobTimer {
    pub const ALL: [Self; 10] = [
        Self::Timeout,
        Self::Deadline,
        Self::Restart,
        Self::OutputClient,
        Self::Notes,
        Self::Unfinalized,
        Self::Echo,
        Self::Silence,
        Self::Inquest,
        Self::Growth,
    ];
}

impl From<ClusterTimer> for HeadTimer {
    fn from(timer: ClusterTimer) -> Self {
        Self::Cluster(timer)
    }
}
