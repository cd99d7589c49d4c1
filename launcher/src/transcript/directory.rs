//! A job's output as two files for each rank.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use nix::unistd::dup2_stderr;
use rlaunch_wire::Rank;
use rlaunch_wire::client::JobStatus;
use rlaunch_wire::output::Stream;

use super::files::{append_to, naming, set_aside};

/// What rlaunch itself has to say about a detached job.
pub(super) const MESSAGES: &str = "rlaunch.log";
/// How a detached job ended.
pub const OUTCOME: &str = "rlaunch.json";

pub const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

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
    ranks.flat_map(|rank| files_of(directory, rank))
}

pub fn files_of(directory: &Path, rank: Rank) -> [(Stream, PathBuf); 2] {
    STREAMS.map(|stream| (stream, file(directory, rank, stream)))
}

pub(super) fn file(directory: &Path, rank: Rank, stream: Stream) -> PathBuf {
    let extension = match stream {
        Stream::Stdout => "out",
        Stream::Stderr => "err",
    };
    directory.join(format!("{rank}.{extension}"))
}

impl OutputDirectory {
    pub fn new(path: PathBuf) -> Self {
        Self { path, owner: Owner::User, is_detached: false, ranks: 0 }
    }

    /// This process's stderr will go to a file in the directory too.
    pub fn of_detached_job(path: PathBuf, owner: Owner) -> Self {
        Self { owner, is_detached: true, ..Self::new(path) }
    }

    /// Makes the files of ranks that are new. They are emptied, so that nothing is left of an earlier
    /// job, unless an earlier writer has done that for this job.
    pub(super) fn make_room(&mut self, status: &JobStatus) -> io::Result<()> {
        let ranks = status.size + status.added_ranks;
        let known_ranks = self.ranks;
        // An elastic job may have had more ranks, whose files stay.
        self.ranks = ranks.max(known_ranks);
        let is_first_call = known_ranks == 0;
        let is_taking_over = is_first_call && status.output_dir.is_some();
        let is_beginning = is_first_call && !is_taking_over;

        // Job numbers begin again in each DVM, so a directory that rlaunch has named may be an old job's.
        if is_beginning && self.owner == Owner::Rlaunch && self.path.exists() {
            set_aside(&self.path)?;
        }
        fs::create_dir_all(&self.path).map_err(|error| naming(&self.path, &error))?;
        if is_beginning && self.is_detached {
            let _ = fs::remove_file(self.path.join(OUTCOME));
        }

        let make = |path: &Path| {
            if is_taking_over {
                append_to(path)
            } else {
                File::create(path).map_err(|error| naming(path, &error))
            }
        };
        for (_, path) in files(&self.path, known_ranks..ranks) {
            make(&path)?;
        }
        if is_first_call && self.is_detached {
            let messages = self.path.join(MESSAGES);
            make(&messages)?;
            dup2_stderr(append_to(&messages)?)?;
        }
        Ok(())
    }
}
