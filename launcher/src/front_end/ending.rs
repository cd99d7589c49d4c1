//! How far a job's end has come, as its front end sees it.

use std::time::{Duration, Instant};

use rlaunch_wire::client::Outcome;

/// How long a second Ctrl-C waits to hear that the ranks are dead.
const KILL_PATIENCE: Duration = Duration::from_secs(3);
/// How long the head may take to say that it has heard of a stop, before it is not waited for.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);

const HEAD_IS_SILENT: &str = "the head does not answer, so the job may run on\n\
    if its DVM is still there, `rlaunch ctl jobs` shows the job and `rlaunch ctl kill` ends it";

#[derive(Default)]
pub(super) struct Ending {
    /// Why this front end stopped the job, which outranks whatever the ranks then did.
    own_reason: Option<Outcome>,
    /// The job was told to stop, from here or from elsewhere.
    is_cancelled: bool,
    /// Set by a second Ctrl-C.
    kill_deadline: Option<Instant>,
    /// Set until the head has confirmed that it stops the job.
    head_deadline: Option<Instant>,
    /// The head's last reply.
    outcome: Option<Outcome>,
    /// All output has been written, or what is left has been given up.
    is_output_settled: bool,
}

impl Ending {
    pub fn stop_here(&mut self, reason: Outcome) {
        self.own_reason = Some(reason);
        self.is_cancelled = true;
        if self.outcome.is_none() {
            self.head_deadline = Some(Instant::now() + HEAD_PATIENCE);
        }
    }

    pub fn await_kill(&mut self) {
        self.kill_deadline.get_or_insert(Instant::now() + KILL_PATIENCE);
    }

    pub fn hear_cancelled(&mut self) {
        self.is_cancelled = true;
        self.head_deadline = None;
    }

    pub fn hear_outcome(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
        self.head_deadline = None;
    }

    /// Replaces the message of the head's outcome.
    pub fn reword(&mut self, message: String) {
        if let Some(outcome) = &mut self.outcome {
            outcome.message = Some(message);
        }
    }

    pub fn settle_output(&mut self) {
        self.is_output_settled = true;
    }

    pub fn was_stopped_here(&self) -> bool {
        self.own_reason.is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    pub fn has_outcome(&self) -> bool {
        self.outcome.is_some()
    }

    pub fn is_output_settled(&self) -> bool {
        self.is_output_settled
    }

    /// Whether there is nothing left that is worth waiting for.
    pub fn is_complete(&self) -> bool {
        let has_passed =
            |deadline: Option<Instant>| deadline.is_some_and(|at| at <= Instant::now());
        if has_passed(self.kill_deadline) || has_passed(self.head_deadline) {
            return true;
        }
        self.has_outcome() && self.is_output_settled
    }

    pub fn into_outcome(self) -> Outcome {
        let mut outcome = self.own_reason.or(self.outcome).unwrap_or_default();
        if self.head_deadline.is_some() && outcome.message.is_none() {
            outcome.message = Some(HEAD_IS_SILENT.into());
        }
        outcome
    }
}
