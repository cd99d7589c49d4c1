//! PMI barriers: gathers each host's keys, and hands the union to all.

use std::collections::BTreeSet;

use rlaunch_wire::job::Signal;
use rlaunch_wire::tree::{KeyValues, Order};
use rlaunch_wire::{JobId, Position, exit};

use super::Head;
use super::job::Culprit;

/// Few enough messages for a large job, each far below the frame limit.
const ENTRIES_PER_MESSAGE: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Barrier {
    ordinal: u32,
    /// Hosts by name rather than a count of children, which a rewire would falsify.
    arrived: BTreeSet<Position>,
    entries: KeyValues,
    /// Of the ranks that have exited, the one that entered the fewest barriers, with that number.
    first_to_leave: Option<(u32, Culprit)>,
}

impl Barrier {
    pub fn put(&mut self, entries: KeyValues) {
        self.entries.extend(entries);
    }
}

impl Head {
    pub(super) fn enter_barrier(&mut self, id: JobId, position: Position, ordinal: u32) {
        let barrier = &mut self.jobs[id].barrier;
        if ordinal == barrier.ordinal {
            barrier.arrived.insert(position);
            self.advance_barrier(id);
        }
    }

    pub(super) fn leave_barriers(&mut self, id: JobId, rank: Culprit, entered: u32) {
        let first = &mut self.jobs[id].barrier.first_to_leave;
        if first.is_none_or(|(fewest, _)| entered < fewest) {
            *first = Some((entered, rank));
        }
        self.advance_barrier(id);
    }

    pub(super) fn advance_barrier(&mut self, id: JobId) {
        let job = &mut self.jobs[id];
        let barrier = &mut job.barrier;
        if barrier.arrived.is_empty() {
            return;
        }
        if let Some((entered, Culprit { position, rank: Some(rank) })) = barrier.first_to_leave
            && entered <= barrier.ordinal
        {
            let how = "exited while other ranks waited for it in a PMI barrier, as in MPI_Init";
            return self.blame(id, Signal::TERM, exit::FAILED, position, rank, how);
        }
        // A job that has lost ranks must not get through as if they had come.
        let all_in = barrier.arrived.len() >= job.parts.len()
            && job.parts.keys().all(|position| barrier.arrived.contains(position));
        if !all_in || job.is_stopping() {
            return;
        }
        let barrier = &mut job.barrier;
        let (ordinal, entries) = (barrier.ordinal, std::mem::take(&mut barrier.entries));
        let hosts = std::mem::take(&mut barrier.arrived);
        barrier.ordinal += 1;
        for entries in entries.chunks(ENTRIES_PER_MESSAGE) {
            self.order(hosts.iter().copied(), Order::Publish(id, entries.to_vec()));
        }
        self.order(hosts, Order::Release(id, ordinal));
    }
}
