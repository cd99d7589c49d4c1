//! Standard input that was cut off. Its pipes stay open, since a rank would take their end for the real one.
//!
//! A job that has had part of a file or pipe fails at once. Most jobs never read the terminal or the idle pipe
//! that they inherit, so such a job goes on until a rank waits for input.

use rlaunch_wire::PartId;
use rlaunch_wire::client::Cause;
use rlaunch_wire::tree::Order;

use super::Supervisor;
use crate::head::context::Context;
use crate::head::ledger::{Change, Job};

impl Supervisor {
    /// No more will come, for a reason that is worded as a clause.
    pub(super) fn lose_input(&mut self, cx: &mut Context, why: String) {
        let job = &cx.ledger.jobs[self.id];
        if job.is_input_empty {
            return self.stdin.close(cx);
        } else if job.input_loss.is_some() {
            return;
        }
        cx.ledger.change_job(self.id, Change::InputLost(why));
        let job = &cx.ledger.jobs[self.id];
        let parts = job.part_ids();
        if job.has_had_input && parts.iter().any(|&part| lacks_input(job, part)) {
            self.fail_for_lost_input(cx);
        } else {
            self.watch_for_readers(cx, &parts);
        }
    }

    /// If input was lost, has these parts' hosts tell when a rank waits for it.
    pub(super) fn watch_for_readers(&self, cx: &mut Context, parts: &[PartId]) {
        let job = &cx.ledger.jobs[self.id];
        if job.input_loss.is_some() {
            let lacking = parts.iter().copied().filter(|&part| lacks_input(job, part));
            cx.links.order_parts(&Vec::from_iter(lacking), Order::WatchStdin);
        }
    }

    pub(super) fn fail_for_lost_input(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        if let Some(why) = &job.input_loss
            && !job.is_stopping()
        {
            let message = format!("the job cannot go on, since {why}");
            self.give_up(cx, Cause::new(message));
        }
    }
}

/// Whether a rank of the part still runs, and has input that has not ended.
fn lacks_input(job: &Job, part: PartId) -> bool {
    let part = &job.parts[&part];
    part.is_owed_input && part.running().any(|rank| job.request.launch.stdin.reaches(rank))
}
