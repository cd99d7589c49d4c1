//! Task lists: what a front end and its runners say to each other, and what the head adds.
//!
//! A runner is a rank that runs one task after another in its slot. Batches reach it on its standard
//! input, and its standard output is its news. The head reads neither.

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::frame::{self, Message};
use crate::leftovers::LeftoverNews;
use crate::output::Stream;
use crate::{PartId, Rank};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// Its place in the list, from 1, unless an edit of a resumed list has moved it.
    pub number: u32,
    /// For the job's program.
    pub arguments: Vec<OsString>,
}

/// What holds for each try of each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskRules {
    pub timeout: Option<Duration>,
    pub grace: Duration,
    /// As [`crate::job::Launch::linger`].
    pub linger: Option<Duration>,
    pub merges_stderr: bool,
}

/// A runner gets the next only when it has accounted for all of this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub rules: TaskRules,
    pub tasks: Vec<Task>,
}

impl Batch {
    /// After this long a runner gives back what it has not begun, so no task waits behind a long one.
    pub const PATIENCE: Duration = Duration::from_millis(100);
}

/// The frame of a [`Batch`], on its way to one runner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub rank: Rank,
    /// It rises from each to the next, since a front end sends the last one again to a new head.
    pub number: u64,
    pub frame: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunnerNews {
    /// Of the first task that it has.
    Output(Stream, Bytes),
    Leftovers(LeftoverNews),
    Ended(TaskEnd),
    /// It keeps only the task that is running.
    GivesBack,
    /// Its input has ended, so it will begin nothing more.
    Leaves,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskEnd {
    pub exit_code: u8,
    pub started: SystemTime,
    pub time: Duration,
}

/// It ends with a newline, since a daemon holds an unfinished line back.
#[derive(Serialize, Deserialize)]
struct Bulletin(Vec<RunnerNews>, u8);

impl Message for Bulletin {}

impl RunnerNews {
    pub fn encode(news: Vec<Self>) -> Vec<u8> {
        frame::encode(&Bulletin(news, b'\n'))
    }

    /// Takes what one call of [`Self::encode`] has made, if all of it has arrived.
    pub fn take(buffer: &mut BytesMut) -> std::io::Result<Option<Vec<Self>>> {
        Ok(frame::take(buffer)?.map(|Bulletin(news, _)| news))
    }
}

/// The runners that were started together on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crew {
    pub part: PartId,
    pub host: String,
    pub ranks: Range<Rank>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CrewNews {
    /// A head's first word. Any other crew has left, and the last batches may have been lost.
    All(Vec<Crew>),
    Joined(Vec<Crew>),
    /// Nothing of it runs any more.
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
    /// They have succeeded in an earlier run.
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
        let total = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
        let failed = (self.failed > 0).then(|| format!(", {} failed", self.failed));
        let tasks = if self.total.unwrap_or(self.done()) == 1 { "task" } else { "tasks" };
        write!(f, "{}{total} {tasks} done{}", self.done(), failed.unwrap_or_default())
    }
}
