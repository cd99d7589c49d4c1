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

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rlaunch_wire::{exit, frame};

pub use self::hwloc::print_topology;
pub(crate) use self::interface::{BoundCpus, SERVER_NAME, ServerConfig};
pub use self::interface::{PROBE_FLAG, SERVER_FLAG, TOPOLOGY_FLAG};

/// Returns the exit code.
pub fn run_server(directory: &std::path::Path) -> u8 {
    let serve = || -> Result<(), Box<dyn std::error::Error>> {
        nix::sys::prctl::set_name(c"rlaunch-pmix")?;
        let mut daemon = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        start::serve(frame::read(&mut daemon)?, directory, daemon)
    };
    serve().map_or_else(
        |error| {
            eprintln!("{error}");
            exit::FAILED
        },
        |()| 0,
    )
}

/// Prints the library's version, or why it cannot be loaded. Returns the exit code.
pub fn run_probe(library: Option<&std::ffi::OsString>) -> u8 {
    let version = library::version(library).inspect(|version| println!("{version}"));
    version.inspect_err(|why| eprintln!("{why}")).map_or(exit::FAILED, |_| 0)
}
