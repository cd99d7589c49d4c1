//! Gives up a spawn whose ranks cannot all start. That is an error of the call, and not of the job.

use rlaunch_wire::client::EventKind;
use rlaunch_wire::job::{Signal, StartError};
use rlaunch_wire::pmix::Refusal;
use rlaunch_wire::{AttemptId, PartId, exit};

use crate::cause::Fault;
use crate::head::context::Context;
use crate::head::job::common::Common;
use crate::head::job::incident::Incident;
use crate::head::ledger::ExchangeStep;
use crate::wording;

/// Returns whether the error is a spawn's, and so none of the job's.
pub(super) fn fail_at_start(
    common: &Common,
    cx: &mut Context,
    part: PartId,
    error: &StartError,
) -> bool {
    let refusal = match error.exit_code {
        exit::NOT_FOUND => Refusal::NoProgram,
        exit::CANNOT_RUN => Refusal::NotExecutable,
        _ => Refusal::NotStarted,
    };
    let why = wording::jobs::spawn_start_error(cx.ledger.hosts.name(part.position), error);
    fail(common, cx, part.attempt, refusal, &why)
}

/// Returns whether the incident is that of a host which a spawn was waiting for.
pub(super) fn fail_for_host(common: &Common, cx: &mut Context, incident: &Incident) -> bool {
    let fault = incident.fault();
    if !fault.is_host_gone() && !matches!(fault, Fault::UnfitHost { .. }) {
        return false;
    }
    let why = wording::failures::headline(&incident.failure);
    fail(common, cx, incident.part.attempt, Refusal::NotStarted, &why)
}

/// Stops the world's ranks. Returns `false` if no rank waits to hear how its start has gone.
pub(super) fn fail(
    common: &Common,
    cx: &mut Context,
    world: AttemptId,
    refusal: Refusal,
    why: &str,
) -> bool {
    let Some(spawn) = cx.ledger.exchange.spawns.get(&world) else { return false };
    if spawn.failure.is_some() {
        return true;
    }
    let job = common.job(cx);
    let parent = spawn.parent;
    let parent_part = job.parts.get(&spawn.caller.part);
    if job.is_stopping() || parent_part.is_none_or(|part| part.fates.contains_key(&parent)) {
        return false;
    }

    let stop = job.stop_with(Signal::TERM);
    for part in Vec::from_iter(job.parts_of(world).map(|(id, _)| id)) {
        common.parts.dismiss(cx, part, stop);
    }
    cx.ledger.take_step(ExchangeStep::SpawnFailed { world, refusal });
    let message = wording::pmi::spawn_refused(parent, why);
    common.audience.announce(cx, EventKind::JobSpawned, None, message);
    true
}
