//! Keeps each failure, and makes the first cause the job's, whatever is heard of first.

use std::time::Duration;

use rlaunch_wire::client::Reply;

use super::Supervisor;
use crate::head::context::Context;
use crate::head::job::restart::{FailureKind, RankFailure, rules};
use crate::head::ledger::Change;
use crate::head::timer::{HeadTimer, JobTimer};
use crate::text::span;

/// How long ranks run on after an echo. The one that caused it may have closed its connections
/// first, and be tidying up before it prints its exception.
const CAUSE_WAIT: Duration = Duration::from_secs(10);

impl Supervisor {
    pub(super) fn handle_failure(&mut self, cx: &mut Context, failure: RankFailure) {
        if self.fail_spawn_for_host(cx, &failure) {
            return;
        }
        let job = &cx.ledger.jobs[self.id];
        if job.kind().is_task_list() {
            return self.handle_crew_failure(cx, failure);
        }
        let (is_awaited, is_late) = (job.awaits_cause, job.is_stopping());
        let is_news = match failure.kind {
            FailureKind::Drain(_) => false,
            // The rank's own exit may have been kept already.
            FailureKind::Collective => job.verdict.is_none() && !is_late,
            // Its host has been found unfit, which has been kept.
            FailureKind::Unstartable => job.restart.is_none(),
            _ => true,
        };
        if is_news {
            cx.ledger.change_job(self.id, Change::Failure(failure.entry(&cx.ledger)));
        }
        let job = &cx.ledger.jobs[self.id];
        if job.is_ending {
            self.pass_verdict(cx, &failure);
        } else if is_late
            && !failure.is_echo
            && !failure.age.is_zero()
            && failure.kind == FailureKind::Exit
        {
            // It was stopped for a restart, perhaps before it could print this itself.
            self.audience.tell(cx, Reply::Note(failure.message));
        } else if is_awaited && (failure.is_echo || failure.kind == FailureKind::Collective) {
            // Nothing new. The wait ends by itself.
        } else if rules::may_await_cause(job, &failure) && job.verdict.is_none() {
            self.pass_verdict(cx, &failure);
            cx.ledger.change_job(self.id, Change::AwaitsCause(true));
            self.arm_echo(cx);
            let (headline, wait) = (failure.headline(), span(CAUSE_WAIT));
            let note = format!(
                "{headline}; it seems to have lost a peer, so the others get up to {wait} to show why"
            );
            self.audience.tell(cx, Reply::Note(note));
        } else {
            self.respond_to(cx, failure);
        }
    }

    /// The first failure for good is the job's, unless a later one proves to be its cause. Returns
    /// whether this one is the job's now.
    pub(super) fn pass_verdict(&self, cx: &mut Context, failure: &RankFailure) -> bool {
        let job = &cx.ledger.jobs[self.id];
        let is_first =
            job.verdict.as_ref().map_or(!job.is_ending, |first| failure.precedes(first, cx.now));
        if is_first {
            cx.ledger.change_job(self.id, Change::Verdict(failure.verdict(&cx.ledger, cx.now)));
        }
        is_first
    }

    pub(super) fn arm_echo(&self, cx: &mut Context) {
        if cx.ledger.jobs[self.id].awaits_cause {
            cx.timers.set(HeadTimer::Job(self.id, JobTimer::Echo), cx.now + CAUSE_WAIT);
        }
    }

    /// A host that is silent is the likeliest cause, so the wait goes on until it answers or is lost.
    pub(super) fn handle_echo_timer(&mut self, cx: &mut Context) {
        let (job, next_look) = (&cx.ledger.jobs[self.id], cx.now + cx.settings.policy.tick());
        match job.awaits_cause
            && job.parts.keys().any(|part| cx.links.is_unreachable(part.position))
        {
            true => cx.timers.set(HeadTimer::Job(self.id, JobTimer::Echo), next_look),
            false => self.stop_awaiting_cause(cx),
        }
    }

    /// The echo counts as a failure like any other.
    pub(super) fn stop_awaiting_cause(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        if job.awaits_cause {
            let echo =
                job.verdict.as_ref().filter(|_| job.fails_as_one()).and_then(RankFailure::of_echo);
            cx.ledger.change_job(self.id, Change::AwaitsCause(false));
            echo.into_iter().for_each(|echo| self.respond_to(cx, echo));
        }
    }
}
