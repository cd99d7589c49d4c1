//! A job's output client comes, loses its line, comes back or dies.

use rlaunch_wire::client::{Call, EventKind, JobControl, JobState, Reply};
use rlaunch_wire::exit;
use rlaunch_wire::job::{JobKind, Signal};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::job::restart::rules::INPUT_IS_GONE;
use crate::head::ledger::Change;

impl Supervisor {
    pub fn has_output_client(&self) -> bool {
        self.audience.output_client().is_some()
    }

    /// Whether the job waits for its front end to call again.
    pub(super) fn is_front_end_away(&self, cx: &Context) -> bool {
        !self.has_output_client() && !cx.ledger.jobs[self.id].detached
    }

    /// Returns false for a call that the front end has given up, and that has come after its successor.
    pub fn admit_call(&mut self, call: Call) -> bool {
        self.audience.admit_call(call.number)
    }

    /// So that a detached job's log has what was said before its writer came.
    pub fn keep_for_writer(&mut self, note: Reply) {
        self.audience.keep_for_writer(note);
    }

    /// Makes this the job's output client.
    pub fn attach(&mut self, cx: &mut Context, client: ClientId) {
        self.audience.seat(cx, client);
        if cx.ledger.jobs[self.id].verdict.as_ref().is_some_and(|v| v.state == JobState::Cancelled)
        {
            cx.reply(client, Reply::Cancelled);
        }
        if cx.ledger.jobs[self.id].kind().is_task_list() {
            self.introduce_crews(cx);
        }
        self.output.rewind(cx);
        // An output writer has no input to give.
        if !cx.ledger.jobs[self.id].detached {
            self.stdin.set_source(cx, Some(client));
        }
    }

    /// A front end that has lost its place may still signal and stop the job. What it says of input and
    /// output is out of date.
    pub fn handle_control(&mut self, cx: &mut Context, client: ClientId, control: JobControl) {
        let is_signal = matches!(control, JobControl::Signal(..) | JobControl::Stop(..));
        if is_signal || self.audience.output_client() == Some(client) {
            self.control(cx, control);
        }
    }

    /// The client is known to be dead.
    pub fn handle_client_gone(&mut self, cx: &mut Context, client: ClientId) {
        if self.audience.output_client() != Some(client) {
            return;
        }
        self.unseat(cx);
        if cx.is_owner(client) && !cx.settings.standing {
            self.output.discard(cx);
        } else if cx.ledger.jobs[self.id].detached {
            self.audience.replace_writer(cx);
        } else {
            self.detach(cx);
        }
    }

    /// The client's line has ended, but it may be alive.
    pub fn await_return_of(&mut self, cx: &mut Context, client: ClientId) {
        if self.audience.output_client() == Some(client) {
            self.unseat(cx);
            self.audience.await_output_client(cx);
        }
    }

    pub(super) fn stop_awaiting_output_client(&mut self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        // After Ctrl-Z, a front end cannot call before its user types `fg`.
        if job.is_suspended && !job.detached && !job.is_ending {
            self.audience.await_output_client(cx);
        } else {
            self.detach(cx);
        }
    }

    pub(super) fn unseat(&mut self, cx: &mut Context) {
        self.audience.unseat();
        self.stdin.set_source(cx, None);
    }

    /// The job goes on without the output client that it had, unless it is of no use without.
    fn detach(&mut self, cx: &mut Context) {
        let id = self.id;
        if cx.ledger.jobs[id].kind() != JobKind::Ranks {
            self.output.discard(cx);
            return self.cancel(cx, Signal::KILL, exit::FAILED, "its front end is gone".into());
        } else if !cx.ledger.jobs[id].detached {
            cx.ledger.change_job(id, Change::Detached);
            let message = "its front end is gone, so its output goes to files from here on";
            cx.log_job(EventKind::JobDetached, id, message);
            self.lose_input(cx, INPUT_IS_GONE.into());
            self.due.restart = true;
            // Nobody is left to type `fg`.
            if cx.ledger.jobs[id].is_suspended {
                self.signal(cx, Signal::CONT, Some(0));
            }
        }
        self.audience.start_writer(cx);
    }
}
