//! What a list's front end tells an executor, and what it hears back.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Task, TaskEnd, TaskNeeds, TaskNumber};
use crate::job::Signal;
use crate::leftovers::LeftoverNews;
use crate::output::Stream;
use crate::results::FetchSummary;

/// Tasks that run one after another, in the room that one of them takes. That room is in use until
/// each has ended or was given back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub needs: TaskNeeds,
    pub tasks: Vec<Task>,
}

impl Batch {
    /// After this long an executor gives back what it has not begun of a batch, so no task waits
    /// behind a long one. It holds no news back for longer either.
    pub const PATIENCE: Duration = Duration::from_millis(100);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExecutorOrder {
    /// The front end has seen to it that there is room.
    Run(Batch),
    /// Give back every task that has not been begun.
    GiveBack,
    /// End this try with the signal, and with SIGKILL after the grace period. It fails however it exits.
    Kill { task: TaskNumber, signal: Signal },
}

/// An order on its way from the front end to an executor's daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// Counts this executor's orders from 1. The daemon takes only the next one, and the front end
    /// sends each new head again all that it has had no news of.
    pub number: u64,
    pub order: ExecutorOrder,
}

/// What an executor sends at one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskReport {
    pub news: Vec<TaskNews>,
    /// The bytes of each [`TaskNews::Output`] in turn. Kept apart, they cross every hop uncopied.
    pub output: Bytes,
}

/// One thing that has happened at an executor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskNews {
    /// Each try begins with this, even one whose program cannot be run.
    Began {
        task: TaskNumber,
        started: SystemTime,
        /// `None` if it has no process.
        pid: Option<u32>,
    },
    /// The task has printed the next `length` bytes of [`TaskReport::output`].
    Output {
        task: TaskNumber,
        stream: Stream,
        length: usize,
    },
    Leftovers {
        task: TaskNumber,
        news: LeftoverNews,
    },
    /// A process of the running try cannot be killed, and will outlast the try's end.
    Survivor(TaskNumber),
    /// Nothing of the try runs any more, and all its output has been reported. A try that the job's
    /// own stop has cut short has no such news, since it may exit 0 before its work is done.
    Ended {
        task: TaskNumber,
        end: TaskEnd,
    },
    /// Under `--fetch`: the files that these tasks have written come before this in the part's output.
    /// A try counts only once this has followed its end.
    FilesSent {
        tasks: Vec<TaskNumber>,
        summary: FetchSummary,
    },
    /// These tasks will not be begun. A failure gives back the rest of its batch, too.
    GivesBack(Vec<TaskNumber>),
    /// The executor finishes the tasks that run, and gives back all others.
    Retires,
}
