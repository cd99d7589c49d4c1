//! What the `Processes` actor is asked to do, and what it reports.

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::Arc;

use actix::{Message, Recipient};
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::job::{Environment, ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{AttemptId, Rank};
use tokio::sync::oneshot;

use super::program::{Programs, RankResources};
use super::spawn::Pipes;

/// Stands for the rank of a process that cannot be traced to one.
pub(super) const NO_RANK: Rank = Rank::MAX;

pub(super) type ExitReport = oneshot::Sender<io::Result<ExitStatus>>;

/// One rank's processes, or all of a job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Rank(Rank),
    Job,
}

impl Scope {
    pub fn ranks(self) -> RangeInclusive<Rank> {
        match self {
            Self::Rank(rank) => rank..=rank,
            Self::Job => 0..=NO_RANK,
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub enum ProcessRequest {
    /// With the port of the job's gateway. No rank starts before [`Self::Prepared`].
    AddJob(Arc<JobSpec>, Share, io::Result<u16>, Recipient<ProcessEvent>),
    Prepared(AttemptId, Result<Box<(RankResources, Programs)>, StartError>),
    /// With the variables that the PMIx server has made for each rank.
    FabricReady(AttemptId, Vec<(Rank, Environment)>),
    /// With the PMIx server's end of the socket to its gateway.
    StartServer(AttemptId, OwnedFd, Recipient<ServerEnded>),
    /// The command must lead a process group.
    StartHelper(Box<Command>, ExitReport),
    /// Kills the helpers whose exit nobody waits for any more.
    EndAbandonedHelpers,
    /// Writes to the host's log, on this thread since a disk may be slow.
    Log(String),
    /// These ranks, or all, are no longer to be stopped for a debugger.
    Release(AttemptId, Option<Vec<Rank>>),
    Signal(AttemptId, Signal),
    Stop(AttemptId, Signal),
    /// As [`Self::Stop`], for ranks that have had this signal already.
    BeginGrace(AttemptId, Signal),
    StopRank(AttemptId, Rank, Signal),
    /// Nothing holds the output of this rank, which lingers, any more.
    OutputClosed(AttemptId, Rank),
    /// [`ProcessEvent::Swept`] answers, once nothing is left of these ranks, which have exited.
    Sweep(AttemptId, Scope),
    EndEverything,
}

#[derive(Message)]
#[rtype(result = "()")]
pub enum ProcessEvent {
    Spawned(Rank, Pipes),
    /// Its first process has exited, and [`Self::Reaped`] waits for others that it has left.
    Lingers(Rank),
    /// Also for a rank that never started.
    Reaped(Rank, ExitStatus),
    Swept(Scope),
    /// For the daemon. It goes by way of the job, so that it keeps its place among the other events.
    Report(JobInput),
}

/// Why a job has no PMIx server.
#[derive(Message)]
#[rtype(result = "()")]
pub enum ServerEnded {
    NotStarted(String),
    /// This may overtake the server's last messages.
    Exited(String),
}
