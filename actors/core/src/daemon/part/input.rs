//! A part's standard input. It waits for the last rank to start, so that none misses any.

use bytes::Bytes;
use rlaunch_wire::AttemptId;
use rlaunch_wire::stream::Segment;
use rlaunch_wire::tree::StreamId;

use crate::daemon::JobAction;
use crate::daemon::channel::Channel;
use crate::stream::{Arrival, Inbox};

#[derive(Debug)]
pub(in crate::daemon) struct PartInput {
    attempt: AttemptId,
    have_ranks_started: bool,
    stdin: Inbox,
    /// Some rank here reads standard input.
    wants_stdin: bool,
    is_stdin_closed: bool,
}

impl PartInput {
    pub fn new(attempt: AttemptId) -> Self {
        Self {
            attempt,
            have_ranks_started: false,
            stdin: Inbox::default(),
            wants_stdin: false,
            is_stdin_closed: false,
        }
    }

    pub fn expect_stdin(&mut self) {
        self.wants_stdin = true;
    }

    /// All the ranks have started.
    pub fn handle_start(&mut self, channel: &mut Channel) {
        self.have_ranks_started = true;
        if self.is_stdin_closed {
            self.close_stdin(channel);
        } else if self.wants_stdin {
            // The head sends no input until it has had this.
            channel.acknowledge(StreamId::Stdin(self.attempt), self.stdin.ack());
        }
    }

    pub fn receive_stdin(&mut self, segment: Segment<Bytes>, channel: &mut Channel) {
        if !self.have_ranks_started {
            return;
        }
        match self.stdin.accept(segment) {
            Arrival::Next(bytes) => channel.act_on_part(self.attempt, JobAction::Stdin(bytes)),
            Arrival::Probed(ack) => channel.acknowledge(StreamId::Stdin(self.attempt), ack),
            Arrival::OutOfTurn => {}
        }
    }

    /// The ranks are done with the oldest chunk that they were given.
    pub fn consume_stdin(&mut self, channel: &mut Channel) {
        self.stdin.consume();
        channel.acknowledge(StreamId::Stdin(self.attempt), self.stdin.ack());
    }

    pub fn close_stdin(&mut self, channel: &mut Channel) {
        self.is_stdin_closed = true;
        if self.have_ranks_started {
            channel.act_on_part(self.attempt, JobAction::Stdin(Bytes::new()));
        }
    }

    pub fn check_invariants(&self) {
        self.stdin.check_invariants();
    }
}
