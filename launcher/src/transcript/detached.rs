//! The directory of a detached job.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rlaunch_wire::JobId;
use rlaunch_wire::client::JobStatus;
use rlaunch_wire::transcript::Transcript;

use super::directory::{MESSAGES, OUTCOME};
use super::files::{append_to, naming, set_aside};
use super::result_file;
use super::summary::TaskUsage;
use super::task_index::IndexWriter;

/// For a job with no `--output-dir`.
pub fn default_name(dvm: &str, job: JobId) -> String {
    format!("rlaunch-{dvm}-{job}")
}

/// The user has not asked for this file, and may have moved the folder, so a failure is only told.
pub fn write_outcome(directory: &Path, status: &JobStatus, task_usage: Option<&TaskUsage>) {
    if let Err(failure) = result_file::write(&directory.join(OUTCOME), status, task_usage) {
        failure.report();
    }
}

/// A detached list's directory, with rlaunch's own files in it.
pub struct ListDirectory {
    pub path: PathBuf,
    /// For rlaunch's messages.
    pub log: File,
    pub index: IndexWriter,
}

impl ListDirectory {
    /// A resumed list adds to the messages of its earlier runs.
    pub fn begin(
        transcript: &Transcript,
        dvm: &str,
        job: JobId,
        is_resumed: bool,
    ) -> io::Result<Self> {
        let path = match &transcript.output_dir {
            Some(chosen) => PathBuf::from(chosen),
            None => Path::new(&transcript.submit_dir).join(default_name(dvm, job)),
        };
        // Job numbers begin again in each DVM, so a directory that rlaunch has named may be an old job's.
        if transcript.output_dir.is_none() && path.exists() {
            set_aside(&path)?;
        }
        fs::create_dir_all(&path).map_err(|error| naming(&path, &error))?;

        let _ = fs::remove_file(path.join(OUTCOME));
        let messages = path.join(MESSAGES);
        if !is_resumed {
            File::create(&messages).map_err(|error| naming(&messages, &error))?;
        }
        Ok(Self { log: append_to(&messages)?, index: IndexWriter::create(&path)?, path })
    }
}
