//! Between a front end and the head, over the control socket or by way of a daemon.
//!
//! The head opens with a frame that holds [`crate::PROTOCOL`], and a [`Greeting`]. The front end
//! sends one command, and the head ends its answer with [`Reply::Done`]. If the head dies first, or
//! the line breaks, the front end calls again with the same command, so no command may do anything twice.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::frame::Message;
use crate::host::HostSpec;
use crate::inspection::{Consumption, StackGroup};
use crate::job::{JobRequest, Signal, TerminalSize};
use crate::leftovers::LeftoverNotice;
use crate::output::Chunk;
use crate::pmix::ProcessEntry;
use crate::policy::{OnFailure, Tries};
use crate::results::LeftFiles;
use crate::survey::{Question, SurveyAnswer};
use crate::tasks::{CrewNews, Delivery, Tally};
use crate::transcript::Transcript;
use crate::transport::Transport;
use crate::{JobId, PartId, Position, Rank};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// Tells this DVM from any other that has had its name.
    pub identity: u64,
    /// How many heads it has had before this one.
    pub epoch: u32,
}

/// One call that a front end has made to a daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallerId {
    /// That of its greeting. It means nothing to any other head.
    pub epoch: u32,
    pub number: u64,
}

/// What a front end says of its call before it gives its command. A call with no such word has the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// How many calls this front end has made before. An earlier one may reach the head after a later one.
    pub number: u64,
    /// The line runs through an agent such as ssh, so it can end while the front end lives.
    pub is_relayed: bool,
    /// The job that an earlier call was told about.
    pub job: Option<JobId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Call(Call),
    Submit(Box<JobRequest>),
    /// From an output writer, the process that stands in for a detached job's front end.
    Record(JobId),
    /// About the job that this front end follows.
    Job(JobControl),
    /// Answers once the DVM has started.
    AwaitStart,
    Status,
    Events {
        follow: bool,
    },
    Cordon(Vec<String>),
    Uncordon(Vec<String>),
    Drain(Vec<String>, DrainMode, Option<(Duration, Eviction)>),
    Add(Vec<HostSpec>),
    Kill(JobId, Signal),
    /// With a random ticket, by which a new head knows a repeat.
    Signal(JobId, Signal, u64),
    Set(JobId, Vec<Setting>),
    Wait(JobId),
    /// Of one job, or of all that run.
    Processes(Option<JobId>),
    Release(JobId),
    Survey(Question),
    Shutdown {
        force: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobControl {
    /// Pass the signal on. Signals count from 1.
    Signal(u32, Signal),
    /// End the job with it. The outcome has a message if the front end has failed.
    Stop(Signal, Outcome),
    Stdin(StdinChunk),
    /// The rest of standard input cannot be read. The reason is worded as a clause.
    StdinLost(String),
    /// Answers [`Reply::OutputEnds`].
    OutputReceived(PartId),
    /// How many chunks of each part have reached the reader.
    OutputWritten(Vec<(PartId, u64)>),
    /// In its place under several heads: what has reached the disk since the last one.
    OutputSaved(Bookmark),
    /// The reader is gone or stuck.
    DiscardOutput,
    /// The files in this directory are now this job's.
    FilesReady(OsString),
    /// The output writer has written down how the job ended.
    Recorded,
    /// Send events as they happen.
    Watch,
    /// The user's terminal has this size now.
    Resize(TerminalSize),
    /// For one of a task list's runners.
    Batch(PartId, Delivery),
    /// Tasks fail there at once with this exit code, and not elsewhere.
    SetAside(Position, u8),
    Tally(Tally),
    /// All tasks of the list have ended.
    Finish(Outcome),
}

/// How far a detached job's files have come, so that a writer on another machine can go on from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Marks the directory that it is about, since each machine may have its own of that name.
    pub token: u64,
    pub chunks: BTreeMap<PartId, u64>,
    pub lengths: BTreeMap<OsString, u64>,
}

/// Answers [`Reply::StdinWanted`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StdinChunk {
    pub number: u64,
    /// Empty at the end of the input.
    pub bytes: Bytes,
    /// For a terminal, which is never replayed: the chunk at which a restarted rank begins.
    pub typed_from: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setting {
    OnFailure(OnFailure),
    MaxRestarts(Tries),
}

/// How a drain stops the ranks that it will not wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    pub signal: Signal,
    /// `None` means each job's own.
    pub grace: Option<Duration>,
    /// Even if that ends a job.
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainMode {
    Wait,
    NoWait,
    DryRun,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// How far start-up has come, until a `None` says that it is over.
    Progress(Option<String>),
    /// Something that the user should read.
    Note(String),
    Leftovers(LeftoverNotice),
    /// The first answer to [`Request::Record`].
    Transcript {
        transcript: Transcript,
        umask: u32,
        /// The DVM ends with this job, and cannot be asked about it afterwards.
        ends_dvm: bool,
        /// `None` with one head, whose writers outlive it.
        bookmark: Option<Bookmark>,
    },
    /// Under several heads, the leader still leads. If nothing comes for this long, look for another.
    Pulse(Duration),
    /// How long a front end that has lost its line has to call again, before its job is detached.
    TimeToReturn(Duration),
    /// How the job stands: at once, when it starts, when it gets files, and when it ends.
    Job(Box<JobStatus>),
    /// Where the next output is from, for a transcript that names hosts.
    Host(String),
    /// The rank on that host of the next output's rank, for a transcript that names those.
    LocalRank(u32),
    /// With its number. After a head's restart, some may come again.
    Output(PartId, u64, Chunk),
    /// All of this part's output has been sent. Its host keeps it until the front end confirms that.
    OutputEnds(PartId),
    /// The chunk with this number. After a broken link or a restart, that is an earlier one.
    StdinWanted(u64),
    /// The ranks that run are done with this many chunks.
    StdinConsumed(u64),
    Crews(CrewNews),
    /// At the end of a job that fetches, unless a pattern has matched nothing: all files have been
    /// stored, but for those of these hosts.
    FilesFetched {
        missing_hosts: Vec<String>,
    },
    /// The job was told to stop, so a stuck reader no longer holds up its end.
    Cancelled,
    Status(Status),
    /// Some of them.
    Processes(Vec<ProcessEntry>),
    /// With its number, from 1.
    Event(u64, Event),
    /// With the host that gave it.
    Answer(String, SurveyAnswer),
    Done(Outcome),
}

impl Message for Request {}

impl Message for Reply {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        if let Self::Output(.., chunk) = self { Some(&mut chunk.bytes) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub exit_code: u8,
    pub message: Option<String>,
}

impl Outcome {
    pub fn failure(exit_code: u8, message: impl Into<String>) -> Self {
        Self { exit_code, message: Some(message.into()) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub dvm: String,
    pub head_host: String,
    pub head_pid: u32,
    /// The hosts that hold a current copy of the ledger.
    pub heads: Vec<String>,
    /// The release of rlaunch that the DVM runs.
    pub version: String,
    pub hosts: Vec<HostStatus>,
    pub jobs: Vec<JobStatus>,
    /// Since the DVM started.
    pub event_counts: Vec<(EventKind, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostStatus {
    pub name: String,
    pub state: HostState,
    /// `None` for the head's machine, and for a host with no daemon.
    pub parent: Option<String>,
    pub slots: u32,
    pub used: u32,
    pub pid: Option<u32>,
    pub incarnation: u32,
    /// Why it is cordoned, unless the user did that.
    pub reason: Option<String>,
    /// Where its daemon's log is, on that host.
    pub log: Option<String>,
    /// How often it has lost its link to a parent within [`LINK_DROPS_WINDOW`].
    pub link_drops: u32,
    /// Of its link to its parent. `None` for a host with no daemon.
    pub transport: Option<Transport>,
}

pub const LINK_DROPS_WINDOW: Duration = Duration::from_secs(300);
/// A link that has dropped this often within that window is called unstable.
pub const UNSTABLE_LINK_DROPS: u32 = 3;

vocabulary!(HostState {
    Starting = "starting",
    Up = "up",
    Cordoned = "cordoned",
    Draining = "draining",
    Drained = "drained",
    Unreachable = "unreachable",
    Lost = "lost",
    Quarantined = "quarantined",
});

vocabulary!(JobState {
    Queued = "queued",
    Running = "running",
    Restarting = "restarting",
    Succeeded = "succeeded",
    Failed = "failed",
    Cancelled = "cancelled",
});

vocabulary!(EventKind {
    HostUp = "host_up",
    HostUnreachable = "host_unreachable",
    HostReachable = "host_reachable",
    HostLost = "host_lost",
    HostQuarantined = "host_quarantined",
    LaunchRetry = "launch_retry",
    LaunchFailed = "launch_failed",
    Rewire = "rewire",
    Cordon = "cordon",
    Uncordon = "uncordon",
    Drain = "drain",
    Drained = "drained",
    JobStarted = "job_started",
    JobSpawned = "job_spawned",
    JobDetached = "job_detached",
    JobChanged = "job_changed",
    RankFailed = "rank_failed",
    Restart = "restart",
    RestartWaiting = "restart_waiting",
    JobEnded = "job_ended",
    HeadRestarted = "head_restarted",
    JournalFailed = "journal_failed",
    JournalRestored = "journal_restored",
    LinkUnstable = "link_unstable",
    JobAbandoned = "job_abandoned",
    HeadMoved = "head_moved",
    JobResized = "job_resized",
    LeftoversStopped = "leftovers_stopped",
    FenceFailed = "fence_failed",
    HeadElected = "head_elected",
    HeadAdded = "head_added",
    HeadRemoved = "head_removed",
    HeadMissing = "head_missing",
    OutputMoved = "output_moved",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub state: JobState,
    pub command: String,
    pub size: u32,
    /// Those that were spawned, and debuggers. They are numbered after its own.
    #[serde(default)]
    pub added_ranks: u32,
    /// The highest that any rank has reached. `None` if the job has never started.
    pub attempt: Option<u32>,
    pub on_failure: OnFailure,
    pub detached: bool,
    /// Set once the files there are this job's.
    pub output_dir: Option<OsString>,
    pub exit_code: Option<u8>,
    pub cause: Option<Cause>,
    #[serde(default)]
    pub name: Option<String>,
    #[serde(default)]
    pub history: JobHistory,
    /// Under several heads: each host where its files were begun, with the directory. The last is in use.
    #[serde(default)]
    pub output_places: Vec<(String, OsString)>,
    /// For a task list.
    #[serde(default)]
    pub tasks: Option<Tally>,
    /// That of rank 0, at the last start.
    #[serde(default)]
    pub first_host: Option<String>,
    /// It is a `ctl exec`, and none of the work that the DVM is there for.
    #[serde(default)]
    pub is_exec: bool,
    /// Where files that its ranks wrote are, or may be, that have not been fetched. The outcomes
    /// that release 0.2.0 has stored lack it.
    #[serde(default)]
    pub left_files: Vec<LeftFiles>,
}

/// What has become of a job so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobHistory {
    pub submitted: Option<SystemTime>,
    pub started: Option<SystemTime>,
    pub ended: Option<SystemTime>,
    pub consumption: Consumption,
    /// Up to [`Self::FAILURES_KEPT`].
    pub failures: VecDeque<FailureEntry>,
    pub failure_count: u64,
}

impl JobHistory {
    pub const FAILURES_KEPT: usize = 100;

    /// Of one attempt the first failures matter most, and of several attempts the last.
    pub fn add_failure(&mut self, failure: FailureEntry) {
        self.failure_count += 1;
        if self.failures.len() == Self::FAILURES_KEPT {
            self.failures.pop_front_if(|oldest| oldest.attempt < failure.attempt);
        }
        if self.failures.len() < Self::FAILURES_KEPT {
            self.failures.push_back(failure);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureEntry {
    pub rank: Option<Rank>,
    pub host: Option<String>,
    pub attempt: u32,
    pub message: String,
    /// It seems to have followed from another.
    pub is_echo: bool,
}

impl JobStatus {
    /// For a job that has ended.
    pub fn outcome(&self) -> Outcome {
        let message = self.cause.as_ref().map(Cause::explain);
        Outcome { exit_code: self.exit_code.unwrap_or(crate::exit::FAILED), message }
    }
}

/// Why a job did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub message: String,
    pub rank: Option<Rank>,
    pub host: Option<String>,
    /// The last lines that the rank wrote to its stderr.
    pub stderr: Option<String>,
    /// Where the ranks were when a timeout stopped them.
    #[serde(default)]
    pub stacks: Vec<StackGroup>,
}

impl Cause {
    pub fn new(message: String) -> Self {
        Self { message, rank: None, host: None, stderr: None, stacks: Vec::new() }
    }

    pub fn explain(&self) -> String {
        let words = self
            .stderr
            .iter()
            .map(|words| format!("\nits stderr ended with:\n  {}", words.replace('\n', "\n  ")));
        self.message.clone() + &String::from_iter(words)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: SystemTime,
    pub kind: EventKind,
    pub message: String,
    pub host: Option<String>,
    pub job: Option<JobId>,
}
