//! The restarts that a job has had, and those that it waits for.

use std::collections::{BTreeMap, VecDeque};

use rlaunch_wire::job::Share;
use rlaunch_wire::{AttemptId, PartId, Position, Rank};
use serde::{Deserialize, Serialize};

use super::suspicion::{Suspicion, SuspicionStep};
use crate::Time;
use crate::cause::Grounds;

/// One start of all the job's ranks. A task list's has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub attempt: AttemptId,
    /// When the job first started.
    pub since: Time,
    pub size: u32,
    pub universe_size: u32,
    pub process_mapping: Option<String>,
    pub homes: Vec<(Position, Share)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restarts {
    /// The restarts of all ranks that have led to the last start.
    pub track: Track,
    pub reruns: BTreeMap<Rank, Rerun>,
    pub survivor: Option<Survivor>,
    pub suspicion: Suspicion,
    pub growths: Growths,
}

/// What the earlier restarts of a job, or of one rank, mean for its next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Track {
    /// When restarts were charged to the budget, oldest first.
    pub charges: VecDeque<Time>,
    pub precursor: Option<Precursor>,
}

/// The failure before an attempt, which may have been the first sign that hosts are going down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Precursor {
    pub at: Time,
    /// `None` after a SIGTERM from outside, which may have reached other hosts too.
    pub host: Option<Position>,
}

/// A restart that has been decided on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub due: Time,
    pub grounds: Grounds,
    /// `None` for a restart that is free.
    pub charge: Option<Charge>,
    pub precursor: Option<Precursor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub at: Time,
    /// How many of the earlier charges, counted from the last, still count.
    pub earlier: usize,
}

/// One rank that is to start again while the others go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    pub last: PartId,
    pub share: Share,
    pub attempt: u32,
    /// Up to its last attempt, and so without `retry`.
    pub track: Track,
    pub retry: Retry,
}

/// A rank with a process that runs on, and cannot be killed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survivor {
    pub host: Position,
    pub rank: Rank,
}

/// The restarts by which an elastic job has taken more hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Growths {
    pub in_a_row: u32,
    pub last: Time,
}

/// What bears on later restarts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RestartChange {
    Survived(Survivor),
    Suspicion(SuspicionStep),
    Grew(Growths),
}

impl Restarts {
    pub(super) fn apply(&mut self, change: RestartChange) {
        match change {
            RestartChange::Survived(survivor) => self.survivor = Some(survivor),
            RestartChange::Suspicion(step) => self.suspicion.apply(step),
            RestartChange::Grew(growths) => self.growths = growths,
        }
    }
}

impl Track {
    /// For a restart that happens now.
    pub(super) fn add(&mut self, retry: &Retry) {
        self.precursor = retry.precursor;
        if let Some(charge) = retry.charge {
            let lapsed = self.charges.len().saturating_sub(charge.earlier);
            self.charges.drain(..lapsed);
            self.charges.push_back(charge.at);
        }
    }
}
