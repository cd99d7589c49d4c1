//! What a job's clients do to it: take its output, feed it, signal it and change it.

use rlaunch_wire::Peer;
use rlaunch_wire::client::{Bookmark, EventKind, JobControl, Outcome, Setting};
use rlaunch_wire::job::Signal;
use rlaunch_wire::tree::Order;

use super::common::Common;
use super::work::Work;
use super::{input, stop};
use crate::cause::{InputLoss, Reason};
use crate::head::context::Context;
use crate::head::ledger::{Change, OutputChange, Sender};
use crate::wording;

pub(super) fn handle(
    common: &mut Common,
    work: &mut dyn Work,
    cx: &mut Context,
    control: JobControl,
) {
    match control {
        JobControl::Signal { number, signal } => {
            let sender = Sender::FrontEnd { number };
            if !common.job(cx).signals.has_had(sender) {
                send_signal(common, cx, signal, sender);
            }
        }
        JobControl::Stop { signal, outcome: Outcome { exit_code, message } } => {
            let reason = match message {
                Some(message) => Reason::FrontEndFailed { exit_code, message },
                None => Reason::Interrupted { signal, exit_code },
            };
            stop::call_off(common, cx, signal, reason);
        }
        JobControl::Resize(size) => {
            common.parts.order_all(cx, |attempt| Order::Resize { attempt, size });
        }

        JobControl::Stdin(chunk) => common.parts.stdin.send(cx, common.id, chunk),
        JobControl::StdinLost(why) => input::lose(common, cx, InputLoss::Unreadable(why)),

        JobControl::OutputReceived(part) => common.parts.output.handle_receipt(cx, part),
        JobControl::OutputWritten(counts) => common.parts.output.handle_written(cx, counts),
        JobControl::OutputSaved(news) => save_output(common, cx, news),
        JobControl::DiscardOutput => common.parts.output.discard(cx),
        JobControl::FilesReady(directory) => {
            common.record(cx, Change::Output(OutputChange::FilesMade(directory)));
            common.audience.tell_status(cx);
        }
        JobControl::Recorded => {
            common.audience.set_recorded();
            common.due.finish = true;
        }

        control => work.handle_control(common, cx, control),
    }
}

/// For `rlaunch ctl set`.
pub(super) fn set(common: &Common, cx: &mut Context, settings: &[Setting]) {
    let mut recovery = common.job(cx).recovery;
    for &setting in settings {
        match setting {
            Setting::OnFailure(policy) => recovery.on_failure = policy,
            Setting::MaxRestarts(budget) => recovery.max_restarts = budget,
        }
    }
    common.record(cx, Change::PolicyChanged(recovery));

    let message = wording::jobs::policy_changed(recovery.on_failure, recovery.max_restarts);
    cx.log_job(EventKind::JobChanged, common.id, message);
}

/// For `rlaunch ctl signal`. Fails with what its user is to be told.
pub(super) fn signal_for_ctl(
    common: &mut Common,
    cx: &mut Context,
    signal: Signal,
    ticket: u64,
) -> Result<(), String> {
    let job = common.job(cx);
    let sender = Sender::Ctl { ticket };
    if job.signals.has_had(sender) {
        return Ok(());
    }
    if signal != Signal::CONT && !job.parts.is_any_busy() {
        return Err(if job.kind().is_task_list() {
            wording::jobs::no_task_to_signal(common.id)
        } else {
            wording::jobs::no_rank_to_signal(common.id)
        });
    }
    cx.log_job(EventKind::JobChanged, common.id, wording::jobs::signalled(signal));
    send_signal(common, cx, signal, sender);
    Ok(())
}

pub(super) fn send_signal(common: &mut Common, cx: &mut Context, signal: Signal, sender: Sender) {
    common.record(cx, Change::Signalled { signal, sender });
    // Restarts wait while the job is suspended, and that time is no silence.
    if matches!(signal, Signal::STOP | Signal::CONT) {
        common.due.restart = true;
        common.liveness.last_sign = cx.now;
    }
    let number = common.job(cx).signals.count();
    common.parts.order_all(cx, |attempt| Order::Signal { attempt, number, signal });
}

/// The hosts drop their output only once the next leader is sure to know where it has gone.
fn save_output(common: &mut Common, cx: &mut Context, news: Bookmark) {
    let counts = news.chunks.clone();
    let has_moved = news.token != common.job(cx).output.bookmark.token;
    let host = cx.peer_name(Peer::Head).to_owned();
    common.record(cx, Change::Output(OutputChange::Saved { news, host }));
    common.parts.output.handle_written(cx, counts);

    if has_moved && let [.., (old_host, old), (host, new)] = &common.job(cx).output.places[..] {
        let message = wording::jobs::output_moved(common.id, (old_host, old), (host, new));
        common.audience.announce(cx, EventKind::OutputMoved, None, message);
    }
}
