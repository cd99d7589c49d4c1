//! Runs a list's tasks on this host, as the core's `Executor` decides.
//!
//! ```text
//! daemon ── fork server ─┬─ starter ── task
//!                        └─ starter ── task
//! ```
//!
//! A task may kill its parent, and what it leaves running may drop every mark. So each task's parent is
//! a starter: a subreaper that runs one try at a time, whose children are therefore all that try's. A
//! starter only spawns and reaps. The daemon reads the output, keeps the time and sends every signal.
//!
//! - `actor` is the part on the daemon's thread: it prepares the host, passes reports on, and ends the part.
//! - `driver` owns the state machine on a thread of its own, and `remote` leads to it.
//! - `try_processes` follows the processes of one try, and `outputs` reads what they print.
//! - `starters` has the daemon's ends of the sockets to the `fork_server` and to each `starter`.
//! - `channel` carries their messages.

mod actor;
mod channel;
mod driver;
mod fork_server;
mod outputs;
mod remote;
mod starter;
mod starters;
mod try_processes;

pub(super) use self::actor::ExecutorHandle;
pub use self::fork_server::{FORK_SERVER_FLAG, run_fork_server};
