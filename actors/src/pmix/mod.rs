//! The process that hosts libpmix for one world's ranks on one host. A crash in it fails their job,
//! and nothing else.
//!
//! Its standard input is a socket to its daemon. Whatever it prints explains its death.

#![allow(unsafe_code)]

mod abi;
mod debugging;
mod describe;
mod doorman;
mod library;
mod mail;
mod server;
mod setup;
mod spawn;
mod upcalls;
mod values;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rlaunch_wire::job::{JobSpec, Share};
use rlaunch_wire::{exit, frame};
use serde::{Deserialize, Serialize};

/// The first argument with which a daemon runs rlaunch as a PMIx server. Its directory follows.
pub const SERVER_FLAG: &str = "--pmix-server";

/// The same, to see whether libpmix loads. Its path may follow.
pub const PROBE_FLAG: &str = "--pmix-probe";

/// What the server calls itself, as rank 0.
pub(crate) const SERVER_NAME: &str = "rlaunch-server";

/// The first thing that a server reads.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Briefing {
    pub host: String,
    pub spec: Arc<JobSpec>,
    pub share: Share,
}

/// Returns the exit code.
pub fn run_server(directory: &std::path::Path) -> u8 {
    let serve = || -> Result<(), Box<dyn std::error::Error>> {
        nix::sys::prctl::set_name(c"rlaunch-pmix")?;
        let mut daemon = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        server::serve(frame::read(&mut daemon)?, directory, daemon)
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
