//! Counts a part's signs of life, for the hang timeout and the silence timeout.
//!
//! It counts pulses rather than reading the clock, so time in which the daemon itself did not run
//! is held against nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::Rank;
use rlaunch_wire::job::Launch;

/// Pulses, and reports of life, come this many times within a timeout.
const SAMPLES_PER_TIMEOUT: u32 = 10;
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Watchdog {
    /// The shorter of the two timeouts.
    patience: Duration,
    hang_timeout: Option<Duration>,
    /// The ranks that showed no life at the last pulse.
    silences: BTreeMap<Rank, Silence>,
    silence_timeout: Option<Duration>,
    since_life_report: Duration,
    has_unreported_life: bool,
    /// For how long stacks have been taken here, as far as the pulses have noticed.
    traced_for: Duration,
}

#[derive(Debug, Default)]
struct Silence {
    length: Duration,
    /// How much of that has been reported as a hang.
    reported: Duration,
}

impl Watchdog {
    /// `None` if the job has neither timeout.
    pub fn new(launch: &Launch) -> Option<Self> {
        Some(Self {
            patience: launch.patience()?,
            hang_timeout: launch.hang_timeout,
            silences: BTreeMap::new(),
            silence_timeout: launch.silence_timeout,
            since_life_report: Duration::ZERO,
            has_unreported_life: false,
            traced_for: Duration::ZERO,
        })
    }

    /// The time between two pulses. A hang is noticed up to this much late.
    pub fn period(&self) -> Duration {
        (self.patience / SAMPLES_PER_TIMEOUT).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)
    }

    pub fn forget_silence_of(&mut self, alive: &BTreeSet<Rank>) {
        self.silences.retain(|rank, _| !alive.contains(rank));
    }

    /// Returns whether the rank has now hung. It hangs again after another timeout.
    pub fn count_silent_pulse(&mut self, rank: Rank) -> bool {
        let Some(timeout) = self.hang_timeout else { return false };
        let period = self.period();
        let silence = self.silences.entry(rank).or_default();
        silence.length += period;

        let has_hung = silence.length - silence.reported >= timeout;
        if has_hung {
            silence.reported = silence.length;
        }
        has_hung
    }

    /// Ranks that hang together fall silent one after another, so half the timeout is enough.
    pub fn is_silent(&self, rank: Rank) -> bool {
        let Some(timeout) = self.hang_timeout else { return false };
        self.silences.get(&rank).is_some_and(|silence| silence.length >= timeout / 2)
    }

    /// Some rank has shown life, or has a reason not to.
    pub fn note_life(&mut self) {
        self.has_unreported_life = true;
    }

    /// Call it once for each pulse. If it returns true, tell the head of life.
    pub fn is_life_report_due(&mut self) -> bool {
        let Some(timeout) = self.silence_timeout else { return false };
        self.since_life_report += self.period();

        let is_due =
            self.has_unreported_life && self.since_life_report >= timeout / SAMPLES_PER_TIMEOUT;
        if is_due {
            self.since_life_report = Duration::ZERO;
            self.has_unreported_life = false;
        }
        is_due
    }

    pub fn count_traced_pulse(&mut self) {
        self.traced_for += self.period();
    }

    /// Returns whether the ranks were stopped for long enough to pass for a hang.
    pub fn end_tracing(&mut self) -> bool {
        std::mem::take(&mut self.traced_for) >= self.patience / 4
    }
}
