//! The two processes on each host: a keeper, and the daemon that it keeps.

pub mod environment;

mod actor;
mod backstop;
mod gateway;
mod helper;
mod job;
mod keeper;
mod log;
mod processes;
mod program;
mod provisions;
mod rank;
mod scratch;
mod server;
mod site;
mod spawn;
mod survey;
mod torch;
mod vitals;

pub use keeper::run as run_keeper;
pub(crate) use scratch::is_annex;

/// The only argument with which an agent runs rlaunch. All else comes over standard input.
pub const DAEMON_FLAG: &str = "--daemon";
