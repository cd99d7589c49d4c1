//! Why ranks fail, and why jobs wait, restart and end, as data.
//!
//! Decisions are made on these values, and the ledger stores them. `wording/` puts them into
//! sentences. A `String` here is a host's name, or a text that came from another process.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::JobState;
use rlaunch_wire::inspection::{Place, StackGroup};
use rlaunch_wire::job::{ExitStatus, Signal, StartError, Stop};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::{JobId, PartId, Rank, exit};
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::head::{EvictionCause, HostLoss};

/// What has gone wrong on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub fault: Fault,
    pub host: String,
    /// The first of the ranks that it has cost, if it has cost any.
    pub rank: Option<Rank>,
    /// The role of those ranks' world.
    pub role: Role,
    /// After a hang, where all the job's ranks were.
    pub stacks: Vec<StackGroup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    Exit(Exit),
    /// A rank called `MPI_Abort`, which gives the others no grace period.
    Abort {
        code: i32,
    },
    Hang(Hang),
    /// The ranks have hung, and no one host stands out.
    Standstill(Hang),
    /// The other ranks cannot go on without this one.
    Stuck(Stuck),
    /// The program could not be started, and another try would end the same way.
    Unstartable(StartError),
    HostLost {
        loss: HostLoss,
        /// How many ranks the job had there, be they running or finished.
        ranks: u32,
        /// The path of its daemon's log.
        log: Option<String>,
    },
    /// The host is going away in good order.
    Drain {
        stop: Stop,
        cause: EvictionCause,
    },
    /// The host lacks something, so the ranks never started.
    UnfitHost {
        reason: String,
    },
}

/// A rank's end, other than by exit code 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub status: ExitStatus,
    /// From PyTorch's error file.
    pub exception: Option<String>,
    /// The rank was stopped after it had raised the exception, so `status` is not its own doing.
    pub was_stopped: bool,
    pub is_out_of_memory: bool,
}

/// What a rank did that leaves the others waiting for it in vain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stuck {
    LeftBarrier,
    RestartedAlone,
    /// With why its host has no PMIx server.
    NoPmix(String),
    SkippedInit,
    SkippedFinalize,
}

/// Ranks that have shown no sign of life.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hang {
    pub limit: HangLimit,
    pub silent: Silent,
    /// What the ranks' stacks say, unless the one silent rank is all there is to say.
    pub finding: Option<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HangLimit {
    /// `--hang-timeout`.
    EachRank(Duration),
    /// `--silence-timeout`.
    WholeJob(Duration),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Silent {
    One { rank: Rank, role: Role, host: String },
    Several { ranks: BTreeSet<Rank>, are_all: bool },
    WholeJob,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// These ranks are somewhere other than the rest.
    StandOut {
        ranks: BTreeSet<Rank>,
        hosts: BTreeSet<String>,
        place: Place,
    },
    /// These ranks have yet to call `MPI_Init`, where the `others` wait.
    NotInitialized {
        ranks: BTreeSet<Rank>,
        hosts: BTreeSet<String>,
        others: BTreeSet<Rank>,
    },
    NoneStandsOut,
}

impl Failure {
    /// `None` if the failure points to no one host.
    pub fn host_at_fault(&self) -> Option<&str> {
        match self.fault {
            Fault::Standstill(_) => None,
            _ => Some(&self.host),
        }
    }
}

impl Fault {
    /// What the job exits with, if this is what fails it.
    pub fn exit_code(&self) -> u8 {
        match self {
            // Python would have exited with this code.
            Self::Exit(Exit { was_stopped: true, .. }) => 1,
            Self::Exit(Exit { status, .. }) => match status {
                ExitStatus::Code(code) => *code,
                ExitStatus::Signal(signal) => exit::by_signal(*signal),
                ExitStatus::NotStarted(error) => error.exit_code,
            },
            Self::Abort { code: 0 } => 0,
            // Only the low byte can be returned, and an error must not turn into success.
            Self::Abort { code } => (*code as u8).max(1),
            Self::Hang(_) | Self::Standstill(_) => exit::TIMEOUT,
            Self::Unstartable(error) => error.exit_code,
            Self::Stuck(_)
            | Self::HostLost { .. }
            | Self::Drain { .. }
            | Self::UnfitHost { .. } => exit::FAILED,
        }
    }

    /// Whether the host has gone, or is going, through no doing of the ranks.
    pub fn is_host_gone(&self) -> bool {
        matches!(self, Self::HostLost { .. } | Self::Drain { .. })
    }
}

/// Why a job, or one of its ranks, starts again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grounds {
    Failure(Box<Failure>),
    /// A host was unfit before any rank had started, so the attempt keeps its number.
    FalseStart(Box<Failure>),
    /// An elastic job can have this many hosts, which is more than it has.
    Growth {
        hosts: usize,
    },
}

impl Grounds {
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failure(failure) | Self::FalseStart(failure) => Some(failure),
            Self::Growth { .. } => None,
        }
    }
}

/// Why a restart that was decided on cannot happen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// The new ranks would run beside a process of this one that cannot be killed.
    Survivor {
        rank: Rank,
        host: String,
    },
    /// The ranks have read input that only their front end could give again.
    InputIsGone,
    NoOtherHost {
        ranks: u32,
    },
    NoRoomInTime {
        ranks: u32,
        limit: Duration,
    },
}

/// Why no more of a job's standard input will come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InputLoss {
    SubmittedDetached,
    FrontEndGone,
    /// In the front end's words.
    Unreadable(String),
}

/// Why something that `--fetch` asked for has not come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FetchFailure {
    Incomplete(Vec<MissingFiles>),
    /// No host has a file for these patterns.
    Unmatched(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissingFiles {
    pub host: String,
    /// The files that it could not read. Empty if it never finished sending.
    pub unreadable: Vec<String>,
}

/// Why a task list runs no more tasks on a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exclusion {
    /// Executors have failed there too often, and last in this way.
    ExecutorFails(Box<Failure>),
    TasksFail {
        host: String,
        exit_code: u8,
    },
}

/// What a job waits for before it can start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaited {
    JobsAhead(usize),
    EarlierRestart,
    Slots,
    /// A task list makes do with one.
    AnySlot,
    /// This job still has tasks of a list that is being resumed.
    EarlierRun(JobId),
}

/// Why hosts that a job had cordoned are in use again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clearance {
    FailureFollowedRank(Rank),
    FailsElsewhereToo,
    NoRoomElsewhere,
    JobFailedAnyway(JobId),
}

/// Why a job does not succeed, with all that has come to light about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub reason: Reason,
    /// The last lines that the blamed rank wrote to its stderr.
    pub stderr: Option<String>,
    /// Where the ranks were when `--timeout` stopped them.
    pub stacks: Vec<StackGroup>,
    /// If a rank could not be started, the further hosts where that failed in the same way.
    pub also_on: Vec<String>,
    /// For a job that reports each host, those that it had not finished on.
    pub unfinished_hosts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    Failure(Box<Blame>),
    CannotRestart {
        grounds: Grounds,
        obstacle: Obstacle,
    },
    TimedOut {
        limit: Duration,
    },
    /// In the words of the placement error.
    Unplaceable {
        why: String,
        have_hosts_left: bool,
    },
    /// A file that the job preloads could not be read, in its reader's words.
    PreloadFailed(String),
    InputLost(InputLoss),
    /// The host was lost with the last output of these ranks, which had finished.
    OutputLost {
        host: String,
        ranks: BTreeSet<Rank>,
    },
    FetchFailed(FetchFailure),
    /// A task list has excluded every host that it could use. Never empty.
    NoUsableHost(Vec<Exclusion>),
    NoHostInTime {
        limit: Duration,
    },
    /// The front end has failed, or tells that tasks have.
    FrontEndFailed {
        exit_code: u8,
        message: String,
    },
    /// The front end has had this signal.
    Interrupted {
        signal: Signal,
        exit_code: u8,
    },
    /// By `rlaunch ctl kill`.
    Killed {
        job: JobId,
        signal: Signal,
    },
    FrontEndGone,
    /// A task list's front end is gone.
    ListLost,
    /// With the DVM's own reason.
    DvmEnds(String),
    /// The head has tried a transition that the job's phase does not allow, which is a bug.
    IllegalTransition,
}

/// The failure that a job's end is put down to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    pub failure: Failure,
    pub part: PartId,
    /// It seems to have followed from another failure, which would take its place.
    pub is_echo: bool,
    /// `None` if it is no doing of the ranks.
    pub began: Option<Time>,
}

/// What comes to light once a job has its verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Evidence {
    Stderr(String),
    Stacks(Vec<StackGroup>),
    AlsoUnstartableOn(String),
}

impl From<Reason> for Verdict {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            stderr: None,
            stacks: Vec::new(),
            also_on: Vec::new(),
            unfinished_hosts: Vec::new(),
        }
    }
}

impl Verdict {
    pub fn add(&mut self, evidence: Evidence) {
        match evidence {
            Evidence::Stderr(tail) => self.stderr = Some(tail),
            Evidence::Stacks(groups) => self.stacks = groups,
            Evidence::AlsoUnstartableOn(host) => self.also_on.push(host),
        }
    }

    pub fn blame(&self) -> Option<&Blame> {
        match &self.reason {
            Reason::Failure(blame) => Some(blame),
            _ => None,
        }
    }

    pub fn state(&self) -> JobState {
        match self.reason {
            Reason::Interrupted { .. }
            | Reason::Killed { .. }
            | Reason::FrontEndGone
            | Reason::ListLost
            | Reason::DvmEnds(_) => JobState::Cancelled,
            _ => JobState::Failed,
        }
    }

    pub fn exit_code(&self) -> u8 {
        match &self.reason {
            Reason::Failure(blame) => blame.failure.fault.exit_code(),
            Reason::TimedOut { .. } => exit::TIMEOUT,
            Reason::Unplaceable { .. } => exit::USAGE,
            Reason::NoUsableHost(exclusions) => match exclusions.first() {
                Some(Exclusion::ExecutorFails(failure)) => failure.fault.exit_code(),
                Some(Exclusion::TasksFail { .. }) | None => exit::FAILED,
            },
            Reason::FrontEndFailed { exit_code, .. } | Reason::Interrupted { exit_code, .. } => {
                *exit_code
            }
            Reason::Killed { signal, .. } => exit::by_signal(*signal),
            Reason::CannotRestart { .. }
            | Reason::PreloadFailed(_)
            | Reason::InputLost(_)
            | Reason::OutputLost { .. }
            | Reason::FetchFailed(_)
            | Reason::NoHostInTime { .. }
            | Reason::FrontEndGone
            | Reason::ListLost
            | Reason::DvmEnds(_)
            | Reason::IllegalTransition => exit::FAILED,
        }
    }
}
