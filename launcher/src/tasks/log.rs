//! The task log: one line of JSON for each task that has finished. docs/tasks.md has its format.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use rlaunch_actors::os::describe;
use rlaunch_core::farm::Finished;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, start_thread};
use crate::transcript::files::naming;

/// A crash of this machine costs at most about this much of the work.
const SYNC_PERIOD: Duration = Duration::from_secs(1);
/// For a run that was killed a moment ago, and whose head still holds the file.
const LOCK_WAIT: Duration = Duration::from_secs(5);
/// More than the longest command line takes, with each byte escaped.
const MAX_LINE_BYTES: u64 = 32 << 20;
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub task: u32,
    pub command: String,
    pub exit_code: u8,
    host: String,
    tries: u32,
    started: String,
    seconds: f64,
}

pub(super) struct TaskLog {
    pub path: PathBuf,
    file: File,
    unwritten: Vec<u8>,
    syncs: Option<SyncSender<()>>,
}

impl TaskLog {
    /// Shows `earlier` the entries that it has. Without that, it must have none.
    pub fn open(path: &Path, earlier: Option<&mut dyn FnMut(Entry)>) -> Result<Self, Failure> {
        let refuse = |why: &str| Failure::usage(format!("--task-log {}: {why}", path.display()));
        let unusable = |error| refuse(&describe(&error));
        let file =
            File::options().read(true).append(true).create(true).open(path).map_err(unusable)?;
        if !file.metadata().map_err(unusable)?.is_file() {
            return Err(refuse("it must be a plain file"));
        }
        let began = Instant::now();
        // Some cluster file systems have no locks.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if began.elapsed() > LOCK_WAIT {
                return Err(refuse("another rlaunch is running with it; wait for that, or end it"));
            }
            std::thread::sleep(LOCK_WAIT / 100);
        }
        match earlier {
            Some(earlier) => read(&file, earlier).map_err(unusable)?,
            None if file.metadata().map_err(unusable)?.len() == 0 => {}
            None => {
                return Err(refuse(
                    "it exists; add --resume to do what is left, or remove it to start afresh",
                ));
            }
        }
        Ok(Self { path: path.into(), file, unwritten: Vec::new(), syncs: None })
    }

    /// In the background, so that a slow disk holds no task up.
    pub fn start_syncing(&mut self) -> Result<(), Failure> {
        let ((syncs, requests), file) = (mpsc::sync_channel(1), self.file.try_clone()?);
        self.syncs = Some(syncs);
        let directory = std::path::absolute(&self.path)?.with_file_name("");
        start_thread(move || {
            // A new file outlives a crash only if its name does.
            let _ = File::open(directory).and_then(|directory| directory.sync_all());
            for () in requests {
                // An error shows again in the last sync.
                let _ = file.sync_data();
                std::thread::sleep(SYNC_PERIOD);
            }
        })
    }

    /// Takes what [`line`] has made.
    pub fn add(&mut self, mut line: impl Read) -> io::Result<()> {
        line.read_to_end(&mut self.unwritten)?;
        if self.unwritten.len() < MAX_UNWRITTEN_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.file
                .write_all(&std::mem::take(&mut self.unwritten))
                .map_err(|error| naming(&self.path, &error))?;
            let _ = self.syncs.as_ref().map(|syncs| syncs.try_send(()));
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.flush()?;
        self.file.sync_data().map_err(|error| naming(&self.path, &error))
    }
}

pub(super) fn line(Finished { task, host, tries, end }: Finished, command: String) -> Vec<u8> {
    let started = humantime::format_rfc3339_millis(end.started).to_string();
    let (task, exit_code) = (task.number, end.exit_code);
    let seconds = end.time.as_micros() as f64 / 1e6;
    let entry = Entry { task, command, exit_code, host, tries, started, seconds };
    let mut line = serde_json::to_vec(&entry).expect("it has only strings and numbers");
    line.push(b'\n');
    line
}

/// Cuts off a last line that a crash has torn, so that the next one starts clean.
fn read(mut file: &File, earlier: &mut dyn FnMut(Entry)) -> io::Result<()> {
    let (mut reader, mut line, mut offset) = (BufReader::new(file), Vec::new(), 0);
    for number in 1.. {
        line.clear();
        let length = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        let is_last = !line.ends_with(b"\n") && length < MAX_LINE_BYTES;
        // A crash can leave NULs where a line was to be.
        let written = line.rsplit(|&byte| byte == 0).next().unwrap_or_default();
        let text = written.strip_prefix("\u{feff}".as_bytes()).unwrap_or(written).trim_ascii();
        match serde_json::from_slice(text) {
            Ok(entry) => earlier(entry),
            Err(_) if is_last && (text.is_empty() || is_start_of_entry(text)) => {
                return file.set_len(offset);
            }
            Err(_) if text.is_empty() || written.len() < line.len() => {}
            Err(_) => {
                let why = format!(
                    "line {number} is not that of a task log; mend it, or name another file"
                );
                return Err(io::Error::other(why));
            }
        }
        if is_last {
            return file.write_all(b"\n");
        }
        offset += length;
    }
    Ok(())
}

fn is_start_of_entry(text: &[u8]) -> bool {
    text.iter().zip(br#"{"task":"#).all(|(byte, expected)| byte == expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &[u8] = include_bytes!("../../../integration/fixtures/task-log-1.jsonl");

    #[test]
    fn a_log_that_is_torn_anywhere_keeps_its_whole_lines_and_ends_with_one() {
        for (length, padding) in (0..=FIXTURE.len()).flat_map(|length| [(length, 0), (length, 9)]) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, [&FIXTURE[..length], &vec![0; padding]].concat()).unwrap();
            let mut tasks = Vec::new();
            TaskLog::open(file.path(), Some(&mut |entry| tasks.push(entry.task))).unwrap();
            let left = std::fs::read(&file).unwrap();
            let lines = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
            assert!(FIXTURE.starts_with(&left) && left.last().is_none_or(|&last| last == b'\n'));
            assert!(lines(&left) >= lines(&FIXTURE[..length]));
            assert_eq!(tasks, [1, 3, 2][..lines(&left)]);
        }
    }
}
