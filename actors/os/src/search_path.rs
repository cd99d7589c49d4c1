//! Finds programs by name, as a shell does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::{AccessFlags, access};

/// Looks in this process's `PATH`. A name with a slash is not looked for.
pub fn find_in_path(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return None;
    }
    find_in(&std::env::var_os("PATH")?, program)
}

/// The first executable file of that name in a list of directories such as `PATH`.
pub fn find_in(search_path: &OsStr, program: &OsStr) -> Option<PathBuf> {
    let mut candidates = std::env::split_paths(search_path).map(|entry| entry.join(program));
    candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}
