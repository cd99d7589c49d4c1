//! Task lists: what a front end, its executors and the head say to each other.
//!
//! An executor runs one list's tasks on one host. The front end decides which task runs where, within
//! what the head lets the list hold of each host. The head passes the rest on, and knows no task.

mod executor;
mod holdings;
mod resources;
mod steering;
mod tally;

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use self::executor::{Batch, Delivery, ExecutorOrder, TaskNews, TaskReport};
pub use self::holdings::{Executor, Holding, ListNews, TaskLayout};
pub use self::resources::{Resources, SizedTask, TaskNeeds};
pub use self::steering::{ListAnswer, ListQuestion, TaskStatus, TryId};
pub use self::tally::Tally;
use crate::inspection::Consumption;

/// A task's place in its list, from 1, unless an edit of a resumed list has moved it.
pub type TaskNumber = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub number: TaskNumber,
    /// What the job's program is run with.
    pub arguments: Vec<OsString>,
}

/// How one try of a task has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskEnd {
    /// As a shell gives it, or [`crate::exit::TIMEOUT`].
    pub exit_code: u8,
    pub started: SystemTime,
    /// How long the try took.
    pub time: Duration,
    pub consumption: Consumption,
}

impl TaskEnd {
    pub fn is_success(self) -> bool {
        self.exit_code == 0
    }
}
