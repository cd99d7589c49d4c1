//! `--tasks`, `--each` and `--array`: one job whose front end reads a list, and hands it out.

pub mod runner;

mod ensemble;
mod list;
mod list_run;
mod log;
mod plan;
mod report;
mod resume;
mod spools;

pub use self::list_run::ListRun;
pub use self::plan::TaskList;
