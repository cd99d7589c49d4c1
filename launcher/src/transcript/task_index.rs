//! `rlaunch.tasks`, in a detached list's directory: a line for each start and each end of a task.
//!
//! `ctl attach` reads it as it grows. The directory itself would not do, since it may have a million
//! files, and some of them an earlier run's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use rlaunch_wire::tasks::TaskNumber;

use super::files::naming;

const NAME: &str = "rlaunch.tasks";

#[derive(Clone, Copy)]
pub enum IndexEntry {
    /// A try has begun, with new files.
    Began(TaskNumber),
    /// The task will not run again, and its files are whole.
    Finished(TaskNumber),
}

pub struct IndexWriter {
    path: PathBuf,
    file: File,
    unwritten: String,
}

impl IndexWriter {
    pub fn create(directory: &Path) -> io::Result<Self> {
        let path = directory.join(NAME);
        let file = File::create(&path).map_err(|error| naming(&path, &error))?;
        Ok(Self { path, file, unwritten: String::new() })
    }

    pub fn add(&mut self, entry: IndexEntry) {
        self.unwritten += &match entry {
            IndexEntry::Began(task) => format!("began {task}\n"),
            IndexEntry::Finished(task) => format!("finished {task}\n"),
        };
    }

    /// Call it once the tasks' files are as the entries say.
    pub fn flush(&mut self) -> io::Result<()> {
        let lines = std::mem::take(&mut self.unwritten);
        self.file.write_all(lines.as_bytes()).map_err(|error| naming(&self.path, &error))
    }
}

pub struct IndexReader {
    path: PathBuf,
    file: BufReader<File>,
    /// The beginning of a line whose end has not been written.
    line: String,
}

impl IndexReader {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let path = directory.join(NAME);
        let file = File::open(&path).map_err(|error| naming(&path, &error))?;
        Ok(Self { path, file: BufReader::new(file), line: String::new() })
    }

    /// `None` at the end of what has been written so far.
    pub fn read(&mut self) -> io::Result<Option<IndexEntry>> {
        self.file.read_line(&mut self.line).map_err(|error| naming(&self.path, &error))?;
        let Some(line) = self.line.strip_suffix('\n') else { return Ok(None) };
        let entry = parse(line).ok_or_else(|| {
            naming(&self.path, &io::Error::other("it has a line that rlaunch has not written"))
        })?;
        self.line.clear();
        Ok(Some(entry))
    }
}

fn parse(line: &str) -> Option<IndexEntry> {
    let (word, task) = line.split_once(' ')?;
    let task = task.parse().ok()?;
    match word {
        "began" => Some(IndexEntry::Began(task)),
        "finished" => Some(IndexEntry::Finished(task)),
        _ => None,
    }
}
