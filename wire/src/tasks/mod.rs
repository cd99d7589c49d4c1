//! Task lists: what a front end and its runners say to each other, and what the head adds.
//!
//! A runner is the process that runs one task after another in a slot. It has a socket to its
//! daemon, which carries a [`RunnerOrder`] down and a [`RunnerReport`] up. The head passes batches
//! and reports on, and keeps nothing of either.

mod resources;

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::resources::{Resources, SizedTask, TaskNeeds};
use crate::frame::Message;
use crate::job::Signal;
use crate::leftovers::LeftoverNews;
use crate::output::Stream;
use crate::{PartId, Rank};

/// A task's place in its list, from 1, unless an edit of a resumed list has moved it.
pub type TaskNumber = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub number: TaskNumber,
    /// What the job's program is run with.
    pub arguments: Vec<OsString>,
}

/// What holds for each try of each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskRules {
    pub timeout: Option<Duration>,
    /// The time between SIGTERM and SIGKILL.
    pub grace: Duration,
    /// As [`crate::job::Launch::linger`].
    pub linger: Option<Duration>,
    pub merges_stderr: bool,
}

/// Tasks for one runner. It gets its next batch only when each of these has ended or was given back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub rules: TaskRules,
    pub tasks: Vec<Task>,
}

impl Batch {
    /// After this long a runner gives back what it has not begun, so no task waits behind a long one.
    pub const PATIENCE: Duration = Duration::from_millis(100);
}

/// A batch on its way from the front end to a runner's daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub rank: Rank,
    /// Counts this runner's batches. A front end sends the last one again to a new head, and the
    /// daemon drops the copy.
    pub number: u64,
    pub batch: Batch,
}

/// What a daemon tells a runner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunnerOrder {
    Run(Batch),
    /// Send this signal to the running task, and go on. A stop reaches a runner as a real signal.
    PassOn(Signal),
    /// No more batches will come: finish this one, and leave.
    Retire,
}

impl Message for RunnerOrder {}

/// What a runner sends at one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunnerReport {
    pub news: Vec<RunnerNews>,
    /// The bytes of each [`RunnerNews::Output`] in turn. Kept apart, they cross every hop uncopied.
    pub output: Bytes,
}

impl Message for RunnerReport {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        Some(&mut self.output)
    }
}

/// One thing that has happened at a runner. Each names its task, so none depends on the order in
/// which a batch is run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunnerNews {
    /// The task has printed the next `length` bytes of [`RunnerReport::output`].
    Output {
        task: TaskNumber,
        stream: Stream,
        length: usize,
    },
    Leftovers {
        task: TaskNumber,
        news: LeftoverNews,
    },
    /// Nothing of the task runs any more, and all its output has been reported.
    Ended {
        task: TaskNumber,
        end: TaskEnd,
    },
    /// The batch has outlasted [`Batch::PATIENCE`], and these tasks of it will not be begun.
    GivesBack(Vec<TaskNumber>),
    /// The runner has been retired, and has no task left.
    Leaves,
}

/// How one try of a task has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskEnd {
    /// As a shell gives it, or [`crate::exit::TIMEOUT`].
    pub exit_code: u8,
    pub started: SystemTime,
    /// How long the try took.
    pub time: Duration,
}

impl TaskEnd {
    pub fn is_success(self) -> bool {
        self.exit_code == 0
    }
}

/// The runners that were started together on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunnerGroup {
    pub part: PartId,
    pub host: String,
    pub ranks: Range<Rank>,
}

/// What the head tells a list's front end about where tasks can run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunnerGroupNews {
    /// The first news from each head. Any other group has left, and the last batches may be lost.
    All(Vec<RunnerGroup>),
    Joined(Vec<RunnerGroup>),
    /// Nothing of this group runs any more.
    Left(PartId),
    /// For an ensemble, which has no runners: how many slots its hosts have.
    Slots(u64),
}

/// How far a task list has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// `None` until the end of a list that is read as it comes.
    pub total: Option<u64>,
    pub succeeded: u64,
    pub failed: u64,
    /// The tasks that have succeeded in an earlier run.
    pub skipped: u64,
}

impl Tally {
    pub fn done(self) -> u64 {
        self.succeeded + self.failed + self.skipped
    }
}

/// `120 of 500 tasks done, 2 failed`.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.done())?;
        if let Some(total) = self.total {
            write!(f, " of {total}")?;
        }
        let last_number = self.total.unwrap_or(self.done());
        f.write_str(if last_number == 1 { " task done" } else { " tasks done" })?;
        if self.failed > 0 {
            write!(f, ", {} failed", self.failed)?;
        }
        Ok(())
    }
}
