//! All that the head can be waiting for, by the component that waits.

use rlaunch_wire::pmix::Caller;
use rlaunch_wire::{JobId, Position};

use super::interface::ClientId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeadTimer {
    /// Recurs several times in each link timeout, for leases, probes and whatever is repeated.
    Tick,
    Cluster(ClusterTimer),
    Job(JobId, JobTimer),
    /// A PMIx request's own time limit.
    Call(Caller),
    /// Hosts have had their time to answer this client's question.
    Survey(ClientId),
    /// A task list's front end has had its time to answer this client's question.
    ListQuestion(ClientId),
    /// The DVM's end has waited long enough for its jobs, or for its daemons.
    Shutdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClusterTimer {
    /// The end of a backoff, or of the time that a host has to come up.
    Launch(Position),
    /// A lease runs out before the next tick.
    Lease(Position),
    /// A drain has waited long enough for the host's ranks.
    Eviction(Position),
    /// A draining host's children have had their time to move.
    Drain(Position),
    /// A failed start has waited long enough for the other agents.
    StartUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobTimer {
    /// The job has run for as long as `--timeout` allows.
    Timeout,
    /// The job was called off, and has waited long enough for its hosts.
    Deadline,
    /// The end of a restart's delay, or of its wait for room.
    Restart,
    /// No client has come to take the job's output.
    OutputClient,
    /// Notes that were held back, to be folded with others, are due.
    Notes,
    /// The other ranks have outlived one that never finalized, or never joined them.
    Unfinalized,
    /// An echo has waited long enough for its cause.
    Echo,
    /// The job's ranks may have hung.
    Silence,
    /// Hosts have had their time to say where the ranks are.
    Stacks,
    /// An elastic job or a task list may take more hosts now.
    Growth,
}

impl JobTimer {
    /// For cancelling the timers of a job that has ended.
    pub const ALL: [Self; 10] = [
        Self::Timeout,
        Self::Deadline,
        Self::Restart,
        Self::OutputClient,
        Self::Notes,
        Self::Unfinalized,
        Self::Echo,
        Self::Silence,
        Self::Stacks,
        Self::Growth,
    ];
}

impl From<ClusterTimer> for HeadTimer {
    fn from(timer: ClusterTimer) -> Self {
        Self::Cluster(timer)
    }
}
