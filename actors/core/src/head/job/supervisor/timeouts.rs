//! `--timeout`, `--hang-timeout` and `--silence-timeout`. Each finds out where the ranks are before it
//! stops any.

use std::time::Duration;

use rlaunch_wire::client::{Cause, JobState, Reply};
use rlaunch_wire::inspection::Stacks;
use rlaunch_wire::job::{JobKind, Signal, Stop};
use rlaunch_wire::survey::SurveyAnswer;
use rlaunch_wire::{Position, Rank, exit};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::job::hang::Hang;
use crate::head::job::inquest::{Inquest, Occasion};
use crate::head::ledger::{Change, Culprit, Verdict};
use crate::head::timer::{HeadTimer, JobTimer};
use crate::stacks;
use crate::text::span;

impl Supervisor {
    /// At a start, or under a new head.
    pub(super) fn arm_timeouts(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        if let (Some(start), Some(timeout)) = (&job.start, job.request.timeout) {
            cx.timers.set(HeadTimer::Job(self.id, JobTimer::Timeout), start.since + timeout);
        }
        self.last_life = cx.now;
        self.check_silence(cx);
    }

    pub(super) fn time_out(&mut self, cx: &mut Context) {
        self.stop_awaiting_cause(cx);
        let job = &cx.ledger.jobs[self.id];
        // A list that has no runner just now, as an ensemble never has, still has tasks to do.
        if !job.has_work_left() && !job.takes_tasks() {
            // Its ranks were in time, and their last output gets a little more.
            return self.set_deadline(cx, Duration::ZERO);
        } else if job.is_stopping() || job.kind().is_task_list() || job.kind() == JobKind::Exec {
            return self.fail_for_time(cx);
        }
        // The result stands from here on. Only the signal waits for the stacks.
        let (grace, cause) = (job.request.launch.kill_grace, Cause::new(self.out_of_time(cx)));
        cx.reply(self.audience.output_client(), Reply::Cancelled);
        let verdict = Verdict::blameless(JobState::Failed, exit::TIMEOUT, cause);
        cx.ledger.change_job(self.id, Change::Verdict(verdict));
        cx.ledger.change_job(self.id, Change::Ending);
        self.due.finish = true;
        self.set_deadline(cx, grace);
        self.inquest.iter_mut().for_each(|inquest| inquest.occasion = Occasion::Timeout);
        self.open_inquest(cx, Occasion::Timeout, None);
    }

    pub(super) fn fail_for_time(&mut self, cx: &mut Context) {
        self.call_off(cx, Signal::TERM, JobState::Failed, exit::TIMEOUT, self.out_of_time(cx));
    }

    fn out_of_time(&self, cx: &Context) -> String {
        let limit = span(cx.ledger.jobs[self.id].request.timeout.unwrap_or_default());
        format!("the job ran out of time after {limit} (--timeout)")
    }

    pub(super) fn handle_hang(&mut self, cx: &mut Context, culprit: Culprit) {
        let job = &cx.ledger.jobs[self.id];
        // It may have been waiting for a rank that rlaunch held up. If not, it is reported again.
        let excused = job
            .request
            .launch
            .hang_timeout
            .unwrap_or_default()
            .saturating_add(cx.settings.policy.tick());
        if job.is_stopping()
            || job.awaits_cause
            || self.held_up.is_some_and(|at| cx.now < at + excused)
        {
            return;
        }
        // Ranks that have never met cannot be waiting for each other.
        let have_met = job.barrier.ordinal > 0 || job.worlds.values().any(|world| world.is_served);
        let only = (!job.fails_as_one() && !have_met).then_some(culprit.part.position);
        match self.inquest.as_mut().map(|inquest| &mut inquest.occasion) {
            Some(Occasion::Hang(reported)) if only.is_none() => return reported.push(culprit),
            Some(Occasion::Hang(reported)) => reported.push(culprit),
            Some(_) => return,
            None => {}
        }
        self.open_inquest(cx, Occasion::Hang(vec![culprit]), only);
    }

    /// Sets the timer again, unless the job has been silent for too long.
    pub(super) fn check_silence(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        let Some(timeout) = job.request.launch.silence_timeout.filter(|_| job.start.is_some())
        else {
            return;
        };
        let is_running =
            job.has_work_left() && !job.is_stopping() && !job.is_restarting() && !job.awaits_cause;
        if !is_running || job.is_suspended || !self.starting.is_empty() {
            self.last_life = cx.now;
        }
        // A daemon may wait a tenth of the timeout to tell of life.
        let patience = timeout.saturating_add((timeout / 10).max(Duration::from_millis(10)));
        let due = self.last_life.max(self.held_up.unwrap_or_default()) + patience;
        let next_look = if due <= cx.now { cx.now + patience } else { due };
        cx.timers.set(HeadTimer::Job(self.id, JobTimer::Silence), next_look);
        if due <= cx.now && self.inquest.is_none() {
            self.open_inquest(cx, Occasion::Silence, None);
        }
    }

    /// Asks one host, or all. An inquest that is open already keeps its own occasion.
    fn open_inquest(&mut self, cx: &mut Context, occasion: Occasion, only: Option<Position>) {
        let all = || cx.ledger.jobs[self.id].parts.keys().map(|part| part.position).collect();
        let hosts = only.map_or_else(all, |host| vec![host]);
        self.inquest.get_or_insert_with(|| Inquest::new(cx.now, self.id, occasion)).ask(cx, hosts);
        self.close_inquest_if_complete(cx);
    }

    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        number: u64,
        host: Position,
        answer: SurveyAnswer,
    ) {
        if let (Some(inquest), SurveyAnswer::Stacks(stacks)) = (&mut self.inquest, answer) {
            inquest.hear(&cx.ledger, number, host, stacks);
            self.close_inquest_if_complete(cx);
        }
    }

    /// The host's renewals are late, or it is lost.
    pub(in crate::head::job) fn stop_asking(&mut self, cx: &mut Context, host: Position) {
        self.excuse(cx);
        self.inquest.iter_mut().for_each(|inquest| inquest.give_up_on(&cx.ledger, host));
        self.close_inquest_if_complete(cx);
    }

    /// A rank that has hung has failed, even if it ends well while its stack is being taken.
    pub(super) fn close_inquest_on(&mut self, cx: &mut Context, rank: Rank) {
        if let Some(Inquest { occasion: Occasion::Hang(reported), .. }) = &self.inquest
            && reported.iter().any(|culprit| culprit.rank == rank)
        {
            self.close_inquest(cx);
        }
    }

    fn close_inquest_if_complete(&mut self, cx: &mut Context) {
        if self.inquest.as_ref().is_some_and(Inquest::is_complete) {
            self.close_inquest(cx);
        }
    }

    pub(super) fn close_inquest(&mut self, cx: &mut Context) {
        let Some(inquest) = self.inquest.take() else { return };
        let began = inquest.began;
        // Word of life travels ahead of a host's answer, however slow its link is.
        let may_live = began <= self.last_life || !inquest.have_all_answered();
        let is_excused =
            self.held_up.is_some_and(|at| began <= at) || cx.links.is_transferring(self.id);
        match inquest.close(cx) {
            (Occasion::Timeout, stacks) => self.stop_for_time(cx, stacks),
            _ if is_excused => {}
            (Occasion::Silence, _) if may_live => {}
            (Occasion::Silence, stacks) => self.fail_for_hang(cx, None, &stacks),
            (Occasion::Hang(mut reported), stacks) => {
                let runs = |&Culprit { part, rank }: &Culprit| {
                    cx.ledger.jobs.part(part).is_some_and(|part| !part.fates.contains_key(&rank))
                };
                reported.sort_by_key(|culprit| culprit.rank);
                reported.dedup();
                reported.retain(runs);
                self.fail_for_hang(cx, Some(&reported), &stacks);
            }
        }
    }

    fn stop_for_time(&mut self, cx: &mut Context, stacks: Stacks) {
        self.show_stacks(cx, &stacks);
        let job = &cx.ledger.jobs[self.id];
        let stop = Stop { signal: Signal::TERM, grace: job.request.launch.kill_grace };
        if let Some(mut verdict) = job.verdict.clone() {
            verdict.cause.stacks = stacks.groups;
            cx.ledger.change_job(self.id, Change::Verdict(verdict));
        }
        self.end(cx, stop);
    }

    fn fail_for_hang(&mut self, cx: &mut Context, reported: Option<&[Culprit]>, stacks: &Stacks) {
        let failures =
            Hang { ledger: &cx.ledger, job: self.id, reported, groups: &stacks.groups }.failures();
        if !failures.is_empty() {
            self.show_stacks(cx, stacks);
        }
        failures.into_iter().for_each(|failure| self.handle_failure(cx, failure));
    }

    fn show_stacks(&self, cx: &mut Context, stacks: &Stacks) {
        if !stacks.groups.is_empty() {
            self.audience
                .tell(cx, Reply::Note(format!("where the ranks are: {}", stacks::render(stacks))));
        }
    }
}
