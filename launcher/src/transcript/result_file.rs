//! `--result-file`. Whoever waits for the file to appear never finds half of it, or an old one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rlaunch_wire::client::{Cause, JobState, JobStatus, Outcome};
use serde_json::json;

use super::files::naming;
use super::summary::TaskUsage;
use crate::ctl::json;
use crate::failure::Failure;

/// Finds out before the job runs whether its result can be written.
pub fn prepare(path: &Path, is_detached: bool) -> Result<(), Failure> {
    check(path, is_detached).map_err(|error| {
        Failure::usage(format!("--result-file: cannot write {}", naming(path, &error)))
    })
}

pub fn write(
    path: &Path,
    status: &JobStatus,
    task_usage: Option<&TaskUsage>,
) -> Result<(), Failure> {
    let mut object = json::job(status);
    if let Some(usage) = task_usage {
        object["task_usage"] = json!({
            "tries": usage.tries,
            "seconds": usage.time.as_secs_f64(),
            "slowest_task": usage.slowest_task,
            "slowest_seconds": usage.slowest_time.as_secs_f64(),
            "largest_task": usage.largest_task,
        });
    }
    let text = format!("{object}\n");
    put(path, &text).map_err(|error| {
        Failure::internal(format!("cannot write the job's result: {}", naming(path, &error)))
    })
}

/// Gives the status this outcome, unless it has one. The head may have gone, or not been waited
/// for, before it could say how the job ended.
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

fn check(path: &Path, is_detached: bool) -> io::Result<()> {
    if draft_for(path).is_some() {
        // This also removes an earlier job's result.
        put(path, "")?;
        return fs::remove_file(path);
    }
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if is_descriptor(path) {
        if is_detached {
            return Err(io::Error::other("a detached job cannot reach it; name a file"));
        }
    } else if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        return Err(io::Error::other("a named pipe could hold up the job's end; name a file"));
    }
    Ok(())
}

fn put(path: &Path, text: &str) -> io::Result<()> {
    if let Some(draft) = draft_for(path) {
        fs::write(&draft, text)?;
        fs::rename(draft, path)
    } else if is_descriptor(path) {
        // The job's output may have gone to the same file.
        File::options().append(true).open(path)?.write_all(text.as_bytes())
    } else {
        fs::write(path, text)
    }
}

fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start))
}

/// Where the file is written before it gets its name. `None` for such as /dev/stdout,
/// which must be written to rather than replaced.
fn draft_for(path: &Path) -> Option<PathBuf> {
    let is_special = path.symlink_metadata().is_ok_and(|file| !file.is_file());
    (!is_special).then(|| path.with_added_extension(format!("{}.new", std::process::id())))
}
