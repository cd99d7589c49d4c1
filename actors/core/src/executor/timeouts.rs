//! The tries' timeouts, on a clock that stands still while rlaunch holds the tasks up.

use std::time::Duration;

use super::LocalSlot;
use crate::Time;
use crate::time::Timers;

#[derive(Debug)]
pub(super) struct Timeouts {
    /// By the clock that stands still.
    deadlines: Timers<LocalSlot>,
    /// How long it has stood still in all, without the present pause.
    paused_for: Duration,
    paused_since: Option<Time>,
}

impl Timeouts {
    pub fn new() -> Self {
        Self { deadlines: Timers::new(), paused_for: Duration::ZERO, paused_since: None }
    }

    fn read_clock(&self, now: Time) -> Time {
        self.paused_since.unwrap_or(now).earlier_by(self.paused_for)
    }

    pub fn set_paused(&mut self, now: Time, is_paused: bool) {
        if is_paused {
            self.paused_since.get_or_insert(now);
        } else if let Some(since) = self.paused_since.take() {
            self.paused_for += now - since;
        }
    }

    pub fn set(&mut self, now: Time, slot: LocalSlot, timeout: Duration) {
        self.deadlines.set(slot, self.read_clock(now) + timeout);
    }

    pub fn cancel(&mut self, slot: LocalSlot) {
        self.deadlines.cancel(slot);
    }

    pub fn is_set(&self, slot: LocalSlot) -> bool {
        self.deadlines.is_set(slot)
    }

    pub fn next(&self) -> Time {
        match self.paused_since {
            Some(_) => Time::NEVER,
            None => self.deadlines.next() + self.paused_for,
        }
    }

    pub fn pop_due(&mut self, now: Time) -> Option<LocalSlot> {
        self.deadlines.pop_due(self.read_clock(now)).map(|(slot, _)| slot)
    }
}
