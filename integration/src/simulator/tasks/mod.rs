//! Task lists: the real farm in the front end, the real executor on each host, and made-up processes.
//!
//! | File | Has |
//! |---|---|
//! | `plan` | A list's options, and what each of its tasks needs and does |
//! | `scenarios` | The lists and hosts that a seed picks, and those that tests name |
//! | `run` | The front end's side: reading the list, the output and the log |
//! | `executors`, `processes`, `files` | A host's side |
//! | `truth`, `checks` | What has really happened, and the promises that it must keep |

mod checks;
mod executors;
mod files;
mod plan;
mod processes;
mod run;
mod scenarios;
mod truth;

pub(super) use self::executors::{HostExecutor, TaskWork};
pub(super) use self::plan::{FAILING, TaskPlan};
pub(super) use self::run::TaskRun;
pub(super) use self::truth::TaskTruth;
