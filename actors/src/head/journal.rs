//! The file in which a standing DVM's head writes its decisions before it acts on them.
//!
//! It guards against the death of a process, not of the machine, so nothing is synced. A write to
//! the page cache takes microseconds, which is less than handing it to another thread would.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use rlaunch_core::head::{Head, Ledger, Record};
use rlaunch_core::text::count;
use rlaunch_wire::journal;

use crate::os;

/// Disk space that is set aside before a job is taken, so that running jobs can still be recorded.
const HEADROOM_BYTES: u64 = 128 << 10;
/// It is compacted when it has grown by this much, and to this many times its compact size.
const COMPACTION_BYTES: u64 = 1 << 20;
const COMPACTION_FACTOR: u64 = 3;

/// The length of the ledger that was last journalled, in memory that all of a DVM's heads share. A
/// journal that has lost whole entries looks sound by itself.
pub(super) struct LedgerLength(File);

impl LedgerLength {
    pub fn new() -> io::Result<Self> {
        Ok(Self(os::memory_file(c"journal-length")?))
    }

    fn note(&self, head: &Head) {
        let _ = self.0.write_all_at(&head.ledger_length().to_ne_bytes(), 0);
    }

    fn length(&self) -> u64 {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, 0).map_or(0, |()| u64::from_ne_bytes(bytes))
    }
}

pub(super) struct Journal {
    ledger_length: LedgerLength,
    path: PathBuf,
    draft: PathBuf,
    /// `None` while there is no journal, since one with a hole would be worse.
    file: Option<File>,
    length: u64,
    compact_length: u64,
}

impl Journal {
    pub fn new([path, draft]: [PathBuf; 2], ledger_length: LedgerLength) -> Self {
        Self { ledger_length, path, draft, file: None, length: 0, compact_length: 0 }
    }

    /// How long the file must be by now, unless somebody has removed or cut it.
    pub fn length(&self) -> u64 {
        if self.is_broken() { 0 } else { self.length }
    }

    /// Writes no more to a file that is gone, or whose name another DVM now has.
    pub fn let_go(&mut self) {
        self.file = None;
    }

    /// The next [`Self::check`] writes it anew, here.
    pub fn start_over(&mut self, [path, draft]: [PathBuf; 2]) {
        (self.path, self.draft, self.file) = (path, draft, None);
    }

    /// Goes on where the last head's last whole entry ends.
    pub fn resume(&mut self, identity: u64) -> io::Result<Ledger> {
        let (entries, length) =
            journal::decode::<Vec<Record>>(&fs::read(&self.path)?).map_err(io::Error::other)?;
        let ledger = Ledger::replay(entries.into_iter().flatten());
        if !ledger.can_resume(identity) {
            return Err(io::Error::other("the DVM had not finished starting"));
        } else if let missing @ 1.. = self.ledger_length.length().saturating_sub(ledger.length()) {
            let missing = count(missing, "record");
            return Err(io::Error::other(format!("it was cut short, and lacks {missing}")));
        }
        let file = File::options().append(true).open(&self.path)?;
        self.length = length as u64;
        file.set_len(self.length)?;
        self.file = Some(file);
        Ok(ledger)
    }

    pub fn is_broken(&self) -> bool {
        self.file.is_none()
    }

    /// One entry for all that the head has decided, so that a crash keeps all of it or none.
    pub fn append(&mut self, head: &mut Head) -> Result<(), String> {
        let records = head.take_records();
        let Some(file) = self.file.as_mut().filter(|_| !records.is_empty()) else { return Ok(()) };
        let entry = journal::encode(&records);
        if let Err(error) = file.write_all(&entry) {
            self.file = None;
            let _ = fs::remove_file(&self.path);
            return Err(self.explain(&error) + "\nuntil then the DVM would not survive its head");
        }
        self.ledger_length.note(head);
        self.length += entry.len() as u64;
        let limit =
            (self.compact_length * COMPACTION_FACTOR).max(self.compact_length + COMPACTION_BYTES);
        if self.length > limit && self.rewrite(head).is_err() {
            // The long one is still good.
            self.compact_length = self.length;
        }
        Ok(())
    }

    /// Makes sure that there is a journal, with room to grow.
    pub fn check(&mut self, head: &mut Head) -> Result<(), String> {
        let checked = match &self.file {
            Some(file) => reserve(file, self.length),
            None => self.rewrite(head),
        };
        checked.map_err(|error| self.explain(&error))
    }

    fn rewrite(&mut self, head: &mut Head) -> io::Result<()> {
        head.take_records();
        let bytes = [journal::HEADER, &journal::encode(&[head.snapshot()])].concat();
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&self.draft)?;
        let length = bytes.len() as u64;
        let written = file.write_all(&bytes).and_then(|()| reserve(&file, length));
        written
            .and_then(|()| fs::rename(&self.draft, &self.path))
            .inspect_err(|_| drop(fs::remove_file(&self.draft)))?;
        (self.file, self.length, self.compact_length) = (Some(file), length, length);
        self.ledger_length.note(head);
        Ok(())
    }

    fn explain(&self, error: &io::Error) -> String {
        let (path, error) = (self.path.display(), os::describe(error));
        format!(
            "cannot write the journal {path}: {error}\nmake room there, or start DVMs with another RLAUNCH_STATE_DIR"
        )
    }
}

fn reserve(file: &File, from: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, from as i64, HEADROOM_BYTES as i64) {
        Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
