//! The two processes on each host: a keeper, and the daemon that it keeps.
//!
//! Imports go down this list. An actor reports upward through a `Recipient` that it is given.
//!
//! - `actor` owns the state machine, and carries out its actions. `agent_pipes` reads and writes its
//!   standard streams, `callers` serves front ends, and `replica` runs one of several heads.
//! - `executor` runs the tasks of a list, and `ranks` has an actor for each other job and each rank.
//! - `prepare` gets the host ready for a job, `gateway` stands before its PMIx server, and `survey`
//!   answers questions about the host.
//! - `processes` starts, signals and reaps every child process.
//! - `environment` has the rules for variables. `scratch` and `inventory` look after a job's files.
//! - `signals` hears the signals that the daemon gets.
//! - `slurm_task` is the keeper's parent under srun.
//! - `keeper` is the daemon's parent, and `exec` stands between a daemon and a command of `ctl exec`.

pub mod environment;

mod actor;
mod agent_pipes;
mod callers;
mod exec;
mod executor;
mod gateway;
mod host;
mod inventory;
mod keeper;
mod prepare;
mod processes;
mod ranks;
mod replica;
mod reporter;
mod scratch;
mod signals;
mod slurm_task;
mod survey;

pub use exec::{EXEC_FLAG, run_exec};
pub use executor::{FORK_SERVER_FLAG, run_fork_server};
pub use replica::REPLICA_FLAG;
pub(crate) use scratch::is_preload_dir;
pub(crate) use slurm_task::EXIT_MARK;
pub use slurm_task::SLURM_TASK_FLAG;

/// The only argument with which an agent runs rlaunch. All else comes over standard input.
pub const DAEMON_FLAG: &str = "--daemon";

pub fn run_keeper() -> ! {
    keeper::run(actor::DaemonActor::launch, None)
}

pub fn run_slurm_task() -> ! {
    slurm_task::run(actor::DaemonActor::launch)
}
