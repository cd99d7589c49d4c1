//! `--tasks`, `--each` and `--array`: one job whose front end reads a list, and hands it out.

pub mod runner;

mod ensemble;
mod list;
mod log;
mod plan;
mod report;
mod resume;
mod session;
mod spools;

pub use self::plan::TaskList;
pub use self::session::Session;
