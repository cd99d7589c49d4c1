//! The sending end of a part's output. Its window is what holds a fast writer back.

use std::collections::BTreeMap;

use rlaunch_wire::job::JobSpec;
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::tree::{JobReport, Upward};
use rlaunch_wire::{AttemptId, Rank};

use crate::daemon::JobAction;
use crate::daemon::channel::Channel;
use crate::stream::Outbox;

#[derive(Debug)]
pub(in crate::daemon) struct PartOutput {
    attempt: AttemptId,
    outbox: Outbox<OutputItem>,
    window_bytes: usize,
    /// `Some` while the window is full, and the ranks are throttled.
    stall: Option<Stall>,
    /// After how many items each rank's output ends, until the head has been told that it was read.
    rank_ends: BTreeMap<Rank, u64>,
    /// The job fetches files, which follow the ranks' output.
    has_files: bool,
    /// The head has said that nobody takes the output, so the files are not stored either.
    are_files_discarded: bool,
}

/// A fast writer's window fills and empties all the time, which holds nobody up for long. So a
/// stall counts only when it is seen for the second time.
#[derive(Debug, Default)]
struct Stall {
    was_seen_at_pulse: bool,
    was_seen_at_tick: bool,
}

impl PartOutput {
    pub fn new(spec: &JobSpec) -> Self {
        Self {
            attempt: spec.id,
            outbox: Outbox::default(),
            window_bytes: spec.output_window_bytes as usize,
            stall: None,
            rank_ends: BTreeMap::new(),
            has_files: spec.launch.needs.fetches(),
            are_files_discarded: false,
        }
    }

    pub fn kept_bytes(&self) -> usize {
        self.outbox.kept_bytes()
    }

    pub fn items_sent(&self) -> u64 {
        self.outbox.sent()
    }

    pub fn items_read(&self) -> u64 {
        self.outbox.consumed()
    }

    pub fn is_all_read(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn are_files_discarded(&self) -> bool {
        self.are_files_discarded
    }

    pub fn send(&mut self, item: OutputItem, channel: &mut Channel) {
        let number = self.outbox.push(item.clone(), item.payload_bytes());
        self.send_segments([Segment::Item { number, item }], channel);
        self.update_throttle(channel);
    }

    pub fn handle_ack(&mut self, ack: Ack, channel: &mut Channel) {
        if ack == Ack::ALL && self.has_files {
            self.are_files_discarded = true;
            channel.act_on_part(self.attempt, JobAction::GiveUpFetch);
        }
        let lost = self.outbox.handle_ack(ack);
        self.send_segments(lost, channel);
        self.update_throttle(channel);
    }

    /// For when nobody is left to read it, and ranks must not wait in a write.
    pub fn discard_if_full(&mut self, channel: &mut Channel) {
        if self.stall.is_some() {
            self.handle_ack(Ack::ALL, channel);
        }
    }

    pub fn follow_up(&mut self, is_rerouted: bool, channel: &mut Channel) {
        let segments = self.outbox.follow_up(is_rerouted);
        self.send_segments(segments, channel);
    }

    /// The rank will print no more. The head is to hear when all that it has printed is read.
    pub fn note_end_of(&mut self, rank: Rank) {
        self.rank_ends.insert(rank, self.items_sent());
    }

    pub fn report_delivered_ranks(&mut self, channel: &mut Channel) {
        let read = self.items_read();
        for (rank, _) in self.rank_ends.extract_if(.., |_, end| *end <= read) {
            channel.report_job(self.attempt, JobReport::OutputDelivered(rank));
        }
    }

    /// Call it once for each tick.
    pub fn has_stalled_since_last_tick(&mut self) -> bool {
        let Some(stall) = &mut self.stall else { return false };
        std::mem::replace(&mut stall.was_seen_at_tick, true)
    }

    /// Call it once for each pulse.
    pub fn has_stalled_since_last_pulse(&mut self) -> bool {
        let Some(stall) = &mut self.stall else { return false };
        std::mem::replace(&mut stall.was_seen_at_pulse, true)
    }

    pub fn check_invariants(&self) {
        self.outbox.check_invariants();
        let is_throttle_right = self.is_full() == self.stall.is_some();
        assert!(is_throttle_right, "invariant: the throttle does not follow the window");
        let are_ends_ahead = self.rank_ends.values().all(|&end| self.items_read() < end);
        assert!(are_ends_ahead, "invariant: a rank's output was read and not reported");
    }

    fn is_full(&self) -> bool {
        self.outbox.kept_bytes() >= self.window_bytes
    }

    fn update_throttle(&mut self, channel: &mut Channel) {
        let is_full = self.is_full();
        if is_full != self.stall.is_some() {
            self.stall = is_full.then(Stall::default);
            channel.act_on_part(self.attempt, JobAction::Throttle(is_full));
        }
    }

    fn send_segments(
        &self,
        segments: impl IntoIterator<Item = Segment<OutputItem>>,
        channel: &mut Channel,
    ) {
        channel
            .send_segments(segments, |segment| Upward::Output { attempt: self.attempt, segment });
    }
}
