//! PMI barriers: gathers each host's keys, and hands the union to all. A job's barriers are
//! numbered from 0, and a report about any but the current one is a repeat.

use rlaunch_wire::tree::{KeyValues, Order};
use rlaunch_wire::{JobId, PartId};

use super::worlds::{report_stuck, report_stuck_part};
use crate::cause::Stuck;
use crate::head::context::Context;
use crate::head::ledger::{BarrierChange, Change, Culprit, Departure, Job};

/// Few enough messages for a large job, each far below the frame limit.
const ENTRIES_PER_MESSAGE: usize = 1024;

pub(super) fn put(cx: &mut Context, part: PartId, ordinal: u32, entries: KeyValues) {
    if ordinal == cx.ledger.jobs[part.job()].barrier.ordinal {
        cx.ledger.change_job(part.job(), Change::Barrier(BarrierChange::Put(entries)));
    }
}

/// All of the part's ranks wait in this barrier.
pub(super) fn enter(cx: &mut Context, part: PartId, ordinal: u32) {
    let job = &cx.ledger.jobs[part.job()];
    if !job.worlds.contains_key(&part.attempt) {
        report_stuck_part(cx, part, Stuck::RestartedAlone);
    } else if ordinal == job.barrier.ordinal {
        cx.ledger.change_job(part.job(), Change::Barrier(BarrierChange::Arrived(part.position)));
        advance(cx, part.job());
    }
}

/// The rank is gone, having `entered` this many barriers.
pub(super) fn leave(cx: &mut Context, culprit: Culprit, entered: u32) {
    let id = culprit.part.job();
    let first_to_leave = cx.ledger.jobs[id].barrier.first_to_leave;
    if first_to_leave.is_none_or(|first| entered < first.entered) {
        let departure = Departure { culprit, entered };
        cx.ledger.change_job(id, Change::Barrier(BarrierChange::Left(departure)));
    }
    advance(cx, id);
}

/// Opens the barrier if it is full, and reports it if it never can be.
pub(super) fn advance(cx: &mut Context, id: JobId) {
    let Some(job) = cx.ledger.jobs.get(id) else { return };
    let barrier = &job.barrier;
    if job.is_stopping() || barrier.arrived.is_empty() {
        return;
    }

    if let Some(Departure { culprit, entered }) = barrier.first_to_leave
        && entered <= barrier.ordinal
    {
        report_stuck(cx, culprit, Stuck::LeftBarrier);
    } else if is_full(job) {
        cx.ledger.change_job(id, Change::Barrier(BarrierChange::Released));
        send_release(cx, id);
    }
}

/// Whether every part of the job's own world has arrived.
fn is_full(job: &Job) -> bool {
    let arrived = &job.barrier.arrived;
    // Counting first spares all arrivals but the last a look at every part.
    if job.added_ranks == 0 && arrived.len() < job.parts.len() {
        return false;
    }
    let mut own_parts = job.parts.keys().filter(|part| job.added_world(part.attempt).is_none());
    own_parts.all(|part| arrived.contains(&part.position))
}

/// Tells the job's own ranks about the last barrier that was completed.
pub(super) fn send_release(cx: &mut Context, id: JobId) {
    let job = &cx.ledger.jobs[id];
    let Some(start) = &job.start else { return };
    let Some(barrier) = job.barrier.ordinal.checked_sub(1) else { return };
    let attempt = start.attempt;
    let hosts = || job.parts_of(attempt).map(|(part, _)| part.position);

    for keys in job.barrier.released.chunks(ENTRIES_PER_MESSAGE) {
        cx.links.order(hosts(), Order::Publish { attempt, barrier, keys: keys.to_vec() });
    }
    cx.links.order(hosts(), Order::Release { attempt, barrier });
}
