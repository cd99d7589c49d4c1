//! Follows a spawned world until the call that asked for it can be answered.

use rlaunch_wire::AttemptId;
use rlaunch_wire::pmix::{Answer, Caller, Refusal};

use super::delivery::respond;
use super::worlds::Introductions;
use crate::head::context::Context;
use crate::head::ledger::{ExchangeStep, Ledger};

/// The world that is being started for this call.
pub(super) fn world_for(ledger: &Ledger, caller: Caller) -> Option<AttemptId> {
    let mut spawns = ledger.exchange.spawns.iter();
    spawns.find(|(_, spawn)| spawn.caller == caller).map(|(&world, _)| world)
}

pub(super) fn has_failed(ledger: &Ledger, world: AttemptId) -> bool {
    ledger.exchange.spawns.get(&world).is_some_and(|spawn| spawn.failure.is_some())
}

/// For when a part of the world has started or ended. A failure is answered only when all parts
/// have ended, so that the caller finds their slots free if it tries again.
pub(super) fn review(cx: &mut Context, introductions: &mut Introductions, world: AttemptId) {
    let Some(spawn) = cx.ledger.exchange.spawns.get(&world) else { return };
    let caller = spawn.caller;
    let job = cx.ledger.jobs.get(world.job).filter(|job| job.worlds.contains_key(&world));
    let answer = match job {
        None => Answer::Refused(spawn.failure.unwrap_or(Refusal::NotStarted)),
        Some(_) if spawn.failure.is_some() => return,
        Some(job) => {
            // A host reports which ranks have started before it says why the others have not.
            if job.parts_of(world).any(|(_, part)| part.pids.len() < part.share.size() as usize) {
                return;
            }
            // Any rank of the parent's world may ask about the new one, even after that has ended.
            let parents = caller.part.attempt;
            if job.worlds.get(&parents).is_some_and(|parents| parents.is_served) {
                let parts = Vec::from_iter(job.parts_of(parents).map(|(part, _)| part));
                introductions.introduce(cx, world, parts);
            }
            Answer::Spawned(world)
        }
    };
    cx.ledger.take_step(ExchangeStep::SpawnSettled(world));
    respond(cx, &[caller], answer);
}
