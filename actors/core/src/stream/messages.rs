//! A stream of messages of any size.
//!
//! A small message takes the control lane. A job's data takes the bulk lane, and so do the fragments
//! of a large message. One lane can overtake the other, so the receiver holds back what comes early.
//! A message therefore waits for the earlier ones of its own stream, and a small one for nothing else.

use std::collections::{BTreeMap, VecDeque};

use rlaunch_wire::frame;
use rlaunch_wire::stream::{Ack, Fragment, Lane, Parcel, Segment, StreamMessage};

use super::WINDOW_FRAGMENTS;
use super::fragments::{Joiner, Splitter};
use super::sequence::{Inbox, Outbox};

/// After this much data the receiver acknowledges without waiting for a probe, so that the sender
/// does not keep a whole tick's worth. It is half of what a pipe holds.
const ACKNOWLEDGE_BYTES: usize = 32 << 10;

/// The sending end. Each method that takes `&mut self` returns the segments to send now.
#[derive(Debug)]
pub(crate) struct MessageSender<M> {
    outbox: Outbox<Parcel<M>>,
    splitter: Splitter,
    /// What waits for room in the window, in order.
    unsent: VecDeque<Parcel<M>>,
    /// The numbers of the fragments that are on their way.
    window: VecDeque<u64>,
}

impl<M> Default for MessageSender<M> {
    fn default() -> Self {
        Self {
            outbox: Outbox::default(),
            splitter: Splitter::default(),
            unsent: VecDeque::new(),
            window: VecDeque::new(),
        }
    }
}

impl<M: StreamMessage> MessageSender<M> {
    pub fn push(&mut self, message: M) -> Vec<Segment<Parcel<M>>> {
        let travels_whole =
            message.data_bytes().is_some() || frame::size(&message) <= Fragment::MAX_BYTES;
        if travels_whole {
            self.unsent.push_back(Parcel::Whole(message));
        } else {
            let fragments = self.splitter.split(frame::to_bytes(&message).into());
            self.unsent.extend(fragments.into_iter().map(Parcel::Fragment));
        }
        self.fill_window()
    }

    pub fn handle_ack(&mut self, ack: Ack) -> Vec<Segment<Parcel<M>>> {
        let mut segments = self.outbox.handle_ack(ack);
        self.window.retain(|&number| number >= self.outbox.received());
        segments.extend(self.fill_window());
        segments
    }

    /// For each tick, and for a new path.
    pub fn follow_up(&mut self, is_rerouted: bool) -> Vec<Segment<Parcel<M>>> {
        let mut segments = self.outbox.follow_up(is_rerouted);
        let mut lanes = self.outbox.unreceived().map(Parcel::lane);
        if let Some(Segment::Probe(probe)) = segments.last_mut()
            && let Some(first_lane) = lanes.next()
        {
            // A probe may overtake the other lane's parcels. If those were then taken for lost, each
            // resend would lengthen the queue that they wait in.
            let followers = lanes.take_while(|&lane| lane == first_lane).count();
            probe.kept.end = self.outbox.received() + 1 + followers as u64;
            probe.follows_bulk = first_lane == Lane::Bulk;
        }
        segments
    }

    /// Whether every message has been consumed.
    pub fn is_idle(&self) -> bool {
        self.outbox.is_empty() && self.unsent.is_empty()
    }

    /// Whether some message waits for room in the window.
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// What it keeps for a resend: each parcel's own size, and the job's data in it.
    pub fn kept_bytes(&self) -> usize {
        self.outbox.kept_bytes()
    }

    pub fn check_invariants(&self) {
        self.outbox.check_invariants();
        assert!(self.window.len() as u64 <= WINDOW_FRAGMENTS, "invariant: a window is overfull");
        let waits_in_vain = !self.unsent.is_empty() && self.has_room();
        assert!(!waits_in_vain, "invariant: a message waits although its window has room");
    }

    fn has_room(&self) -> bool {
        (self.window.len() as u64) < WINDOW_FRAGMENTS
    }

    fn fill_window(&mut self) -> Vec<Segment<Parcel<M>>> {
        let mut segments = Vec::new();
        while self.has_room()
            && let Some(parcel) = self.unsent.pop_front()
        {
            let number = self.outbox.push(parcel.clone(), data_bytes(&parcel));
            if matches!(parcel, Parcel::Fragment(_)) {
                self.window.push_back(number);
            }
            segments.push(Segment::Item { number, item: parcel });
        }
        segments
    }
}

/// The receiving end.
#[derive(Debug)]
pub(crate) struct MessageReceiver<M> {
    inbox: Inbox,
    /// The parcels that have come before their turn, by number.
    early: BTreeMap<u64, Parcel<M>>,
    joiner: Joiner,
    /// How much data has come since the last acknowledgement.
    unacknowledged_bytes: usize,
}

/// What one segment has brought about.
pub(crate) struct Receipt<M> {
    /// The messages that are now whole and in turn. They count as consumed.
    pub messages: Vec<M>,
    /// `None` if the sender can wait until its next probe.
    pub ack: Option<Ack>,
}

impl<M> Default for MessageReceiver<M> {
    fn default() -> Self {
        Self {
            inbox: Inbox::default(),
            early: BTreeMap::new(),
            joiner: Joiner::default(),
            unacknowledged_bytes: 0,
        }
    }
}

impl<M: StreamMessage> MessageReceiver<M> {
    pub fn accept(&mut self, segment: Segment<Parcel<M>>) -> Receipt<M> {
        let mut receipt = Receipt { messages: Vec::new(), ack: None };
        match segment {
            Segment::Item { number, item } if number == self.inbox.received() => {
                self.unpack(item, &mut receipt);
                self.unpack_early_parcels(&mut receipt);
            }
            Segment::Item { number, item } if number > self.inbox.received() => {
                self.early.insert(number, item);
            }
            // A duplicate.
            Segment::Item { .. } => {}
            Segment::Probe(probe) => {
                self.inbox.consume_up_to(probe.kept.start);
                self.early.retain(|&number, _| number >= probe.kept.start);
                self.unpack_early_parcels(&mut receipt);
                receipt.ack = Some(self.inbox.answer(&probe));
            }
        }

        if receipt.ack.is_none() && self.unacknowledged_bytes >= ACKNOWLEDGE_BYTES {
            receipt.ack = Some(self.ack());
        }
        if receipt.ack.is_some() {
            self.unacknowledged_bytes = 0;
        }
        receipt
    }

    pub fn ack(&self) -> Ack {
        self.inbox.ack()
    }

    /// Whether it waits for an earlier parcel than some that have come.
    pub fn is_held_up(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn check_invariants(&self) {
        self.inbox.check_invariants();
        let are_all_early = self.early.keys().all(|&number| number > self.inbox.received());
        assert!(are_all_early, "invariant: a parcel is held although its turn has come");
    }

    fn unpack_early_parcels(&mut self, receipt: &mut Receipt<M>) {
        while let Some(parcel) = self.early.remove(&self.inbox.received()) {
            self.unpack(parcel, receipt);
        }
    }

    /// For the parcel whose turn it is.
    fn unpack(&mut self, parcel: Parcel<M>, receipt: &mut Receipt<M>) {
        self.inbox.count_arrival();
        self.unacknowledged_bytes += data_bytes(&parcel);
        match parcel {
            Parcel::Whole(message) => receipt.messages.push(message),
            Parcel::Fragment(fragment) => {
                // The sender's window waits for the acknowledgement of even a short fragment.
                self.unacknowledged_bytes += ACKNOWLEDGE_BYTES;
                // Fragments are consumed only together, so the sender keeps them all for a new head.
                let Some(bytes) = self.joiner.join(fragment) else { return };
                if let Ok(message) = frame::from_bytes(&bytes) {
                    receipt.messages.push(message);
                }
            }
        }
        self.inbox.consume_up_to(self.inbox.received());
    }
}

fn data_bytes<M: StreamMessage>(parcel: &Parcel<M>) -> usize {
    match parcel {
        Parcel::Whole(message) => message.data_bytes().unwrap_or(0),
        Parcel::Fragment(_) => 0,
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Letter {
        number: usize,
        is_data: bool,
        padding: Bytes,
    }

    impl StreamMessage for Letter {
        fn data_bytes(&self) -> Option<usize> {
            self.is_data.then_some(self.padding.len())
        }
    }

    /// A sender and a receiver, with a link between them that moves only when it is told to.
    #[derive(Default)]
    struct Pair {
        sender: MessageSender<Letter>,
        receiver: MessageReceiver<Letter>,
        control: VecDeque<Segment<Parcel<Letter>>>,
        bulk: VecDeque<Segment<Parcel<Letter>>>,
        sent: usize,
        delivered: Vec<usize>,
    }

    impl Pair {
        fn send(&mut self, is_data: bool, bytes: usize) {
            let letter = Letter { number: self.sent, is_data, padding: vec![0; bytes].into() };
            self.sent += 1;
            let segments = self.sender.push(letter);
            self.enqueue(segments);
        }

        fn follow_up(&mut self, is_rerouted: bool) {
            let segments = self.sender.follow_up(is_rerouted);
            self.enqueue(segments);
        }

        fn enqueue(&mut self, segments: Vec<Segment<Parcel<Letter>>>) {
            for segment in segments {
                if segment.lane() == Lane::Bulk {
                    self.bulk.push_back(segment);
                } else {
                    assert!(frame::size(&segment) < 100, "the control lane has a large message");
                    self.control.push_back(segment);
                }
            }
        }

        fn carry_one(&mut self, lane: Lane) {
            let queue = if lane == Lane::Bulk { &mut self.bulk } else { &mut self.control };
            let Some(segment) = queue.pop_front() else { return };
            let receipt = self.receiver.accept(segment);
            self.delivered.extend(receipt.messages.iter().map(|letter| letter.number));
            if let Some(ack) = receipt.ack {
                let segments = self.sender.handle_ack(ack);
                self.enqueue(segments);
            }
            self.sender.check_invariants();
            self.receiver.check_invariants();
        }

        fn settle(&mut self) {
            self.follow_up(false);
            while !self.control.is_empty() || !self.bulk.is_empty() {
                self.carry_one(Lane::Control);
                self.carry_one(Lane::Bulk);
            }
        }
    }

    #[test]
    fn messages_arrive_once_and_in_order_whatever_the_two_lanes_do() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut pair = Pair::default();
            for _ in 0..150 {
                match rng.u8(..16) {
                    0..3 => pair.send(false, 10),
                    3..5 => pair.send(true, rng.usize(..2 * Fragment::MAX_BYTES)),
                    5 => pair.send(false, rng.usize(1..8) * Fragment::MAX_BYTES),
                    6 => pair.control.clear(),
                    7 => pair.bulk.clear(),
                    8 => pair.follow_up(rng.bool()),
                    9..12 => pair.carry_one(Lane::Control),
                    _ => pair.carry_one(Lane::Bulk),
                }
            }
            for _ in 0..3 {
                pair.settle();
            }
            assert!(pair.delivered.into_iter().eq(0..pair.sent), "seed {seed}");
            assert!(pair.sender.is_idle(), "seed {seed}");
        }
    }

    #[test]
    fn a_message_that_overtakes_data_needs_no_resend() {
        let mut pair = Pair::default();
        pair.send(true, 10);
        pair.send(false, 10);
        pair.follow_up(false);
        pair.carry_one(Lane::Control);
        assert!(pair.delivered.is_empty() && pair.control.is_empty());

        pair.carry_one(Lane::Bulk);
        pair.carry_one(Lane::Bulk);
        assert_eq!(pair.delivered, [0, 1]);
        assert!(pair.sender.is_idle() && pair.bulk.is_empty());
    }

    #[test]
    fn data_that_overtakes_a_message_needs_no_resend() {
        let mut pair = Pair::default();
        pair.send(false, 10);
        pair.send(true, 10);
        pair.follow_up(false);
        while !pair.bulk.is_empty() {
            pair.carry_one(Lane::Bulk);
        }
        assert!(pair.delivered.is_empty());

        pair.carry_one(Lane::Control);
        pair.carry_one(Lane::Control);
        assert_eq!(pair.delivered, [0, 1]);
        assert!(pair.sender.is_idle() && pair.control.is_empty() && pair.bulk.is_empty());
    }

    #[test]
    fn a_new_receiver_gets_all_of_a_message_that_the_last_had_begun() {
        let mut pair = Pair::default();
        pair.send(false, 10);
        pair.send(false, 40 * Fragment::MAX_BYTES);
        pair.carry_one(Lane::Control);
        for _ in 0..20 {
            pair.carry_one(Lane::Bulk);
        }

        pair.receiver = MessageReceiver::default();
        pair.settle();
        assert_eq!(pair.delivered, [0, 1]);
    }
}
