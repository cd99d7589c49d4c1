//! Standard input that was cut off. Its pipes stay open, since a rank would take their end for the
//! real one.
//!
//! A job that has had part of a file or pipe fails at once. Most jobs never read the terminal or
//! the idle pipe that they inherit, so such a job goes on until a rank waits for input.

use super::common::Common;
use super::parts::lacks_input;
use super::stop;
use crate::cause::{InputLoss, Reason};
use crate::head::context::Context;
use crate::head::ledger::{Change, InputChange};

/// No more input will come.
pub(super) fn lose(common: &mut Common, cx: &mut Context, loss: InputLoss) {
    let input = &common.job(cx).input;
    if input.is_empty {
        common.parts.stdin.close(cx);
        return;
    }
    if input.loss.is_some() {
        return;
    }
    common.record(cx, Change::Input(InputChange::Lost(loss)));

    let job = common.job(cx);
    let parts = job.part_ids();
    if job.input.was_given && parts.iter().any(|&part| lacks_input(job, part)) {
        fail_if_lost(common, cx);
    } else {
        common.parts.watch_for_readers(cx, &parts);
    }
}

/// For a job that needs more input.
pub(super) fn fail_if_lost(common: &mut Common, cx: &mut Context) {
    let job = common.job(cx);
    if let Some(loss) = &job.input.loss
        && !job.is_stopping()
    {
        let reason = Reason::InputLost(loss.clone());
        stop::give_up(common, cx, reason);
    }
}
