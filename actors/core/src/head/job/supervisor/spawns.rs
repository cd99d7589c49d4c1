//! Gives up a spawn whose ranks cannot all start. That is an error of the call, and not of the job.

use rlaunch_wire::client::EventKind;
use rlaunch_wire::job::{Signal, StartError, Stop};
use rlaunch_wire::pmix::Refusal;
use rlaunch_wire::{AttemptId, PartId, exit};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::job::restart::{FailureKind, RankFailure};
use crate::head::ledger::{Change, ExchangeStep, Fate};

impl Supervisor {
    /// Returns whether the error is a spawn's, and so none of the job's.
    pub(super) fn fail_spawn_at_start(
        &self,
        cx: &mut Context,
        part: PartId,
        error: &StartError,
    ) -> bool {
        let refusal = match error.exit_code {
            exit::NOT_FOUND => Refusal::NoProgram,
            exit::CANNOT_RUN => Refusal::NotExecutable,
            _ => Refusal::NotStarted,
        };
        // The other lines give advice on rlaunch's options, which a spawn does not take.
        let headline = error.message.lines().next().unwrap_or_default();
        let why = format!("{}: {headline}", cx.ledger.hosts.name(part.position));
        self.fail_spawn(cx, part.attempt, refusal, &why)
    }

    /// Returns whether the failure is that of a host which a spawn was waiting for.
    pub(super) fn fail_spawn_for_host(&self, cx: &mut Context, failure: &RankFailure) -> bool {
        let is_of_host = matches!(
            failure.kind,
            FailureKind::HostLost { .. } | FailureKind::Drain(_) | FailureKind::UnfitHost
        );
        is_of_host
            && self.fail_spawn(cx, failure.part.attempt, Refusal::NotStarted, failure.headline())
    }

    pub(super) fn time_spawn_out(&self, cx: &mut Context, world: AttemptId) {
        self.fail_spawn(cx, world, Refusal::TimedOut, "its ranks did not start in time");
    }

    /// Stops the world's ranks. Returns `false` if no rank waits to hear how its start has gone.
    fn fail_spawn(&self, cx: &mut Context, world: AttemptId, refusal: Refusal, why: &str) -> bool {
        let Some(spawn) = cx.ledger.exchange.spawns.get(&world) else { return false };
        if spawn.failure.is_some() {
            return true;
        }
        let job = &cx.ledger.jobs[self.id];
        let parent = spawn.parent;
        let parent_part = job.parts.get(&spawn.caller.part);
        if job.is_stopping() || parent_part.is_none_or(|part| part.fates.contains_key(&parent)) {
            return false;
        }

        let stop = Stop { signal: Signal::TERM, grace: job.request.launch.kill_grace };
        let parts = job.parts_of(world).map(|(id, part)| (id, part.running().collect()));
        for (part, ranks) in Vec::from_iter(parts) {
            cx.ledger.change_job(self.id, Change::Fate(part, ranks, Fate::Settled));
            self.stop_part(cx, part, stop);
        }
        cx.ledger.take_step(ExchangeStep::SpawnFailed(world, refusal));
        let message = format!("rank {parent} could not spawn: {why}");
        self.audience.announce(cx, EventKind::JobSpawned, None, message);
        true
    }
}
