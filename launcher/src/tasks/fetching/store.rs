//! Gives the files that have come their names, and removes those that a later try has superseded.
//!
//! Nothing is overwritten but an earlier state of the very file that comes.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use rlaunch_core::text::count;
use rlaunch_wire::results::{FileTime, FileVersion, Revision};
use rlaunch_wire::tasks::TaskNumber;

use super::change_times::ChangeTimes;
use super::copies::{Arrival, Event, Identity, Location, Stored, Verdict};
use super::disk::Disk;
use super::journal::Journal;
use super::names::Namesake;
use crate::transcript::fetched::{
    Likeness, compare, describe_failure, describe_set_aside, finish_directory, first_free_backup,
};

/// More files than this do not wait for a task's end to get their names.
const MAX_WAITING: usize = 4096;
/// Of the files that were in the way, this many are known by name.
const SET_ASIDE_KEPT: usize = 10_000;

/// What holds for all the files of a round.
#[derive(Default)]
pub(super) struct Origin {
    /// The name of the directory that they go to.
    pub stored_under: String,
    pub host: String,
    pub writers: Vec<TaskNumber>,
    /// Other parts send from the same directory.
    pub is_shared: bool,
    /// The files were there before this part began, on a host where the list has run before.
    pub are_leftovers: bool,
}

/// Something that has come whole.
pub(super) struct Waiting {
    pub origin: Arc<Origin>,
    pub at: Location,
    /// The directory on its host.
    pub source: PathBuf,
    pub namesake: Option<Namesake>,
    pub content: Content,
}

pub(super) enum Content {
    File(WholeFile),
    /// With where it waits.
    Link(PathBuf),
    Directory {
        mode: u32,
        modified: FileTime,
    },
    Removed,
}

pub(super) struct WholeFile {
    /// It lacks the bytes that `revises` says are kept.
    pub partial: PathBuf,
    pub bytes: u64,
    pub mode: u32,
    pub modified: FileTime,
    pub changed: FileTime,
    pub revises: Option<Revision>,
}

/// What is done with a file, once the journal has it.
enum Action {
    Rename { backup: Option<u32> },
    Append,
    Drop,
}

pub(super) struct Store {
    pub disk: Disk,
    pub journal: Journal,
    waiting: Vec<Waiting>,
    change_times: ChangeTimes,
    /// The round that the journal's last [`Event::Writers`] is of.
    journaled_round: Option<Arc<Origin>>,
    set_aside: BTreeSet<PathBuf>,
    unnamed_set_aside: usize,
    /// Copies that are kept though a later try has made a file of the same name.
    doubtful: Vec<PathBuf>,
}

impl Store {
    pub fn new(disk: Disk, journal: Journal) -> Self {
        Self {
            disk,
            journal,
            waiting: Vec::new(),
            change_times: ChangeTimes::default(),
            journaled_round: None,
            set_aside: BTreeSet::new(),
            unnamed_set_aside: 0,
            doubtful: Vec::new(),
        }
    }

    pub fn add(&mut self, waiting: Waiting) -> io::Result<()> {
        self.waiting.push(waiting);
        if self.waiting.len() >= MAX_WAITING { self.commit() } else { Ok(()) }
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// When it returns, all that has come is on the disk under its name.
    pub fn commit(&mut self) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut rest = std::mem::take(&mut self.waiting);
        let files = rest.iter().filter_map(|waiting| match &waiting.content {
            Content::File(file) => Some(file.partial.as_path()),
            _ => None,
        });
        self.disk.sync_files(&Vec::from_iter(files))?;

        // The journal names a round's writers once for all its files that follow each other.
        rest.sort_by(|one, other| one.origin.host.cmp(&other.origin.host));

        // What becomes of a file depends on the one that has its name, so each name has one at a time.
        while !rest.is_empty() {
            let mut names = HashSet::new();
            let batch;
            (batch, rest) = rest
                .into_iter()
                .partition(|it| names.insert((it.at.host.clone(), it.at.path.clone())));
            self.commit_batch(batch)?;
        }
        self.disk.sync_names()
    }

    /// The task's try is over. If it `is_last`, its files supersede those of earlier tries.
    pub fn end_try(
        &mut self,
        task: TaskNumber,
        has_succeeded: bool,
        is_last: bool,
    ) -> io::Result<()> {
        self.commit()?;
        if !self.journal.copies.knows(task) {
            return Ok(());
        }
        let rivalries =
            if is_last { self.journal.copies.rivalries(task, has_succeeded) } else { Vec::new() };
        let has_rivalries = !rivalries.is_empty();
        for rivalry in rivalries {
            let mut likeness = Likeness::Different;
            if rivalry.is_suspect {
                likeness = compare(&self.disk.path(&rivalry.old), &self.disk.path(&rivalry.new));
            }
            let is_cut_short = likeness == Likeness::Beginning && rivalry.is_named_after_task;
            if likeness == Likeness::Same || is_cut_short {
                self.remove(rivalry.old)?;
            } else {
                let is_suspect = rivalry.is_suspect;
                self.journal.record(Event::Superseded { copy: rivalry.old, is_suspect });
            }
        }
        self.journal.record(Event::Ended { task, has_succeeded });
        if has_rivalries {
            // The task is about to be logged, and no resume would then look at these copies again.
            self.disk.sync_names()?;
            self.journal.sync()?;
        }
        self.carry_out_verdicts()
    }

    pub fn carry_out_verdicts(&mut self) -> io::Result<()> {
        for (location, verdict) in self.journal.copies.verdicts() {
            match verdict {
                Verdict::Remove => self.remove(location)?,
                Verdict::Keep { is_suspect } => {
                    if is_suspect && location.backup.is_none() {
                        self.doubtful.push(self.disk.path(&location));
                    }
                    self.journal.record(Event::Settled(location));
                }
            }
        }
        self.disk.sync_names()
    }

    /// What the user should hear at the list's end.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(first) = self.set_aside.first() {
            notes.push(describe_set_aside(first, self.set_aside.len() + self.unnamed_set_aside));
        }
        if let Some(first) = self.doubtful.first() {
            let (files, verb) = match self.doubtful.len() {
                1 => (first.display().to_string(), "is"),
                all => (format!("{} and {}", first.display(), count(all - 1, "other file")), "are"),
            };
            notes.push(format!(
                "{files} {verb} kept, though a task that ran again has sent the same name from another host\n\
                 a task that ran beside its first try may have its result there"
            ));
        }
        notes
    }

    fn remove(&mut self, location: Location) -> io::Result<()> {
        if let Some(facts) = self.journal.copies.facts(&location) {
            self.disk.remove(&location, &facts.identities)?;
        }
        self.set_aside.remove(&self.disk.path(&location));
        self.journal.record(Event::Settled(location));
        Ok(())
    }

    fn commit_batch(&mut self, batch: Vec<Waiting>) -> io::Result<()> {
        let mut actions = Vec::new();
        for waiting in &batch {
            actions.push(self.prepare(waiting).map_err(|error| waiting.explain(&error))?);
        }
        self.journal.sync()?;
        for (waiting, action) in batch.iter().zip(actions) {
            self.carry_out(waiting, action).map_err(|error| waiting.explain(&error))?;
        }
        Ok(())
    }

    /// Decides what becomes of a file or a link, and tells the journal.
    fn prepare(&mut self, waiting: &Waiting) -> io::Result<Action> {
        let Some(partial) = waiting.content.partial() else { return Ok(Action::Drop) };
        let path = self.disk.path(&waiting.at);
        let here = match path.symlink_metadata() {
            Ok(here) => Some(here),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            Err(error) => return Err(error),
        };
        if here.is_none() && waiting.origin.are_leftovers && self.has_from_other_host(&waiting.at) {
            return Ok(Action::Drop);
        }
        let (arrival, action) = self.judge(waiting, partial, &path, here.as_ref())?;

        let identity = match (&action, &waiting.content, &here) {
            (Action::Drop, _, Some(here)) => Identity::of(here),
            (Action::Append, Content::File(file), Some(here)) => Identity {
                inode: here.ino(),
                bytes: file.bytes,
                modified_seconds: file.modified.seconds,
            },
            (_, Content::File(file), _) => {
                let handle = File::open(partial)?;
                file.give_attributes(&handle)?;
                Identity::of(&handle.metadata()?)
            }
            _ => Identity::of(&partial.symlink_metadata()?),
        };
        if let (Action::Rename { .. } | Action::Append, Content::File(file)) =
            (&action, &waiting.content)
        {
            self.change_times.note(&waiting.at, file.changed);
        }
        if !self.journaled_round.as_ref().is_some_and(|it| Arc::ptr_eq(it, &waiting.origin)) {
            self.journal.record(Event::Writers(waiting.origin.writers.clone()));
            self.journaled_round = Some(waiting.origin.clone());
        }
        self.journal.record(Event::Stored(Stored {
            at: waiting.at.clone(),
            identity,
            namesake: waiting.namesake,
            arrival,
            is_leftover: waiting.origin.are_leftovers,
        }));
        Ok(action)
    }

    fn judge(
        &self,
        waiting: &Waiting,
        partial: &Path,
        path: &Path,
        here: Option<&Metadata>,
    ) -> io::Result<(Arrival, Action)> {
        let own = here.filter(|here| self.disk.is_from_this_run(&waiting.at.host, here));
        let replace = Action::Rename { backup: None };
        match (&waiting.content, own) {
            (Content::File(file), Some(own)) if own.is_file() => {
                let own_changed = self.change_times.get(&waiting.at);
                if let Some(judged) = file.judge_against(own, own_changed, waiting.origin.is_shared)
                {
                    return Ok(judged);
                }
            }
            (Content::Link(_), Some(own)) if own.is_symlink() => {
                return Ok((Arrival::Revises, replace));
            }
            _ => {}
        }
        if matches!(&waiting.content, Content::File(file) if file.kept_bytes() > 0) {
            return Err(io::Error::other(format!(
                "only its new end has come, and {} has been changed or removed since its beginning came",
                path.display()
            )));
        }
        if here.is_none() {
            return Ok((Arrival::New, replace));
        }
        Ok(match compare(path, partial) {
            Likeness::Same => (Arrival::Repeats, replace),
            Likeness::Beginning => (Arrival::Revises, replace),
            Likeness::Different => {
                let number = first_free_backup(path);
                (Arrival::Displaces(number), Action::Rename { backup: Some(number) })
            }
        })
    }

    /// A file that a try has left on its host is of no use if the task has run again elsewhere, and
    /// that try has counted.
    fn has_from_other_host(&self, at: &Location) -> bool {
        self.journal.hosts.iter().any(|host| {
            let other = Location { host: host.clone(), ..at.clone() };
            self.disk.path(&other).symlink_metadata().is_ok()
                && !self.journal.copies.is_void(&other)
        })
    }

    fn carry_out(&mut self, waiting: &Waiting, action: Action) -> io::Result<()> {
        let at = &waiting.at;
        let partial = match &waiting.content {
            Content::File(WholeFile { partial, .. }) | Content::Link(partial) => partial,
            &Content::Directory { mode, modified } => {
                return finish_directory(&self.disk.make_parents(at)?, mode, modified);
            }
            Content::Removed => {
                for location in self.journal.copies.scratch_files(at) {
                    self.remove(location)?;
                }
                if self.disk.path(at).symlink_metadata().is_ok_and(|here| here.is_dir()) {
                    self.disk.remove_empty(&at.host, &at.path);
                }
                return Ok(());
            }
        };
        match (action, &waiting.content) {
            (Action::Rename { backup }, _) => {
                let path = self.disk.make_parents(at)?;
                if backup.is_some() {
                    let aside = self.disk.path(&Location { backup, ..at.clone() });
                    fs::rename(&path, &aside)?;
                    if self.set_aside.len() < SET_ASIDE_KEPT {
                        self.set_aside.insert(aside);
                    } else {
                        self.unnamed_set_aside += 1;
                    }
                }
                return fs::rename(partial, path);
            }
            (Action::Append, Content::File(file)) => {
                file.append_to(&self.disk.make_parents(at)?)?
            }
            _ => {}
        }
        fs::remove_file(partial)
    }
}

impl Waiting {
    fn explain(&self, error: &io::Error) -> io::Error {
        describe_failure(&self.at.path, &self.origin.host, &self.source, error)
    }
}

impl Content {
    fn partial(&self) -> Option<&Path> {
        match self {
            Self::File(WholeFile { partial, .. }) | Self::Link(partial) => Some(partial),
            Self::Directory { .. } | Self::Removed => None,
        }
    }
}

impl WholeFile {
    fn kept_bytes(&self) -> u64 {
        self.revises.map_or(0, |revision| revision.kept_bytes)
    }

    /// `own` is what this run has stored under its name. `None` unless that is another state of this file.
    fn judge_against(
        &self,
        own: &Metadata,
        own_changed: Option<FileTime>,
        is_shared: bool,
    ) -> Option<(Arrival, Action)> {
        let is_earlier = self.revises.is_some_and(|it| it.earlier == FileVersion::of(own));
        let own_state = (FileTime::modified(own), own.len());
        let state = (self.modified, self.bytes);
        if !is_earlier && !is_shared {
            return None;
        }
        // Another host has read the same file later.
        let is_stale = own_changed
            .is_some_and(|own_changed| (own_changed, own.len()) > (self.changed, self.bytes));
        if !is_earlier && is_stale {
            return Some((Arrival::Repeats, Action::Drop));
        }
        let arrival = if own_state == state { Arrival::Repeats } else { Arrival::Revises };
        match self.kept_bytes() {
            0 => Some((arrival, Action::Rename { backup: None })),
            kept => (kept <= own.len()).then_some((arrival, Action::Append)),
        }
    }

    /// For after its data is synced, since NFS sets the time anew when it writes them out.
    fn give_attributes(&self, file: &File) -> io::Result<()> {
        file.set_modified(self.modified.into())?;
        file.set_permissions(Permissions::from_mode(self.mode & 0o777))
    }

    fn append_to(&self, path: &Path) -> io::Result<()> {
        fs::set_permissions(path, Permissions::from_mode(self.mode & 0o777 | 0o200))?;
        let mut file =
            File::options().write(true).custom_flags(OFlag::O_NOFOLLOW.bits()).open(path)?;
        file.seek(SeekFrom::Start(self.kept_bytes()))?;
        io::copy(&mut File::open(&self.partial)?, &mut file)?;
        file.set_len(self.bytes)?;
        file.sync_data()?;
        self.give_attributes(&file)
    }
}
