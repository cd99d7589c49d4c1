//! `--tasks`, `--each` and `--array`: one job whose front end reads a list, and hands it out.
//!
//! - `plan` checks all that it can before any host is started.
//! - `reading` cuts the list into items, and `list` and `resume` make tasks of those. `feed` reads
//!   ahead on a thread, and `dry_run` only shows them.
//! - `list_run` drives the core's farm. `ensemble` and `task_job` run tasks that are jobs.
//! - `spools` holds each task's output until `results` writes it down, and then `log` gets its line.

mod dry_run;
mod ensemble;
mod feed;
mod list;
mod list_run;
mod log;
mod plan;
mod reading;
mod report;
mod results;
mod resume;
mod spools;
mod task_job;

pub use self::dry_run::DryRun;
pub use self::list_run::ListRun;
pub use self::plan::TaskList;
