//! How many batches may run at once on a host that has run out of descriptors, processes or memory.

use std::time::Duration;

use crate::Time;

/// How soon to try again when not even one task could start.
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// How long that may last before the executor gives up.
pub(super) const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
/// How often to try more batches at once, since what had run out may have been another job's.
const WIDEN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Shortage {
    most_at_once: usize,
    /// When `most_at_once` may next be raised.
    widen_at: Time,
    /// Since when tries have failed to start with no other batch running.
    total_since: Option<Time>,
}

impl Shortage {
    pub fn none() -> Self {
        Self { most_at_once: usize::MAX, widen_at: Time::NEVER, total_since: None }
    }

    /// A try could not start beside this many other batches.
    pub fn note(&mut self, now: Time, running: usize) {
        self.most_at_once = running;
        if running == 0 {
            self.total_since.get_or_insert(now);
            self.widen_at = now + RETRY_AFTER;
        } else {
            self.widen_at = now + WIDEN_AFTER;
        }
    }

    pub fn note_start(&mut self) {
        self.total_since = None;
    }

    pub fn is_hopeless(&self, now: Time) -> bool {
        self.total_since.is_some_and(|since| since + GIVE_UP_AFTER <= now)
    }

    /// When a batch for which there is no room should ask again, unless another ends first.
    pub fn widen_at(&self) -> Time {
        self.widen_at
    }

    /// Whether one more batch may start.
    pub fn make_room(&mut self, now: Time, running: usize) -> bool {
        if self.most_at_once <= running && self.widen_at <= now {
            self.most_at_once += 1 + self.most_at_once / 4;
            self.widen_at = now + WIDEN_AFTER;
        }
        running < self.most_at_once
    }
}
