//! Why a request is refused, and what a drain is up to. `wording/requests.rs` has the sentences.

use std::fmt::Display;

use rlaunch_wire::client::Outcome;
use rlaunch_wire::{JobId, exit};

use crate::head::cluster::{DrainPlan, RunningRanks};

#[derive(Debug)]
pub enum Refusal {
    JobHasEnded(JobId),
    /// A question about tasks was asked of a job of ranks.
    NoList(JobId),
    /// `ctl set` was given a task list.
    ListHasNoPolicy(JobId),
    /// These jobs, of which there is at least one, would not survive the loss of their ranks.
    DrainWouldEndJobs(Vec<JobId>),
    DvmHasJobs {
        dvm: String,
        jobs: usize,
    },
}

/// What the user who drains a machine is told of it.
#[derive(Debug)]
pub enum DrainNote {
    /// The machine has the head of a DVM with one head.
    HasOnlyHead,
    /// The machine has the last of several heads.
    HasLastHead,
    /// For a dry run.
    Plan(DrainPlan),
    Stopping(RunningRanks),
    Waiting(RunningRanks),
}

/// The outcome of a request that cannot be carried out as it was put.
pub(super) fn refuse(cause: impl Display) -> Outcome {
    Outcome::failure(exit::USAGE, cause.to_string())
}
