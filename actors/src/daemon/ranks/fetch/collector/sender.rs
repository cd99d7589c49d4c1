//! Reads the files of a round, and remembers a few bytes of what it has sent of each.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use rlaunch_core::daemon::JobInput;
use rlaunch_os as os;
use rlaunch_wire::results::{Entry, Fetched, FilePiece, FileTime, FileVersion, Revision};
use tokio::sync::mpsc;

use super::super::{PIECE_BYTES, read_piece};
use super::changes::look_at;
use crate::daemon::inventory::Stamp;

/// A smaller file is sent whole again when it has grown.
const MIN_KEPT_BYTES: u64 = 256 << 10;
/// How often a file is read in one round, if it is rewritten meanwhile.
const READINGS: u32 = 3;

pub(super) struct Sender {
    top: PathBuf,
    inputs: mpsc::Sender<JobInput>,
    hasher: RandomState,
    /// By the digest of its path.
    seen: HashMap<u64, Seen>,
    /// What the front end has of each large file.
    beginnings: HashMap<u64, Beginning>,
}

#[derive(Clone, Copy)]
struct Seen {
    stamp: u32,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// It was there before the first task.
    Old,
    Sent(FileVersion),
    Unreadable,
}

#[derive(Clone, Copy, Default)]
struct Beginning {
    bytes: u64,
    crc32: u32,
}

impl Sender {
    pub fn new(top: PathBuf, inputs: mpsc::Sender<JobInput>) -> Self {
        let hasher = RandomState::new();
        Self { top, inputs, hasher, seen: HashMap::new(), beginnings: HashMap::new() }
    }

    /// It waits while the part's output is throttled.
    pub fn tell(&self, input: JobInput) {
        let _ = self.inputs.blocking_send(input);
    }

    pub fn is_given_up(&self) -> bool {
        self.inputs.is_closed()
    }

    /// `None` unless the path is as it was last seen.
    pub fn state_of(&self, path: &Path, now: &Metadata) -> Option<State> {
        let seen = self.seen.get(&self.key(path))?;
        (seen.stamp == Stamp::of(now).short()).then_some(seen.state)
    }

    pub fn has_sent(&self, path: &Path) -> bool {
        self.last_version(path).is_some()
    }

    pub fn note(&mut self, path: &Path, state: State) {
        if let Ok(file) = look_at(&self.top.join(path)) {
            self.note_as(path, &file, state);
        }
    }

    /// From now on each file is sent whole once more, since the front end may remove its copy.
    pub fn forget_beginnings(&mut self) {
        self.beginnings.clear();
    }

    pub fn send_removal(&mut self, path: &Path) {
        self.beginnings.remove(&self.key(path));
        self.send_entry(path, Entry::Removed);
    }

    /// Sends a link to a directory as a link, unless it `is_followed`. Returns false for a file that
    /// kept being rewritten.
    pub fn send(&mut self, path: &Path, is_followed: bool) -> io::Result<bool> {
        let full_path = self.top.join(path);
        let metadata = look_at(&full_path)?;
        if metadata.is_file() {
            for reading in 1..=READINGS {
                match self.send_file(path, reading == READINGS) {
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                    result => return result.map(|()| true),
                }
            }
            return Ok(false);
        }
        if full_path.is_symlink() && !is_followed {
            self.send_entry(path, Entry::Link(fs::read_link(full_path)?.into()));
        } else if metadata.is_dir() {
            let modified = FileTime::modified(&metadata);
            self.send_entry(path, Entry::Directory { mode: metadata.mode(), modified });
        }
        self.note_as(path, &metadata, State::Sent(FileVersion::of(&metadata)));
        Ok(true)
    }

    /// Fails with `UnexpectedEof` if the file is rewritten meanwhile. The front end drops what it has of it.
    fn send_file(&mut self, path: &Path, is_last_reading: bool) -> io::Result<()> {
        // A named pipe may have taken its place.
        let flags = OFlag::O_NONBLOCK.bits();
        let mut file = File::options().read(true).custom_flags(flags).open(self.top.join(path))?;
        let metadata = file.metadata()?;
        let kept = self.unchanged_beginning(path, &mut file)?;
        if kept.bytes > metadata.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let revises =
            self.last_version(path).map(|earlier| Revision { earlier, kept_bytes: kept.bytes });
        let mut checksum = crc32fast::Hasher::new_with_initial(kept.crc32);
        let transfer = os::random_seed();

        // Even an empty file has one piece.
        let end = metadata.len().max(kept.bytes + 1);
        for offset in (kept.bytes..end).step_by(PIECE_BYTES as usize) {
            if self.is_given_up() {
                return Ok(());
            }
            let piece = read_piece(&mut file, &metadata, transfer, offset)?;
            checksum.update(&piece.bytes);
            let is_last_piece = offset + PIECE_BYTES >= end;
            if is_last_piece && !is_last_reading && is_rewritten(&metadata, &file.metadata()?) {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.send_entry(path, Entry::File(FilePiece { revises, ..piece }));
        }

        self.note_as(path, &metadata, State::Sent(FileVersion::of(&metadata)));
        if metadata.len() >= MIN_KEPT_BYTES {
            let beginning = Beginning { bytes: metadata.len(), crc32: checksum.finalize() };
            self.beginnings.insert(self.key(path), beginning);
        }
        Ok(())
    }

    /// What was sent before, if the file has only grown since. It leaves the file's offset after that.
    fn unchanged_beginning(&mut self, path: &Path, file: &mut File) -> io::Result<Beginning> {
        let Some(sent) = self.beginnings.remove(&self.key(path)) else {
            return Ok(Beginning::default());
        };
        let mut checksum = crc32fast::Hasher::new();
        let mut block = Vec::new();
        let mut beginning = file.by_ref().take(sent.bytes);
        while beginning.by_ref().take(PIECE_BYTES).read_to_end(&mut block)? > 0 {
            checksum.update(&block);
            block.clear();
        }
        if beginning.limit() == 0 && checksum.finalize() == sent.crc32 && self.has_sent(path) {
            return Ok(sent);
        }
        file.rewind()?;
        Ok(Beginning::default())
    }

    fn send_entry(&self, path: &Path, entry: Entry) {
        let directory = self.top.clone().into();
        self.tell(JobInput::Fetched(Fetched::Entry { directory, path: path.into(), entry }));
    }

    fn last_version(&self, path: &Path) -> Option<FileVersion> {
        match self.seen.get(&self.key(path))?.state {
            State::Sent(version) => Some(version),
            State::Old | State::Unreadable => None,
        }
    }

    fn note_as(&mut self, path: &Path, file: &Metadata, state: State) {
        self.seen.insert(self.key(path), Seen { stamp: Stamp::of(file).short(), state });
    }

    fn key(&self, path: &Path) -> u64 {
        self.hasher.hash_one(path)
    }
}

/// What was read of a file that has only grown is a state that it has had.
fn is_rewritten(before: &Metadata, after: &Metadata) -> bool {
    after.len() <= before.len() && FileTime::modified(after) != FileTime::modified(before)
}
