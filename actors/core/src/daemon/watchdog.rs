//! Follows a part's signs of life, for the hang timeout and the silence timeout.
//!
//! It counts pulses rather than reading the clock, so time in which the daemon itself did not run
//! is held against nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::Rank;
use rlaunch_wire::job::Launch;

#[derive(Debug)]
pub(super) struct Watchdog {
    period: Duration,
    hang_timeout: Option<Duration>,
    /// How long each rank has been quiet, and how much of that has been reported as a hang.
    quiet: BTreeMap<Rank, (Duration, Duration)>,
    silence_timeout: Option<Duration>,
    /// Since the head was last told of life, and whether there has been any.
    untold: (Duration, bool),
}

impl Watchdog {
    pub fn new(launch: &Launch) -> Option<Self> {
        Some(Self {
            period: (launch.patience()? / 10)
                .clamp(Duration::from_millis(5), Duration::from_secs(1)),
            hang_timeout: launch.hang_timeout,
            quiet: BTreeMap::new(),
            silence_timeout: launch.silence_timeout,
            untold: (Duration::ZERO, false),
        })
    }

    /// A hang is noticed up to this much late.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// Returns those of the `watched` that have hung. They come up again after another timeout.
    pub fn count(
        &mut self,
        watched: impl Iterator<Item = Rank>,
        alive: &BTreeSet<Rank>,
    ) -> Vec<Rank> {
        let Some(timeout) = self.hang_timeout else { return Vec::new() };
        self.quiet.retain(|rank, _| !alive.contains(rank));
        let has_hung = |&rank: &Rank| {
            let (quiet, reported) = self.quiet.entry(rank).or_default();
            *quiet += self.period;
            (*quiet - *reported >= timeout).then(|| *reported = *quiet).is_some()
        };
        watched.filter(|rank| !alive.contains(rank)).filter(has_hung).collect()
    }

    /// Ranks that hang together fall silent one after another, so half the timeout is enough.
    pub fn is_silent(&self, rank: Rank) -> bool {
        let quiet = self.quiet.get(&rank).map(|&(quiet, _)| quiet);
        quiet.zip(self.hang_timeout).is_some_and(|(quiet, timeout)| quiet >= timeout / 2)
    }

    /// Once for each pulse. Returns whether to tell the head of life, which it hears ten times
    /// within the silence timeout at most.
    pub fn is_life_news(&mut self, has_life: bool) -> bool {
        let Some(timeout) = self.silence_timeout else { return false };
        let (since, had_life) = (self.untold.0 + self.period, self.untold.1 || has_life);
        let is_news = had_life && since >= timeout / 10;
        self.untold = if is_news { (Duration::ZERO, false) } else { (since, had_life) };
        is_news
    }
}
