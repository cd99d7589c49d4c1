//! The file in which a standing DVM's head writes its decisions before it acts on them.
//!
//! It guards against the death of a process, not of the machine, so nothing is synced. A write to
//! the page cache takes microseconds, which is less than handing it to another thread would.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use rlaunch_core::head::{Head, Ledger, Record};
use rlaunch_core::text::count;
use rlaunch_os as os;
use rlaunch_wire::journal;

/// Disk space that is set aside before a job is taken, so that running jobs can still be recorded.
const HEADROOM_BYTES: u64 = 128 << 10;
/// The journal is compacted when it has grown by this much, and to this many times its compact size.
const COMPACTION_BYTES: u64 = 1 << 20;
const COMPACTION_FACTOR: u64 = 3;

/// What the head decided on one input, or one record of a snapshot.
type Entry = Vec<Record>;

/// The length of the ledger that was last journalled, in memory that all of a DVM's heads share. A
/// journal that has lost whole entries looks sound by itself.
pub(super) struct LedgerLength(File);

impl LedgerLength {
    pub fn new() -> io::Result<Self> {
        Ok(Self(os::memory_file(c"journal-length")?))
    }

    fn set(&self, length: u64) {
        let _ = self.0.write_all_at(&length.to_ne_bytes(), 0);
    }

    /// 0 if it was never set.
    fn get(&self) -> u64 {
        let mut bytes = [0; size_of::<u64>()];
        match self.0.read_exact_at(&mut bytes, 0) {
            Ok(()) => u64::from_ne_bytes(bytes),
            Err(_) => 0,
        }
    }
}

pub(super) struct Journal {
    ledger_length: LedgerLength,
    path: PathBuf,
    /// Where a new journal is written, before it is renamed to `path`.
    draft: PathBuf,
    /// `None` while there is no journal, since one with a hole would be worse.
    file: Option<File>,
    /// In bytes.
    length: u64,
    /// The length after the last compaction.
    compact_length: u64,
}

impl Journal {
    /// It has no file until [`Self::resume`] or [`Self::check`].
    pub fn new([path, draft]: [PathBuf; 2], ledger_length: LedgerLength) -> Self {
        Self { ledger_length, path, draft, file: None, length: 0, compact_length: 0 }
    }

    /// How long the file must be by now, unless somebody has removed or cut it.
    pub fn length(&self) -> u64 {
        if self.is_broken() { 0 } else { self.length }
    }

    pub fn is_broken(&self) -> bool {
        self.file.is_none()
    }

    /// Writes no more to a file that is gone, or whose name another DVM now has.
    pub fn let_go(&mut self) {
        self.file = None;
    }

    /// The next [`Self::check`] writes the journal anew, at these paths.
    pub fn start_over(&mut self, [path, draft]: [PathBuf; 2]) {
        self.path = path;
        self.draft = draft;
        self.file = None;
    }

    /// Reads the last head's ledger, and goes on where its last whole entry ends.
    pub fn resume(&mut self, identity: u64) -> io::Result<Ledger> {
        let bytes = fs::read(&self.path)?;
        let (entries, length) = journal::decode::<Entry>(&bytes).map_err(io::Error::other)?;
        let ledger = Ledger::replay(entries.into_iter().flatten());
        if !ledger.can_resume(identity) {
            return Err(io::Error::other("the DVM had not finished starting"));
        }
        let missing = self.ledger_length.get().saturating_sub(ledger.length());
        if missing > 0 {
            let missing = count(missing, "record");
            return Err(io::Error::other(format!("it was cut short, and lacks {missing}")));
        }

        let file = File::options().append(true).open(&self.path)?;
        self.length = length as u64;
        file.set_len(self.length)?;
        self.file = Some(file);
        Ok(ledger)
    }

    /// Writes one entry for all that the head has decided, so that a crash keeps all of it or none.
    pub fn append(&mut self, head: &mut Head) -> Result<(), String> {
        let records: Entry = head.take_records();
        let Some(file) = &mut self.file else { return Ok(()) };
        if records.is_empty() {
            return Ok(());
        }

        let entry = journal::encode(&records);
        if let Err(error) = file.write_all(&entry) {
            self.file = None;
            let _ = fs::remove_file(&self.path);
            return Err(self.explain(&error) + "\nuntil then the DVM would not survive its head");
        }
        self.ledger_length.set(head.ledger().length());
        self.length += entry.len() as u64;
        self.compact_if_due(head);
        Ok(())
    }

    /// Makes sure that there is a journal, with room to grow.
    pub fn check(&mut self, head: &mut Head) -> Result<(), String> {
        let checked = match &self.file {
            Some(file) => reserve_headroom(file, self.length),
            None => self.rewrite(head),
        };
        checked.map_err(|error| self.explain(&error))
    }

    fn compact_if_due(&mut self, head: &mut Head) {
        let is_due = self.length > self.compact_length * COMPACTION_FACTOR
            && self.length > self.compact_length + COMPACTION_BYTES;
        if !is_due {
            return;
        }
        let rewritten = self.rewrite(head);
        if rewritten.is_err() {
            // The long journal is still good. The next try waits until that has grown as much again.
            self.compact_length = self.length;
        }
    }

    /// Replaces the journal with a snapshot of the ledger.
    fn rewrite(&mut self, head: &mut Head) -> io::Result<()> {
        // The snapshot has them.
        head.take_records();
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&self.draft)?;
        let length = self.install_draft(&mut file, head.ledger()).inspect_err(|_| {
            let _ = fs::remove_file(&self.draft);
        })?;

        self.file = Some(file);
        self.length = length;
        self.compact_length = length;
        self.ledger_length.set(head.ledger().length());
        Ok(())
    }

    /// Fills the draft, and makes it the journal. Returns its length.
    fn install_draft(&self, draft: &mut File, ledger: &Ledger) -> io::Result<u64> {
        let mut writer = BufWriter::new(draft);
        writer.write_all(journal::HEADER)?;
        for record in ledger.clone().into_records() {
            let entry: Entry = vec![record];
            writer.write_all(&journal::encode(&entry))?;
        }
        let draft = writer.into_inner()?;

        let length = draft.stream_position()?;
        reserve_headroom(draft, length)?;
        fs::rename(&self.draft, &self.path)?;
        Ok(length)
    }

    fn explain(&self, error: &io::Error) -> String {
        let path = self.path.display();
        let error = os::describe(error);
        format!(
            "cannot write the journal {path}: {error}\n\
             make room there, or start DVMs with another RLAUNCH_STATE_DIR"
        )
    }
}

fn reserve_headroom(file: &File, length: u64) -> io::Result<()> {
    let flags = FallocateFlags::FALLOC_FL_KEEP_SIZE;
    match fallocate(file, flags, length as i64, HEADROOM_BYTES as i64) {
        Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
