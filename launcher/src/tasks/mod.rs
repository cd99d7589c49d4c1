//! `--tasks`, `--each` and `--array`: one job whose front end reads a list, and hands it out.

pub mod runner;

mod commands;
mod ensemble;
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

pub use self::list_run::ListRun;
pub use self::plan::TaskList;
