//! What the head's components tell each other. Each enum has one sender, and all hear every event.
//!
//! An event is handled a moment after it was sent, so what it names may have left the ledger.

use std::time::Duration;

use rlaunch_wire::client::{Eviction, JobStatus, Reply};
use rlaunch_wire::pmix::WorldRank;
use rlaunch_wire::{AttemptId, JobId, PartId, Position};

use super::cluster::causes::{EvictionCause, FenceError, HostLoss};
use super::ledger::{Culprit, LedgerEvent};
use crate::cause::{Awaited, Failure, Reason, Stuck};

#[derive(Debug)]
pub enum HeadEvent {
    /// With how long the head itself was not running.
    Tick(Duration),
    Dvm(DvmEvent),
    Ledger(LedgerEvent),
    Host(Position, HostEvent),
    /// From the replicas: this machine no longer has one.
    ReplicaLeft(Position),
    /// From the replicas: this machine's has become the last, so it cannot leave after all.
    ReplicaStays(Position),
    Queue(JobId, QueueEvent),
    Job(JobId, JobEvent),
    Pmi(JobId, PmiEvent),
}

/// The DVM's life, in order.
#[derive(Debug)]
pub enum DvmEvent {
    Started,
    /// Its jobs are to end, for this reason.
    Ending(String),
    /// Some jobs have not ended, and are waited for no longer.
    Overdue,
    /// Its daemons have been told to leave.
    Closing,
    /// The head is about to exit.
    Closed,
}

/// From the cluster.
#[derive(Debug)]
pub enum HostEvent {
    /// Its state or its slots are not what they were.
    Changed,
    /// Its daemon has renewed its lease, which is the cue to repeat what it has not answered.
    Renewed,
    /// Its daemon's renewals are late.
    Quiet,
    /// Its daemon has a new parent, or one child fewer.
    Rewired,
    /// Its daemon has been written off, and no rank runs there any more.
    Lost(HostLoss),
    /// A drain wants its ranks stopped.
    Evicted {
        eviction: Eviction,
        cause: EvictionCause,
    },
    FenceFailed(FenceError),
    /// No more is done to start a daemon there.
    LaunchFailed,
    AgentEnded,
}

/// From the scheduler.
#[derive(Debug)]
pub enum QueueEvent {
    /// The ledger has the job's first start.
    Placed,
    Waiting(Awaited),
    /// The job would not fit even if nothing else ran.
    Unplaceable(Reason),
}

/// From the jobs.
#[derive(Debug)]
pub enum JobEvent {
    WorldLaunched(AttemptId),
    PartStarted(PartId),
    /// One of the job's own ranks is gone, having entered this many PMI barriers.
    RankLeft {
        culprit: Culprit,
        barriers: u32,
    },
    /// Under ULFM, these ranks have failed and the others must hear of it.
    RanksFailed(Vec<WorldRank>),
    /// The job's policy is to go on without some ranks.
    RanksWrittenOff(Box<WriteOff>),
    /// None of the part's ranks runs any more.
    PartIdle(PartId),
    PartEnded(PartId),
    /// The host lacks what the job needs, or keeps failing it. With the reason.
    HostUnfit {
        host: Position,
        reason: String,
    },
    /// The trouble was the job's own after all. With the reason.
    HostCleared {
        host: Position,
        reason: String,
    },
    /// For those who wait for the job.
    News(Box<Reply>),
    Ended(Box<JobStatus>),
}

/// Ranks that a job does without.
#[derive(Debug)]
pub struct WriteOff {
    pub host: Position,
    pub failure: Failure,
    pub weight: Weight,
}

/// What a failure means for the result of a job that goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// The job will fail, and this is why.
    Verdict,
    /// The job has its verdict already.
    Secondary,
    /// Under ULFM, the job can still succeed.
    Tolerated,
}

/// From PMI and PMIx.
#[derive(Debug)]
pub enum PmiEvent {
    /// The job's ranks cannot go on together, because of this one.
    Stuck { culprit: Culprit, how: Stuck },
    /// A rank has connected to a PMIx server, so all the others of its world must too.
    WorldServed,
    /// The ledger has this new world, which is yet to be launched.
    Spawned(AttemptId),
    /// The time that the caller has allowed for this world's start is up.
    SpawnTimedOut(AttemptId),
    /// In the words of the scheduler or of a PMIx server.
    SpawnRefused(String),
}
