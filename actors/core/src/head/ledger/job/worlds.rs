//! A job's PMIx name spaces, and the PMI barrier of its own ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Deref;

use rlaunch_wire::job::{Program, Share};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::tree::KeyValues;
use rlaunch_wire::{AttemptId, Position, Rank};
use serde::{Deserialize, Serialize};

use super::parts::Culprit;

/// Reads as a map of the worlds that still have a part. A rank that restarts alone belongs to none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Worlds {
    by_attempt: BTreeMap<AttemptId, World>,
    /// A rank that began PMI and exited without saying that it was done.
    pub unfinalized: Option<Culprit>,
    /// Under ULFM, how many of the job's own ranks have been lost.
    pub lost_ranks: u32,
    /// The user has released the job, so no later start is held for a debugger either.
    pub is_released: bool,
}

/// A PMIx name space: the job's own ranks, some that they spawned, or its debuggers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub role: Role,
    pub first_rank: Rank,
    /// `programs` and `homes` are empty for the job's own ranks, since the job has them.
    pub programs: Vec<Program>,
    pub homes: Vec<(Position, Share)>,
    pub process_mapping: Option<String>,
    /// The rank that spawned it has asked that the job's binding not apply.
    pub is_unbound: bool,
    /// Some rank of it has connected to a PMIx server.
    pub is_served: bool,
    /// A rank that exited without ever joining a PMIx server.
    pub absentee: Option<Culprit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorldChange {
    /// A first rank of this world has connected to a PMIx server.
    Served(AttemptId),
    ExitedWithoutJoining(Culprit),
    ExitedUnfinalized(Culprit),
    /// Under ULFM, the job goes on without this many more of its own ranks.
    RanksLost(u32),
    ReleasedByUser,
}

impl Worlds {
    /// All the job's ranks start, as this attempt.
    pub(super) fn start_over(&mut self, attempt: AttemptId) {
        self.unfinalized = None;
        self.lost_ranks = 0;
        self.insert(attempt, World::default());
    }

    pub(super) fn insert(&mut self, attempt: AttemptId, world: World) {
        self.by_attempt.insert(attempt, world);
    }

    pub(super) fn remove(&mut self, attempt: AttemptId) {
        self.by_attempt.remove(&attempt);
    }

    pub(super) fn apply(&mut self, change: WorldChange) {
        match change {
            WorldChange::Served(attempt) => {
                if let Some(world) = self.by_attempt.get_mut(&attempt) {
                    world.is_served = true;
                }
            }
            WorldChange::ExitedWithoutJoining(culprit) => {
                if let Some(world) = self.by_attempt.get_mut(&culprit.part.attempt) {
                    world.absentee = Some(culprit);
                }
            }
            WorldChange::ExitedUnfinalized(culprit) => self.unfinalized = Some(culprit),
            WorldChange::RanksLost(ranks) => self.lost_ranks += ranks,
            WorldChange::ReleasedByUser => self.is_released = true,
        }
    }
}

impl Deref for Worlds {
    type Target = BTreeMap<AttemptId, World>;

    fn deref(&self) -> &Self::Target {
        &self.by_attempt
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Barrier {
    pub ordinal: u32,
    /// Hosts by name rather than a count of children, which a rewire would falsify.
    pub arrived: BTreeSet<Position>,
    pub entries: KeyValues,
    /// The last barrier's entries, which a host may have missed when its head died.
    pub released: KeyValues,
    /// Of the ranks that are gone, the one that entered the fewest barriers.
    pub first_to_leave: Option<Departure>,
}

/// A rank that is gone, with the number of barriers that it had entered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub culprit: Culprit,
    pub entered: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BarrierChange {
    Put(KeyValues),
    Arrived(Position),
    Released,
    Left(Departure),
}

impl Barrier {
    pub(super) fn apply(&mut self, change: BarrierChange) {
        match change {
            BarrierChange::Put(entries) => self.entries.extend(entries),
            BarrierChange::Arrived(host) => {
                self.arrived.insert(host);
            }
            BarrierChange::Released => {
                self.released = mem::take(&mut self.entries);
                self.arrived.clear();
                self.ordinal += 1;
            }
            BarrierChange::Left(departure) => self.first_to_leave = Some(departure),
        }
    }
}
