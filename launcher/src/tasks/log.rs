//! The task log: one line of JSON for each task that has finished. docs/tasks.md has its format.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use rlaunch_core::farm::Finished;
use rlaunch_os::describe;
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use crate::failure::{Failure, start_thread};
use crate::transcript::files::{naming, sync_directory};

/// A crash of this machine costs at most about this much of the work.
const SYNC_PERIOD: Duration = Duration::from_secs(1);
/// The head of a run that was killed a moment ago may hold the file's lock for this long.
const LOCK_WAIT: Duration = Duration::from_secs(5);
/// More than the longest command line takes, with each byte escaped.
const MAX_LINE_BYTES: u64 = 32 << 20;
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;
const NOT_PLAIN: &str = "it must be a plain file";

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub task: u32,
    pub command: String,
    /// What a resume knows the task by, if its command has its number in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    pub exit_code: u8,
    host: String,
    tries: u32,
    started: String,
    seconds: f64,
    /// Release 0.2.0 wrote neither of these.
    #[serde(default)]
    cpu_seconds: f64,
    #[serde(default)]
    max_rss_bytes: u64,
}

pub(super) struct TaskLog {
    pub path: PathBuf,
    /// An earlier run has made the log, though it may have ended before any task did.
    pub is_continued: bool,
    file: File,
    unwritten: Vec<u8>,
    /// Has the lines that are flushed while the log is on hold.
    held: Option<SpooledTempFile>,
    /// Asks the thread in the background for a sync.
    syncs: Option<SyncSender<()>>,
}

impl TaskLog {
    /// Shows `earlier` each entry that the log has. Without `earlier`, the log must be empty.
    pub fn open(path: &Path, earlier: Option<&mut dyn FnMut(Entry)>) -> Result<Self, Failure> {
        let unusable = |error| refuse(path, &describe(&error));
        let is_continued = earlier.is_some() && path.exists();
        let file =
            File::options().read(true).append(true).create(true).open(path).map_err(unusable)?;
        if !file.metadata().map_err(unusable)?.is_file() {
            return Err(refuse(path, NOT_PLAIN));
        }
        if !lock(&file) {
            return Err(refuse(
                path,
                "another rlaunch is running with it; wait for that, or end it",
            ));
        }

        // The next line must start clean.
        match read(&file, earlier).map_err(unusable)? {
            Ending::CutAt(length) => file.set_len(length).map_err(unusable)?,
            Ending::LacksNewline => (&file).write_all(b"\n").map_err(unusable)?,
        }
        Ok(Self {
            path: path.into(),
            is_continued,
            file,
            unwritten: Vec::new(),
            held: None,
            syncs: None,
        })
    }

    /// Syncs in the background from now on, so that a slow disk holds no task up.
    pub fn start_syncing(&mut self) -> Result<(), Failure> {
        let (syncs, requests) = mpsc::sync_channel(1);
        let file = self.file.try_clone()?;
        self.syncs = Some(syncs);
        let directory = std::path::absolute(&self.path)?.with_file_name("");
        start_thread(move || {
            sync_directory(&directory);
            for () in requests {
                // An error shows again in the last sync.
                let _ = file.sync_data();
                std::thread::sleep(SYNC_PERIOD);
            }
        })
    }

    /// Takes what [`line`] has made, and holds it until [`Self::flush`].
    pub fn add(&mut self, lines: &[u8]) {
        self.unwritten.extend_from_slice(lines);
    }

    /// While it is on hold, no line reaches the file. They all do when the hold ends.
    pub fn set_hold(&mut self, is_on_hold: bool) -> io::Result<()> {
        if is_on_hold {
            self.held.get_or_insert_with(|| SpooledTempFile::new(MAX_UNWRITTEN_BYTES));
        } else if let Some(mut held) = self.held.take() {
            held.rewind()?;
            io::copy(&mut held, &mut self.file).map_err(|error| naming(&self.path, &error))?;
        }
        Ok(())
    }

    pub fn is_flush_due(&self) -> bool {
        self.unwritten.len() >= MAX_UNWRITTEN_BYTES
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let lines = std::mem::take(&mut self.unwritten);
        if let Some(held) = &mut self.held {
            return held.write_all(&lines).map_err(|error| naming(&std::env::temp_dir(), &error));
        }
        self.file.write_all(&lines).map_err(|error| naming(&self.path, &error))?;
        if let Some(syncs) = &self.syncs {
            // If a request waits already, its sync will cover these lines.
            let _ = syncs.try_send(());
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(|error| naming(&self.path, &error))
    }
}

/// Reads the log as [`TaskLog::open`] does, but does not create, lock or mend it.
pub(super) fn look_at(path: &Path, earlier: Option<&mut dyn FnMut(Entry)>) -> Result<(), Failure> {
    let read = match path.metadata() {
        Ok(metadata) if !metadata.is_file() => return Err(refuse(path, NOT_PLAIN)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        _ => File::open(path).and_then(|file| read(&file, earlier)),
    };
    read.map(drop).map_err(|error| refuse(path, &describe(&error)))
}

fn refuse(path: &Path, why: &str) -> Failure {
    Failure::usage(format!("--task-log {}: {why}", path.display()))
}

/// Returns false if another process keeps the lock. A file system that has no locks is no failure.
fn lock(file: &File) -> bool {
    let began = Instant::now();
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if began.elapsed() > LOCK_WAIT {
            return false;
        }
        std::thread::sleep(LOCK_WAIT / 100);
    }
    true
}

pub(super) fn line(finished: &Finished, command: String, pattern: Option<String>) -> Vec<u8> {
    let Finished { task, host, tries, end, .. } = finished;
    let entry = Entry {
        task: task.number,
        command,
        pattern,
        exit_code: end.exit_code,
        host: host.clone(),
        tries: *tries,
        started: humantime::format_rfc3339_millis(end.started).to_string(),
        seconds: end.time.as_micros() as f64 / 1e6,
        cpu_seconds: end.consumption.cpu_time.as_micros() as f64 / 1e6,
        max_rss_bytes: end.consumption.max_rss_bytes,
    };
    let mut line = serde_json::to_vec(&entry).expect("it has only strings and numbers");
    line.push(b'\n');
    line
}

/// What must be done to a log before a line is added to it.
enum Ending {
    /// Its whole lines take this many bytes. Any more are of a line that a crash has torn.
    CutAt(u64),
    LacksNewline,
}

/// Without `earlier`, the log must be empty.
fn read(file: &File, earlier: Option<&mut dyn FnMut(Entry)>) -> io::Result<Ending> {
    let Some(earlier) = earlier else {
        if file.metadata()?.len() > 0 {
            return Err(io::Error::other(
                "it exists; add --resume to do what is left, or remove it to start afresh",
            ));
        }
        return Ok(Ending::CutAt(0));
    };

    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    let mut offset = 0;
    for number in 1.. {
        line.clear();
        let length = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        let is_last = !line.ends_with(b"\n") && length < MAX_LINE_BYTES;
        match classify(&line) {
            Line::Whole(entry) => earlier(entry),
            Line::Blank | Line::Beginning | Line::End if is_last => break,
            Line::Blank | Line::End => {}
            Line::Beginning | Line::Foreign => {
                return Err(io::Error::other(format!(
                    "line {number} is not that of a task log, which is JSON in UTF-8; \
                     mend it, or name another file"
                )));
            }
        }
        if is_last {
            return Ok(Ending::LacksNewline);
        }
        offset += length;
    }
    Ok(Ending::CutAt(offset))
}

enum Line {
    Whole(Entry),
    Blank,
    /// The beginning of an entry, whose end was never written.
    Beginning,
    /// The end of an entry, whose beginning a crash has left as NULs.
    End,
    /// No run of rlaunch has written this.
    Foreign,
}

/// A crash can leave one run of NULs where any number of lines and parts of lines were to be.
fn classify(line: &[u8]) -> Line {
    let Some(hole) = memchr::memchr(0, line) else { return classify_text(line) };
    let hole_bytes = line[hole..].iter().take_while(|&&byte| byte == 0).count();
    let after = &line[hole + hole_bytes..];
    if matches!(classify_text(&line[..hole]), Line::Foreign) {
        return Line::Foreign;
    }
    match classify_text(after) {
        Line::Foreign if is_end_of_entry(after.trim_ascii_end()) => Line::End,
        other => other,
    }
}

fn classify_text(text: &[u8]) -> Line {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
    match serde_json::from_slice(text) {
        Ok(entry) => Line::Whole(entry),
        Err(_) if text.is_empty() => Line::Blank,
        Err(error) if error.is_eof() && begins_as_entry(text) => Line::Beginning,
        Err(_) => Line::Foreign,
    }
}

fn begins_as_entry(text: &[u8]) -> bool {
    const START: &[u8] = br#"{"task":"#;
    match text.strip_prefix(START) {
        Some([first, ..]) => first.is_ascii_digit(),
        _ => START.starts_with(text),
    }
}

/// An entry ends in a number, and JSON has no control characters.
fn is_end_of_entry(text: &[u8]) -> bool {
    matches!(text, [b'}'] | [.., b'0'..=b'9', b'}']) && text.iter().all(|&byte| byte >= b' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.2.0 wrote a log, and with the fields that have come since.
    const FIXTURES: [&[u8]; 2] = [
        include_bytes!("../../../integration/fixtures/task-log-1.jsonl"),
        include_bytes!("../../../integration/fixtures/task-log-2.jsonl"),
    ];

    #[test]
    fn lines_are_written_as_the_newest_fixture_has_them_and_release_0_2_0_takes_them() {
        #[derive(Serialize, Deserialize)]
        struct ReleasedEntry {
            task: u32,
            command: String,
            exit_code: u8,
            host: String,
            tries: u32,
            started: String,
            seconds: f64,
        }
        let [old, new] = FIXTURES.map(|fixture| str::from_utf8(fixture).unwrap().lines());
        for (old, new) in old.zip(new) {
            let entry: Entry = serde_json::from_str(new).unwrap();
            assert_eq!(serde_json::to_string(&entry).unwrap(), new);
            let released: ReleasedEntry = serde_json::from_str(new).unwrap();
            assert_eq!(serde_json::to_string(&released).unwrap(), old);
        }
    }

    #[test]
    fn a_log_that_is_torn_anywhere_keeps_its_whole_lines_and_ends_with_one() {
        for fixture in FIXTURES {
            check_tears(fixture);
        }
    }

    fn check_tears(fixture: &[u8]) {
        for (length, padding) in (0..=fixture.len()).flat_map(|length| [(length, 0), (length, 9)]) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, [&fixture[..length], &vec![0; padding]].concat()).unwrap();
            let mut tasks = Vec::new();
            TaskLog::open(file.path(), Some(&mut |entry| tasks.push(entry.task))).unwrap();
            let left = std::fs::read(&file).unwrap();
            let lines = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
            assert!(fixture.starts_with(&left) && left.last().is_none_or(|&last| last == b'\n'));
            assert!(lines(&left) >= lines(&fixture[..length]));
            assert_eq!(tasks, [1, 3, 2][..lines(&left)]);
        }
    }

    #[test]
    fn a_hole_of_nuls_anywhere_costs_only_the_lines_that_it_touches() {
        for fixture in FIXTURES {
            check_holes(fixture);
        }
    }

    fn check_holes(fixture: &[u8]) {
        let holes = (0..fixture.len()).flat_map(|start| [1, 40, 150].map(|bytes| (start, bytes)));
        for (start, bytes) in holes {
            let hole = start..fixture.len().min(start + bytes);
            let mut damaged = fixture.to_vec();
            damaged[hole.clone()].fill(0);
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, damaged).unwrap();
            let mut tasks = Vec::new();
            TaskLog::open(file.path(), Some(&mut |entry| tasks.push(entry.task))).unwrap();
            let mut expected = Vec::new();
            let mut offset = 0;
            for (task, line) in [1, 3, 2].into_iter().zip(fixture.split_inclusive(|&b| b == b'\n'))
            {
                if offset + line.len() <= hole.start || hole.end <= offset {
                    expected.push(task);
                }
                offset += line.len();
            }
            assert_eq!(tasks, expected, "{hole:?}");
        }
    }
}
