//! The process that hosts libpmix for one world's ranks on one host. A crash in it fails their job,
//! and nothing else.
//!
//! Its standard input is a socket to its daemon. Whatever it prints explains its death.

#![allow(unsafe_code)]

mod abi;
mod accept_guard;
mod daemon_reader;
mod debugging;
mod describe;
mod events;
mod hwloc;
mod interface;
mod library;
mod queries;
mod server;
mod setup;
mod spawn;
mod start;
mod upcalls;
mod values;

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rlaunch_wire::{exit, frame};

pub use self::hwloc::print_topology;
pub(crate) use self::interface::{BoundCpus, SERVER_NAME, ServerConfig};
pub use self::interface::{PROBE_FLAG, SERVER_FLAG, TOPOLOGY_FLAG};

/// Returns the exit code.
pub fn run_server(directory: &Path) -> u8 {
    exit_code(serve(directory))
}

fn serve(directory: &Path) -> Result<(), Box<dyn Error>> {
    nix::sys::prctl::set_name(c"rlaunch-pmix")?;
    let mut daemon = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let config = frame::read(&mut daemon)?;
    start::serve(config, directory, daemon)
}

/// Prints the library's version, or why it cannot be loaded. Returns the exit code.
pub fn run_probe(library: Option<&OsString>) -> u8 {
    exit_code(library::version(library).map(|version| println!("{version}")))
}

fn exit_code(result: Result<(), impl Display>) -> u8 {
    match result {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("{error}");
            exit::FAILED
        }
    }
}
