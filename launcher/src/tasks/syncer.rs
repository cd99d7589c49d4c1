//! Puts finished tasks' own files on the disk in the background, so that no slot waits for a disk.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;

use crate::failure::{Failure, start_thread};
use crate::front_end::sink::Waker;
use crate::transcript::files::{naming, sync_directory};
use crate::transcript::task_files::Unsynced;

/// Syncs that are under way together share the journal's commits and the disk's flushes.
const SYNCS_AT_ONCE: usize = 8;
/// Tasks that end faster than the disk can follow wait once this much has piled up. It is little, since a
/// list that is interrupted has only a moment to write its log.
const MAX_WAITING_FILES: usize = 256;
const MAX_WAITING_LINE_BYTES: usize = 1 << 20;
/// A pattern may give each task a directory of its own.
const MAX_KNOWN_DIRECTORIES: usize = 4096;

/// Takes files and lines of the log. It gives a line back once all files before it are synced.
pub(super) struct Syncer {
    waiting: Batch,
    /// The thread has a batch, and it never has two.
    is_busy: bool,
    batches: Sender<Batch>,
    synced_lines: Receiver<io::Result<Vec<u8>>>,
}

#[derive(Default)]
struct Batch {
    files: Vec<Unsynced>,
    lines: Vec<u8>,
}

impl Syncer {
    /// `waker` is woken when there are lines to take.
    pub fn start(waker: Waker) -> Result<Self, Failure> {
        let (batches, to_sync) = mpsc::channel::<Batch>();
        let (done, synced_lines) = mpsc::channel();
        start_thread(move || {
            let mut known_directories = HashSet::new();
            for Batch { files, lines } in to_sync {
                let synced = sync_contents(&files);
                sync_names(&files, &mut known_directories);
                done.send(synced.map(|()| lines)).ok()?;
                waker.wake();
            }
            Some(())
        })?;
        Ok(Self { waiting: Batch::default(), is_busy: false, batches, synced_lines })
    }

    pub fn is_idle(&self) -> bool {
        !self.is_busy && self.waiting.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.waiting.files.len() >= MAX_WAITING_FILES
            || self.waiting.lines.len() >= MAX_WAITING_LINE_BYTES
    }

    pub fn add_files(&mut self, files: impl Iterator<Item = Unsynced>) {
        self.waiting.files.extend(files);
    }

    pub fn add_line(&mut self, line: &[u8]) {
        self.waiting.lines.extend_from_slice(line);
    }

    /// Returns the lines of a batch that is done, and begins the next.
    pub fn advance(&mut self, may_wait: bool) -> io::Result<Vec<u8>> {
        let mut lines = Vec::new();
        if self.is_busy {
            let received = if may_wait {
                self.synced_lines.recv().map_err(TryRecvError::from)
            } else {
                self.synced_lines.try_recv()
            };
            if let Err(TryRecvError::Empty) = received {
                return Ok(lines);
            }
            self.is_busy = false;
            lines = received.map_err(io::Error::other)??;
        }
        if !self.waiting.is_empty() {
            self.batches.send(std::mem::take(&mut self.waiting)).map_err(io::Error::other)?;
            self.is_busy = true;
        }
        Ok(lines)
    }
}

impl Batch {
    fn is_empty(&self) -> bool {
        self.files.is_empty() && self.lines.is_empty()
    }
}

fn sync_contents(files: &[Unsynced]) -> io::Result<()> {
    let changed = Vec::from_iter(files.iter().filter(|file| file.has_changed));
    let next = AtomicUsize::new(0);
    let work = || -> io::Result<()> {
        while let Some(Unsynced { path, .. }) = changed.get(next.fetch_add(1, Ordering::Relaxed)) {
            sync_file(path).map_err(|error| naming(path, &error))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        // If no more threads can be had, this one does their share.
        let others = 1..changed.len().min(SYNCS_AT_ONCE);
        let others = others.map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok());
        let others = Vec::from_iter(others);
        work()?;
        for other in others {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(())
    })
}

/// A sync covers all that was written to the file, also through descriptors that are closed.
fn sync_file(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => File::open(path)?.sync_data(),
        // A pipe or a device has no disk behind it.
        Ok(_) => Ok(()),
        // The user, or a later task, has taken the result away already.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// `known` has directories whose own names are on the disk.
fn sync_names(files: &[Unsynced], known: &mut HashSet<PathBuf>) {
    if known.len() > MAX_KNOWN_DIRECTORIES {
        known.clear();
    }
    let mut directories = BTreeSet::new();
    for file in files {
        for directory in file.path.ancestors().skip(1) {
            directories.insert(directory);
            if known.contains(directory) {
                break;
            }
            known.insert(directory.to_owned());
        }
    }
    for directory in directories {
        sync_directory(directory);
    }
}
