//! What rlaunch needs from Linux beyond the standard library. The crate knows no asynchronous
//! runtime, so the front end and the keepers can use all of it. All its `unsafe` is in `raw/`.
//!
//! | Module | Is about |
//! |---|---|
//! | [`process`] | Any process, as `/proc` shows it |
//! | [`children`] | Finding, reaping and killing a subreaper's children |
//! | [`leftovers`] | Naming and stopping what a rank or task has left running |
//! | [`signals`] | The signals that others send to rlaunch |
//! | [`limits`] | Resource limits, and running out |
//! | [`hardware`], [`gpus`], [`memory`] | The CPUs, GPUs and memory that a process may use |
//! | [`peer`], [`unix_socket`] | Sockets between the processes of one user |
//! | [`state_dir`] | The files by which a user's DVMs are found |
//! | [`logger`] | What each process says, and where that goes |
//!
//! Single system calls and small helpers are exported here, as in `os::now()` and `os::fork()`.

#![warn(missing_docs)]

pub mod children;
pub mod gpus;
pub mod hardware;
pub mod leftovers;
pub mod limits;
pub mod logger;
pub mod memory;
pub mod peer;
pub mod process;
pub mod signals;
pub mod state_dir;
pub mod unix_socket;

mod ambient;
mod binary;
mod errors;
mod files;
mod raw;
mod search_path;

pub use self::ambient::{current_umask, has_fabric, host_name, is_in_slurm_step, now, random_seed};
pub use self::binary::{OWN_BINARY, build_id};
pub use self::errors::{describe, diagnose};
pub use self::files::entries_in;
pub use self::raw::affinity::CpuMask;
pub use self::raw::descriptors::{
    claim_descriptor, close_descriptors_except, close_inherited_descriptors, has_reader,
    memory_file, path_to_descriptor, read_onto, receive_descriptor, receive_with_descriptors,
    send_descriptor, send_with_descriptors,
};
pub use self::raw::exec::{Executable, RankSetup, StringList, leave_stopped};
pub use self::raw::fork::{exit, fork, fork_patiently, fork_with};
pub use self::raw::malloc::tune_malloc;
pub use self::raw::scheduling::ask_for_short_slices;
pub use self::raw::signals::{
    ignore_signal, is_ignored, reset_signals, restore_default_actions, signal_group,
    signal_process, unblock_signals_in,
};
pub use self::raw::terminal::{set_terminal_size, terminal_size};
pub use self::raw::wait::{exit_status, try_wait};
pub use self::search_path::{find_in, find_in_path};
