//! How whatever works for a job tells the daemon's state machine what has happened.

use actix::Recipient;
use rlaunch_core::daemon::{DaemonInput, JobInput};
use rlaunch_wire::job::StartError;
use rlaunch_wire::{AttemptId, exit};

use crate::driver::Feed;

#[derive(Clone)]
pub(super) struct Reporter {
    pub id: AttemptId,
    pub daemon: Recipient<Feed<DaemonInput>>,
}

impl Reporter {
    pub fn tell(&self, input: JobInput) {
        self.daemon.do_send(Feed(DaemonInput::Job(self.id, input)));
    }

    /// Reports that this host is unfit for the job. Returns the error with which its ranks fail.
    pub fn unfit(&self, reason: String) -> StartError {
        self.tell(JobInput::Unfit(reason.clone()));
        StartError::lasting(exit::FAILED, reason)
    }

    /// Returns when the daemon has acted on the input.
    pub async fn tell_and_wait(&self, input: JobInput) {
        let _ = self.daemon.send(Feed(DaemonInput::Job(self.id, input))).await;
    }
}
