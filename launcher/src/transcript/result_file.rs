//! `--result-file`. Whoever waits for the file to appear never finds half of it, or an old one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rlaunch_wire::client::{Cause, JobState, JobStatus, Outcome};

use super::files::naming;
use crate::ctl::json;
use crate::failure::Failure;

/// Finds out before the job runs whether its result can be written.
pub fn prepare(path: &Path, is_detached: bool) -> Result<(), Failure> {
    let tried = match draft_for(path) {
        Some(draft) => fs::write(&draft, "")
            .and_then(|()| fs::rename(draft, path))
            .and_then(|()| fs::remove_file(path)),
        None if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        None if is_descriptor(path) && is_detached => {
            Err(io::Error::other("a detached job cannot reach it; name a file"))
        }
        None if !is_descriptor(path) && path.metadata().is_ok_and(|f| f.file_type().is_fifo()) => {
            Err(io::Error::other("a named pipe could hold up the job's end; name a file"))
        }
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
        // The job's output may have gone to the same file.
        None if is_descriptor(path) => File::options()
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(text.as_bytes())),
        None => fs::write(path, text),
    };
    written.map_err(|error| {
        Failure::internal(format!("cannot write the job's result: {}", naming(path, &error)))
    })
}

/// For when the head was gone, or not waited for, before it could say how the job ended.
pub fn concluded(status: JobStatus, outcome: &Outcome) -> JobStatus {
    if status.exit_code.is_some() {
        return status;
    }
    let state = if outcome.message.is_some() { JobState::Failed } else { JobState::Cancelled };
    JobStatus {
        state,
        exit_code: Some(outcome.exit_code),
        cause: outcome.message.clone().map(Cause::new),
        ..status
    }
}

fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start))
}

/// `None` for such as /dev/stdout, which must be written to rather than replaced.
fn draft_for(path: &Path) -> Option<PathBuf> {
    let is_special = path.symlink_metadata().is_ok_and(|file| !file.is_file());
    (!is_special).then(|| path.with_added_extension(format!("{}.new", std::process::id())))
}
