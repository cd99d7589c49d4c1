//! A job's last phases: waits for its hosts for as long as it may, and tells its users the result.

use std::collections::BTreeSet;

use rlaunch_wire::PartId;
use rlaunch_wire::client::{EventKind, JobStatus, Reply};
use rlaunch_wire::job::Signal;

use super::common::Common;
use super::status::status_of;
use super::stop::{self, CONFIRMATION_WAIT};
use super::work::Work;
use super::{cordons, fetch, front_end};
use crate::head::causes::EndCause;
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::ledger::{Milestone, Phase, Record, Transition};
use crate::head::timer::JobTimer;
use crate::wording;

pub(super) fn end_part(common: &mut Common, work: &mut dyn Work, cx: &mut Context, id: PartId) {
    work.handle_part_leaving(common, cx, id);
    common.parts.end(cx, &common.audience, id);
    common.emit(cx, JobEvent::PartEnded(id));
    work.handle_part_end(common, cx, id);
    common.due.finish = true;
}

/// Takes the job as far towards its end as it can go just now.
pub(super) fn finish_if_done(common: &mut Common, work: &mut dyn Work, cx: &mut Context) {
    if !common.job(cx).has_work_left() {
        work.decide_now(common, cx);
    }
    settle_if_over(common, cx);

    let job = common.job(cx);
    let is_abandoned = job.phase.is_abandoned();
    let is_gone = job.is_over() && common.parts.preparation.ensure_cleaned_up(cx, common.id);
    if !is_gone && !is_abandoned {
        return;
    }
    mark_end(common, cx);
    if !common.audience.ensure_recorded(cx) {
        return;
    }
    if is_gone {
        retire(common, cx);
    } else if !common.job(cx).phase.is_closed() {
        common.advance(cx, Transition::Announced);
        let status = sum_up(common, cx);
        announce_end(common, cx, status);
    }
}

/// For a DVM that is ending, and can wait no longer.
pub(super) fn finish_now(common: &mut Common, work: &mut dyn Work, cx: &mut Context) {
    for part in common.job(cx).part_ids() {
        end_part(common, work, cx, part);
    }
    settle_if_over(common, cx);
    mark_end(common, cx);
    retire(common, cx);
}

/// Ends the job without the hosts that hold it up. A slow reader is still waited for, and so is a
/// fetch that makes progress.
pub(super) fn handle_deadline(common: &mut Common, cx: &mut Context) {
    let job = common.job(cx);
    if job.phase.is_abandoned() {
        return;
    }
    let running = job.parts.keys().map(|part| part.position);
    let late = BTreeSet::from_iter(running.chain(common.parts.preparation.late_holders(cx)));
    let has_parts = !job.parts.is_empty();

    let is_fetching = is_fetching(common, cx);
    if is_fetching {
        announce_fetch(common, cx);
    }
    if is_fetching || late.is_empty() || common.parts.output.awaits_slow_client(cx.now) {
        common.look_again_soon(cx, JobTimer::Deadline);
        return;
    }

    if matches!(common.job(cx).phase, Phase::Overtime { .. }) {
        stop::call_off_for_time(common, cx);
    }
    let names = late.iter().map(|&host| cx.ledger.hosts.name(host));
    let message = if has_parts {
        wording::jobs::end_unconfirmed(names)
    } else {
        wording::jobs::cleanup_unconfirmed(names)
    };
    common.audience.tell_notes(cx);
    common.audience.announce(cx, EventKind::JobAbandoned, None, message);

    let fetch = fetch::result(&cx.ledger, common.id);
    common.advance(cx, Transition::DeadlinePassed { fetch });
    common.parts.output.discard(cx);
    common.due.finish = true;
}

/// Whether a deadline for the job's end should be put off, because its files are coming.
pub(super) fn is_fetching(common: &Common, cx: &Context) -> bool {
    let job = common.job(cx);
    let mut stops = job.parts.values().filter_map(|part| part.stop);
    if job.phase.is_abandoned() || stops.any(|stop| stop.signal == Signal::KILL) {
        return false;
    }
    let last_piece = common.fetch.last_piece;
    if fetch::sending_hosts(job).is_empty() {
        // The last host to send still has to clean up, and to say so.
        let wait = CONFIRMATION_WAIT + fetch::removal_time(job);
        return last_piece.is_some_and(|at| cx.now < at + wait);
    }
    let last_progress = common.liveness.last_sign.max(last_piece.unwrap_or_default());
    cx.now < last_progress + fetch::STALL_TIME || common.parts.output.is_client_behind()
}

fn announce_fetch(common: &mut Common, cx: &mut Context) {
    let hosts = fetch::sending_hosts(common.job(cx));
    if hosts.is_empty() || common.fetch.is_announced {
        return;
    }
    common.fetch.is_announced = true;
    let note = wording::jobs::still_fetching(hosts.iter().map(|&host| cx.ledger.hosts.name(host)));
    common.audience.tell(cx, Reply::Note(note));
}

/// Gives a job that has no part left its result.
fn settle_if_over(common: &Common, cx: &mut Context) {
    let job = common.job(cx);
    if job.is_over() && job.phase.result().is_none() {
        let fetch = fetch::result(&cx.ledger, common.id);
        common.advance(cx, Transition::PartsGone { fetch });
    }
}

fn mark_end(common: &Common, cx: &mut Context) {
    if common.job(cx).history.ended.is_none() {
        cx.mark(common.id, Milestone::Ended);
        cordons::review_at_end(common, cx);
    }
}

/// Takes the job out of the ledger.
fn retire(common: &mut Common, cx: &mut Context) {
    let is_news = !common.job(cx).phase.is_closed();
    let status = sum_up(common, cx);
    if is_news {
        announce_end(common, cx, status.clone());
    }
    cx.ledger.commit(Record::Ended(status.into()));
}

/// Tells the notes that are held, cancels all timers, and returns the job's last status.
fn sum_up(common: &mut Common, cx: &mut Context) -> JobStatus {
    common.audience.tell_notes(cx);
    for timer in JobTimer::ALL {
        cx.timers.cancel(common.timer(timer));
    }
    status_of(&cx.ledger, common.id)
}

fn announce_end(common: &mut Common, cx: &mut Context, status: JobStatus) {
    let id = common.id;
    cx.log_job(EventKind::JobEnded, id, wording::jobs::ended(&status));
    front_end::unseat(common, cx);
    common.emit(cx, JobEvent::Ended(status.into()));
    if cx.own_job() == Some(id) {
        cx.end_dvm(EndCause::OwnJobEnded);
    }
}
