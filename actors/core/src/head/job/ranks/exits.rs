//! Tells whether a rank's exit is a failure that is yet to be dealt with.

use rlaunch_wire::PartId;
use rlaunch_wire::job::{ExitStatus, StartError};
use rlaunch_wire::tree::RankExit;

use super::restart::rules;
use super::spawns;
use crate::cause::{Evidence, Fault};
use crate::head::context::Context;
use crate::head::job::common::Common;
use crate::head::job::incident::Incident;
use crate::head::ledger::{Culprit, Transition};

pub(super) fn incident_of(
    common: &Common,
    cx: &mut Context,
    part: PartId,
    exit: RankExit,
) -> Option<Incident> {
    let culprit = Culprit { part, rank: exit.rank };
    match exit.status {
        ExitStatus::Code(0) => None,
        ExitStatus::NotStarted(error) => start_failure(common, cx, culprit, error),
        status => Incident::of_exit(&cx.ledger, culprit, status, exit.details),
    }
}

/// Keeps the end of a rank's stderr, if the job's end is put down to that rank.
pub(super) fn add_stderr(common: &Common, cx: &mut Context, culprit: Culprit, tail: String) {
    let Some(blame) = common.job(cx).phase.verdict().and_then(|verdict| verdict.blame()) else {
        return;
    };
    let is_about_rank = blame.part == culprit.part && blame.failure.rank == Some(culprit.rank);
    if is_about_rank && !blame.failure.fault.is_host_gone() {
        common.advance(cx, Transition::Learned(Evidence::Stderr(tail)));
    }
}

fn start_failure(
    common: &Common,
    cx: &mut Context,
    culprit: Culprit,
    error: StartError,
) -> Option<Incident> {
    if spawns::fail_at_start(common, cx, culprit.part, &error) {
        return None;
    }
    if error.is_transient && rules::restarts_ranks_of(common.job(cx), culprit.part.attempt) {
        return Some(Incident::of_failed_try(&cx.ledger, culprit, error));
    }
    let incident = Incident::of_rank(&cx.ledger, culprit, Fault::Unstartable(error));
    let is_folded = fold_into_verdict(common, cx, &incident);
    (!is_folded).then_some(incident)
}

/// If the job has already failed to start in just this way, adds the host to that verdict.
/// Returns whether it has.
fn fold_into_verdict(common: &Common, cx: &mut Context, incident: &Incident) -> bool {
    let job = common.job(cx);
    let Some(verdict) = job.phase.verdict() else { return false };
    let Some(first) = verdict.blame().map(|blame| &blame.failure) else { return false };
    if first.fault != *incident.fault() || job.kind().reports_each_host() {
        return false;
    }
    // A host's ranks fail one after another.
    let host = &incident.failure.host;
    if verdict.also_on.last().unwrap_or(&first.host) != host {
        common.advance(cx, Transition::Learned(Evidence::AlsoUnstartableOn(host.clone())));
    }
    true
}
