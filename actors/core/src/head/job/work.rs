//! All that differs between a job of ranks and a task list.

use std::fmt::Debug;
use std::time::Duration;

use rlaunch_wire::client::JobControl;
use rlaunch_wire::tree::{JobReport, RankExit};
use rlaunch_wire::{PartId, Position};

use super::common::Common;
use super::incident::Incident;
use crate::Time;
use crate::head::context::Context;
use crate::head::events::PmiEvent;
use crate::head::ledger::Job;
use crate::head::scheduler::Usage;
use crate::head::timer::JobTimer;

/// One kind of work. A job's supervisor picks its kind once, and from then on only calls this.
///
/// The methods that have a body are about events that only one kind cares for.
pub(super) trait Work: Debug {
    /// The job has left the queue.
    fn start(&mut self, common: &mut Common, cx: &mut Context);

    /// The part's host lacks what the job needs, for this reason.
    fn handle_unfit(&mut self, common: &mut Common, cx: &mut Context, part: PartId, reason: String);

    /// A part's host is lost. The part is still in the ledger, and ends next.
    fn handle_host_loss(&mut self, common: &mut Common, cx: &mut Context, incident: Incident);

    /// Decides what follows from a failure, and carries that out.
    fn handle_incident(&mut self, common: &mut Common, cx: &mut Context, incident: Incident);

    /// The part has left the ledger.
    fn handle_part_end(&mut self, common: &mut Common, cx: &mut Context, part: PartId);

    /// Whether the job would take more hosts if there were any.
    fn is_short_of_hosts(&self, job: &Job) -> bool;

    /// How long after hosts or slots have become free [`Self::grow`] should be called.
    fn growth_delay(&self, job: &Job, now: Time) -> Duration;

    fn grow(&mut self, common: &mut Common, cx: &mut Context, usage: &Usage);

    /// Starts whatever can start again. Returns what the rest waits for, if that is room.
    fn restart(&mut self, _: &mut Common, _: &mut Context, _: &Usage) -> Option<RoomWait> {
        None
    }

    /// A rank has exited, and the ledger knows that.
    fn handle_exit(&mut self, _: &mut Common, _: &mut Context, _: PartId, _: RankExit) {}

    /// The part is about to leave the ledger.
    fn handle_part_leaving(&mut self, _: &mut Common, _: &Context, _: PartId) {}

    /// A new head has taken the job over.
    fn resume(&mut self, _: &mut Common, _: &mut Context) {}

    /// The job is about to finish or to time out, so no decision may be put off any longer.
    fn decide_now(&mut self, _: &mut Common, _: &mut Context) {}

    /// The job has a new output client.
    fn greet_output_client(&mut self, _: &mut Common, _: &mut Context) {}

    /// The state of the part's host may have changed, or a new head has given the part its orders.
    fn review_part(&mut self, _: &Common, _: &mut Context, _: PartId) {}

    /// The host is lost, be there a part of the job on it or not.
    fn forget_host(&mut self, _: Position) {}

    /// For the reports that [`super::reports`] passes on.
    fn handle_report(&mut self, _: &mut Common, _: &mut Context, _: PartId, _: JobReport) {}

    /// For the controls that [`super::control`] passes on.
    fn handle_control(&mut self, _: &mut Common, _: &mut Context, _: JobControl) {}

    /// For the timers that the work has set for itself.
    fn handle_timer(&mut self, _: &mut Common, _: &mut Context, _: JobTimer) {}

    fn handle_pmi_event(&mut self, _: &mut Common, _: &mut Context, _: &PmiEvent) {}
}

/// What a restart that has no room waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RoomWait {
    /// There would be room if other jobs made way.
    ForOtherJobs,
    ForHosts,
}
