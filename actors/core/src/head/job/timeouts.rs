//! `--timeout`, `--hang-timeout` and `--silence-timeout`. Each finds out where the ranks are before
//! it stops any.

use std::time::Duration;

use rlaunch_wire::client::Reply;
use rlaunch_wire::inspection::Stacks;
use rlaunch_wire::job::Signal;
use rlaunch_wire::{Position, Rank};

use super::common::Common;
use super::stack_survey::{Occasion, StackSurvey};
use super::work::Work;
use super::{hang, stop};
use crate::cause::Evidence;
use crate::head::context::Context;
use crate::head::ledger::{Culprit, Transition};
use crate::head::timer::JobTimer;
use crate::wording;

/// The least that a daemon waits to tell of life, however short the silence timeout is.
const MIN_REPORT_DELAY: Duration = Duration::from_millis(10);

/// At a start, or under a new head.
pub(super) fn arm(common: &mut Common, cx: &mut Context) {
    let job = common.job(cx);
    let Some(start) = &job.start else { return };
    let time_is_up = job.request.timeout.map(|timeout| start.since + timeout);
    let patience = silence_patience(common, cx);

    common.liveness.last_sign = cx.now;
    if let Some(time) = time_is_up {
        cx.timers.set(common.timer(JobTimer::Timeout), time);
    }
    if let Some(patience) = patience {
        cx.timers.set(common.timer(JobTimer::Silence), cx.now + patience);
    }
}

pub(super) fn time_out(common: &mut Common, work: &mut dyn Work, cx: &mut Context) {
    work.decide_now(common, cx);
    let job = common.job(cx);
    if !job.has_work_left() {
        // Its ranks were in time, and their last output gets a little more.
        stop::set_deadline(common, cx, Duration::ZERO);
        return;
    }
    if job.is_stopping() || !job.kind().shows_stacks_at_timeout() {
        stop::call_off_for_time(common, cx);
        return;
    }

    // The result stands from here on. Only the signal waits for the stacks.
    let grace = job.request.launch.kill_grace;
    let verdict = stop::out_of_time(common, cx).into();
    cx.reply(common.audience.output_client(), Reply::Cancelled);
    common.advance(cx, Transition::Stopped(Some(verdict)));
    common.due.restart = true;
    common.due.finish = true;
    stop::set_deadline(common, cx, grace);

    if let Some(survey) = &mut common.survey {
        survey.occasion = Occasion::Timeout;
    }
    survey(common, work, cx, Occasion::Timeout, None);
}

/// The rank's own timer has fired.
pub(super) fn handle_hang(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    culprit: Culprit,
) {
    let job = common.job(cx);
    // It may have been waiting for a rank that rlaunch held up. If not, it is reported again.
    let timeout = job.request.launch.hang_timeout.unwrap_or_default();
    let recently = timeout.saturating_add(cx.settings.policy.tick());
    let was_held_up = common.liveness.was_held_up_within(recently, cx.now);
    if was_held_up || job.is_stopping() || job.phase.awaits_cause() {
        return;
    }

    // Ranks that have never met cannot be waiting for each other.
    let have_met = job.barrier.ordinal > 0 || job.worlds.values().any(|world| world.is_served);
    let concerns_all = job.fails_as_one() || have_met;
    if let Some(survey) = &mut common.survey {
        let Occasion::Hang(reported) = &mut survey.occasion else { return };
        reported.push(culprit);
        if concerns_all {
            return;
        }
    }
    let only = (!concerns_all).then_some(culprit.part.position);
    survey(common, work, cx, Occasion::Hang(vec![culprit]), only);
}

/// Sets the timer again, and looks into it if the job has been silent for too long.
pub(super) fn check_silence(common: &mut Common, work: &mut dyn Work, cx: &mut Context) {
    let Some(patience) = silence_patience(common, cx) else { return };
    let job = common.job(cx);
    let is_recovering = job.is_stopping() || job.is_restarting() || job.phase.awaits_cause();
    let is_paused = job.signals.is_suspended || common.parts.is_any_starting();
    if is_recovering || is_paused || !job.parts.is_any_busy() {
        common.liveness.last_sign = cx.now;
    }

    let liveness = &common.liveness;
    let due = liveness.last_sign.max(liveness.held_up.unwrap_or_default()) + patience;
    if cx.now < due {
        cx.timers.set(common.timer(JobTimer::Silence), due);
        return;
    }
    cx.timers.set(common.timer(JobTimer::Silence), cx.now + patience);
    if common.survey.is_none() {
        survey(common, work, cx, Occasion::Silence, None);
    }
}

/// The silence timeout, and the tenth of it that a daemon may wait to tell of life.
fn silence_patience(common: &Common, cx: &Context) -> Option<Duration> {
    let timeout = common.job(cx).request.launch.silence_timeout?;
    Some(timeout.saturating_add((timeout / 10).max(MIN_REPORT_DELAY)))
}

/// Asks one host, or all. A survey that is open already keeps its own occasion.
fn survey(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    occasion: Occasion,
    only: Option<Position>,
) {
    let hosts = match only {
        Some(host) => vec![host],
        None => common.job(cx).parts.keys().map(|part| part.position).collect(),
    };
    let survey = common.survey.get_or_insert_with(|| StackSurvey::new(cx.now, common.id, occasion));
    survey.ask(cx, hosts);
    conclude_if_complete(common, work, cx);
}

/// The host's renewals are late, or it is lost.
pub(super) fn stop_asking(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    host: Position,
) {
    common.reset_hang_timer(cx);
    if let Some(survey) = &mut common.survey {
        survey.give_up_on(&cx.ledger, host);
    }
    conclude_if_complete(common, work, cx);
}

/// A rank that has hung has failed, even if it ends well while its stack is being taken.
pub(super) fn conclude_if_about(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    rank: Rank,
) {
    if let Some(StackSurvey { occasion: Occasion::Hang(reported), .. }) = &common.survey
        && reported.iter().any(|culprit| culprit.rank == rank)
    {
        conclude(common, work, cx);
    }
}

pub(super) fn conclude_if_complete(common: &mut Common, work: &mut dyn Work, cx: &mut Context) {
    if common.survey.as_ref().is_some_and(StackSurvey::is_complete) {
        conclude(common, work, cx);
    }
}

/// Acts on the survey with the answers that it has.
pub(super) fn conclude(common: &mut Common, work: &mut dyn Work, cx: &mut Context) {
    let Some(survey) = common.survey.take() else { return };
    let began = survey.began;
    // Word of life travels ahead of a host's answer, however slow its link is.
    let may_live = began <= common.liveness.last_sign || !survey.have_all_answered();
    let was_held_up = common.liveness.held_up.is_some_and(|at| began <= at)
        || cx.links.is_transferring(common.id);

    let (occasion, stacks) = survey.close(cx);
    match occasion {
        Occasion::Timeout => stop_for_time(common, cx, stacks),
        Occasion::Silence if !was_held_up && !may_live => {
            fail_for_hang(common, work, cx, None, &stacks);
        }
        Occasion::Hang(mut reported) if !was_held_up => {
            reported.sort_by_key(|culprit| culprit.rank);
            reported.dedup();
            reported.retain(|culprit| {
                cx.ledger.jobs.part(culprit.part).is_some_and(|part| part.runs(culprit.rank))
            });
            fail_for_hang(common, work, cx, Some(&reported), &stacks);
        }
        Occasion::Silence | Occasion::Hang(_) => {}
    }
}

fn stop_for_time(common: &mut Common, cx: &mut Context, stacks: Stacks) {
    show_stacks(common, cx, &stacks);
    common.advance(cx, Transition::Learned(Evidence::Stacks(stacks.groups)));
    let stop = common.job(cx).stop_with(Signal::TERM);
    stop::end(common, cx, None, stop);
}

fn fail_for_hang(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    reported: Option<&[Culprit]>,
    stacks: &Stacks,
) {
    let incidents = hang::incidents(&cx.ledger, common.id, reported, &stacks.groups);
    if !incidents.is_empty() {
        show_stacks(common, cx, stacks);
    }
    for incident in incidents {
        work.handle_incident(common, cx, incident);
    }
}

fn show_stacks(common: &Common, cx: &mut Context, stacks: &Stacks) {
    if !stacks.groups.is_empty() {
        common.audience.tell(cx, Reply::Note(wording::jobs::where_ranks_are(stacks)));
    }
}
