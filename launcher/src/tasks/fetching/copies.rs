//! Knows which fetched files may be a try's that did not count, and when one of those may go.
//!
//! Such a copy is superseded once its task has run again, and a file of the same path has come from
//! that try. It is removed only if no task that has succeeded can have a result in it. A task can
//! unless the file is named after another task, and it has a file of the same form named after itself.
//!
//! All changes are [`Event`]s, so that a resume can replay them. Nothing here touches a disk.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rlaunch_wire::tasks::TaskNumber;
use serde::{Deserialize, Serialize};

use super::journal::any_path;
use super::names::Namesake;

/// With fewer copies than this, none is forgotten.
const FIRST_SWEEP: usize = 1024;
/// With more than this, those are forgotten that could go only for having the same contents.
const MANY_COPIES: usize = 50_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Event {
    /// The tasks that may have written the files of the next events. Each has a try that runs.
    Writers(Vec<TaskNumber>),
    /// It is told before the file gets its name.
    Stored(Stored),
    /// The task's try is over.
    Ended {
        task: TaskNumber,
        has_succeeded: bool,
    },
    Superseded {
        copy: Location,
        is_suspect: bool,
    },
    /// The copy has been removed, or is to stay for good.
    Settled(Location),
    /// A copy of an earlier run, with its tasks that have yet to succeed.
    Earlier {
        at: Location,
        facts: Facts,
        writers: Vec<TaskNumber>,
        first_writers: Vec<TaskNumber>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stored {
    pub at: Location,
    pub identity: Identity,
    pub namesake: Option<Namesake>,
    pub arrival: Arrival,
    /// It was found on a host where the list has run before, and no round had sent it.
    pub is_leftover: bool,
}

/// What a file does to the one that has its name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Arrival {
    /// There is none.
    New,
    /// It is the same.
    Repeats,
    /// It is a later state of it.
    Revises,
    /// That one gets this backup number.
    Displaces(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Location {
    /// Within the host's directory.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub host: String,
    /// The number in its name, if another file has displaced it.
    pub backup: Option<u32>,
}

/// By this a copy is known again, unless the user has changed it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub inode: u64,
    pub bytes: u64,
    pub modified_seconds: i64,
}

impl Identity {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), modified_seconds: file.mtime() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Facts {
    /// The last comes first. A crash may have left the file with the one before.
    pub identities: [Identity; 2],
    namesake: Option<Namesake>,
    /// It may hold the result of a task that has succeeded, and is no longer among its writers.
    is_claimed: bool,
    is_leftover: bool,
    /// `Some` once it is superseded, with whether it looks like one task's own file.
    is_suspect: Option<bool>,
}

/// A copy that a task's last try has made again.
pub(super) struct Rivalry {
    pub old: Location,
    pub new: Location,
    /// The task ran when each was first seen, as it does if they are its own.
    pub is_suspect: bool,
    pub is_named_after_task: bool,
}

pub(super) enum Verdict {
    Remove,
    /// With whether the user should hear of it.
    Keep {
        is_suspect: bool,
    },
}

struct Try {
    task: TaskNumber,
    state: Mutex<TryState>,
}

struct TryState {
    fate: Fate,
    /// Those of the files that are named after its task.
    forms: HashSet<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Running,
    Succeeded,
    /// It has failed, or was never logged.
    Void,
}

/// Sorted by task. All the files of a round share one.
type Tries = Arc<[Arc<Try>]>;

struct Copy {
    facts: Facts,
    /// The tries that may have written to it.
    writers: Tries,
    /// Those of the round in which it first came.
    first_writers: Tries,
}

#[derive(Default)]
pub(super) struct Copies {
    by_location: BTreeMap<Location, Copy>,
    /// The paths that have several copies.
    contested: BTreeSet<PathBuf>,
    superseded: BTreeSet<Location>,
    running: HashMap<TaskNumber, Arc<Try>>,
    /// The last void try of each task that has not succeeded since.
    void: HashMap<TaskNumber, Arc<Try>>,
    /// What the last [`Event::Writers`] has said.
    writers: Tries,
    has_leftovers: bool,
    kept_by_last_sweep: usize,
}

impl Copies {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Writers(mut tasks) => {
                tasks.sort_unstable();
                let tries = tasks.into_iter().map(|task| {
                    self.running
                        .entry(task)
                        .or_insert_with(|| Try::new(task, Fate::Running))
                        .clone()
                });
                self.writers = tries.collect();
            }
            Event::Stored(stored) => self.store(stored),
            Event::Ended { task, has_succeeded } => self.end(task, has_succeeded),
            Event::Superseded { copy, is_suspect } => {
                if let Some(known) = self.by_location.get_mut(&copy) {
                    known.facts.is_suspect = Some(is_suspect);
                    self.superseded.insert(copy);
                }
            }
            Event::Settled(location) => drop(self.take(&location)),
            Event::Earlier { at, facts, writers, first_writers } => {
                let writers = self.void_tries(writers);
                let first_writers = self.void_tries(first_writers);
                self.insert(at, Copy { facts, writers, first_writers });
            }
        }
        if self.by_location.len() >= FIRST_SWEEP.max(2 * self.kept_by_last_sweep) {
            self.sweep();
        }
    }

    pub fn running(&self) -> Vec<TaskNumber> {
        self.running.keys().copied().collect()
    }

    /// Whether [`Event::Ended`] would change anything.
    pub fn knows(&self, task: TaskNumber) -> bool {
        self.running.contains_key(&task) || self.void.contains_key(&task)
    }

    pub fn facts(&self, location: &Location) -> Option<&Facts> {
        self.by_location.get(location).map(|copy| &copy.facts)
    }

    /// Whether the copy is known to have no result of a try that has succeeded, or may yet.
    pub fn is_void(&self, location: &Location) -> bool {
        self.by_location.get(location).is_some_and(|copy| {
            let has_void_writer = copy.writers.iter().any(|writer| writer.fate() == Fate::Void);
            has_void_writer && !copy.is_claimed() && !copy.may_be_of_any(Fate::Running)
        })
    }

    /// For a task that has finished, before its [`Event::Ended`].
    pub fn rivalries(&self, task: TaskNumber, has_succeeded: bool) -> Vec<Rivalry> {
        let mut found = Vec::new();
        let ousts_leftovers = has_succeeded && self.has_leftovers;
        let Some(last_try) = self.running.get(&task) else { return found };
        if !ousts_leftovers && !self.void.contains_key(&task) {
            return found;
        }
        let is_of_last_try =
            |copy: &Copy| tries_of(&copy.writers, task).iter().any(|it| Arc::ptr_eq(it, last_try));
        for path in &self.contested {
            let (new, old): (Vec<_>, Vec<_>) =
                self.copies_of(path).partition(|(_, copy)| is_of_last_try(copy));
            let Some(&(new_location, new)) = new.first() else { continue };
            for (old_location, old) in old {
                let is_of_earlier_try = !tries_of(&old.writers, task).is_empty();
                if is_of_earlier_try || (ousts_leftovers && old.facts.is_leftover) {
                    let was_there = |copy: &Copy| !tries_of(&copy.first_writers, task).is_empty();
                    found.push(Rivalry {
                        old: old_location.clone(),
                        new: new_location.clone(),
                        is_suspect: was_there(old) && was_there(new),
                        is_named_after_task: old.facts.namesake.is_some_and(|it| it.task == task),
                    });
                }
            }
        }
        found
    }

    /// For the superseded copies that no running try can make a difference to.
    pub fn verdicts(&self) -> Vec<(Location, Verdict)> {
        let mut verdicts = Vec::new();
        for location in &self.superseded {
            let copy = &self.by_location[location];
            if copy.is_claimed() {
                let is_suspect = copy.facts.is_suspect == Some(true);
                verdicts.push((location.clone(), Verdict::Keep { is_suspect }));
            } else if !copy.may_be_of_any(Fate::Running) {
                verdicts.push((location.clone(), Verdict::Remove));
            }
        }
        verdicts
    }

    /// The copies at this place or below it that a task which has not succeeded made for itself.
    /// They may go when they are gone from their host.
    pub fn scratch_files(&self, top: &Location) -> Vec<Location> {
        let mut found = Vec::new();
        for (location, copy) in self.copies_from(&top.path) {
            if !location.path.starts_with(&top.path) {
                break;
            }
            let authors = match copy.facts.namesake {
                Some(namesake) => tries_of(&copy.writers, namesake.task),
                None => &copy.writers,
            };
            let is_result = authors.iter().any(|author| author.fate() == Fate::Succeeded);
            let is_there = location.host == top.host && location.backup.is_none();
            if is_there && !is_result && !copy.facts.is_claimed && !authors.is_empty() {
                found.push(location.clone());
            }
        }
        found
    }

    /// Events from which the next run knows all that it needs. No try may be running.
    pub fn summary(&mut self) -> Vec<Event> {
        self.sweep();
        let void_tasks = |tries: &Tries| {
            Vec::from_iter(tries.iter().filter(|it| self.is_open(it)).map(|it| it.task))
        };
        let mut events = Vec::new();
        for (location, copy) in &self.by_location {
            events.push(Event::Earlier {
                at: location.clone(),
                facts: Facts { is_claimed: copy.is_claimed(), ..copy.facts.clone() },
                writers: void_tasks(&copy.writers),
                first_writers: void_tasks(&copy.first_writers),
            });
        }
        events
    }

    fn store(&mut self, Stored { at, identity, namesake, arrival, is_leftover }: Stored) {
        if let Some(Namesake { task, form }) = namesake
            && let Some(running) = self.running.get(&task)
        {
            running.state().forms.insert(form);
        }
        let earlier = self.take(&at);
        let is_same_file = matches!(arrival, Arrival::Repeats | Arrival::Revises);
        match (earlier, arrival) {
            (Some(mut copy), _) if is_same_file => {
                copy.facts.identities = [identity, copy.facts.identities[0]];
                copy.add_writers(&self.writers, namesake, arrival);
                return self.insert(at, copy);
            }
            (Some(copy), Arrival::Displaces(number)) => {
                self.insert(Location { backup: Some(number), ..at.clone() }, copy);
            }
            _ => {}
        }
        let facts = Facts {
            identities: [identity; 2],
            namesake,
            // Nothing is remembered of a file whose writers have all succeeded.
            is_claimed: is_same_file,
            is_leftover: is_leftover && !is_same_file,
            is_suspect: None,
        };
        let first_writers = if is_same_file { Tries::default() } else { self.writers.clone() };
        self.insert(at, Copy { facts, writers: self.writers.clone(), first_writers });
    }

    fn end(&mut self, task: TaskNumber, has_succeeded: bool) {
        if has_succeeded {
            self.void.remove(&task);
        }
        let Some(ended) = self.running.remove(&task) else { return };
        ended.state().fate = if has_succeeded { Fate::Succeeded } else { Fate::Void };
        if !has_succeeded {
            self.void.insert(task, ended);
        }
    }

    fn void_tries(&mut self, tasks: Vec<TaskNumber>) -> Tries {
        let void =
            |task| self.void.entry(task).or_insert_with(|| Try::new(task, Fate::Void)).clone();
        tasks.into_iter().map(void).collect()
    }

    fn insert(&mut self, location: Location, copy: Copy) {
        if self.copies_of(&location.path).next().is_some() {
            self.contested.insert(location.path.clone());
        }
        if copy.facts.is_suspect.is_some() {
            self.superseded.insert(location.clone());
        }
        self.has_leftovers |= copy.facts.is_leftover;
        self.by_location.insert(location, copy);
    }

    fn take(&mut self, location: &Location) -> Option<Copy> {
        let copy = self.by_location.remove(location)?;
        self.superseded.remove(location);
        if self.copies_of(&location.path).nth(1).is_none() {
            self.contested.remove(&location.path);
        }
        Some(copy)
    }

    fn copies_from(&self, path: &Path) -> impl Iterator<Item = (&Location, &Copy)> {
        self.by_location.range(Location { path: path.into(), host: String::new(), backup: None }..)
    }

    fn copies_of(&self, path: &Path) -> impl Iterator<Item = (&Location, &Copy)> {
        self.copies_from(path).take_while(move |(location, _)| location.path == path)
    }

    /// Whether the try's task may yet run, or is running.
    fn is_open(&self, writer: &Try) -> bool {
        match writer.fate() {
            Fate::Running => true,
            Fate::Void => self.void.contains_key(&writer.task),
            Fate::Succeeded => false,
        }
    }

    /// Forgets the copies that nothing can supersede any more.
    fn sweep(&mut self) {
        let are_many = self.by_location.len() > MANY_COPIES;
        let mut open_rounds = HashMap::new();
        let mut forgotten = Vec::new();
        for (location, copy) in &self.by_location {
            let has_open = |tries: &[Arc<Try>]| tries.iter().any(|it| self.is_open(it));
            let may_be_superseded = match copy.facts.namesake {
                Some(namesake) => has_open(tries_of(&copy.writers, namesake.task)),
                None => *open_rounds.entry(copy.writers.as_ptr()).or_insert_with(|| {
                    has_open(&copy.writers) && !(are_many && has_success(&copy.writers))
                }),
            };
            let is_leftover = copy.facts.is_leftover && !copy.facts.is_claimed;
            if !may_be_superseded && !is_leftover && copy.facts.is_suspect.is_none() {
                forgotten.push(location.clone());
            }
        }
        for location in forgotten {
            self.take(&location);
        }
        self.kept_by_last_sweep = self.by_location.len();
    }
}

impl Copy {
    /// Whether the try may have a result in this file.
    fn may_be_of(&self, writer: &Try) -> bool {
        self.facts.namesake.is_none_or(|Namesake { task, form }| {
            task == writer.task || !writer.state().forms.contains(&form)
        })
    }

    fn may_be_of_any(&self, fate: Fate) -> bool {
        self.writers.iter().any(|writer| writer.fate() == fate && self.may_be_of(writer))
    }

    fn is_claimed(&self) -> bool {
        self.facts.is_claimed || self.may_be_of_any(Fate::Succeeded)
    }

    fn add_writers(&mut self, round: &Tries, namesake: Option<Namesake>, arrival: Arrival) {
        if round.is_empty() {
            return;
        }
        match self.facts.namesake {
            // It has changed while that task did not run, so it is not that one's own.
            Some(old) if arrival == Arrival::Revises && tries_of(round, old.task).is_empty() => {
                self.facts.namesake = None;
            }
            // Another host that sees the same file may have been the first to send it.
            None if arrival == Arrival::Repeats => self.facts.namesake = namesake,
            _ => {}
        }
        self.facts.is_claimed = self.is_claimed();
        let is_in_round =
            |old: &Arc<Try>| tries_of(round, old.task).iter().any(|it| Arc::ptr_eq(it, old));
        let earlier =
            self.writers.iter().filter(|it| it.fate() != Fate::Succeeded && !is_in_round(it));
        let mut writers = Vec::from_iter(earlier.cloned());
        if writers.is_empty() {
            self.writers = round.clone();
            return;
        }
        writers.extend_from_slice(round);
        writers.sort_by_key(|writer| writer.task);
        self.writers = writers.into();
    }
}

impl Try {
    fn new(task: TaskNumber, fate: Fate) -> Arc<Self> {
        Arc::new(Self { task, state: Mutex::new(TryState { fate, forms: HashSet::new() }) })
    }

    fn state(&self) -> MutexGuard<'_, TryState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fate(&self) -> Fate {
        self.state().fate
    }
}

fn tries_of(tries: &[Arc<Try>], task: TaskNumber) -> &[Arc<Try>] {
    let first = tries.partition_point(|it| it.task < task);
    let end = tries.partition_point(|it| it.task <= task);
    &tries[first..end]
}

fn has_success(tries: &[Arc<Try>]) -> bool {
    tries.iter().any(|it| it.fate() == Fate::Succeeded)
}
