//! What one job holds against its hosts.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::{Position, Rank};
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Suspicion {
    pub strikes: BTreeMap<Position, Strikes>,
    pub last_failure: Time,
    /// The hosts that were cordoned for their strikes.
    pub sick: BTreeSet<Position>,
    /// The ranks that have left the sick hosts.
    pub moved: BTreeSet<Rank>,
    /// The hosts that were cordoned since they lacked what the job needs.
    pub unfit: BTreeSet<Position>,
    pub is_program_at_fault: bool,
}

/// The attempts in which a failure began on one host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strikes {
    pub count: u32,
    last_attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SuspicionStep {
    /// A failure began on this host.
    Strike {
        host: Position,
        attempt: u32,
        at: Time,
    },
    /// The ranks leave the host.
    Sick {
        host: Position,
        ranks: Vec<Rank>,
    },
    Unfit(Position),
    /// The sick hosts have been given back.
    Released {
        is_program_at_fault: bool,
    },
    /// The job has run well for so long that the strikes are forgotten, and the cordons stand.
    Lapsed,
}

impl Suspicion {
    pub(super) fn apply(&mut self, step: SuspicionStep) {
        match step {
            SuspicionStep::Strike { host, attempt, at } => {
                let first = Strikes { count: 1, last_attempt: attempt };
                let strikes = self.strikes.entry(host).or_insert(first);
                // Ranks that fail together are one failure.
                if attempt > strikes.last_attempt {
                    strikes.count += 1;
                    strikes.last_attempt = attempt;
                }
                self.last_failure = at;
            }
            SuspicionStep::Sick { host, ranks } => {
                self.sick.insert(host);
                self.moved.extend(ranks);
            }
            SuspicionStep::Unfit(host) => {
                self.unfit.insert(host);
            }
            SuspicionStep::Released { is_program_at_fault } => {
                self.sick.clear();
                self.moved.clear();
                self.is_program_at_fault = is_program_at_fault;
            }
            SuspicionStep::Lapsed => *self = Self::default(),
        }
    }
}
