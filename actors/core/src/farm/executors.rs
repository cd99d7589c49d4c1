//! The list's executors, one for each host, and which of them have room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use rlaunch_wire::{PartId, Position};

use super::executor::ExecutorState;

/// Reads as a map.
#[derive(Debug, Default)]
pub(super) struct Executors {
    by_host: BTreeMap<Position, ExecutorState>,
    index: Index,
    /// The hosts where the list may have come to hold more than it can use.
    pub changed: BTreeSet<Position>,
}

#[derive(Debug, Default, PartialEq)]
struct Index {
    /// The hosts that have a free slot, by how many.
    vacant: BTreeSet<(u32, Reverse<Position>)>,
    busy: BTreeSet<Position>,
    slots: usize,
}

impl Executors {
    /// All the slots that the list holds.
    pub fn slots(&self) -> usize {
        self.index.slots
    }

    pub fn busy(&self) -> &BTreeSet<Position> {
        &self.index.busy
    }

    /// The hosts with at least this many free slots, from the fullest to the emptiest.
    pub fn with_free_slots(&self, slots: u32) -> impl DoubleEndedIterator<Item = &ExecutorState> {
        let vacant = self.index.vacant.range((slots, Reverse(Position(u32::MAX)))..);
        vacant.map(|(_, Reverse(host))| &self.by_host[host])
    }

    /// False for an executor that has left, even if its host has another now.
    pub fn has(&self, part: PartId) -> bool {
        self.by_host.get(&part.position).is_some_and(|executor| executor.part == part)
    }

    pub fn insert(&mut self, executor: ExecutorState) {
        let host = executor.part.position;
        self.index.add(&executor);
        self.changed.insert(host);
        self.by_host.insert(host, executor);
    }

    pub fn remove(&mut self, host: Position) -> Option<ExecutorState> {
        let executor = self.by_host.remove(&host)?;
        self.index.remove(&executor);
        self.changed.remove(&host);
        Some(executor)
    }

    /// The host must have an executor.
    pub fn change<T>(&mut self, host: Position, change: impl FnOnce(&mut ExecutorState) -> T) -> T {
        let executor = self.by_host.get_mut(&host).expect("the caller has just found it");
        let before = Entry::of(executor);
        let result = change(executor);
        let after = Entry::of(executor);
        if after != before {
            self.index.remove_entry(before);
            self.index.add_entry(after);
            self.changed.insert(host);
        }
        result
    }

    pub fn check_invariants(&self) {
        let mut index = Index::default();
        for (&host, executor) in &self.by_host {
            assert_eq!(executor.part.position, host, "farm: an executor is under another host");
            executor.check_invariants();
            index.add(executor);
        }
        assert_eq!(index, self.index, "farm: the index of the executors is wrong");
    }
}

impl Deref for Executors {
    type Target = BTreeMap<Position, ExecutorState>;

    fn deref(&self) -> &Self::Target {
        &self.by_host
    }
}

/// What the index has of one executor.
#[derive(Clone, Copy, PartialEq)]
struct Entry {
    host: Position,
    slots: u32,
    free_slots: u32,
    batches: usize,
    is_busy: bool,
}

impl Entry {
    fn of(executor: &ExecutorState) -> Self {
        Self {
            host: executor.part.position,
            slots: executor.holding.resources.slots,
            free_slots: executor.free().slots,
            batches: executor.batches().len(),
            is_busy: executor.is_busy(),
        }
    }
}

impl Index {
    fn add(&mut self, executor: &ExecutorState) {
        self.add_entry(Entry::of(executor));
    }

    fn remove(&mut self, executor: &ExecutorState) {
        self.remove_entry(Entry::of(executor));
    }

    fn add_entry(&mut self, entry: Entry) {
        self.slots += entry.slots as usize;
        if entry.free_slots > 0 {
            self.vacant.insert((entry.free_slots, Reverse(entry.host)));
        }
        if entry.is_busy {
            self.busy.insert(entry.host);
        }
    }

    fn remove_entry(&mut self, entry: Entry) {
        self.slots -= entry.slots as usize;
        self.vacant.remove(&(entry.free_slots, Reverse(entry.host)));
        self.busy.remove(&entry.host);
    }
}
