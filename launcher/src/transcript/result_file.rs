//! `--result-file`. Whoever waits for the file to appear never finds half of it, or an old one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rlaunch_wire::client::JobStatus;

use super::directory::naming;
use crate::ctl::json;
use crate::failure::Failure;

/// Finds out before the job runs whether its result can be written.
pub fn prepare(path: &Path) -> Result<(), Failure> {
    let tried = match draft_for(path) {
        Some(draft) => fs::write(&draft, "")
            .and_then(|()| fs::rename(draft, path))
            .and_then(|()| fs::remove_file(path)),
        None if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        None => Ok(()),
    };
    tried.map_err(|error| {
        Failure::usage(format!("--result-file: cannot write {}", naming(path, &error)))
    })
}

pub fn write(path: &Path, status: &JobStatus) -> Result<(), Failure> {
    let text = format!("{}\n", json::job(status));
    let written = match draft_for(path) {
        Some(draft) => fs::write(&draft, text).and_then(|()| fs::rename(draft, path)),
        None => fs::write(path, text),
    };
    written.map_err(|error| {
        Failure::internal(format!("cannot write the job's result: {}", naming(path, &error)))
    })
}

/// `None` for such as /dev/stdout, which must be written to rather than replaced.
fn draft_for(path: &Path) -> Option<PathBuf> {
    let is_special = path.symlink_metadata().is_ok_and(|file| !file.is_file());
    (!is_special).then(|| path.with_added_extension(format!("{}.new", std::process::id())))
}
