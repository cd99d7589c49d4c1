//! The files that a task shares with no other. Its output goes there as it comes.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::tasks::TaskNumber;

use super::files::{OpenFiles, naming};
use super::label;
use super::pattern::Origin;

/// What patterns can tell of one try of a task.
#[derive(Clone, Debug, PartialEq)]
pub struct TryName {
    pub task: TaskNumber,
    pub host: String,
    /// How many tries of the task have begun before it in this run.
    pub attempt: u32,
}

/// What becomes of a file that has the name of a try's file already.
#[derive(Clone, Copy, PartialEq)]
pub enum OldFiles {
    /// It may be of an earlier try of the task.
    Keep,
    /// It is of a run that has nothing to do with this one.
    Replace,
}

/// The files of one try.
pub struct TaskFiles {
    task: TaskNumber,
    origin: Origin,
    files: Vec<TaskFile>,
    /// The highest number that an earlier try's files have got in this run.
    last_kept: u64,
}

struct TaskFile {
    path: PathBuf,
    /// Each stream that goes here, with the pattern of its label.
    streams: Vec<(Stream, String)>,
    /// No other try of this run has a file of this name.
    names_attempt: bool,
    is_in_line: bool,
    /// It has been written to or emptied.
    has_changed: bool,
}

/// A file whose name may not be on the disk yet.
pub struct Unsynced {
    pub path: PathBuf,
    /// Nor may its contents.
    pub has_changed: bool,
}

impl TaskFiles {
    pub(super) fn new(task: TaskNumber, origin: Origin) -> Self {
        Self { task, origin, files: Vec::new(), last_kept: 0 }
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Sends a stream to this file, which the other stream may have too.
    pub(super) fn add(&mut self, stream: Stream, path: PathBuf, label: &str, names_attempt: bool) {
        let route = (stream, label.to_owned());
        match self.files.iter_mut().find(|file| file.path == path) {
            Some(file) => file.streams.push(route),
            None => self.files.push(TaskFile {
                path,
                streams: vec![route],
                names_attempt,
                is_in_line: false,
                has_changed: false,
            }),
        }
    }

    /// The first file that gets this stream.
    pub fn path(&self, stream: Stream) -> Option<&Path> {
        let file = self.files.iter().find(|file| file.label_of(stream).is_some())?;
        Some(&file.path)
    }

    /// Moves the files of the try before out of the way. Those that are named after another host go
    /// too, since they would pass for results.
    pub fn succeed(&mut self, earlier: &Self) -> io::Result<()> {
        let files = earlier.files.iter().filter(|file| !file.names_attempt);
        let paths = Vec::from_iter(files.map(|file| file.path.as_path()));
        self.last_kept = keep_together(&paths, earlier.last_kept)?;
        for path in paths {
            if path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
                fs::remove_file(path).map_err(|error| naming(path, &error))?;
            }
        }
        Ok(())
    }

    /// Makes the files, which a task has even if it prints nothing.
    pub fn create(&mut self, old_files: OldFiles) -> io::Result<()> {
        let mut has_old_files = false;
        for file in &mut self.files {
            file.has_changed = !create_new(&file.path)? && file.path.is_file();
            has_old_files |= file.has_changed;
        }
        if !has_old_files {
            return Ok(());
        }

        let paths = Vec::from_iter(self.files.iter().map(|file| file.path.as_path()));
        match old_files {
            OldFiles::Keep => self.last_kept = keep_together(&paths, self.last_kept)?,
            OldFiles::Replace => remove_kept(&paths)?,
        }
        for file in self.files.iter().filter(|file| file.has_changed) {
            File::create(&file.path).map_err(|error| naming(&file.path, &error))?;
        }
        Ok(())
    }

    pub fn append(
        &mut self,
        stream: Stream,
        bytes: &Bytes,
        open: &mut OpenFiles,
    ) -> io::Result<()> {
        for file in &mut self.files {
            let Some(pattern) = file.label_of(stream) else { continue };
            let label = self.origin.fill(pattern.as_bytes(), self.task, stream);
            let chunk = Chunk { rank: self.task, stream, bytes: bytes.clone() };
            let in_line_of = file.is_in_line.then_some(self.task);
            file.is_in_line = !bytes.ends_with(b"\n");
            file.has_changed = true;
            open.append(file.path.clone(), &label::put(&label, &chunk, in_line_of))?;
        }
        Ok(())
    }

    pub fn close(&self, open: &mut OpenFiles) -> io::Result<()> {
        for file in &self.files {
            open.close_one(&file.path)?;
        }
        Ok(())
    }

    pub fn into_unsynced(self) -> impl Iterator<Item = Unsynced> {
        self.files
            .into_iter()
            .map(|TaskFile { path, has_changed, .. }| Unsynced { path, has_changed })
    }
}

impl TaskFile {
    /// `None` if the stream does not go here.
    fn label_of(&self, stream: Stream) -> Option<&str> {
        let (_, label) = self.streams.iter().find(|(own, _)| *own == stream)?;
        Some(label)
    }
}

/// Makes the file with its directories. Returns false if the name is taken.
fn create_new(path: &Path) -> io::Result<bool> {
    let mut created = File::create_new(path);
    if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        && let Some(directory) = path.parent()
    {
        fs::create_dir_all(directory).map_err(|error| naming(path, &error))?;
        created = File::create_new(path);
    }
    match created {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists && !path.is_dir() => Ok(false),
        Err(error) => Err(naming(path, &error)),
    }
}

fn kept_name(path: &Path, number: u64) -> PathBuf {
    path.with_added_extension(number.to_string())
}

/// Renames the files that have any output to `PATH.N`, with the first N after `last_kept` that is free
/// for all. Returns the highest number that is now in use.
fn keep_together(paths: &[&Path], last_kept: u64) -> io::Result<u64> {
    let has_output =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    if !paths.iter().any(|path| has_output(path)) {
        return Ok(last_kept);
    }
    let mut number = last_kept + 1;
    while paths.iter().any(|path| kept_name(path, number).symlink_metadata().is_ok()) {
        number += 1;
    }
    for path in paths {
        if has_output(path) {
            fs::rename(path, kept_name(path, number)).map_err(|error| naming(path, &error))?;
        }
    }
    Ok(number)
}

/// Removes what [`keep_together`] has kept in an unrelated run, which would pass for tries of this one.
fn remove_kept(paths: &[&Path]) -> io::Result<()> {
    for number in 1.. {
        let names = paths.iter().map(|path| kept_name(path, number));
        let kept = Vec::from_iter(names.filter(|name| name.is_file()));
        if kept.is_empty() {
            break;
        }
        for name in kept {
            fs::remove_file(&name).map_err(|error| naming(&name, &error))?;
        }
    }
    Ok(())
}
