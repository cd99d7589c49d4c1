//! `--fetch` for a list: stores files as their tasks end, so that each result is here once.
//!
//! | File | Has |
//! |---|---|
//! | `store` | What becomes of each file that has come whole |
//! | `copies` | Which files may be those of a try that did not count |
//! | `change_times` | Which of two readings of a shared file is the later |
//! | `names` | Which task a file is named after |
//! | `journal` | What a resume must know of all that |
//! | `disk` | Paths and syncs |

mod change_times;
mod copies;
mod disk;
mod journal;
mod names;
mod store;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rlaunch_core::farm::ListedTask;
use rlaunch_core::text;
use rlaunch_os as os;
use rlaunch_wire::PartId;
use rlaunch_wire::results::{Entry, Fetched, FilePiece, JOURNAL_PREFIX, Round};
use rlaunch_wire::tasks::TaskNumber;

use self::copies::Location;
use self::disk::Disk;
use self::journal::Journal;
pub use self::journal::places_of_unfinished_lists;
use self::names::{TaskWords, WordIndex};
use self::store::{Content, Origin, Store, Waiting, WholeFile};
use crate::transcript::fetched::{check_path, describe_failure};

/// How long after the first success a pattern may be without a match, before the user hears of it.
const MATCH_PATIENCE: Duration = Duration::from_secs(2);

/// The task log, as far as fetching cares.
pub(super) struct LogFacts<'a> {
    pub path: &'a Path,
    /// An earlier run has made it.
    pub is_continued: bool,
    pub has_successes: bool,
    pub has_succeeded: &'a dyn Fn(TaskNumber) -> bool,
}

/// Call [`Self::expect`] for each task, and [`Self::finish`] before it is logged.
pub(super) struct Fetching {
    store: Store,
    words: TaskWords,
    senders: BTreeMap<PartId, Sender>,
    /// For each directory that tasks run in, the first part that has sent from it. `None` once
    /// another has too.
    sole_senders: HashMap<u64, Option<PartId>>,
    patterns: Vec<String>,
    /// The indexes of the patterns that may be mistyped.
    unmatched: BTreeSet<u32>,
    first_success: Option<Instant>,
    has_warned: bool,
    has_log: bool,
}

/// A part that sends files.
#[derive(Default)]
struct Sender {
    round: Arc<Origin>,
    words: WordIndex,
    /// The list had run on its host before it began.
    has_predecessor: bool,
    /// The file that is coming, with its number and where it waits.
    transfer: Option<(u64, PathBuf)>,
}

impl Fetching {
    pub fn open(root: PathBuf, patterns: Vec<String>, log: Option<LogFacts>) -> io::Result<Self> {
        let mut unmatched = BTreeSet::from_iter(0..patterns.len() as u32);
        let mut list = format!("{:016x}", os::random_seed());
        let mut journal = Journal::default();
        let mut earlier_hosts = BTreeSet::new();
        if let Some(log) = &log {
            // The tasks that are skipped may be those that make the files.
            if log.has_successes {
                unmatched.clear();
            }
            list = name_for(log.path, &root)?;
            let path = root.join(format!("{JOURNAL_PREFIX}{list}"));
            journal = Journal::resume(path.clone(), log.has_succeeded)?;
            earlier_hosts = journal.hosts.clone();
            if !log.is_continued {
                journal = Journal::start(path)?;
            }
        }
        let mut disk = Disk::new(root, list);
        for host in &earlier_hosts {
            disk.clear_up(host);
            disk.reopen(host)?;
        }
        let mut store = Store::new(disk, journal);
        store.carry_out_verdicts()?;
        Ok(Self {
            store,
            words: TaskWords::default(),
            senders: BTreeMap::new(),
            sole_senders: HashMap::new(),
            patterns,
            unmatched,
            first_success: None,
            has_warned: false,
            has_log: log.is_some(),
        })
    }

    pub fn expect(&mut self, task: &ListedTask) {
        self.words.add(task.number, &task.arguments);
    }

    /// Call it before the host gets a task. If it sees this disk, it must not take what an earlier
    /// run has fetched for results.
    pub fn expect_host(&mut self, host: &str) -> io::Result<()> {
        self.store.disk.reopen(host)
    }

    /// Each message must come once, and in its order. All is on the disk after [`Fetched::End`].
    pub fn receive(&mut self, part: PartId, host: &str, fetched: &Fetched) -> io::Result<()> {
        match fetched {
            Fetched::Round(round) => self.begin_round(part, host, round),
            Fetched::Entry { directory, path, entry } => {
                let source = Path::new(directory);
                let path = Path::new(path);
                let waiting = self.take_entry(part, source, path, entry);
                match waiting.map_err(|error| describe_failure(path, host, source, &error))? {
                    Some(waiting) => self.store.add(waiting),
                    None => Ok(()),
                }
            }
            Fetched::End => {
                self.forget_sender(part);
                self.store.commit()
            }
        }
    }

    /// Whether files wait for a sync.
    pub fn has_unsynced(&self) -> bool {
        self.store.has_waiting()
    }

    /// No more will come from the part.
    pub fn forget_sender(&mut self, part: PartId) {
        if let Some(mut sender) = self.senders.remove(&part) {
            sender.drop_transfer();
        }
    }

    /// The task's try is over, and does not finish it.
    pub fn discard_try(&mut self, task: TaskNumber) -> io::Result<()> {
        self.store.end_try(task, false, false)
    }

    /// When it returns, the task's files are on the disk, and those of its earlier tries are gone.
    pub fn finish(&mut self, task: TaskNumber, has_succeeded: bool) -> io::Result<()> {
        if has_succeeded {
            self.first_success.get_or_insert_with(Instant::now);
        }
        self.store.end_try(task, has_succeeded, true)?;
        self.words.remove(task);
        Ok(())
    }

    /// Whether a task that is logged now might never have its results fetched, since a pattern is mistyped.
    pub fn doubts_patterns(&self) -> bool {
        !self.unmatched.is_empty() && self.first_success.is_some()
    }

    /// Returns it once.
    pub fn early_warning(&mut self) -> Option<String> {
        let is_due = self.first_success.is_some_and(|at| at.elapsed() >= MATCH_PATIENCE);
        if !is_due || !self.doubts_patterns() || std::mem::replace(&mut self.has_warned, true) {
            return None;
        }
        let patterns = self.unmatched_patterns().join(", or for --fetch ");
        let mut warning =
            format!("tasks have succeeded, but there is no file yet for --fetch {patterns}");
        if self.has_log {
            warning += "\nno success is logged until there is, so that a resume with another pattern gets all results";
        }
        Some(warning)
    }

    /// Why a list that has ended has not brought what was asked for.
    pub fn failure(&self) -> Option<String> {
        if !self.doubts_patterns() {
            return None;
        }
        let mut message = text::unmatched_patterns(&self.unmatched_patterns());
        if self.has_log {
            message +=
                "\nno success was logged, so --resume with another pattern runs those tasks again";
        }
        Some(message)
    }

    /// For a list that has ended, once its log is on the disk. It `is_whole` if a resume would have
    /// nothing to do. Returns notes for the user.
    pub fn close(&mut self, is_whole: bool) -> io::Result<Vec<String>> {
        // Whatever still waits is of tries that did not end.
        for task in self.store.journal.copies.running() {
            self.discard_try(task)?;
        }
        for host in self.store.disk.opened_hosts() {
            self.store.disk.clear_up(host);
        }
        if is_whole {
            self.store.journal.remove()?;
        } else {
            self.store.journal.sync()?;
        }
        Ok(self.store.notes())
    }

    fn unmatched_patterns(&self) -> Vec<String> {
        self.unmatched.iter().map(|&index| self.patterns[index as usize].clone()).collect()
    }

    fn begin_round(&mut self, part: PartId, host: &str, round: &Round) -> io::Result<()> {
        for index in &round.matched {
            self.unmatched.remove(index);
        }
        let journal = &mut self.store.journal;
        let is_first_round = !self.senders.contains_key(&part);
        let has_predecessor = journal.hosts.contains(host);
        let stored_under = journal.note_host(host, round.place);
        if is_first_round {
            journal.sync()?;
        }
        let sole_sender = self.sole_senders.entry(round.place).or_insert(Some(part));
        *sole_sender = sole_sender.filter(|&sole| sole == part);

        let new_sender = || Sender { has_predecessor, ..Sender::default() };
        let sender = self.senders.entry(part).or_insert_with(new_sender);
        sender.words = self.words.index(&round.writers);
        sender.round = Arc::new(Origin {
            stored_under,
            host: host.to_owned(),
            writers: round.writers.clone(),
            is_shared: sole_sender.is_none(),
            are_leftovers: sender.has_predecessor && round.writers.is_empty(),
        });
        Ok(())
    }

    /// Returns the entry once it is whole.
    fn take_entry(
        &mut self,
        part: PartId,
        source: &Path,
        path: &Path,
        entry: &Entry,
    ) -> io::Result<Option<Waiting>> {
        let Some(sender) = self.senders.get_mut(&part) else { return Ok(None) };
        let origin = sender.round.clone();
        check_path(origin.stored_under.as_ref(), path)?;
        let disk = &mut self.store.disk;
        let content = match entry {
            Entry::File(piece) => match sender.write_piece(piece, disk)? {
                Some(file) => Content::File(file),
                None => return Ok(None),
            },
            Entry::Link(target) => {
                let partial = disk.new_partial(&origin.stored_under)?;
                symlink(target, &partial)?;
                Content::Link(partial)
            }
            &Entry::Directory { mode, modified } => Content::Directory { mode, modified },
            Entry::Removed => Content::Removed,
        };
        let at = Location { path: path.into(), host: origin.stored_under.clone(), backup: None };
        let namesake = self.words.namesake(&sender.words, path);
        Ok(Some(Waiting { origin, at, source: source.into(), namesake, content }))
    }
}

impl Sender {
    fn write_piece(&mut self, piece: &FilePiece, disk: &mut Disk) -> io::Result<Option<WholeFile>> {
        if self.transfer.as_ref().is_some_and(|&(transfer, _)| transfer != piece.transfer) {
            // The file was rewritten while its host read it.
            self.drop_transfer();
        }
        let partial = match self.transfer.take() {
            Some((_, partial)) => partial,
            None => disk.new_partial(&self.round.stored_under)?,
        };
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(&partial)?;
        let kept_bytes = piece.revises.map_or(0, |revision| revision.kept_bytes);
        file.write_all_at(&piece.bytes, piece.offset - kept_bytes)?;
        // NFS may say only now that there was no room.
        nix::unistd::close(file)?;
        if piece.offset + (piece.bytes.len() as u64) < piece.file_bytes {
            self.transfer = Some((piece.transfer, partial));
            return Ok(None);
        }
        let &FilePiece { file_bytes: bytes, mode, modified, changed, revises, .. } = piece;
        Ok(Some(WholeFile { partial, bytes, mode, modified, changed, revises }))
    }

    fn drop_transfer(&mut self) {
        if let Some((_, partial)) = self.transfer.take() {
            let _ = fs::remove_file(partial);
        }
    }
}

/// The same for every run with this log, also after it and the fetch directory have been moved together.
fn name_for(log: &Path, root: &Path) -> io::Result<String> {
    let log = log.canonicalize()?;
    let root = root.canonicalize().or_else(|_| std::path::absolute(root))?;
    let shared = log.iter().zip(&root).take_while(|(one, other)| one == other).count();
    let own_part = PathBuf::from_iter(log.iter().skip(shared));
    Ok(format!("{:08x}", crc32fast::hash(own_part.as_os_str().as_encoded_bytes())))
}
