//! PMI barriers: gathers each host's keys, and hands the union to all.

use rlaunch_wire::tree::{KeyValues, Order};
use rlaunch_wire::{JobId, PartId};

use super::worlds::blame_loner;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, PmiEvent};
use crate::head::ledger::{Change, Culprit};

/// Few enough messages for a large job, each far below the frame limit.
const ENTRIES_PER_MESSAGE: usize = 1024;

pub(super) fn put(cx: &mut Context, part: PartId, ordinal: u32, entries: KeyValues) {
    if ordinal == cx.ledger.jobs[part.job()].barrier.ordinal {
        cx.ledger.change_job(part.job(), Change::Put(entries));
    }
}

pub(super) fn enter(cx: &mut Context, part: PartId, ordinal: u32) {
    let job = &cx.ledger.jobs[part.job()];
    if !job.worlds.contains_key(&part.attempt) {
        blame_loner(cx, part);
    } else if ordinal == job.barrier.ordinal {
        cx.ledger.change_job(part.job(), Change::Arrived(part.position));
        advance(cx, part.job());
    }
}

/// The rank is gone, having `entered` this many.
pub(super) fn leave(cx: &mut Context, culprit: Culprit, entered: u32) {
    let id = culprit.part.job();
    if cx.ledger.jobs[id].barrier.first_to_leave.is_none_or(|(fewest, _)| entered < fewest) {
        cx.ledger.change_job(id, Change::Left(entered, culprit));
    }
    advance(cx, id);
}

pub(super) fn advance(cx: &mut Context, id: JobId) {
    let Some(job) = cx.ledger.jobs.get(id).filter(|job| !job.is_stopping()) else { return };
    let barrier = &job.barrier;
    if barrier.arrived.is_empty() {
        return;
    } else if let Some((entered, culprit)) = barrier.first_to_leave
        && entered <= barrier.ordinal
    {
        let how = "exited while other ranks waited for it in a PMI barrier, as in MPI_Init";
        return cx.emit(HeadEvent::Pmi(id, PmiEvent::Stuck(culprit, how.into())));
    }
    let mut own = job.parts.keys().filter(|part| job.added_world(part.attempt).is_none());
    let may_be_full = barrier.arrived.len() >= job.parts.len() || job.added_ranks > 0;
    if may_be_full && own.all(|part| barrier.arrived.contains(&part.position)) {
        cx.ledger.change_job(id, Change::BarrierReleased);
        send_release(cx, id);
    }
}

/// Tells the job's own ranks about the last barrier that was completed.
pub(super) fn send_release(cx: &mut Context, id: JobId) {
    let job = &cx.ledger.jobs[id];
    let (Some(start), Some(ordinal)) = (&job.start, job.barrier.ordinal.checked_sub(1)) else {
        return;
    };
    let keys = job.barrier.released.chunks(ENTRIES_PER_MESSAGE);
    let keys = keys.map(|entries| Order::Publish(start.attempt, ordinal, entries.to_vec()));
    for order in keys.chain([Order::Release(start.attempt, ordinal)]) {
        cx.links.order(job.parts_of(start.attempt).map(|(part, _)| part.position), order);
    }
}
