//! A job's output client comes, loses its line, comes back or dies.

use rlaunch_wire::client::{EventKind, JobState, Reply};
use rlaunch_wire::job::Signal;

use super::common::Common;
use super::work::Work;
use super::{control, input, stop};
use crate::cause::{InputLoss, Reason};
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::ledger::{Change, OutputChange, Sender};
use crate::wording;

/// Makes this the job's output client.
pub(super) fn attach(common: &mut Common, work: &mut dyn Work, cx: &mut Context, client: ClientId) {
    common.audience.seat(cx, client);
    let verdict = common.job(cx).phase.verdict();
    if verdict.is_some_and(|verdict| verdict.state() == JobState::Cancelled) {
        cx.reply(client, Reply::Cancelled);
    }
    work.greet_output_client(common, cx);
    common.parts.output.rewind(cx);
    // An output writer has no input to give.
    if !common.job(cx).output.is_detached {
        common.parts.stdin.set_source(cx, Some(client));
    }
}

/// Whether the job waits for its front end to call again.
pub(super) fn is_away(common: &Common, cx: &Context) -> bool {
    common.audience.output_client().is_none() && !common.job(cx).output.is_detached
}

/// The client is known to be dead.
pub(super) fn handle_death(common: &mut Common, cx: &mut Context, client: ClientId) {
    if common.audience.output_client() != Some(client) {
        return;
    }
    unseat(common, cx);
    if cx.is_owner(client) && !cx.settings.mode.is_standing() {
        common.parts.output.discard(cx);
    } else if common.job(cx).output.is_detached {
        common.audience.replace_writer(cx);
    } else {
        go_on_without(common, cx);
    }
}

/// The client's line has ended, but it may be alive.
pub(super) fn await_return(common: &mut Common, cx: &mut Context, client: ClientId) {
    if common.audience.output_client() == Some(client) {
        unseat(common, cx);
        common.audience.await_output_client(cx);
    }
}

/// No output client has come in time.
pub(super) fn stop_waiting(common: &mut Common, cx: &mut Context) {
    let job = common.job(cx);
    // After Ctrl-Z, a front end cannot call before its user types `fg`.
    if job.signals.is_suspended && !job.output.is_detached && !job.phase.was_stopped() {
        common.audience.await_output_client(cx);
    } else {
        go_on_without(common, cx);
    }
}

pub(super) fn unseat(common: &mut Common, cx: &mut Context) {
    common.audience.unseat();
    common.parts.stdin.set_source(cx, None);
}

/// The job goes on without the output client that it had, unless it is of no use without.
fn go_on_without(common: &mut Common, cx: &mut Context) {
    let job = common.job(cx);
    if job.kind().is_task_list() {
        end_list(common, cx);
        return;
    }
    if !job.kind().can_detach() {
        common.parts.output.discard(cx);
        stop::call_off(common, cx, Signal::KILL, Reason::FrontEndGone);
        return;
    }
    if !job.output.is_detached {
        detach(common, cx);
    }
    common.audience.start_writer(cx);
}

/// Only its front end knows a list's tasks. If the list was detached, nobody is there to hear of its
/// end, so an output writer records that.
fn end_list(common: &mut Common, cx: &mut Context) {
    common.parts.output.discard(cx);
    let job = common.job(cx);
    let is_detached = job.request.detached;
    let has_result = job.phase.result().is_some();
    if is_detached && !job.output.is_detached {
        common.record(cx, Change::Output(OutputChange::Detached));
    }
    if is_detached && has_result {
        common.due.finish = true;
    } else {
        stop::call_off(common, cx, Signal::KILL, Reason::ListLost);
    }
}

fn detach(common: &mut Common, cx: &mut Context) {
    common.record(cx, Change::Output(OutputChange::Detached));
    cx.log_job(EventKind::JobDetached, common.id, wording::jobs::DETACHED);
    input::lose(common, cx, InputLoss::FrontEndGone);
    // A restart that needs the input again is now hopeless.
    common.due.restart = true;
    // Nobody is left to type `fg`.
    if common.job(cx).signals.is_suspended {
        control::send_signal(common, cx, Signal::CONT, Sender::Head);
    }
}
