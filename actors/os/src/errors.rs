//! Puts the system's errors in words.

use std::io;

use nix::errno::Errno;

use crate::limits;

/// An error as people word it, without the "(os error 2)".
pub fn describe(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => Errno::from_raw(code).desc().to_owned(),
        None => error.to_string(),
    }
}

/// As [`describe`], but where a resource limit is the cause, it says which and how to raise it.
pub fn diagnose(error: &io::Error) -> String {
    match error.raw_os_error() {
        // The second is for descriptors on their way between processes, which have the same limit.
        Some(libc::EMFILE | libc::ETOOMANYREFS) => format!(
            "the hard limit of {} open files is too low\nraise `ulimit -Hn`, or start fewer",
            limits::open_files()
        ),
        Some(libc::EAGAIN) => {
            "the limit on processes is too low\nraise `ulimit -u`, or start fewer".to_owned()
        }
        _ => describe(error),
    }
}
