//! The events that are yet to happen, in the order of their times, and then of their scheduling.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rlaunch_core::Time;

pub(super) struct Agenda<E> {
    /// A third of all events take no time. They queue here, which is far cheaper than the heap.
    immediate: VecDeque<E>,
    later: BinaryHeap<Reverse<Entry>>,
    /// The events of `later`. They are large, so the heap moves only their numbers about.
    slots: Vec<Option<E>>,
    free_slots: Vec<usize>,
    scheduled: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    due: Time,
    serial: u64,
    slot: usize,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self {
            immediate: VecDeque::new(),
            later: BinaryHeap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            scheduled: 0,
        }
    }

    pub fn push(&mut self, now: Time, due: Time, event: E) {
        if due == now {
            return self.immediate.push_back(event);
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.scheduled += 1;
        self.later.push(Reverse(Entry { due, serial: self.scheduled, slot }));
    }

    /// Takes the next event that is due by `limit`, and moves `now` on to its time.
    pub fn pop(&mut self, now: &mut Time, limit: Time) -> Option<E> {
        let next_due = self.later.peek().map_or(Time::NEVER, |Reverse(entry)| entry.due);
        // What is due in the heap was scheduled before this moment, and so before any immediate event.
        if next_due > *now && !self.immediate.is_empty() {
            return self.immediate.pop_front();
        }
        if next_due > limit {
            return None;
        }
        let Reverse(entry) = self.later.pop()?;
        *now = entry.due;
        self.free_slots.push(entry.slot);
        self.slots[entry.slot].take()
    }
}
