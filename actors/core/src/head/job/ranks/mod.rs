//! A job of ranks: a fixed set of processes that start together, and may need each other.
//!
//! `launch` starts them, `exits` and `peers` find out what has gone wrong, `failures` deals with
//! that, and `restart/` has all the rules for doing so.

mod exits;
mod failures;
mod launch;
mod peers;
mod restart;
mod spawns;

use std::time::Duration;

use rlaunch_wire::PartId;
use rlaunch_wire::client::EventKind;
use rlaunch_wire::pmix::Refusal;
use rlaunch_wire::tree::{JobReport, RankExit};

pub(super) use self::failures::describe_write_off;
pub use self::restart::rules::doomed_by_eviction;
use self::restart::{Restarter, elastic};
use super::common::Common;
use super::incident::Incident;
use super::work::{RoomWait, Work};
use crate::cause::Fault;
use crate::head::context::Context;
use crate::head::events::PmiEvent;
use crate::head::ledger::{Change, Culprit, Fate, Job, PartChange, RestartChange, Survivor};
use crate::head::scheduler::Usage;
use crate::head::timer::JobTimer;
use crate::{Time, wording};

#[derive(Debug, Default)]
pub(super) struct Ranks {
    restarter: Restarter,
}

impl Work for Ranks {
    fn start(&mut self, common: &mut Common, cx: &mut Context) {
        launch::warn_of_missing_spares(common, cx);
        launch::launch_job(common, cx);
    }

    fn handle_exit(&mut self, common: &mut Common, cx: &mut Context, part: PartId, exit: RankExit) {
        let culprit = Culprit { part, rank: exit.rank };
        let barriers = exit.barriers;
        peers::note_exit(common, cx, part, &exit);
        if let Some(incident) = exits::incident_of(common, cx, part, exit) {
            self.handle_incident(common, cx, incident);
        }
        // No cause can show once the last rank is gone.
        if common.job(cx).phase.awaits_cause() {
            common.due.finish = true;
        }
        peers::tell_of_departure(common, cx, culprit, barriers);
    }

    fn handle_unfit(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        part: PartId,
        reason: String,
    ) {
        failures::handle_unfit(&mut self.restarter, common, cx, part, reason);
    }

    fn handle_host_loss(&mut self, common: &mut Common, cx: &mut Context, incident: Incident) {
        failures::handle_host_loss(&mut self.restarter, common, cx, incident);
    }

    fn handle_incident(&mut self, common: &mut Common, cx: &mut Context, incident: Incident) {
        failures::handle(&mut self.restarter, common, cx, incident);
    }

    fn handle_part_leaving(&mut self, common: &mut Common, cx: &Context, part: PartId) {
        let ranks = common.job(cx).parts[&part].fates.keys().copied();
        self.restarter.reconsider(common, cx, ranks);
    }

    fn handle_part_end(&mut self, common: &mut Common, cx: &mut Context, _: PartId) {
        launch::stop_lone_debuggers(common, cx);
    }

    fn is_short_of_hosts(&self, job: &Job) -> bool {
        elastic::is_short(job)
    }

    fn growth_delay(&self, job: &Job, now: Time) -> Duration {
        elastic::grow_delay(job, now)
    }

    fn grow(&mut self, common: &mut Common, cx: &mut Context, usage: &Usage) {
        restart::grow(common, cx, usage);
    }

    fn restart(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        usage: &Usage,
    ) -> Option<RoomWait> {
        self.restarter.advance(common, cx, usage)
    }

    fn resume(&mut self, common: &mut Common, cx: &mut Context) {
        failures::arm_echo(common, cx);
        peers::arm_unfinalized(common, cx);
        let ranks = common.job(cx).restarts.reruns.keys().copied();
        self.restarter.reconsider(common, cx, ranks);
    }

    fn decide_now(&mut self, common: &mut Common, cx: &mut Context) {
        failures::stop_awaiting_cause(&mut self.restarter, common, cx);
    }

    fn handle_report(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        id: PartId,
        report: JobReport,
    ) {
        let part = &common.job(cx).parts[&id];
        match report {
            JobReport::Aborted { rank, code } if part.runs(rank) => {
                self.blame(common, cx, Culprit { part: id, rank }, Fault::Abort { code });
            }
            JobReport::OutputDelivered(rank) if part.share.contains(rank) => {
                common.record(cx, Change::Part(id, PartChange::OutputDelivered(rank)));
            }
            JobReport::Cleared(rank) if part.share.contains(rank) => {
                common.parts.give_fate(cx, id, vec![rank], Fate::Cleared);
                self.restarter.reconsider(common, cx, [rank]);
            }
            JobReport::Survivor(rank) => {
                let survivor = Survivor { host: id.position, rank };
                common.record(cx, Change::Restarts(RestartChange::Survived(survivor)));
                common.due.restart = true;
            }
            JobReport::StderrTail { rank, stderr } => {
                exits::add_stderr(common, cx, Culprit { part: id, rank }, stderr);
            }
            // Repeats, and what is PMI's.
            _ => {}
        }
    }

    fn handle_timer(&mut self, common: &mut Common, cx: &mut Context, timer: JobTimer) {
        match timer {
            JobTimer::Echo => failures::handle_echo_timer(&mut self.restarter, common, cx),
            JobTimer::Unfinalized => {
                if let Some(incident) = peers::handle_unfinalized_timer(common, cx) {
                    self.handle_incident(common, cx, incident);
                }
            }
            _ => {}
        }
    }

    fn handle_pmi_event(&mut self, common: &mut Common, cx: &mut Context, event: &PmiEvent) {
        match event {
            PmiEvent::Stuck { culprit, how } => {
                self.blame(common, cx, *culprit, Fault::Stuck(how.clone()));
            }
            PmiEvent::WorldServed => peers::arm_unfinalized(common, cx),
            PmiEvent::Spawned(world) => launch::launch_world(common, cx, *world),
            PmiEvent::SpawnTimedOut(world) => {
                let why = wording::jobs::SPAWN_TIMED_OUT;
                spawns::fail(common, cx, *world, Refusal::TimedOut, why);
            }
            PmiEvent::SpawnRefused(why) => {
                common.audience.announce(cx, EventKind::JobSpawned, None, why.clone());
            }
        }
    }
}

impl Ranks {
    fn blame(&mut self, common: &mut Common, cx: &mut Context, culprit: Culprit, fault: Fault) {
        let incident = Incident::of_rank(&cx.ledger, culprit, fault);
        self.handle_incident(common, cx, incident);
    }
}
