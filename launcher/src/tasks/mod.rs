//! `--tasks`, `--each` and `--array`: one job whose front end reads a list, and hands it out.
//!
//! - `plan` checks all that it can before any host is started.
//! - `reading` cuts the list into items, and `list` and `resume` make tasks of those. `feed` reads
//!   ahead on a thread, and `dry_run` only shows them.
//! - `list_run` drives the core's farm. `ensemble` and `task_job` run tasks that are jobs.
//! - `results` takes tasks' output. What tasks share waits in `spools`, and then in `order` for its turn.
//! - `commit` writes a finished task down, and gives `log` its line once `syncer` has its files on the disk.
//! - `steering` answers what `rlaunch ctl` asks about the tasks.
//! - `fetching` stores the files that tasks have written, before they are logged.

mod commit;
mod dry_run;
mod ensemble;
mod feed;
mod fetching;
mod list;
mod list_run;
mod log;
mod order;
mod plan;
mod reading;
mod report;
mod results;
mod resume;
mod spools;
mod steering;
mod syncer;
mod task_job;
mod try_output;

pub use self::dry_run::DryRun;
pub use self::fetching::places_of_unfinished_lists;
pub use self::list_run::ListRun;
pub use self::plan::TaskList;
