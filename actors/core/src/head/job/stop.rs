//! The ways in which a job is ended before it has run out by itself.

use std::time::Duration;

use rlaunch_wire::client::Reply;
use rlaunch_wire::job::{Signal, Stop};

use super::common::Common;
use crate::cause::{Reason, Verdict};
use crate::head::context::Context;
use crate::head::ledger::Transition;
use crate::head::timer::JobTimer;

/// How long past its grace period a job that was called off waits for its hosts. It covers a link
/// timeout and a redial.
pub const CONFIRMATION_WAIT: Duration = Duration::from_secs(5);

/// Ends the job in bounded time, for a reason that is none of its ranks' doing. Unlike a second
/// failure, a second such order is passed on to the ranks: it may be SIGKILL.
pub(super) fn call_off(common: &mut Common, cx: &mut Context, signal: Signal, reason: Reason) {
    cx.reply(common.audience.output_client(), Reply::Cancelled);

    let job = common.job(cx);
    let stop = job.stop_with(signal);
    let mut verdict = Verdict::from(reason);
    if job.kind().reports_each_host() {
        let busy = job.parts.iter().filter(|(_, part)| part.is_busy());
        let hosts = busy.map(|(part, _)| cx.ledger.hosts.name(part.position).to_owned());
        verdict.unfinished_hosts = hosts.collect();
    }
    end(common, cx, Some(verdict), stop);
    set_deadline(common, cx, if signal == Signal::KILL { Duration::ZERO } else { stop.grace });
}

pub(super) fn call_off_for_time(common: &mut Common, cx: &mut Context) {
    let reason = out_of_time(common, cx);
    call_off(common, cx, Signal::TERM, reason);
}

pub(super) fn out_of_time(common: &Common, cx: &Context) -> Reason {
    Reason::TimedOut { limit: common.job(cx).request.timeout.unwrap_or_default() }
}

/// Ends a job that cannot go on, and waits for its hosts for as long as they take.
pub(super) fn give_up(common: &mut Common, cx: &mut Context, reason: Reason) {
    let stop = common.job(cx).stop_with(Signal::TERM);
    end(common, cx, Some(reason.into()), stop);
}

/// Without a `verdict`, the job keeps the one that it has.
pub(super) fn end(common: &mut Common, cx: &mut Context, verdict: Option<Verdict>, stop: Stop) {
    common.advance(cx, Transition::Stopped(verdict));
    stop_parts(common, cx, stop);
    common.due.finish = true;
}

/// For the job's end, or for a restart.
pub(super) fn stop_parts(common: &mut Common, cx: &mut Context, stop: Stop) {
    if let Some(survey) = common.survey.take() {
        survey.close(cx);
    }
    common.parts.stop_all(cx, stop);
    common.due.restart = true;
}

/// A deadline only ever moves closer.
pub(super) fn set_deadline(common: &Common, cx: &mut Context, grace: Duration) {
    let deadline = cx.now + grace + CONFIRMATION_WAIT;
    let phase = &common.job(cx).phase;
    if !phase.is_abandoned() && phase.deadline().is_none_or(|earlier| deadline < earlier) {
        common.advance(cx, Transition::DeadlineSet(deadline));
        cx.timers.set(common.timer(JobTimer::Deadline), deadline);
    }
}
