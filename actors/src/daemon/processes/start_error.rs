//! Failures of rlaunch's own on the way to a rank's start.

use std::io;

use rlaunch_os::{self as os, limits};
use rlaunch_wire::exit;
use rlaunch_wire::job::StartError;

/// The start is worth another try if a resource had run out.
pub fn from_io(what: &str, error: &io::Error) -> StartError {
    let message = format!("{what}: {}", os::diagnose(error));
    StartError { exit_code: exit::FAILED, message, is_transient: limits::is_shortage(error) }
}

/// Another try would fail in the same way.
pub fn permanent(message: String) -> StartError {
    StartError::lasting(exit::FAILED, message)
}

/// For work that was to be done on a thread of its own, which could not be had.
pub fn no_thread(error: io::Error) -> StartError {
    from_io("cannot start all ranks", &error)
}
