//! PMI barriers: gathers each host's keys, and hands the union to all.

use rlaunch_wire::tree::{KeyValues, Order};
use rlaunch_wire::{JobId, PartId, exit};

use super::Head;
use super::failure::Kind;
use super::ledger::{Change, Culprit};

/// Few enough messages for a large job, each far below the frame limit.
const ENTRIES_PER_MESSAGE: usize = 1024;

impl Head {
    pub(super) fn put(&mut self, part: PartId, ordinal: u32, entries: KeyValues) {
        if ordinal == self.ledger.jobs[part.job()].barrier.ordinal {
            self.ledger.change_job(part.job(), Change::Put(entries));
        }
    }

    pub(super) fn enter_barrier(&mut self, part: PartId, ordinal: u32) {
        let job = &self.ledger.jobs[part.job()];
        if job.added_world(part.attempt).is_some() {
            let how = "entered a PMI barrier, which only the job's own ranks can";
            self.blame_part(part, Kind::Collective, exit::FAILED, how);
        } else if !job.worlds.contains_key(&part.attempt) {
            self.blame_loner(part);
        } else if ordinal == job.barrier.ordinal {
            self.ledger.change_job(part.job(), Change::Arrived(part.position));
            self.advance_barrier(part.job());
        }
    }

    /// The rank is gone, having `entered` this many.
    pub(super) fn leave_barriers(&mut self, culprit: Culprit, entered: u32) {
        let (id, job) = (culprit.part.job(), &self.ledger.jobs[culprit.part.job()]);
        if job.added_world(culprit.part.attempt).is_none()
            && job.barrier.first_to_leave.is_none_or(|(fewest, _)| entered < fewest)
        {
            self.ledger.change_job(id, Change::Left(entered, culprit));
        }
        self.advance_barrier(id);
    }

    pub(super) fn advance_barrier(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        let barrier = &job.barrier;
        if barrier.arrived.is_empty() || job.is_stopping() {
            return;
        }
        if let Some((entered, culprit)) = barrier.first_to_leave
            && entered <= barrier.ordinal
        {
            let how = "exited while other ranks waited for it in a PMI barrier, as in MPI_Init";
            return self.blame(culprit, Kind::Collective, exit::FAILED, how);
        }
        let own = job.parts.keys().filter(|part| job.added_world(part.attempt).is_none());
        let may_be_full = barrier.arrived.len() >= job.parts.len() || job.added_ranks > 0;
        if may_be_full && own.clone().all(|part| barrier.arrived.contains(&part.position)) {
            let parts = Vec::from_iter(own.copied());
            self.ledger.change_job(id, Change::Released);
            self.publish_and_release(&parts);
        }
    }

    /// Tells these parts of one attempt about the last barrier that was completed.
    pub(super) fn publish_and_release(&mut self, parts: &[PartId]) {
        let Some(&PartId { attempt, .. }) = parts.first() else { return };
        let hosts = parts.iter().map(|part| part.position);
        let barrier = &self.ledger.jobs[attempt.job].barrier;
        let Some(ordinal) = barrier.ordinal.checked_sub(1) else { return };
        let keys = barrier.released.chunks(ENTRIES_PER_MESSAGE);
        let keys =
            Vec::from_iter(keys.map(|entries| Order::Publish(attempt, ordinal, entries.to_vec())));
        for order in keys.into_iter().chain([Order::Release(attempt, ordinal)]) {
            self.order(hosts.clone(), order);
        }
    }
}
