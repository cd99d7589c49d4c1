//! The exchange among ranks: PMI barriers, and the requests of the hosts' PMIx servers. A request
//! is in the ledger until it is answered, so it counts once however often a link or a head is replaced.

mod barrier;
mod calls;
mod collectives;
mod delivery;
mod directory;
mod launches;
mod layout;
mod names;
mod spawn;
#[cfg(test)]
mod tests;
mod tools;
mod waiting;
mod worlds;

use rlaunch_wire::job::Setup;
use rlaunch_wire::pmix::{Answer, Caller, PmixMessage, PmixReport, Refusal};
use rlaunch_wire::tree::JobReport;
use rlaunch_wire::{AttemptId, PartId};

use self::calls::Calls;
use self::delivery::post;
pub use self::tools::{processes_of, release_job};
use super::context::Context;
use super::events::{HeadEvent, JobEvent, PmiEvent};
use super::ledger::{Change, ExchangeStep, PartChange};
use super::scheduler::Usage;
use crate::cause::Stuck;

/// Gives each report and event to the part of the exchange that it concerns.
#[derive(Debug, Default)]
pub struct Pmi {
    calls: Calls,
}

impl Pmi {
    /// For a new head, once the jobs have been sent out again.
    pub fn resume(&mut self, cx: &mut Context, usage: &Usage) {
        for job in cx.ledger.jobs.ids() {
            barrier::send_release(cx, job);
        }
        delivery::repeat_all(cx);

        let unanswered = Vec::from_iter(cx.ledger.exchange.unanswered.keys().copied());
        for caller in unanswered {
            self.calls.serve(cx, usage, caller);
        }
    }

    /// For a part that the ledger has.
    pub fn handle_report(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
        part: PartId,
        report: JobReport,
    ) {
        match report {
            JobReport::Put { barrier, keys } => barrier::put(cx, part, barrier, keys),
            JobReport::Barrier(ordinal) => barrier::enter(cx, part, ordinal),
            JobReport::Pmix(report) => self.handle_pmix_report(cx, usage, part, report),
            _ => {}
        }
    }

    fn handle_pmix_report(
        &mut self,
        cx: &mut Context,
        usage: &Usage,
        part: PartId,
        report: PmixReport,
    ) {
        match report {
            PmixReport::Wanted => worlds::serve(cx, part),
            PmixReport::Serving(server) => {
                cx.ledger.change_job(part.job(), Change::Part(part, PartChange::Serving(server)));
            }
            PmixReport::Failed(why) => worlds::report_stuck_part(cx, part, Stuck::NoPmix(why)),
            PmixReport::Request { number, request } => {
                let caller = Caller { part, number };
                if cx.ledger.exchange.is_new(caller) {
                    cx.ledger.take_step(ExchangeStep::Asked { caller, request });
                    self.calls.serve(cx, usage, caller);
                }
            }
            PmixReport::SpawnRefused(message) => {
                cx.emit(HeadEvent::Pmi(part.job(), PmiEvent::SpawnRefused(message)));
            }
            PmixReport::Fetched { caller, data } => {
                let answer = data.map_or(Answer::Refused(Refusal::NotFound), Answer::Fetched);
                self.calls.answer(cx, caller, answer);
            }
            PmixReport::Received(number) => {
                cx.ledger.take_step(ExchangeStep::Received { part, number });
            }
        }
    }

    /// The time that the caller has allowed for its request is up.
    pub fn time_out(&mut self, cx: &mut Context, caller: Caller) {
        self.calls.time_out(cx, caller);
    }

    pub fn handle_event(&mut self, cx: &mut Context, usage: &Usage, event: &HeadEvent) {
        let &HeadEvent::Job(job, ref event) = event else { return };
        match *event {
            JobEvent::WorldLaunched(world) => describe_for_setup(cx, world),
            JobEvent::PartStarted(part) => self.calls.handle_part_start(cx, usage, part),
            JobEvent::RankLeft { culprit, barriers } => barrier::leave(cx, culprit, barriers),
            JobEvent::RanksFailed(ref ranks) => {
                let parts = cx.ledger.jobs[job].part_ids();
                post(cx, parts, PmixMessage::Lost(ranks.clone()));
            }
            JobEvent::PartIdle(part) => self.calls.stop_awaiting(cx, part),
            JobEvent::PartEnded(part) => {
                barrier::advance(cx, job);
                self.calls.handle_part_end(cx, usage, part);
            }
            _ => {}
        }
    }

    pub fn check_invariants(&self, cx: &Context) {
        let exchange = &cx.ledger.exchange;
        exchange.check_invariants();
        for part in exchange.known_parts() {
            let exists = cx.ledger.jobs.part(part).is_some();
            assert!(exists, "invariant: the exchange remembers {part:?}, which has ended");
        }
        self.calls.check_invariants(&cx.ledger);
    }
}

/// Servers that set up a fabric need their world before any rank has connected.
fn describe_for_setup(cx: &mut Context, world: AttemptId) {
    let setup = cx.ledger.jobs[world.job].setup_of(world, &cx.ledger.hosts);
    if setup != Setup::Never {
        worlds::describe_to_itself(cx, world);
    }
}
