//! What a front end asks of the head.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Call, Outcome};
use crate::frame::Message;
use crate::host::HostSpec;
use crate::job::{JobRequest, Signal, TerminalSize};
use crate::policy::{OnFailure, Tries};
use crate::survey::Question;
use crate::tasks::{Delivery, Holding, ListAnswer, ListQuestion, Resources, Tally};
use crate::{JobId, PartId, Position};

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
    Drain {
        hosts: Vec<String>,
        mode: DrainMode,
        deadline: Option<(Duration, Eviction)>,
    },
    Add(Vec<HostSpec>),
    Kill {
        job: JobId,
        signal: Signal,
    },
    Signal {
        job: JobId,
        signal: Signal,
        /// Random. A new head knows a repeat by it.
        ticket: u64,
    },
    Set {
        job: JobId,
        settings: Vec<Setting>,
    },
    Wait(JobId),
    /// Lists the ranks of one job, or of all that run.
    Processes(Option<JobId>),
    Release(JobId),
    Survey(Question),
    /// For the front end of this task list.
    AskList {
        job: JobId,
        /// Random. The head finds the asker by it, and the front end knows a repeat.
        ticket: u64,
        question: ListQuestion,
    },
    Shutdown {
        force: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobControl {
    /// Pass the signal on. Signals count from 1.
    Signal {
        number: u32,
        signal: Signal,
    },
    /// End the job with this signal. The outcome has a message if the front end has failed.
    Stop {
        signal: Signal,
        outcome: Outcome,
    },
    Stdin(StdinChunk),
    /// The rest of standard input cannot be read. The reason is worded as a clause.
    StdinLost(String),
    /// Answers [`super::Reply::OutputEnds`].
    OutputReceived(PartId),
    /// How many chunks of each part have reached the reader.
    OutputWritten(Vec<(PartId, u64)>),
    /// Replaces [`Self::OutputWritten`] under several heads: what has reached the disk since the last bookmark.
    OutputSaved(Bookmark),
    /// The reader is gone or stuck.
    DiscardOutput,
    /// The files in this directory are now this job's.
    FilesReady(OsString),
    /// The output writer, or a detached list's front end, has written down how the job ended.
    Recorded,
    /// Send events as they happen.
    Watch,
    /// The user's terminal has this size now.
    Resize(TerminalSize),
    /// For one of a task list's executors.
    ToExecutor {
        part: PartId,
        delivery: Delivery,
    },
    /// The sizes of the tasks that a list wants room for, from now on.
    Wants(Vec<Resources>),
    /// The list needs no more of this executor's host than this.
    Keeps {
        part: PartId,
        holding: Holding,
    },
    /// Tasks fail on this host at once with this exit code, and not elsewhere.
    SetAside {
        host: Position,
        exit_code: u8,
    },
    Tally(Tally),
    /// Answers [`super::Reply::ListQuestion`].
    ListAnswer {
        ticket: u64,
        answer: ListAnswer,
    },
    /// All tasks of the list have ended.
    Finish(Outcome),
}

/// How far a detached job's files have come, so that a writer on another machine can go on from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Marks the directory that the bookmark is about, since each machine may have its own of that name.
    pub token: u64,
    pub chunks: BTreeMap<PartId, u64>,
    pub lengths: BTreeMap<OsString, u64>,
}

/// Answers [`super::Reply::StdinWanted`].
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
    /// Stop the ranks even if that ends a job.
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainMode {
    Wait,
    NoWait,
    DryRun,
}

impl Message for Request {}
