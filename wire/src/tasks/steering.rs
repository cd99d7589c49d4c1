//! What `rlaunch ctl` asks a list's front end, which alone knows the tasks. The head passes each
//! question on, and its one answer back. No answer is large, so a long one takes several questions.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Resources, TaskNumber};
use crate::JobId;
use crate::job::Signal;
use crate::output::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ListQuestion {
    /// The tasks that run, from this number on.
    Running { first: TaskNumber },
    /// How much a task has printed. Once it has finished, only files of its own can tell.
    Printed(TaskNumber),
    /// A piece of that, which is cut short at [`Self::MAX_PIECE_BYTES`].
    Output { of: TryId, stream: Stream, offset: u64, length: usize },
    /// End the task for good.
    Kill { task: TaskNumber, signal: Signal },
    /// Pass the signal on to the jobs of an ensemble.
    Signal(Signal),
}

impl ListQuestion {
    pub const MAX_PIECE_BYTES: usize = 256 << 10;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ListAnswer {
    /// In the order of their numbers. `next` is where the next page begins.
    Running {
        tasks: Vec<TaskStatus>,
        next: Option<TaskNumber>,
    },
    Printed {
        by: TryId,
        stdout_bytes: u64,
        stderr_bytes: u64,
    },
    Output(Bytes),
    /// The signal is on its way.
    Signalled,
    /// The task or try in question does not run.
    NotRunning,
    /// The output cannot be read, for this reason.
    Unreadable(String),
}

/// One start of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TryId {
    pub task: TaskNumber,
    /// Counts the task's starts from 0. `None` once it has finished.
    pub attempt: Option<u32>,
}

/// A task that runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskStatus {
    pub number: TaskNumber,
    /// In an ensemble, the host of rank 0.
    pub host: String,
    /// How long this try has run. No date would do, since hosts' clocks differ.
    pub time: Duration,
    /// Counts from 1.
    pub try_number: u32,
    /// In an ensemble, the slots are the task's ranks.
    pub size: Resources,
    pub command: String,
    /// In an ensemble, the job that the task is.
    pub job: Option<JobId>,
}
