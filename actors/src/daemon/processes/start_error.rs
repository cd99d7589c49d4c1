//! Failures of rlaunch's own on the way to a rank's start.

use std::io;

use rlaunch_wire::exit;
use rlaunch_wire::job::StartError;

use crate::os::{self, limits};

/// It is worth another try if a resource had run out.
pub fn from_io(what: &str, error: &io::Error) -> StartError {
    let message = format!("{what}: {}", os::diagnose(error));
    StartError { exit_code: exit::FAILED, message, is_transient: limits::is_shortage(error) }
}

pub fn permanent(message: String) -> StartError {
    StartError::lasting(exit::FAILED, message)
}

pub fn no_thread(error: io::Error) -> StartError {
    from_io("cannot start all ranks", &error)
}
