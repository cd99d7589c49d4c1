//! A job's output as two files for each rank.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::unistd::dup2_stderr;
use rlaunch_actors::os::describe;
use rlaunch_wire::Rank;
use rlaunch_wire::job::Stream;

/// Fits under any limit on open files that a job could run with.
const MAX_OPEN_FILES: usize = 32;
/// What rlaunch itself has to say about a detached job.
const MESSAGES: &str = "rlaunch.log";

pub struct Directory {
    pub path: PathBuf,
    takes_messages: bool,
    has_begun: bool,
    open: BTreeMap<(Rank, Stream), File>,
}

/// Each rank's two files.
pub fn files(directory: &Path, size: u32) -> impl Iterator<Item = (Stream, PathBuf)> {
    let streams = (0..size).flat_map(|rank| [(rank, Stream::Stdout), (rank, Stream::Stderr)]);
    streams.map(|(rank, stream)| (stream, file(directory, rank, stream)))
}

fn file(directory: &Path, rank: Rank, stream: Stream) -> PathBuf {
    directory.join(format!("{rank}.{}", if stream == Stream::Stdout { "out" } else { "err" }))
}

impl Directory {
    /// With `takes_messages`, this process's stderr goes there too.
    pub fn new(path: PathBuf, takes_messages: bool) -> Self {
        Self { path, takes_messages, has_begun: false, open: BTreeMap::new() }
    }

    /// A job that is new here empties every rank's files, so that nothing is left of an earlier one.
    pub(super) fn begin(&mut self, size: u32, is_new: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        fs::create_dir_all(&self.path).map_err(|error| naming(&self.path, &error))?;
        let messages = self.takes_messages.then(|| self.path.join(MESSAGES));
        for path in
            files(&self.path, size).map(|(_, path)| path).chain(messages.clone()).filter(|_| is_new)
        {
            fs::write(&path, "").map_err(|error| naming(&path, &error))?;
        }
        messages.map_or(Ok(()), |path| Ok(dup2_stderr(append_to(&path)?)?))
    }

    pub(super) fn append(&mut self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let path = file(&self.path, rank, stream);
        let mut file = self.open.remove(&(rank, stream)).map_or_else(|| append_to(&path), Ok)?;
        file.write_all(bytes).map_err(|error| naming(&path, &error))?;
        if self.open.len() == MAX_OPEN_FILES {
            self.open.pop_first();
        }
        self.open.insert((rank, stream), file);
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path).map_err(|error| naming(path, &error))
}

pub fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("{}: {}", path.display(), describe(error)))
}
