//! What one rank's end means for the ranks that may be waiting for it.

use std::time::Duration;

use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::pmix::WorldRank;
use rlaunch_wire::tree::RankExit;
use rlaunch_wire::{PartId, Rank};

use crate::cause::{Fault, Stuck};
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::common::Common;
use crate::head::job::incident::Incident;
use crate::head::ledger::{Change, Culprit, Job, WorldChange};
use crate::head::timer::JobTimer;

/// How long the other ranks may outlive one that began PMI and left without finalizing. If they
/// need it they will hang, but a program that skips `MPI_Finalize` everywhere has done no harm.
const UNFINALIZED_WAIT: Duration = Duration::from_secs(3);

/// Remembers the first rank that has left without `MPI_Init`, and the first without `MPI_Finalize`.
pub(super) fn note_exit(common: &Common, cx: &mut Context, part: PartId, exit: &RankExit) {
    let job = common.job(cx);
    if job.is_debugger(part.attempt) {
        return;
    }
    let culprit = Culprit { part, rank: exit.rank };

    let is_first = job.worlds.get(&part.attempt).is_some_and(|world| world.absentee.is_none());
    if !exit.has_joined_pmix && is_first {
        common.record(cx, Change::Worlds(WorldChange::ExitedWithoutJoining(culprit)));
        arm_unfinalized(common, cx);
    }
    if exit.unfinalized && exit.status == ExitStatus::Code(0) {
        tell_survivors(common, cx, part, &[exit.rank]);
        if common.job(cx).worlds.unfinalized.is_none() {
            common.record(cx, Change::Worlds(WorldChange::ExitedUnfinalized(culprit)));
            arm_unfinalized(common, cx);
        }
    }
}

/// Nobody need wait for this rank any more. It has entered this many PMI `barriers`.
pub(super) fn tell_of_departure(
    common: &Common,
    cx: &mut Context,
    culprit: Culprit,
    barriers: u32,
) {
    let part = culprit.part;
    let job = common.job(cx);
    let is_own = job.added_world(part.attempt).is_none();
    let is_idle = !job.parts[&part].is_busy();
    if is_own {
        common.emit(cx, JobEvent::RankLeft { culprit, barriers });
    }
    if is_idle {
        common.emit(cx, JobEvent::PartIdle(part));
    }
}

/// Under ULFM, the other ranks must hear of each that fails.
pub(super) fn tell_survivors(common: &Common, cx: &mut Context, part: PartId, ranks: &[Rank]) {
    let job = common.job(cx);
    if !job.request.launch.pmix.ulfm || ranks.is_empty() {
        return;
    }
    let world = part.attempt;
    let first = job.first_rank_of(world);
    let failed = ranks.iter().map(|rank| WorldRank { world, rank: Some(rank - first) });
    common.emit(cx, JobEvent::RanksFailed(failed.collect()));
}

pub(super) fn arm_unfinalized(common: &Common, cx: &mut Context) {
    let job = common.job(cx);
    if job.worlds.unfinalized.is_some() || absentee(job).is_some() {
        cx.timers.set_at_latest(common.timer(JobTimer::Unfinalized), cx.now + UNFINALIZED_WAIT);
    }
}

/// Returns the failure, if other ranks have outlived one that they still need.
pub(super) fn handle_unfinalized_timer(common: &Common, cx: &mut Context) -> Option<Incident> {
    // The others may have exited too, on a host that is not heard for now.
    if common.liveness.was_held_up_within(UNFINALIZED_WAIT, cx.now) {
        arm_unfinalized(common, cx);
        return None;
    }
    let job = common.job(cx);
    if let Some(culprit) = absentee(job) {
        return Some(Incident::of_rank(&cx.ledger, culprit, Fault::Stuck(Stuck::SkippedInit)));
    }
    let culprit = job.worlds.unfinalized?;
    let is_needed = job.fails_as_one() && job.has_work_left();
    is_needed.then(|| Incident::of_rank(&cx.ledger, culprit, Fault::Stuck(Stuck::SkippedFinalize)))
}

/// A rank that its world's other ranks will wait for in vain.
fn absentee(job: &Job) -> Option<Culprit> {
    for (&attempt, world) in job.worlds.iter() {
        if world.is_served
            && world.absentee.is_some()
            && job.parts_of(attempt).any(|(_, part)| part.is_busy())
        {
            return world.absentee;
        }
    }
    None
}
