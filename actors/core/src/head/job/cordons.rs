//! The hosts that a job takes out of use, and gives back if the fault turns out to be its own.

use rlaunch_wire::client::Reply;
use rlaunch_wire::{PartId, Position, exit};

use super::common::Common;
use super::incident::Incident;
use crate::cause::{Clearance, Fault, Reason};
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::ledger::{Change, Job, RestartChange, SuspicionStep};
use crate::wording;

/// Cordons the host of a part that it lacks something for. Returns what that does to the part.
pub(super) fn cordon_unfit(
    common: &mut Common,
    cx: &mut Context,
    part: PartId,
    reason: String,
) -> Incident {
    let host = part.position;
    common.audience.tell_notes_soon(cx, host, vec![wording::restarts::cordoned_as_unfit(&reason)]);
    if cx.is_up(host) {
        record(common, cx, SuspicionStep::Unfit(host));
    }
    common.emit(cx, JobEvent::HostUnfit { host, reason: wording::restarts::unfitness(&reason) });
    Incident::of_part(&cx.ledger, part, Fault::UnfitHost { reason })
}

/// Puts back in use those of the hosts that this job's cordon still holds.
pub(super) fn give_back(
    common: &Common,
    cx: &mut Context,
    mut hosts: Vec<Position>,
    clearance: Clearance,
) {
    hosts.retain(|&host| cx.ledger.hosts[host].is_cordoned_by(common.id));
    if hosts.is_empty() {
        return;
    }
    let names = hosts.iter().map(|&host| cx.ledger.hosts.name(host));
    let note = wording::restarts::in_use_again(names, clearance);
    common.audience.tell(cx, Reply::Note(note));
    for host in hosts {
        let reason = wording::restarts::describe_clearance(clearance);
        common.emit(cx, JobEvent::HostCleared { host, reason });
    }
}

/// For a job that has ended. Only a standing DVM has any further use for the hosts.
pub(super) fn review_at_end(common: &Common, cx: &mut Context) {
    if cx.settings.mode.is_standing() {
        let hosts = wrongly_cordoned(common.job(cx));
        give_back(common, cx, hosts, Clearance::JobFailedAnyway(common.id));
    }
}

pub(super) fn record(common: &Common, cx: &mut Context, step: SuspicionStep) {
    common.record(cx, Change::Restarts(RestartChange::Suspicion(step)));
}

/// The hosts that the job has cordoned on evidence which its end undoes.
fn wrongly_cordoned(job: &Job) -> Vec<Position> {
    let mut hosts = Vec::new();
    let Some(verdict) = job.phase.verdict() else { return hosts };
    let suspicion = &job.restarts.suspicion;

    let have_ranks_failed = verdict.blame().is_some_and(|blame| blame.began.is_some());
    if have_ranks_failed {
        hosts.extend(&suspicion.sick);
    }
    let has_run = matches!(verdict.reason, Reason::FetchFailed(_));
    let was_none_fit = verdict.exit_code() == exit::FAILED && !has_run && suspicion.unfit.len() > 1;
    if was_none_fit {
        hosts.extend(&suspicion.unfit);
    }
    hosts
}
