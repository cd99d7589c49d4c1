//! The two ends of a stream.
//!
//! Each transport repairs packet loss, so items only go missing when a link is replaced. The sender then
//! resends at once if it hears of that. In case it does not, it also probes at every tick. A
//! probe travels behind the items, which lets the receiver tell missing items from slow ones.
//!
//! Either end may be a head that has replaced another. A probe says where the sender's items
//! begin, so a receiver skips whatever its predecessor consumed, or the sender's never sent.

use std::collections::VecDeque;
use std::ops::Range;

use rlaunch_wire::stream::{Ack, Probe, Segment};

/// The sending end. It keeps each item until the item's final reader has consumed it.
#[derive(Debug)]
pub(crate) struct Outbox<T> {
    /// The items from number `consumed` on.
    kept: VecDeque<Kept<T>>,
    kept_bytes: usize,
    consumed: u64,
    received: u64,
    resends: Resends,
}

#[derive(Debug)]
struct Kept<T> {
    item: T,
    bytes: usize,
}

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        Self::starting_at(0)
    }
}

impl<T> Outbox<T> {
    pub fn starting_at(number: u64) -> Self {
        Self {
            kept: VecDeque::new(),
            kept_bytes: 0,
            consumed: number,
            received: number,
            resends: Resends::default(),
        }
    }

    /// Returns the item's number. `payload_bytes` is the memory that it holds besides its own size.
    pub fn push(&mut self, item: T, payload_bytes: usize) -> u64 {
        let number = self.sent();
        // Counting an item's own size bounds a flood of tiny ones too.
        let bytes = payload_bytes + size_of::<T>();
        self.kept.push_back(Kept { item, bytes });
        self.kept_bytes += bytes;
        number
    }

    pub fn sent(&self) -> u64 {
        self.consumed + self.kept.len() as u64
    }

    pub fn consumed(&self) -> u64 {
        self.consumed
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// The items that the receiver is not known to have.
    pub fn unreceived(&self) -> impl Iterator<Item = &T> {
        let first = (self.received - self.consumed) as usize;
        self.kept.range(first..).map(|kept| &kept.item)
    }

    pub fn check_invariants(&self) {
        let is_in_order = self.consumed <= self.received && self.received <= self.sent();
        assert!(is_in_order, "invariant: an outbox's counts are out of order");
        let kept_bytes: usize = self.kept.iter().map(|kept| kept.bytes).sum();
        assert_eq!(self.kept_bytes, kept_bytes, "invariant: an outbox has miscounted its bytes");
    }
}

impl<T: Clone> Outbox<T> {
    /// Returns what must be sent again.
    pub fn handle_ack(&mut self, ack: Ack) -> Vec<Segment<T>> {
        let must_resend = self.resends.begin_if_lost(ack);
        // A new receiver lacks what the old one had but never passed on.
        let surely_received = if must_resend { self.consumed } else { self.received };
        self.received = surely_received.max(ack.received).min(self.sent());

        while self.consumed < ack.consumed.min(self.received)
            && let Some(kept) = self.kept.pop_front()
        {
            self.kept_bytes -= kept.bytes;
            self.consumed += 1;
        }

        if must_resend { self.resend() } else { Vec::new() }
    }

    /// What to send at a tick, or on a new path, where acknowledgements may have been lost too.
    pub fn follow_up(&mut self, is_rerouted: bool) -> Vec<Segment<T>> {
        let mut segments = Vec::new();
        if is_rerouted {
            self.resends.begin();
            segments = self.resend();
        }

        // A new receiver must learn where to begin, even if there is nothing to send yet.
        let may_have_new_receiver = is_rerouted && self.consumed > 0;
        if !self.is_empty() || may_have_new_receiver {
            segments.push(Segment::Probe(self.resends.probe(self.consumed..self.sent())));
        }
        segments
    }

    fn resend(&self) -> Vec<Segment<T>> {
        let numbered = (self.received..).zip(self.unreceived());
        numbered.map(|(number, item)| Segment::Item { number, item: item.clone() }).collect()
    }
}

/// Counts how often a sender has gone back, so that one loss causes one resend.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Resends {
    count: u32,
}

impl Resends {
    fn begin(&mut self) {
        self.count += 1;
    }

    /// Returns whether the ack calls for a resend. The answer to a probe from before the last resend
    /// does not: the items are on their way again.
    pub fn begin_if_lost(&mut self, ack: Ack) -> bool {
        let is_new_loss = ack.missing.is_some_and(|resends| resends >= self.count);
        if is_new_loss {
            self.begin();
        }
        is_new_loss
    }

    pub fn probe(self, kept: Range<u64>) -> Probe {
        Probe { kept, resends: self.count, follows_bulk: false }
    }
}

/// The receiving end.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    received: u64,
    consumed: u64,
}

pub(crate) enum Arrival<T> {
    Next(T),
    /// The sender wants this answer.
    Probed(Ack),
    /// A duplicate, or an item after a gap, which will come again.
    OutOfTurn,
}

impl Inbox {
    pub fn accept<T>(&mut self, segment: Segment<T>) -> Arrival<T> {
        match segment {
            Segment::Item { number, item } if number == self.received => {
                self.count_arrival();
                Arrival::Next(item)
            }
            Segment::Item { .. } => Arrival::OutOfTurn,
            Segment::Probe(probe) => {
                self.consume_up_to(probe.kept.start);
                Arrival::Probed(self.answer(&probe))
            }
        }
    }

    /// For items that are acted on as they arrive.
    pub fn accept_and_consume<T>(&mut self, segment: Segment<T>) -> Arrival<T> {
        let arrival = self.accept(segment);
        self.consumed = self.received;
        arrival
    }

    /// Whether the segment says that the stream goes on after a gap, as under a new head.
    pub fn is_skipped_by<T>(&self, segment: &Segment<T>) -> bool {
        matches!(segment, Segment::Probe(probe) if probe.kept.start > self.received)
    }

    /// The reader has taken the oldest item that it had not.
    pub fn consume(&mut self) {
        self.consume_up_to(self.consumed + 1);
    }

    pub fn consume_up_to(&mut self, count: u64) {
        self.consumed = self.consumed.max(count);
        self.received = self.received.max(count);
    }

    /// Forgets what was passed to a reader that has gone, and returns the request to send it again.
    pub fn rewind(&mut self) -> Ack {
        self.received = self.consumed;
        Ack { missing: Some(u32::MAX), ..self.ack() }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// Whether the reader has been given items that it has not consumed.
    pub fn is_reader_behind(&self) -> bool {
        self.consumed < self.received
    }

    pub fn ack(&self) -> Ack {
        Ack { received: self.received, consumed: self.consumed, missing: None }
    }

    pub(super) fn count_arrival(&mut self) {
        self.received += 1;
    }

    pub(super) fn answer(&self, probe: &Probe) -> Ack {
        let lacks_some = self.received < probe.kept.end;
        Ack { missing: lacks_some.then_some(probe.resends), ..self.ack() }
    }

    pub fn check_invariants(&self) {
        assert!(self.consumed <= self.received, "invariant: an item was consumed before it came");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_arrive_once_and_in_order_whatever_the_path_does() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut outbox = Outbox::default();
            let mut inbox = Inbox::default();
            let mut path = VecDeque::new();
            let mut delivered = Vec::new();
            for step in 0..1000 {
                let faulty = step < 200;
                match rng.u8(..8) {
                    0 | 1 if faulty => {
                        let item = outbox.sent();
                        path.push_back(Segment::Item { number: outbox.push(item, 0), item });
                    }
                    2 if faulty => drop(path.pop_front()),
                    3 if faulty => rng.shuffle(path.make_contiguous()),
                    4 if faulty || path.is_empty() => path.extend(outbox.follow_up(rng.bool())),
                    _ => {
                        for segment in path.drain(..path.len().min(8)).collect::<Vec<_>>() {
                            match inbox.accept_and_consume(segment) {
                                Arrival::Next(item) => delivered.push(item),
                                Arrival::Probed(ack) => path.extend(outbox.handle_ack(ack)),
                                Arrival::OutOfTurn => {}
                            }
                        }
                    }
                }
            }
            assert!(delivered.into_iter().eq(0..outbox.sent()), "seed {seed}");
            assert_eq!(outbox.kept_bytes(), 0, "seed {seed}");
        }
    }

    #[test]
    fn many_probes_that_report_one_loss_cause_one_resend() {
        let mut outbox = Outbox::default();
        let mut inbox = Inbox::default();
        outbox.push((), 0);
        let probes = Vec::from_iter((0..5).flat_map(|_| outbox.follow_up(false)));
        let resent = probes.into_iter().flat_map(|probe| match inbox.accept(probe) {
            Arrival::Probed(ack) => outbox.handle_ack(ack),
            _ => panic!("a tick sends only a probe"),
        });
        assert_eq!(Vec::from_iter(resent), [Segment::Item { number: 0, item: () }]);
    }

    #[test]
    fn a_stalled_reader_causes_no_resend_and_frees_nothing() {
        let mut outbox = Outbox::default();
        let mut inbox = Inbox::default();
        inbox.accept(Segment::Item { number: outbox.push((), 100), item: () });
        let Arrival::Probed(ack) = inbox.accept(outbox.follow_up(false).remove(0)) else {
            panic!("a tick sends only a probe");
        };
        assert_eq!(outbox.handle_ack(ack), []);
        assert_eq!(outbox.kept_bytes(), 100);
    }
}
