//! Follows what becomes of a job's parts: what their daemons report, and what befalls their hosts.

use rlaunch_wire::PartId;
use rlaunch_wire::client::{EventKind, Eviction};
use rlaunch_wire::job::Stop;
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::results::ResultsReport;
use rlaunch_wire::tree::JobReport;

use super::common::Common;
use super::incident::Incident;
use super::work::Work;
use super::{finish, input, timeouts};
use crate::cause::Fault;
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::ledger::{Change, Culprit, Fate, PartChange};
use crate::head::{EvictionCause, HostLoss};
use crate::wording;

/// For a part that the ledger has. A new head may hear a report again.
pub(super) fn handle(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    id: PartId,
    report: JobReport,
) {
    if let JobReport::Exited(exit) = &report {
        timeouts::conclude_if_about(common, work, cx, exit.rank);
    }
    let is_end = matches!(report, JobReport::Exited(_) | JobReport::ExecutorEnded(_));
    if is_end || matches!(report, JobReport::Alive | JobReport::Started { .. }) {
        common.liveness.last_sign = cx.now;
    }

    let part = &common.job(cx).parts[&id];
    match report {
        JobReport::Prepared(rendezvous) => {
            common.parts.preparation.handle_prepared(cx, id, rendezvous);
        }
        JobReport::Unfit(reason) => work.handle_unfit(common, cx, id, reason),
        JobReport::Started { warnings, pids } if !part.has_started => {
            handle_started(common, cx, id, warnings, pids);
        }
        JobReport::Notes(notes) => common.audience.tell_notes_soon(cx, id.position, notes),
        JobReport::Leftovers { rank, news } => {
            common.audience.leftovers.add(cx, id.position, rank, news);
        }
        JobReport::HeldUp => common.reset_hang_timer(cx),
        JobReport::WaitsForStdin => input::fail_if_lost(common, cx),
        JobReport::Hung(rank) if part.runs(rank) => {
            timeouts::handle_hang(common, work, cx, Culprit { part: id, rank });
        }
        JobReport::Exited(exit) if part.runs(exit.rank) => {
            common.parts.give_fate(cx, id, vec![exit.rank], Fate::Settled);
            common.parts.stop_feeding(cx, id, exit.rank);
            work.handle_exit(common, cx, id, exit);
        }
        JobReport::Results(report) => {
            if matches!(report, ResultsReport::Fetched(_)) {
                common.fetch.last_piece = Some(cx.now);
            }
            common.record(cx, Change::Results(id, report));
        }
        JobReport::Finished(consumption) => {
            common.record(cx, Change::Consumed(consumption));
            finish::end_part(common, work, cx, id);
        }
        report => work.handle_report(common, cx, id, report),
    }
}

fn handle_started(
    common: &mut Common,
    cx: &mut Context,
    part: PartId,
    warnings: Vec<String>,
    pids: Vec<u32>,
) {
    common.record(cx, Change::Part(part, PartChange::Started { pids }));
    common.emit(cx, JobEvent::PartStarted(part));
    if common.job(cx).attempt == 0 {
        common.audience.hold_notes(part.position, warnings);
    }
    if !common.parts.handle_started(part) {
        return;
    }
    // A front end must be able to name the places of the ranks' files, even if it hears no more.
    if !common.job(cx).results.places().is_empty() {
        common.audience.tell_status(cx);
    }
    common.audience.tell_notes(cx);
}

/// The part's host has been written off.
pub(super) fn handle_loss(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    part: PartId,
    loss: &HostLoss,
) {
    let fault = Fault::HostLost {
        loss: loss.clone(),
        ranks: common.job(cx).parts[&part].share.size(),
        log: cx.ledger.hosts[part.position].log.clone(),
    };
    let mut incident = Incident::of_part(&cx.ledger, part, fault);
    incident.age = cx.settings.policy.lease;

    work.handle_host_loss(common, cx, incident);
    finish::end_part(common, work, cx, part);
    timeouts::stop_asking(common, work, cx, part.position);
}

/// The part's host is being drained.
pub(super) fn handle_eviction(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    id: PartId,
    eviction: Eviction,
    cause: EvictionCause,
) {
    let job = common.job(cx);
    let part = &job.parts[&id];
    let grace = eviction.grace.unwrap_or(job.request.launch.kill_grace);
    let stop = Stop { signal: eviction.signal, grace };

    if let Some(earlier) = part.stop {
        if grace < earlier.grace {
            common.parts.stop(cx, id, stop);
        }
    } else if !eviction.force && job.policy() == Some(OnFailure::Abort) {
        // The job's policy has been changed since the drain was allowed.
        cx.log_host(EventKind::Drain, id.position, wording::jobs::drain_waits(common.id));
    } else if part.is_busy() {
        let incident = Incident::of_part(&cx.ledger, id, Fault::Drain { stop, cause });
        work.handle_incident(common, cx, incident);
    }
}
