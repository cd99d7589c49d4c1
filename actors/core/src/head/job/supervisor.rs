//! All that can be asked of one job or told to it.
use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::client::{Call, EventKind, JobControl, Reply, Setting};
use rlaunch_wire::job::{JobKind, Signal};
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::survey::SurveyAnswer;
use rlaunch_wire::tree::JobReport;
use rlaunch_wire::{JobId, PartId, Position};

use super::common::{Common, Due};
use super::ranks::{self, Ranks};
use super::stop::{self, CONFIRMATION_WAIT};
use super::tasks::Tasks;
use super::work::{RoomWait, Work};
use super::{control, finish, front_end, reports, timeouts};
use crate::cause::Reason;
use crate::head::context::Context;
use crate::head::events::{HostEvent, PmiEvent, QueueEvent, WriteOff};
use crate::head::interface::ClientId;
use crate::head::ledger::Change;
use crate::head::scheduler::Usage;
use crate::head::timer::JobTimer;

/// Sees one job through, from its first start to its result.
#[derive(Debug)]
pub struct Supervisor {
    common: Common,
    work: Box<dyn Work>,
}

/// From the job's daemons.
impl Supervisor {
    /// For a part that the ledger has.
    pub fn handle_report(&mut self, cx: &mut Context, part: PartId, report: JobReport) {
        reports::handle(&mut self.common, &mut *self.work, cx, part, report);
    }

    pub fn handle_output(&mut self, cx: &mut Context, part: PartId, segment: Segment<OutputItem>) {
        let Common { parts, audience, fetch, .. } = &mut self.common;
        if let Segment::Item { item: OutputItem::Fetched(_), .. } = segment {
            fetch.last_piece = Some(cx.now);
        }
        parts.output.receive(cx, audience.output_client(), part, segment);
    }

    /// The daemon waits for an acknowledgement: for all of it, up to `end`, or with ranks that
    /// are blocked until there is room for more.
    pub fn handle_waiting_output(&mut self, cx: &mut Context, part: PartId, end: Option<u64>) {
        let job = self.common.job(cx);
        let Some(end) = end else {
            if job.parts.contains_key(&part) {
                self.common.reset_hang_timer(cx);
            }
            return;
        };
        // A writer process is always waited for, and fetched files are safe only on the disk.
        let is_receipt_enough = !job.output.is_detached && !job.request.launch.needs.fetches();
        if is_receipt_enough && let Some(front_end) = self.common.audience.output_client() {
            self.common.parts.output.handle_last_chunk(cx, front_end, part, end);
        }
    }

    pub fn handle_stdin_ack(&mut self, cx: &mut Context, part: PartId, ack: Ack) {
        self.common.parts.stdin.handle_ack(cx, part, ack);
    }

    pub fn handle_preload_ack(&mut self, cx: &mut Context, host: Position, ack: Ack) {
        self.common.parts.preloader.handle_ack(cx, &self.common.audience, host, ack);
    }

    /// One piece of the files that the job preloads, or why it could not be read.
    pub fn handle_piece(&mut self, cx: &mut Context, number: u64, piece: Result<Bytes, String>) {
        match piece {
            Ok(bytes) => self.common.parts.preloader.send(cx, &self.common.audience, number, bytes),
            Err(why) => self.call_off(cx, Signal::TERM, Reason::PreloadFailed(why)),
        }
    }

    pub fn handle_cleaned_up(&mut self, cx: &mut Context, host: Position, warnings: Vec<String>) {
        let Common { parts, audience, due, .. } = &mut self.common;
        if parts.preparation.handle_cleaned_up(host) {
            due.finish = true;
            audience.tell_notes_soon(cx, host, warnings);
        }
    }

    /// To the survey with this `number`.
    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        number: u64,
        host: Position,
        answer: SurveyAnswer,
    ) {
        if let Some(survey) = &mut self.common.survey
            && let SurveyAnswer::Stacks(stacks) = answer
        {
            survey.hear(&cx.ledger, number, host, stacks);
            timeouts::conclude_if_complete(&mut self.common, &mut *self.work, cx);
        }
    }

    /// The ranks may be waiting for rlaunch just now, which is no hang of theirs.
    pub fn reset_hang_timer(&mut self, cx: &Context) {
        self.common.reset_hang_timer(cx);
    }
}

/// From the job's clients.
impl Supervisor {
    pub(super) fn output_client(&self) -> Option<ClientId> {
        self.common.audience.output_client()
    }

    /// Returns false for a call that the front end has given up, and that has come after its successor.
    pub fn admit_call(&mut self, call: Call) -> bool {
        self.common.audience.admit_call(call.number)
    }

    /// So that a detached job's log has what was said before its writer came.
    pub fn keep_for_writer(&mut self, note: Reply) {
        self.common.audience.keep_for_writer(note);
    }

    /// Makes this the job's output client.
    pub fn attach(&mut self, cx: &mut Context, client: ClientId) {
        front_end::attach(&mut self.common, &mut *self.work, cx, client);
    }

    /// A front end that has lost its place may still signal and stop the job. What it says of input
    /// and output is out of date.
    pub fn handle_control(&mut self, cx: &mut Context, client: ClientId, control: JobControl) {
        let is_signal = matches!(control, JobControl::Signal { .. } | JobControl::Stop { .. });
        if is_signal || self.common.audience.output_client() == Some(client) {
            control::handle(&mut self.common, &mut *self.work, cx, control);
        }
    }

    /// The client is known to be dead.
    pub fn handle_client_gone(&mut self, cx: &mut Context, client: ClientId) {
        front_end::handle_death(&mut self.common, cx, client);
    }

    /// The client's line has ended, but it may be alive.
    pub fn await_return_of(&mut self, cx: &mut Context, client: ClientId) {
        front_end::await_return(&mut self.common, cx, client);
    }

    /// For `rlaunch ctl set`.
    pub fn set(&mut self, cx: &mut Context, settings: &[Setting]) {
        control::set(&self.common, cx, settings);
    }

    /// For `rlaunch ctl signal`. Fails with what its user is to be told.
    pub fn signal_for_ctl(
        &mut self,
        cx: &mut Context,
        signal: Signal,
        ticket: u64,
    ) -> Result<(), String> {
        control::signal_for_ctl(&mut self.common, cx, signal, ticket)
    }

    /// For `rlaunch ctl kill`.
    pub fn kill(&mut self, cx: &mut Context, signal: Signal) {
        self.call_off(cx, signal, Reason::Killed { job: self.common.id, signal });
    }
}

/// From [`super::Jobs`].
impl Supervisor {
    pub(super) fn new(cx: &Context, id: JobId) -> Self {
        let work: Box<dyn Work> = match cx.ledger.jobs[id].kind() {
            JobKind::Ranks(_) => Box::new(Ranks::default()),
            JobKind::Tasks(mode) => Box::new(Tasks::new(mode)),
        };
        Self { common: Common::new(cx, id), work }
    }

    /// Under a new head. The job's parts follow, in [`Self::relaunch`].
    pub(super) fn resume(&mut self, cx: &mut Context) {
        let common = &mut self.common;
        if cx.settings.mode.writers_end_with_head() {
            common.audience.start_writer(cx);
        }
        common.audience.await_output_client(cx);
        common.parts.preparation.resume(cx, common.id);
        timeouts::arm(common, cx);
        self.work.resume(common, cx);
        common.due.restart = true;
        common.due.finish = true;

        if let Some(deadline) = common.job(cx).phase.deadline() {
            // The job's hosts need time to find this head.
            let deadline = deadline.max(cx.now + CONFIRMATION_WAIT);
            cx.timers.set(common.timer(JobTimer::Deadline), deadline);
        }
        // The last head may have been taking stacks, and had yet to stop the ranks.
        let job = common.job(cx);
        if job.phase.is_ending() && job.parts.values().any(|part| part.stop.is_none()) {
            common.record(cx, Change::AllPartsStopped(job.stop_with(Signal::TERM)));
        }
        if common.job(cx).phase.is_abandoned() {
            common.parts.output.discard(cx);
        }
    }

    /// The parts are all of one attempt.
    pub(super) fn relaunch(&mut self, cx: &mut Context, parts: &[PartId]) {
        self.common.parts.relaunch(cx, parts);
        for &part in parts {
            self.work.review_part(&self.common, cx, part);
        }
    }

    pub(super) fn handle_timer(&mut self, cx: &mut Context, timer: JobTimer) {
        let common = &mut self.common;
        let work = &mut *self.work;
        match timer {
            JobTimer::Timeout => timeouts::time_out(common, work, cx),
            JobTimer::Silence => timeouts::check_silence(common, work, cx),
            JobTimer::Stacks => timeouts::conclude(common, work, cx),
            JobTimer::Deadline => finish::handle_deadline(common, cx),
            JobTimer::OutputClient => front_end::stop_waiting(common, cx),
            JobTimer::Notes => common.audience.tell_notes(cx),
            JobTimer::Restart => common.due.restart = true,
            JobTimer::Growth => common.due.growth = true,
            JobTimer::Unfinalized | JobTimer::Echo => work.handle_timer(common, cx, timer),
        }
    }

    pub(super) fn handle_queue_event(&mut self, cx: &mut Context, event: &QueueEvent) {
        match event {
            QueueEvent::Placed => self.work.start(&mut self.common, cx),
            QueueEvent::Waiting(awaited) => self.common.audience.tell_of_wait(cx, *awaited),
            QueueEvent::Unplaceable(reason) => self.call_off(cx, Signal::TERM, reason.clone()),
        }
    }

    pub(super) fn handle_pmi_event(&mut self, cx: &mut Context, event: &PmiEvent) {
        self.work.handle_pmi_event(&mut self.common, cx, event);
    }

    /// For the host of this part.
    pub(super) fn handle_host_event(&mut self, cx: &mut Context, part: PartId, event: &HostEvent) {
        let common = &mut self.common;
        let work = &mut *self.work;
        let host = part.position;
        match event {
            HostEvent::Renewed => {
                // The ranks may be waiting for input.
                if front_end::is_away(common, cx) {
                    common.reset_hang_timer(cx);
                }
                common.parts.stdin.follow_up(cx, part);
                common.parts.preloader.follow_up(cx, host);
            }
            HostEvent::Changed => work.review_part(common, cx, part),
            HostEvent::Quiet => timeouts::stop_asking(common, work, cx, host),
            HostEvent::Lost(loss) => reports::handle_loss(common, work, cx, part, loss),
            HostEvent::Evicted { eviction, cause } => {
                reports::handle_eviction(common, work, cx, part, *eviction, *cause);
            }
            HostEvent::FenceFailed(error) => {
                common.audience.tell_notes_soon(cx, host, vec![error.to_string()]);
            }
            _ => {}
        }
    }

    /// The host is lost, be there a part of the job on it or not.
    pub(super) fn forget_host(&mut self, cx: &mut Context, host: Position) {
        let Common { parts, audience, due, .. } = &mut self.common;
        self.work.forget_host(host);
        parts.preloader.forget_source(cx, audience, host);
        if parts.preparation.forget_host(host) {
            due.finish = true;
        }
    }

    pub(super) fn announce_write_off(&mut self, cx: &mut Context, write_off: &WriteOff) {
        if let Some(message) = ranks::describe_write_off(self.common.job(cx), write_off) {
            self.common.audience.announce(cx, EventKind::RankFailed, Some(write_off.host), message);
        }
    }

    pub(super) fn show_progress(&mut self, cx: &mut Context) {
        self.common.parts.preloader.show_progress(cx, &self.common.audience);
    }

    pub(super) fn call_off(&mut self, cx: &mut Context, signal: Signal, reason: Reason) {
        stop::call_off(&mut self.common, cx, signal, reason);
    }

    /// What was refused may have been a failure. A panic would end every other job too.
    pub(super) fn stop_after_illegal_transition(&mut self, cx: &mut Context) {
        let Some(job) = cx.ledger.jobs.get(self.common.id) else { return };
        if job.has_had_illegal_transition() && !job.phase.was_stopped() {
            self.call_off(cx, Signal::TERM, Reason::IllegalTransition);
        }
    }

    pub(super) fn take_due(&mut self) -> Due {
        std::mem::take(&mut self.common.due)
    }

    pub(super) fn restart(&mut self, cx: &mut Context, usage: &Usage) -> Option<RoomWait> {
        self.work.restart(&mut self.common, cx, usage)
    }

    pub(super) fn is_short_of_hosts(&self, cx: &Context) -> bool {
        cx.ledger.jobs.get(self.common.id).is_some_and(|job| self.work.is_short_of_hosts(job))
    }

    /// For when hosts or slots may have become free.
    pub(super) fn plan_growth(&mut self, cx: &mut Context) {
        let delay = self.work.growth_delay(self.common.job(cx), cx.now);
        cx.timers.set_at_latest(self.common.timer(JobTimer::Growth), cx.now + delay);
    }

    pub(super) fn grow(&mut self, cx: &mut Context, usage: &Usage) {
        self.work.grow(&mut self.common, cx, usage);
    }

    pub(super) fn finish_if_done(&mut self, cx: &mut Context) {
        finish::finish_if_done(&mut self.common, &mut *self.work, cx);
    }

    pub(super) fn finish_now(&mut self, cx: &mut Context) {
        finish::finish_now(&mut self.common, &mut *self.work, cx);
    }

    pub(super) fn is_fetching(&self, cx: &Context) -> bool {
        finish::is_fetching(&self.common, cx)
    }

    pub(super) fn release_time(&self) -> Duration {
        self.common.parts.preparation.release_time()
    }

    pub(super) fn check_invariants(&self, cx: &Context) {
        let common = &self.common;
        let job = common.job(cx);
        let phase = &job.phase;
        common.parts.check_invariants(job);

        let is_set = |timer| cx.timers.is_set(common.timer(timer));
        let has_timer = (phase.deadline().is_none() || is_set(JobTimer::Deadline))
            && (!phase.awaits_cause() || is_set(JobTimer::Echo))
            && (common.survey.is_none() || is_set(JobTimer::Stacks));
        assert!(has_timer, "invariant: no timer ends the wait in {phase:?}");
        assert!(!job.is_over() || phase.result().is_some(), "invariant: over, and in {phase:?}");

        let runs_on = phase.is_ending() && job.parts.values().any(|part| part.stop.is_none());
        assert!(!runs_on || common.survey.is_some(), "invariant: a part runs on in {phase:?}");
    }
}
