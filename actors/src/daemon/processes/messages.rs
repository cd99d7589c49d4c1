//! What the `Processes` actor is asked to do, and what it reports.

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use actix::{Message, Recipient};
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::job::{Environment, ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{AttemptId, Rank};
use tokio::sync::oneshot;

use super::program::RankResources;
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
    /// No rank starts before [`Self::Prepared`].
    AddJob {
        spec: Arc<JobSpec>,
        share: Share,
        gateway_port: io::Result<u16>,
        events: Recipient<ProcessEvent>,
    },
    /// For a task list, whose executor starts the tasks. It needs only the last sweep from here.
    AddList { spec: Arc<JobSpec>, events: Recipient<ProcessEvent> },
    /// The host is ready for the job's ranks, or cannot be made so.
    Prepared { attempt: AttemptId, result: Result<Box<RankResources>, StartError> },
    /// The PMIx server has made these variables for each rank.
    FabricReady { attempt: AttemptId, variables: Vec<(Rank, Environment)> },
    /// Starts the job's PMIx server.
    StartServer {
        attempt: AttemptId,
        /// The server's end of the socket to its gateway.
        socket: OwnedFd,
        on_end: Recipient<ServerEnded>,
    },
    /// The command must lead a process group.
    StartHelper { command: Box<Command>, on_exit: ExitReport },
    /// Kills the helpers whose exit nobody waits for any more.
    EndAbandonedHelpers,
    /// Writes the lines that wait for the host's log, on this thread since a disk may be slow.
    FlushLog { after: Duration },
    /// These ranks, or all, are no longer to be stopped for a debugger.
    Release { attempt: AttemptId, ranks: Option<Vec<Rank>> },
    /// A signal that is no order to stop.
    Signal { attempt: AttemptId, signal: Signal },
    /// Starts no more ranks, and signals those that run. Any signal but SIGKILL begins their grace period.
    Stop { attempt: AttemptId, signal: Signal },
    /// As [`Self::Stop`], for ranks that have had this signal already.
    BeginGrace { attempt: AttemptId, signal: Signal },
    /// As [`Self::Stop`], for one rank.
    StopRank { attempt: AttemptId, rank: Rank, signal: Signal },
    /// Nothing holds the output of this rank, which lingers, any more.
    OutputClosed { attempt: AttemptId, rank: Rank },
    /// [`ProcessEvent::Swept`] answers, once nothing is left of these ranks, which have exited.
    Sweep { attempt: AttemptId, scope: Scope },
    /// Kills all of the daemon's descendants, before it exits.
    EndEverything,
}

#[derive(Message)]
#[rtype(result = "()")]
pub enum ProcessEvent {
    Spawned {
        rank: Rank,
        pipes: Pipes,
    },
    /// The rank's first process has exited, and [`Self::Reaped`] waits for others that it has left.
    Lingers(Rank),
    /// The rank has ended, or will never start.
    Reaped {
        rank: Rank,
        status: ExitStatus,
    },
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
