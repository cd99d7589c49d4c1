//! A job's parts. Both kinds of work start, stop and account for their processes by the part.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, RangeInclusive};

use rlaunch_wire::job::{Share, Stop};
use rlaunch_wire::pmix::ServerContact;
use rlaunch_wire::tasks::Holding;
use rlaunch_wire::{AttemptId, PartId, Position, Rank};
use serde::{Deserialize, Serialize};

use super::restarts::Track;

/// Reads as a map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    by_id: BTreeMap<PartId, Part>,
    /// How many parts are [busy](Part::is_busy).
    #[serde(skip)]
    busy: usize,
}

/// The ranks of one attempt on one host, or a task list's executor there, which has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub share: Share,
    pub attempt: u32,
    /// It gives up a rank's slot to that rank's rerun.
    pub slots: u32,
    /// For a rank that has restarted alone, the restarts that led here.
    pub track: Track,
    /// How many of the job's signals came before it.
    pub signals_before: u32,
    /// How many of the job's signals had come when all hosts of its attempt were prepared.
    pub early_signals: Option<u32>,
    pub has_started: bool,
    pub pids: Vec<u32>,
    pub server: Option<ServerContact>,
    /// The ranks whose exit no longer counts.
    pub fates: BTreeMap<Rank, Fate>,
    pub stop: Option<Stop>,
    /// Some of its ranks read standard input, and its host has yet to get the end of that.
    pub is_owed_input: bool,
    /// Under `restart-rank`: the ranks whose output has ended, and has all reached the output client.
    pub delivered: BTreeSet<Rank>,
    pub(super) executor: Option<Executor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Executor {
    pub holding: Holding,
    /// It begins no more tasks.
    has_retired: bool,
    /// No task of it runs, and none will.
    has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// The rank has exited, or ends with its part.
    Settled,
    /// The rank's daemon has been told to end all that is left of it.
    Clearing,
    Cleared,
}

/// One rank that is to blame for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    pub part: PartId,
    pub rank: Rank,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartChange {
    Started {
        pids: Vec<u32>,
    },
    /// Its PMIx server listens.
    Serving(ServerContact),
    /// These ranks no longer count as running.
    RanksLeft {
        ranks: Vec<Rank>,
        fate: Fate,
    },
    Stopped(Stop),
    /// Its host has all of standard input.
    InputDelivered,
    OutputDelivered(Rank),
    ExecutorRetired,
    ExecutorEnded,
}

impl Part {
    pub(super) fn new(share: Share, attempt: u32, signals_before: u32) -> Self {
        Self {
            slots: share.size(),
            share,
            attempt,
            track: Track::default(),
            signals_before,
            early_signals: None,
            has_started: false,
            pids: Vec::new(),
            server: None,
            fates: BTreeMap::new(),
            stop: None,
            is_owed_input: false,
            delivered: BTreeSet::new(),
            executor: None,
        }
    }

    pub(super) fn of_executor(holding: Holding, signals_before: u32) -> Self {
        Self {
            slots: holding.resources.slots,
            executor: Some(Executor { holding, has_retired: false, has_ended: false }),
            ..Self::new(Share::default(), 0, signals_before)
        }
    }

    /// `None` unless it is an executor.
    pub fn holding(&self) -> Option<Holding> {
        self.executor.map(|executor| executor.holding)
    }

    /// Whether it is an executor that may yet begin a task.
    pub fn takes_tasks(&self) -> bool {
        let is_open = |executor: Executor| !executor.has_retired && !executor.has_ended;
        self.stop.is_none() && self.executor.is_some_and(is_open)
    }

    pub fn running(&self) -> impl Iterator<Item = Rank> {
        self.share.ranks().map(|(rank, _)| rank).filter(|rank| !self.fates.contains_key(rank))
    }

    pub fn runs(&self, rank: Rank) -> bool {
        self.share.contains(rank) && !self.fates.contains_key(&rank)
    }

    /// Whether any of its ranks runs, or any task may.
    pub fn is_busy(&self) -> bool {
        match self.executor {
            Some(executor) => !executor.has_ended,
            None => self.fates.len() < self.share.size() as usize,
        }
    }

    pub fn ranks_with(&self, wanted: Fate) -> impl Iterator<Item = Rank> {
        self.fates.iter().filter(move |&(_, &fate)| fate == wanted).map(|(&rank, _)| rank)
    }

    fn apply(&mut self, change: PartChange) {
        match change {
            PartChange::Started { pids } => {
                self.has_started = true;
                self.pids = pids;
            }
            PartChange::Serving(server) => self.server = Some(server),
            PartChange::RanksLeft { ranks, fate } => {
                self.fates.extend(ranks.into_iter().map(|rank| (rank, fate)));
            }
            PartChange::Stopped(stop) => self.stop = Some(stop),
            PartChange::InputDelivered => self.is_owed_input = false,
            PartChange::OutputDelivered(rank) => {
                self.delivered.insert(rank);
            }
            PartChange::ExecutorRetired => {
                if let Some(executor) = &mut self.executor {
                    executor.has_retired = true;
                }
            }
            PartChange::ExecutorEnded => {
                if let Some(executor) = &mut self.executor {
                    executor.has_ended = true;
                }
            }
        }
    }
}

impl Parts {
    pub fn is_any_busy(&self) -> bool {
        self.busy > 0
    }

    pub(super) fn of_attempt(&self, attempt: AttemptId) -> impl Iterator<Item = (PartId, &Part)> {
        self.by_id.range(ids_of(attempt)).map(|(&id, part)| (id, part))
    }

    pub(super) fn insert(&mut self, id: PartId, part: Part) {
        self.busy += usize::from(part.is_busy());
        self.by_id.insert(id, part);
    }

    pub(super) fn remove(&mut self, id: PartId) -> Option<Part> {
        let part = self.by_id.remove(&id)?;
        self.busy -= usize::from(part.is_busy());
        Some(part)
    }

    pub(super) fn apply(&mut self, id: PartId, change: PartChange) {
        let Some(part) = self.by_id.get_mut(&id) else { return };
        let was_busy = part.is_busy();
        part.apply(change);
        if was_busy && !part.is_busy() {
            self.busy -= 1;
        }
    }

    pub(super) fn stop_all(&mut self, stop: Stop) {
        for part in self.by_id.values_mut() {
            part.stop = Some(stop);
        }
    }

    /// A new head prepares the attempt again, and the first count stands.
    pub(super) fn mark_prepared(&mut self, attempt: AttemptId, signals: u32) {
        for (_, part) in self.by_id.range_mut(ids_of(attempt)) {
            part.early_signals.get_or_insert(signals);
        }
    }

    /// For the caller to change the part's slots, and its claims with them.
    pub(super) fn get_mut(&mut self, id: PartId) -> Option<&mut Part> {
        self.by_id.get_mut(&id)
    }

    pub(super) fn reindex(&mut self) {
        self.busy = self.count_busy();
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(self.busy, self.count_busy(), "invariant: busy parts are miscounted");
        for (id, part) in &self.by_id {
            let are_own = part.fates.keys().all(|&rank| part.share.contains(rank));
            assert!(are_own, "invariant: {id:?} has the fate of another part's rank");
            let most = part.holding().map_or(part.share.size(), |held| held.resources.slots);
            assert!(part.slots <= most, "invariant: {id:?} has slots to spare");
        }
    }

    fn count_busy(&self) -> usize {
        self.by_id.values().filter(|part| part.is_busy()).count()
    }
}

impl Deref for Parts {
    type Target = BTreeMap<PartId, Part>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

fn ids_of(attempt: AttemptId) -> RangeInclusive<PartId> {
    let first = PartId { attempt, position: Position(0) };
    let last = PartId { attempt, position: Position(u32::MAX) };
    first..=last
}
