//! The files that a job's ranks write: where they are, and how they come back.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::tasks::TaskNumber;

/// While a list runs, its front end has a directory of this name in each host's place in the fetch
/// directory. By that a host which sees the same disk knows what not to fetch again.
pub const INCOMING_DIRECTORY: &str = ".rlaunch-incoming";
/// How the name of a list's journal in the fetch directory begins.
pub const JOURNAL_PREFIX: &str = ".rlaunch-journal-";

pub fn is_journal(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(JOURNAL_PREFIX.as_bytes())
}

/// Whether a list's front end keeps something of its own under this name, which is no result.
pub fn is_bookkeeping(name: &OsStr) -> bool {
    name == INCOMING_DIRECTORY || is_journal(name)
}

/// What a daemon tells the head of one part's files, in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ResultsReport {
    /// The ranks are about to start.
    Directories(Directories),
    /// The ranks have ended, and the folder of preloaded files has been looked through.
    Surveyed(Survey),
    /// All that was sent back is on the disk of the job's output client.
    Fetched(FetchSummary),
}

/// Where a part's results will be on its host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Directories {
    /// The folder of preloaded files.
    pub folder: Option<OsString>,
    /// Where the ranks start. Empty unless the job fetches.
    pub fetch_from: Vec<OsString>,
}

/// What is in the folder of preloaded files when a part has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub folder: OsString,
    /// What ranks have written there that was not sent back. `None` if there is no such file.
    pub unsent: Option<FileSample>,
}

/// Some files, told by the name of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSample {
    pub first: OsString,
    pub others: u64,
}

/// How one part's fetch went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FetchSummary {
    /// The indexes of the job's patterns that matched anything.
    pub matched: Vec<u32>,
    /// The first few files that matched and could not be read, each as `PATH: why`.
    pub problems: Vec<String>,
}

/// A directory on a host that holds results which were not fetched, or may hold some.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftFiles {
    pub host: String,
    pub directory: OsString,
    /// `None` if the host has not said.
    pub files: Option<FileSample>,
}

/// One message of a part's fetch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fetched {
    Entry {
        /// Where the ranks have started.
        directory: OsString,
        /// Relative to that directory.
        path: OsString,
        entry: Entry,
    },
    /// The host takes the acknowledgement of this for leave to remove its copies.
    End,
    /// A list's files come in rounds, and this begins one.
    Round(Round),
}

/// What holds for the entries up to the next round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Round {
    /// Stands for the directory where the tasks run. Hosts that share it have the same number.
    pub place: u64,
    /// The tasks that may have written the files. There are none for files that were there before
    /// the list, nor in the job of an ensemble's task.
    pub writers: Vec<TaskNumber>,
    /// The indexes of the job's patterns that have matched anything so far.
    pub matched: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    File(FilePiece),
    /// A symbolic link, with its target.
    Link(OsString),
    /// A directory follows all that is in it.
    Directory {
        mode: u32,
        modified: FileTime,
    },
    /// In a list: what an earlier round has sent under this path is no longer on the host.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FilePiece {
    /// Random, and the same for all the pieces of one sending of one file.
    pub transfer: u64,
    pub offset: u64,
    pub bytes: Bytes,
    /// The size of the whole file.
    pub file_bytes: u64,
    pub mode: u32,
    pub modified: FileTime,
    /// See [`FileTime::changed`].
    pub changed: FileTime,
    /// Set if an earlier round of the same part has sent this file.
    pub revises: Option<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub earlier: FileVersion,
    /// This much of the file's beginning is as it was. The pieces begin after that.
    pub kept_bytes: u64,
}

/// Tells whether a copy is still as it was sent. It is short, since a host has one for each file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion(u32);

impl FileVersion {
    /// Some file systems keep only whole seconds.
    pub fn of(file: &Metadata) -> Self {
        let bytes = file.len() as u32;
        let seconds = file.mtime() as u32;
        Self(bytes ^ seconds.reverse_bits())
    }
}

/// As `stat` gives it. Serde refuses a `SystemTime` before 1970, and a file may have one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct FileTime {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl FileTime {
    pub fn modified(file: &Metadata) -> Self {
        Self { seconds: file.mtime(), nanoseconds: file.mtime_nsec() as u32 }
    }

    /// When the file's contents or attributes last changed. No program can set this back.
    pub fn changed(file: &Metadata) -> Self {
        Self { seconds: file.ctime(), nanoseconds: file.ctime_nsec() as u32 }
    }
}

impl From<FileTime> for SystemTime {
    fn from(time: FileTime) -> Self {
        let seconds = Duration::from_secs(time.seconds.unsigned_abs());
        let whole = if time.seconds < 0 {
            Self::UNIX_EPOCH.checked_sub(seconds)
        } else {
            Self::UNIX_EPOCH.checked_add(seconds)
        };
        let fraction = Duration::from_nanos(time.nanoseconds.into());
        whole.and_then(|whole| whole.checked_add(fraction)).unwrap_or(Self::UNIX_EPOCH)
    }
}
