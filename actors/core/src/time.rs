//! Time as an argument.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A reading of one process's clock. Sums saturate, so a timeout of "never" needs no special case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    pub fn as_micros(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

/// The difference is zero if the other time is later.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// At most one deadline for each key.
#[derive(Debug)]
pub(crate) struct Timers<K> {
    deadlines: BTreeMap<K, Time>,
    /// The same deadlines, earliest first.
    queue: BTreeSet<(Time, K)>,
}

impl<K: Copy + Ord> Timers<K> {
    pub fn new() -> Self {
        Self { deadlines: BTreeMap::new(), queue: BTreeSet::new() }
    }

    pub fn set(&mut self, key: K, deadline: Time) {
        self.cancel(key);
        self.deadlines.insert(key, deadline);
        self.queue.insert((deadline, key));
    }

    /// Leaves an earlier deadline as it is.
    pub fn set_at_latest(&mut self, key: K, deadline: Time) {
        if self.deadlines.get(&key).is_none_or(|&current| deadline < current) {
            self.set(key, deadline);
        }
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(deadline) = self.deadlines.remove(&key) {
            self.queue.remove(&(deadline, key));
        }
    }

    pub fn is_set(&self, key: K) -> bool {
        self.deadlines.contains_key(&key)
    }

    /// The earliest deadline, or [`Time::NEVER`].
    pub fn next(&self) -> Time {
        self.queue.first().map_or(Time::NEVER, |&(deadline, _)| deadline)
    }

    /// The earliest timer that is due, and how late it is.
    pub fn pop_due(&mut self, now: Time) -> Option<(K, Duration)> {
        let &(deadline, key) = self.queue.first()?;
        if now < deadline {
            return None;
        }
        self.cancel(key);
        Some((key, now - deadline))
    }
}
