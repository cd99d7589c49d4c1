//! How a job stands, and what has become of it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::inspection::{Consumption, StackGroup};
use crate::policy::OnFailure;
use crate::results::LeftFiles;
use crate::tasks::Tally;
use crate::{JobId, Rank};

vocabulary!(JobState {
    Queued = "queued",
    Running = "running",
    Restarting = "restarting",
    Succeeded = "succeeded",
    Failed = "failed",
    Cancelled = "cancelled",
});

/// A detached job's outcome is [stored](crate::stored) as this. The names of all fields in it must
/// therefore stay, and a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub state: JobState,
    pub command: String,
    pub size: u32,
    /// Spawned ranks and debuggers. They are numbered after the job's own ranks.
    #[serde(default)]
    pub added_ranks: u32,
    /// The highest attempt that any rank has reached. `None` if the job has never started.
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
    /// How far a task list has come.
    #[serde(default)]
    pub tasks: Option<Tally>,
    /// The host of rank 0, at the last start.
    #[serde(default)]
    pub first_host: Option<String>,
    /// The job is a `ctl exec`, and none of the work that the DVM is there for.
    #[serde(default)]
    pub is_exec: bool,
    /// The job is one task of an ensemble.
    #[serde(default)]
    pub is_task: bool,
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
    /// At most [`Self::FAILURES_KEPT`] of the `failure_count` that there were.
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
    /// The failure seems to have followed from another.
    pub is_echo: bool,
}

impl JobStatus {
    /// Such a list's front end runs on in the background.
    pub fn is_detached_list(&self) -> bool {
        self.detached && self.tasks.is_some()
    }

    /// How a command that has followed the job to its end is to exit.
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
    /// The job was stopped because its DVM ends.
    #[serde(default)]
    pub is_dvms_end: bool,
}

impl Cause {
    pub fn new(message: String) -> Self {
        Self {
            message,
            rank: None,
            host: None,
            stderr: None,
            stacks: Vec::new(),
            is_dvms_end: false,
        }
    }

    pub fn explain(&self) -> String {
        let Some(stderr) = &self.stderr else { return self.message.clone() };
        let indented = stderr.replace('\n', "\n  ");
        format!("{}\nits stderr ended with:\n  {indented}", self.message)
    }
}
