//! Passes a client's question on to a task list's front end, and waits a little for the answer.
//!
//! A question is in no ledger. Its client asks a new head again, with the same ticket.

use std::time::Duration;

use rlaunch_wire::client::{Outcome, Reply};
use rlaunch_wire::tasks::ListQuestion;
use rlaunch_wire::{JobId, exit};

use super::causes::{Refusal, refuse};
use super::pending::{Progress, Topic};
use crate::Time;
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::timer::HeadTimer;
use crate::wording::requests;

/// Room for a front end that syncs a disk, or that has yet to find a new head.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct OpenQuestion {
    pub job: JobId,
    pub ticket: u64,
    question: ListQuestion,
    deadline: Time,
}

impl OpenQuestion {
    pub fn new(
        cx: &mut Context,
        client: ClientId,
        job: JobId,
        ticket: u64,
        question: ListQuestion,
    ) -> Self {
        let deadline = cx.now + ANSWER_WAIT;
        cx.timers.set(HeadTimer::ListQuestion(client), deadline);
        Self { job, ticket, question, deadline }
    }

    pub fn put_to(&self, cx: &mut Context, front_end: ClientId) {
        cx.reply(front_end, Reply::ListQuestion { ticket: self.ticket, question: self.question });
    }

    /// Looks whether an answer can still come.
    pub fn advance(&self, cx: &Context) -> Progress {
        if cx.ledger.jobs.open(self.job).is_none() {
            return Progress::Done(refuse(Refusal::JobHasEnded(self.job)));
        }
        if cx.now < self.deadline {
            return Progress::Awaits(Topic::Job(self.job));
        }
        let message = requests::list_is_silent(self.job, self.question, ANSWER_WAIT);
        Progress::Done(Outcome::failure(exit::FAILED, message))
    }
}
