//! Finds the ranks that have shown no sign of life for the hang timeout.
//!
//! It counts pulses rather than reading the clock, so time in which the daemon itself did not run
//! is held against nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::Rank;

#[derive(Debug)]
pub(super) struct Watchdog {
    timeout: Duration,
    quiet: BTreeMap<Rank, Duration>,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, quiet: BTreeMap::new() }
    }

    /// A hang is noticed up to this much late.
    pub fn period(&self) -> Duration {
        (self.timeout / 10).clamp(Duration::from_millis(5), Duration::from_secs(1))
    }

    /// Returns those of the `watched` that have hung. They come up again after another timeout.
    pub fn count(
        &mut self,
        watched: impl Iterator<Item = Rank>,
        alive: &BTreeSet<Rank>,
    ) -> Vec<Rank> {
        self.quiet.retain(|rank, _| !alive.contains(rank));
        let period = self.period();
        let has_hung = |&rank: &Rank| {
            let quiet = self.quiet.entry(rank).or_default();
            *quiet += period;
            *quiet >= self.timeout && self.quiet.remove(&rank).is_some()
        };
        watched.filter(|rank| !alive.contains(rank)).filter(has_hung).collect()
    }
}
