//! Between a front end and the head, over the control socket.
//!
//! The head opens with a frame that holds [`crate::PROTOCOL`]. The front end sends one command,
//! and the head ends its answer with [`Reply::Done`].

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::host::HostSpec;
use crate::job::{Chunk, JobRequest, Signal};
use crate::{JobId, Rank};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Submit(Box<JobRequest>),
    /// About the job that this front end submitted.
    Job(JobControl),
    /// Answers once the DVM has started.
    AwaitStart,
    Status,
    Events {
        follow: bool,
    },
    Cordon(Vec<String>),
    Uncordon(Vec<String>),
    Drain(Vec<String>, DrainMode),
    Add(Vec<HostSpec>),
    Kill(JobId, Signal),
    Shutdown {
        force: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobControl {
    /// Pass the signal on.
    Signal(Signal),
    /// End the job with it.
    Stop(Signal),
    /// Answers one [`Reply::StdinWanted`]. Empty at the end of the input.
    Stdin(Bytes),
    /// This many more chunks have reached the reader.
    OutputWritten(u32),
    /// The reader is gone or stuck.
    DiscardOutput,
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
    /// The job has its slots, and this many ranks.
    Placed(u32),
    Output(Chunk),
    StdinWanted,
    /// The job was told to stop, so a stuck reader no longer holds up its end.
    Cancelled,
    Status(Status),
    Event(Event),
    Done(Outcome),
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
    pub hosts: Vec<HostStatus>,
    pub jobs: Vec<JobStatus>,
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
}

/// Defines an enum whose variants have the fixed names that users and their scripts see.
macro_rules! vocabulary {
    ($name:ident { $($variant:ident = $word:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $($variant),* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),* })
            }
        }
    };
}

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
    JobEnded = "job_ended",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub state: JobState,
    pub command: String,
    pub size: u32,
    pub exit_code: Option<u8>,
    pub cause: Option<Cause>,
}

/// Why a job did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub message: String,
    pub rank: Option<Rank>,
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: SystemTime,
    pub kind: EventKind,
    pub message: String,
    pub host: Option<String>,
    pub job: Option<JobId>,
}
