//! What a part's ranks are given to read: standard input, or a task list's batches.
//!
//! All of it waits for the last rank to start, so that none misses any.

use std::collections::BTreeMap;

use bytes::Bytes;
use rlaunch_wire::stream::Segment;
use rlaunch_wire::tasks::Delivery;
use rlaunch_wire::tree::StreamId;
use rlaunch_wire::{AttemptId, Rank};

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
    /// The number of each runner's last batch.
    last_batches: BTreeMap<Rank, u64>,
    held_batches: Vec<Delivery>,
    are_runners_retired: bool,
}

impl PartInput {
    pub fn new(attempt: AttemptId) -> Self {
        Self {
            attempt,
            have_ranks_started: false,
            stdin: Inbox::default(),
            wants_stdin: false,
            is_stdin_closed: false,
            last_batches: BTreeMap::new(),
            held_batches: Vec::new(),
            are_runners_retired: false,
        }
    }

    pub fn expect_stdin(&mut self) {
        self.wants_stdin = true;
    }

    /// All the ranks have started.
    pub fn handle_start(&mut self, channel: &mut Channel) {
        self.have_ranks_started = true;
        for delivery in std::mem::take(&mut self.held_batches) {
            channel.act_on_part(self.attempt, JobAction::Batch(delivery));
        }
        if self.are_runners_retired {
            self.retire_runners(channel);
        }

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

    /// A front end sends each runner's last batch again to a new head.
    pub fn receive_batch(&mut self, delivery: Delivery, channel: &mut Channel) {
        let last_number = self.last_batches.entry(delivery.rank).or_default();
        if delivery.number <= *last_number || self.are_runners_retired {
            return;
        }
        *last_number = delivery.number;

        if self.have_ranks_started {
            channel.act_on_part(self.attempt, JobAction::Batch(delivery));
        } else {
            self.held_batches.push(delivery);
        }
    }

    pub fn retire_runners(&mut self, channel: &mut Channel) {
        self.are_runners_retired = true;
        if self.have_ranks_started {
            channel.act_on_part(self.attempt, JobAction::RetireRunners);
        }
    }

    pub fn check_invariants(&self) {
        self.stdin.check_invariants();
        let is_batch_late = self.have_ranks_started && !self.held_batches.is_empty();
        assert!(!is_batch_late, "invariant: a batch is held for runners that have started");
    }
}
