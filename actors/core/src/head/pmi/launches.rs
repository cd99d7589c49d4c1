//! Follows a spawned world until the call that asked for it can be answered.

use rlaunch_wire::AttemptId;
use rlaunch_wire::pmix::{Answer, Caller, Refusal};

use super::delivery::respond;
use super::directory::job_with;
use super::worlds::Introductions;
use crate::head::context::Context;
use crate::head::ledger::{ExchangeStep, Job, Ledger};

/// The world that is being started for this call.
pub(super) fn world_for(ledger: &Ledger, caller: Caller) -> Option<AttemptId> {
    let (&world, _) = ledger.exchange.spawns.iter().find(|(_, spawn)| spawn.caller == caller)?;
    Some(world)
}

/// Whether the world is being stopped because some of its ranks could not start.
pub(super) fn has_failed(ledger: &Ledger, world: AttemptId) -> bool {
    ledger.exchange.spawns.get(&world).is_some_and(|spawn| spawn.failure.is_some())
}

/// For when a part of the world has started or ended. A failure is answered only when all parts
/// have ended, so that the caller finds their slots free if it tries again.
pub(super) fn review(cx: &mut Context, introductions: &mut Introductions, world: AttemptId) {
    let Some(spawn) = cx.ledger.exchange.spawns.get(&world) else { return };
    let caller = spawn.caller;
    let Some(job) = job_with(&cx.ledger, world) else {
        let refusal = spawn.failure.unwrap_or(Refusal::NotStarted);
        return settle(cx, world, caller, Answer::Refused(refusal));
    };
    if spawn.failure.is_some() || !have_all_ranks_started(job, world) {
        return;
    }

    // Any rank of the parent's world may ask about the new world, even after that has ended.
    let parent_world = caller.part.attempt;
    if job.worlds.get(&parent_world).is_some_and(|parent| parent.is_served) {
        let parts = Vec::from_iter(job.parts_of(parent_world).map(|(part, _)| part));
        introductions.introduce(cx, world, parts);
    }
    settle(cx, world, caller, Answer::Spawned(world));
}

/// Goes by the pids, since a host reports which ranks have started before it says why the others
/// have not.
fn have_all_ranks_started(job: &Job, world: AttemptId) -> bool {
    job.parts_of(world).all(|(_, part)| part.pids.len() >= part.share.size() as usize)
}

fn settle(cx: &mut Context, world: AttemptId, caller: Caller, answer: Answer) {
    cx.ledger.take_step(ExchangeStep::SpawnSettled(world));
    respond(cx, &[caller], answer);
}
