//! The sizes that the list asks the head to find room for.

use std::collections::BTreeMap;
use std::time::Duration;

use rlaunch_wire::tasks::Resources;

use crate::Time;

/// A size is wanted for this long after the last task of it has waited. A pipe or a barrier that
/// pauses for less then costs the list none of its slots.
pub(super) const IDLE_TIME: Duration = Duration::from_millis(500);
/// Past this many sizes, only those of tasks that wait just now are wanted.
const MAX_SIZES: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Wants {
    /// Each with when a task of it has last waited.
    last_waited: BTreeMap<Resources, Time>,
    /// The keys of that.
    sizes: Vec<Resources>,
}

impl Wants {
    pub fn sizes(&self) -> &[Resources] {
        &self.sizes
    }

    /// Returns whether [`Self::sizes`] has changed.
    pub fn update(&mut self, now: Time, waiting: impl Iterator<Item = Resources>) -> bool {
        self.last_waited.extend(waiting.map(|size| (size, now)));
        let are_too_many = self.last_waited.len() > MAX_SIZES;
        self.last_waited.retain(|_, &mut at| at == now || (now < at + IDLE_TIME && !are_too_many));

        let has_changed = !self.last_waited.keys().eq(&self.sizes);
        if has_changed {
            self.sizes = self.last_waited.keys().copied().collect();
        }
        has_changed
    }

    /// When a size may next stop being wanted.
    pub fn alarm(&self) -> Time {
        self.last_waited.values().min().map_or(Time::NEVER, |&at| at + IDLE_TIME)
    }
}
