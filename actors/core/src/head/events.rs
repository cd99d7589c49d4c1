//! What the head's components tell each other. Each enum has one sender, and all hear every event.
//!
//! An event is handled a moment after it was sent, so what it names may have left the ledger.

use std::time::Duration;

use rlaunch_wire::client::{Eviction, JobStatus, Reply};
use rlaunch_wire::pmix::WorldRank;
use rlaunch_wire::{AttemptId, JobId, PartId, Position};

use super::ledger::{Culprit, LedgerEvent};

#[derive(Debug)]
pub enum HeadEvent {
    /// With how long the head itself was not running.
    Tick(Duration),
    Dvm(DvmEvent),
    Ledger(LedgerEvent),
    Host(Position, HostEvent),
    /// From the replicas: this machine no longer has one.
    ReplicaLeft(Position),
    /// From them too: this machine's has become the last, so it cannot leave after all.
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
    /// Some have not, and are waited for no longer.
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
    Lost {
        reason: String,
        /// Only the daemon has died, and the host is up.
        is_crash: bool,
    },
    /// A drain wants its ranks stopped. The words go at the end of what their jobs are told.
    Evicted(Eviction, &'static str),
    /// The fence command has failed, in these words.
    FenceFailed(String),
    /// No more is done to start a daemon there.
    LaunchFailed,
    AgentEnded,
}

/// From the scheduler.
#[derive(Debug)]
pub enum QueueEvent {
    /// The ledger has the job's first start.
    Placed,
    /// With what it waits for.
    Waiting(String),
    /// It would not fit even if nothing else ran.
    Unplaceable(String),
}

/// From the jobs.
#[derive(Debug)]
pub enum JobEvent {
    WorldLaunched(AttemptId),
    PartStarted(PartId),
    /// One of the job's own ranks is gone, having entered this many PMI barriers.
    RankLeft(Culprit, u32),
    /// Under ULFM, these ranks have failed and the others must hear of it.
    RanksFailed(Vec<WorldRank>),
    /// The job's policy is to go on without some ranks.
    RanksWrittenOff {
        host: Position,
        headline: String,
        is_verdict: bool,
    },
    /// None of its ranks runs any more.
    PartIdle(PartId),
    PartEnded(PartId),
    /// The host lacks what the job needs, or keeps failing it. With the reason.
    HostUnfit(Position, String),
    /// The trouble was the job's own after all. With the reason.
    HostAcquitted(Position, String),
    /// For those who wait for the job.
    News(Box<Reply>),
    Ended(Box<JobStatus>),
}

/// From PMI and PMIx.
#[derive(Debug)]
pub enum PmiEvent {
    /// The job's ranks cannot go on together. The words say what this one did.
    Stuck(Culprit, String),
    /// A rank has connected to a PMIx server, so all the others of its world must too.
    WorldServed,
    /// The ledger has this new world, which is yet to be launched.
    Spawned(AttemptId),
    /// The time that the caller has allowed for this world's start is up.
    SpawnTimedOut(AttemptId),
    SpawnRefused(String),
}
