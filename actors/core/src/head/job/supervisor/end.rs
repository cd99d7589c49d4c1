//! A job's end: stops its ranks, waits for its hosts for as long as it may, and tells its users.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::{Cause, EventKind, JobState, Reply};
use rlaunch_wire::job::{Signal, Stop};
use rlaunch_wire::tasks::CrewNews;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{PartId, Position, exit};

use super::{CONFIRMATION_WAIT, Supervisor};
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::results::fetch_receipt;
use crate::head::job::status::{status_of, with_unfinished_hosts};
use crate::head::ledger::{Change, Fate, Milestone, Record, Verdict};
use crate::head::timer::{HeadTimer, JobTimer};
use crate::text::fold;

impl Supervisor {
    pub fn cancel(&mut self, cx: &mut Context, signal: Signal, exit_code: u8, message: String) {
        self.call_off(cx, signal, JobState::Cancelled, exit_code, message);
    }

    /// Ends the job for a reason that is none of its ranks' doing. Unlike a second failure, a second
    /// such order is passed on: it may be SIGKILL.
    pub(super) fn call_off(
        &mut self,
        cx: &mut Context,
        signal: Signal,
        state: JobState,
        exit_code: u8,
        message: String,
    ) {
        cx.reply(self.audience.output_client(), Reply::Cancelled);
        let job = &cx.ledger.jobs[self.id];
        let stop = Stop { signal, grace: job.request.launch.kill_grace };
        if !job.is_ending {
            let message = with_unfinished_hosts(&cx.ledger, self.id, message);
            let verdict = Verdict::blameless(state, exit_code, Cause::new(message));
            cx.ledger.change_job(self.id, Change::Verdict(verdict));
        }
        self.set_deadline(cx, if signal == Signal::KILL { Duration::ZERO } else { stop.grace });
        self.end(cx, stop);
    }

    /// For a job that cannot restart after all.
    pub(super) fn give_up(&mut self, cx: &mut Context, cause: Cause) {
        let grace = cx.ledger.jobs[self.id].request.launch.kill_grace;
        let verdict = Verdict::blameless(JobState::Failed, exit::FAILED, cause);
        cx.ledger.change_job(self.id, Change::Verdict(verdict));
        self.end(cx, Stop { signal: Signal::TERM, grace });
    }

    /// The job has its verdict.
    pub(super) fn end(&mut self, cx: &mut Context, stop: Stop) {
        cx.ledger.change_job(self.id, Change::Ending);
        self.stop_all(cx, stop);
        (self.due.restart, self.due.finish) = (true, true);
    }

    pub(super) fn stop_all(&mut self, cx: &mut Context, stop: Stop) {
        self.inquest.take().map(|inquest| inquest.close(cx));
        cx.ledger.change_job(self.id, Change::Stop(None, stop));
        cx.links
            .order_parts(&cx.ledger.jobs[self.id].part_ids(), |attempt| Order::Stop(attempt, stop));
    }

    pub(super) fn stop_part(&self, cx: &mut Context, part: PartId, stop: Stop) {
        cx.ledger.change_job(self.id, Change::Stop(Some(part), stop));
        cx.links.order([part.position], Order::Stop(part.attempt, stop));
    }

    pub(super) fn end_part(&mut self, cx: &mut Context, part: PartId) {
        self.reconsider(cx, cx.ledger.jobs[self.id].parts[&part].fates.keys().copied());
        cx.ledger.change_job(self.id, Change::PartEnded(part));
        cx.links.forget_part(part);
        self.starting.remove(&part);
        self.output.close(part);
        self.stdin.remove_reader(cx, part);
        self.preparation.stop_awaiting(cx, part);
        if cx.ledger.jobs.parts_of_job_on(self.id, part.position).next().is_none() {
            self.preloader.remove(cx, &self.audience, part.position);
        }
        self.emit(cx, JobEvent::PartEnded(part));
        self.tell_crews(cx, CrewNews::Left(part));
        self.stop_lone_debuggers(cx);
        self.due.finish = true;
    }

    pub(in crate::head::job) fn forget_host(&mut self, cx: &mut Context, host: Position) {
        self.hiring.forget(host);
        self.preloader.forget_source(cx, &self.audience, host);
        self.due.finish |= self.preparation.forget_host(host);
    }

    /// Debuggers that have outlived all ranks get the grace period to finish, and no say in the result.
    fn stop_lone_debuggers(&self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        if job.is_restarting() || !job.parts.keys().all(|part| job.is_debugger(part.attempt)) {
            return;
        }
        let stop = Stop { signal: Signal::CONT, grace: job.request.launch.kill_grace };
        let unstopped = job.parts.iter().filter(|(_, part)| part.stop.is_none());
        for (part, ranks) in
            Vec::from_iter(unstopped.map(|(&id, part)| (id, part.running().collect())))
        {
            cx.ledger.change_job(self.id, Change::Fate(part, ranks, Fate::Settled));
            self.stop_part(cx, part, stop);
        }
    }

    pub(super) fn set_deadline(&self, cx: &mut Context, grace: Duration) {
        let deadline = cx.now + grace + CONFIRMATION_WAIT;
        if cx.ledger.jobs[self.id].deadline.is_none_or(|earlier| deadline < earlier) {
            cx.ledger.change_job(self.id, Change::Deadline(deadline));
            cx.timers.set(HeadTimer::Job(self.id, JobTimer::Deadline), deadline);
        }
    }

    /// Ends the job without the hosts that hold it up. A slow reader is still waited for, and so
    /// is a fetch that makes progress.
    pub(super) fn handle_deadline(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        let running = job.parts.keys().map(|part| part.position);
        let hosts = BTreeSet::from_iter(running.chain(self.preparation.late_holders(cx)));
        if job.is_abandoned {
            return;
        } else if job.is_restarting() {
            // Its ranks had ended in time, but a host was lost with their output.
            self.fail_for_time(cx);
            return self.handle_deadline(cx);
        } else if self.is_fetching(cx) {
            self.announce_fetch(cx);
            let next_look = cx.now + cx.settings.policy.tick();
            return cx.timers.set(HeadTimer::Job(self.id, JobTimer::Deadline), next_look);
        } else if hosts.is_empty() || self.output.is_client_behind() {
            let next_look = cx.now + cx.settings.policy.tick();
            return cx.timers.set(HeadTimer::Job(self.id, JobTimer::Deadline), next_look);
        }
        let consequence = match job.parts.is_empty() {
            true => "so it may still hold the job's files or credentials\nit gives them up when",
            false => "so some output may be missing\nranks that still run there end when",
        };
        let message = format!(
            "{}: did not confirm the job's end in time, {consequence} it hears of this, or when its lease runs out",
            fold(hosts.iter().map(|&host| cx.ledger.hosts.name(host)))
        );
        if !job.is_ending && !job.parts.is_empty() {
            self.fail_for_time(cx);
        }
        self.audience.tell_notes(cx);
        self.audience.announce(cx, EventKind::JobAbandoned, None, message);
        cx.ledger.change_job(self.id, Change::Abandoned);
        self.output.discard(cx);
        self.due.finish = true;
    }

    pub(in crate::head::job) fn finish_if_done(&mut self, cx: &mut Context) {
        if !cx.ledger.jobs[self.id].has_work_left() {
            self.stop_awaiting_cause(cx);
        }
        let is_gone =
            cx.ledger.jobs.is_over(self.id) && self.preparation.ensure_cleaned_up(cx, self.id);
        if is_gone || cx.ledger.jobs[self.id].is_abandoned {
            self.mark_end(cx);
            if self.audience.ensure_recorded(cx) {
                self.finish(cx, is_gone);
            }
        }
    }

    fn mark_end(&self, cx: &mut Context) {
        if cx.ledger.jobs[self.id].history.ended.is_none() {
            cx.mark(self.id, Milestone::Ended);
            self.release_wrongly_cordoned(cx);
        }
    }

    /// For a DVM that is ending, and can wait no longer.
    pub(in crate::head::job) fn finish_now(&mut self, cx: &mut Context) {
        cx.ledger.jobs[self.id].part_ids().into_iter().for_each(|part| self.end_part(cx, part));
        self.mark_end(cx);
        self.finish(cx, true);
    }

    /// Unless the job `is_gone` from its hosts, it stays in the ledger until it is.
    fn finish(&mut self, cx: &mut Context, is_gone: bool) {
        let id = self.id;
        self.audience.tell_notes(cx);
        if let Some(receipt) = fetch_receipt(&cx.ledger, id) {
            cx.reply(self.audience.output_client(), receipt);
        }
        JobTimer::ALL.into_iter().for_each(|timer| cx.timers.cancel(HeadTimer::Job(id, timer)));
        let (status, is_news) = (status_of(&cx.ledger, id), !cx.ledger.jobs[id].is_closed);
        if is_gone {
            cx.ledger.commit(Record::Ended(status.clone().into()));
        } else if is_news {
            cx.ledger.change_job(id, Change::Closed);
        }
        if is_news {
            let summary = match &status.cause {
                Some(cause) => format!("{}: {}", status.state, cause.message),
                None => status.state.to_string(),
            };
            cx.log_job(EventKind::JobEnded, id, summary);
            self.unseat(cx);
            self.emit(cx, JobEvent::Ended(status.into()));
        }
        if cx.own_job() == Some(id) {
            cx.end_dvm("the job that this DVM was made for has ended");
        }
    }
}
