//! What one job holds against its hosts.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::{Position, Rank};
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Suspicion {
    /// For each host: in how many attempts a failure began there, and the last such attempt.
    pub strikes: BTreeMap<Position, (u32, u32)>,
    pub last_failure: Time,
    /// The hosts that were cordoned for their strikes.
    pub sick: BTreeSet<Position>,
    /// The ranks that have left those.
    pub moved: BTreeSet<Rank>,
    /// The hosts that were cordoned since they lacked what the job needs.
    pub unfit: BTreeSet<Position>,
    pub is_program_at_fault: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SuspicionStep {
    /// A failure began on this host, in this attempt.
    Strike(Position, u32, Time),
    /// With the ranks that leave it.
    Sick(Position, Vec<Rank>),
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
            SuspicionStep::Strike(host, attempt, at) => {
                let (count, last) = self.strikes.entry(host).or_insert((1, attempt));
                // Ranks that fail together are one failure.
                *count += u32::from(attempt > *last);
                (*last, self.last_failure) = (attempt.max(*last), at);
            }
            SuspicionStep::Sick(host, ranks) => {
                self.sick.insert(host);
                self.moved.extend(ranks);
            }
            SuspicionStep::Unfit(host) => _ = self.unfit.insert(host),
            SuspicionStep::Released { is_program_at_fault } => {
                (self.sick, self.moved) = Default::default();
                self.is_program_at_fault = is_program_at_fault;
            }
            SuspicionStep::Lapsed => *self = Self::default(),
        }
    }
}
