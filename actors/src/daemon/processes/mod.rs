//! Starts, signals and reaps the daemon's children: ranks, PMIx servers and helpers.
//!
//! - `actor` takes the requests in `messages`, and keeps a `job` for each attempt.
//! - `program` finds what to run, and `spawn` starts each rank with its `streams` and variables.
//! - `orphans` traces an inherited process to its rank, `lingering` waits for it, and `sweep` kills it.
//! - `dying` follows a process that was killed, until it has gone or is given up.
//! - `helper` runs a command of the daemon's own, and `pmix_server` a job's PMIx server.

pub(super) mod helper;
pub(super) mod start_error;

mod actor;
mod dying;
mod exit_details;
mod heartbeat;
mod job;
mod lingering;
mod messages;
mod orphans;
mod pmix_server;
mod program;
mod spawn;
mod streams;
mod sweep;
mod torch;
mod torch_signals;

pub(super) use self::actor::Processes;
pub(super) use self::dying::{DYING_CHECK_PERIOD, Dying, Trouble};
pub(super) use self::heartbeat::Heartbeat;
pub(super) use self::messages::{ProcessEvent, ProcessRequest, Scope, ServerEnded};
pub(super) use self::program::{
    Programs, RankResources, ResolvedProgram, check_directory, resolve_programs,
};
pub(super) use self::spawn::{Pipes, RESERVED_DESCRIPTORS, overlay};
pub(super) use self::streams::Outputs;
