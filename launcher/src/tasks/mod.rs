//! `--tasks`, `--each` and `--array`: one job whose front end reads a list, and hands it out.
//!
//! - `plan` checks all that it can before any host is started.
//! - `source`, `lines`, `commands` and `shell_syntax` cut the list into items. `list`,
//!   `placeholders` and `resume` make tasks of those, and `feed` reads ahead on a thread.
//! - `list_run` drives the core's farm. `ensemble` and `task_job` run tasks that are jobs.
//! - `spools` holds each task's output until `results` writes it down, and then `log` gets its line.

mod commands;
mod ensemble;
mod feed;
mod lines;
mod list;
mod list_run;
mod log;
mod placeholders;
mod plan;
mod quoting;
mod report;
mod results;
mod resume;
mod shell_syntax;
mod source;
mod spools;
mod task_job;

pub use self::list_run::ListRun;
pub use self::plan::TaskList;
