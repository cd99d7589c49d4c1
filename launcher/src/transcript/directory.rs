//! A job's output as two files for each rank.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use nix::unistd::dup2_stderr;
use rlaunch_wire::Rank;
use rlaunch_wire::output::Stream;

use super::files::{append_to, keep_earlier, naming, set_aside};

/// What rlaunch itself has to say about a detached job.
const MESSAGES: &str = "rlaunch.log";
/// How a detached job ended.
pub const OUTCOME: &str = "rlaunch.json";

/// Who chose a directory's name.
#[derive(PartialEq)]
pub enum Owner {
    User,
    Rlaunch,
}

pub struct OutputDirectory {
    pub path: PathBuf,
    owner: Owner,
    pub(super) is_detached: bool,
    /// How many ranks have files that are this job's.
    ranks: u32,
}

/// Each rank's two files.
pub fn files(directory: &Path, ranks: Range<Rank>) -> impl Iterator<Item = (Stream, PathBuf)> {
    let streams = ranks.flat_map(|rank| [(rank, Stream::Stdout), (rank, Stream::Stderr)]);
    streams.map(|(rank, stream)| (stream, file(directory, rank, stream)))
}

pub(super) fn file(directory: &Path, rank: Rank, stream: Stream) -> PathBuf {
    directory.join(format!("{rank}.{}", if stream == Stream::Stdout { "out" } else { "err" }))
}

impl OutputDirectory {
    pub fn new(path: PathBuf) -> Self {
        Self { path, owner: Owner::User, is_detached: false, ranks: 0 }
    }

    /// This process's stderr goes there too.
    pub fn of_detached_job(path: PathBuf, owner: Owner) -> Self {
        Self { owner, is_detached: true, ..Self::new(path) }
    }

    /// For a task, which gets its files when it has finished.
    pub(super) fn begin_task(&self, task: u32, is_resumed: bool) -> io::Result<()> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let path = file(&self.path, task, stream);
            if is_resumed {
                keep_earlier(&path)?;
            }
            File::create(&path).map_err(|error| naming(&path, &error))?;
        }
        Ok(())
    }

    /// Empties the files of ranks that are new, so that nothing is left of an earlier job. A job that
    /// is not new here has done so for the ranks that it had.
    pub(super) fn make_room(&mut self, ranks: u32, is_new: bool) -> io::Result<()> {
        // An elastic job may have had more ranks, whose files stay.
        let known = self.ranks;
        self.ranks = ranks.max(known);
        if is_new && known == 0 && self.owner == Owner::Rlaunch && self.path.exists() {
            // Job numbers begin again in each DVM, so a directory that rlaunch has named may be an old job's.
            set_aside(&self.path)?;
        }
        fs::create_dir_all(&self.path).map_err(|error| naming(&self.path, &error))?;
        let messages = (self.is_detached && known == 0).then(|| self.path.join(MESSAGES));
        if is_new && messages.is_some() {
            let _ = fs::remove_file(self.path.join(OUTCOME));
        }
        for path in files(&self.path, known..ranks).map(|(_, path)| path).chain(messages.clone()) {
            let made = if is_new || known > 0 {
                File::create(&path)
            } else {
                File::options().append(true).create(true).open(&path)
            };
            made.map_err(|error| naming(&path, &error))?;
        }
        messages.map_or(Ok(()), |path| Ok(dup2_stderr(append_to(&path)?)?))
    }
}
