//! Keeps each failure, finds the first cause whatever is heard of first, and carries out what the
//! restart rules say to it.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::{EventKind, Reply};
use rlaunch_wire::job::{Signal, Stop};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{PartId, Rank};

use super::restart::rules::{self, Response, Ruling};
use super::restart::{self, Restarter};
use super::{peers, spawns};
use crate::cause::{Fault, Reason};
use crate::head::context::Context;
use crate::head::events::{JobEvent, Weight, WriteOff};
use crate::head::job::common::Common;
use crate::head::job::incident::Incident;
use crate::head::job::{cordons, stop};
use crate::head::ledger::{Change, Culprit, Fate, Job, Phase, Transition, WorldChange};
use crate::head::timer::JobTimer;
use crate::wording;

/// How long ranks run on after an echo. The one that caused it may have closed its connections
/// first, and be tidying up before it prints its exception.
const CAUSE_WAIT: Duration = Duration::from_secs(10);

pub(super) fn handle(
    restarter: &mut Restarter,
    common: &mut Common,
    cx: &mut Context,
    incident: Incident,
) {
    if spawns::fail_for_host(common, cx, &incident) {
        return;
    }
    if is_news(common.job(cx), &incident) {
        add_to_history(common, cx, &incident);
    }

    let job = common.job(cx);
    let follows_another = incident.is_echo || matches!(incident.fault(), Fault::Stuck(_));
    match job.phase {
        Phase::Restarting { .. } => show_late_exception(common, cx, &incident),
        Phase::AwaitingCause { .. } if follows_another => {}
        Phase::Running { verdict: None } if rules::may_await_cause(job, &incident) => {
            await_cause(common, cx, &incident);
        }
        _ if job.phase.is_ending() => {
            pass_verdict(common, cx, &incident);
        }
        _ => respond(restarter, common, cx, &incident),
    }
}

/// Unless this moves them to another host, the part's ranks fail as any that cannot start.
pub(super) fn handle_unfit(
    restarter: &mut Restarter,
    common: &mut Common,
    cx: &mut Context,
    part: PartId,
    reason: String,
) {
    if !rules::may_leave_unfit_host(common.job(cx)) {
        return;
    }
    let incident = cordons::cordon_unfit(common, cx, part, reason);

    let job = common.job(cx);
    if let Some(retry) = rules::false_start(job, cx.now, &incident) {
        add_to_history(common, cx, &incident);
        // What is typed from here on is for the ranks' real start.
        common.parts.stdin.close(cx);
        restart::order(common, cx, retry, Stop { signal: Signal::KILL, grace: Duration::ZERO });
    } else if rules::restarts(job) {
        handle(restarter, common, cx, incident);
    }
}

pub(super) fn handle_host_loss(
    restarter: &mut Restarter,
    common: &mut Common,
    cx: &mut Context,
    incident: Incident,
) {
    let job = common.job(cx);
    if !job.restarts_ranks_alone() {
        handle(restarter, common, cx, incident);
        return;
    }

    // Ranks that had finished do not run again, so without their output the job cannot succeed.
    let ranks = ranks_with_lost_output(job, incident.part);
    let can_succeed = job.phase.verdict().is_none() && !job.is_stopping();
    if !ranks.is_empty() && can_succeed && !job.is_debugger(incident.part.attempt) {
        let reason = Reason::OutputLost { host: incident.failure.host.clone(), ranks };
        common.advance(cx, Transition::Failed(reason.into()));
    }

    if !incident.ranks.is_empty() {
        handle(restarter, common, cx, incident);
    } else if !common.job(cx).is_stopping() {
        let message = wording::failures::describe(&incident.failure);
        common.audience.announce(cx, EventKind::RankFailed, Some(incident.part.position), message);
    }
}

/// For a part whose host is lost: the ranks that had finished, and whose output is not known to
/// have all arrived.
fn ranks_with_lost_output(job: &Job, part: PartId) -> BTreeSet<Rank> {
    let part = &job.parts[&part];
    part.ranks_with(Fate::Settled).filter(|rank| !part.delivered.contains(rank)).collect()
}

fn is_news(job: &Job, incident: &Incident) -> bool {
    match incident.fault() {
        Fault::Drain { .. } => false,
        // The rank's own exit may have been kept already.
        Fault::Stuck(_) => job.phase.verdict().is_none() && !job.is_stopping(),
        // Its host has been found unfit, which has been kept.
        Fault::Unstartable(_) => job.phase.retry().is_none(),
        _ => true,
    }
}

fn add_to_history(common: &Common, cx: &mut Context, incident: &Incident) {
    let entry = incident.entry(common.job(cx));
    common.record(cx, Change::FailureSeen(entry));
}

/// A rank that was stopped for a restart may not have got to print its exception itself.
fn show_late_exception(common: &Common, cx: &mut Context, incident: &Incident) {
    if matches!(incident.fault(), Fault::Exit(_)) && !incident.is_echo && !incident.age.is_zero() {
        common.audience.tell(cx, Reply::Note(wording::failures::describe(&incident.failure)));
    }
}

/// The first failure for good is the job's, unless a later one proves to be its cause. Returns
/// whether this one is the job's now.
fn pass_verdict(common: &Common, cx: &mut Context, incident: &Incident) -> bool {
    let phase = &common.job(cx).phase;
    let is_first = match phase.verdict() {
        Some(verdict) => incident.precedes(verdict, cx.now),
        None => !phase.is_ending(),
    };
    if is_first {
        common.advance(cx, Transition::Failed(incident.verdict(cx.now)));
    }
    is_first
}

fn await_cause(common: &Common, cx: &mut Context, echo: &Incident) {
    common.advance(cx, Transition::EchoHeard(echo.verdict(cx.now)));
    arm_echo(common, cx);
    let note = wording::restarts::awaiting_cause(&echo.failure, CAUSE_WAIT);
    common.audience.tell(cx, Reply::Note(note));
}

pub(super) fn arm_echo(common: &Common, cx: &mut Context) {
    if common.job(cx).phase.awaits_cause() {
        cx.timers.set(common.timer(JobTimer::Echo), cx.now + CAUSE_WAIT);
    }
}

/// A host that is silent is the likeliest cause, so the wait goes on until it answers or is lost.
pub(super) fn handle_echo_timer(restarter: &mut Restarter, common: &mut Common, cx: &mut Context) {
    let job = common.job(cx);
    let is_any_silent = job.parts.keys().any(|part| cx.links.is_unreachable(part.position));
    if job.phase.awaits_cause() && is_any_silent {
        common.look_again_soon(cx, JobTimer::Echo);
    } else {
        stop_awaiting_cause(restarter, common, cx);
    }
}

/// The echo counts as a failure like any other.
pub(super) fn stop_awaiting_cause(
    restarter: &mut Restarter,
    common: &mut Common,
    cx: &mut Context,
) {
    let job = common.job(cx);
    let Phase::AwaitingCause { echo } = &job.phase else { return };
    // `rlaunch ctl set` may have changed the policy meanwhile.
    let incident = echo.blame().filter(|_| job.fails_as_one()).map(Incident::of_echo);
    common.advance(cx, Transition::CauseNotFound);
    if let Some(incident) = incident {
        respond(restarter, common, cx, &incident);
    }
}

/// For a job whose ranks are not being stopped anyway.
fn respond(restarter: &mut Restarter, common: &mut Common, cx: &mut Context, incident: &Incident) {
    let Ruling { response, stop, is_budget_spent } =
        rules::rule_on(common.job(cx), cx.now, incident);
    if is_budget_spent {
        let message = wording::restarts::budget_is_spent(&incident.failure);
        cx.log(EventKind::RankFailed, Some(incident.part.position), Some(common.id), message);
    }
    match response {
        Response::RestartJob(retry) => restarter.restart_job(common, cx, incident, retry, stop),
        Response::RestartRanks(retry) => {
            restarter.restart_ranks(common, cx, incident, &retry);
            write_off(common, cx, incident);
        }
        Response::GoOn => go_on_without(common, cx, incident),
        Response::EndJob => {
            pass_verdict(common, cx, incident);
            stop::end(common, cx, None, stop);
        }
        Response::TimeOut => stop::call_off_for_time(common, cx),
    }
}

fn go_on_without(common: &mut Common, cx: &mut Context, incident: &Incident) {
    let job = common.job(cx);
    // ULFM makes up for ranks that die, and not for the output of ranks that have finished.
    let has_lost_only_output = matches!(incident.fault(), Fault::HostLost { .. })
        && incident.ranks.is_empty()
        && job.parts[&incident.part].stop.is_none()
        && !ranks_with_lost_output(job, incident.part).is_empty();
    let tolerated = rules::tolerated_loss(job, incident).filter(|_| !has_lost_only_output);

    let weight = if let Some(ranks) = tolerated {
        common.record(cx, Change::Worlds(WorldChange::RanksLost(ranks)));
        Weight::Tolerated
    } else if pass_verdict(common, cx, incident) {
        Weight::Verdict
    } else {
        Weight::Secondary
    };
    peers::tell_survivors(common, cx, incident.part, &incident.ranks);
    write_off(common, cx, incident);

    if !matches!(incident.fault(), Fault::Unstartable(_)) {
        let failure = incident.failure.clone();
        let write_off = WriteOff { host: incident.part.position, failure, weight };
        common.emit(cx, JobEvent::RanksWrittenOff(write_off.into()));
    }
}

/// Ends the incident's ranks, and no others.
fn write_off(common: &mut Common, cx: &mut Context, incident: &Incident) {
    let part = incident.part;
    // With any other fault, the ranks never ran or end with their part.
    let needs_clearing = matches!(incident.fault(), Fault::Exit(_) | Fault::Hang(_));
    let fate = if needs_clearing { Fate::Clearing } else { Fate::Settled };
    common.parts.give_fate(cx, part, incident.ranks.clone(), fate);
    if let Fault::Drain { stop, .. } = *incident.fault() {
        common.parts.stop(cx, part, stop);
    }

    let Some(&rank) = incident.ranks.first() else { return };
    if needs_clearing {
        common.parts.stop_feeding(cx, part, rank);
        cx.links.order([part.position], Order::Clear { attempt: part.attempt, rank });
    }
    let barriers = common.job(cx).barrier.ordinal;
    peers::tell_of_departure(common, cx, Culprit { part, rank }, barriers);
}

/// What users are told of ranks that the job does without, if anything. This is asked by way of an
/// event, after PMI has had the chance to find the other ranks stuck.
pub(in crate::head::job) fn describe_write_off(job: &Job, write_off: &WriteOff) -> Option<String> {
    let do_others_run = job.has_work_left();
    // The job's end is about to say it.
    let is_result = write_off.weight == Weight::Verdict && !do_others_run;
    if job.is_stopping() || is_result {
        return None;
    }
    let is_tolerated = write_off.weight == Weight::Tolerated;
    Some(wording::restarts::written_off(&write_off.failure, is_tolerated, do_others_run))
}
