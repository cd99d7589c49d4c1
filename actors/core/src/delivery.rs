//! Exactly once and in order, from origin to sink, over links that may lose what is on them.
//!
//! Each transport repairs packet loss, so items only go missing when a link is replaced. The sender then
//! resends at once if it hears of that. In case it does not, it also probes at every tick. A
//! probe travels behind the items, which lets the receiver tell missing items from slow ones.
//!
//! Either end may be a head that has replaced another. A probe says where the sender's items
//! begin, so a receiver skips whatever its predecessor consumed, or the sender's never sent.

use std::collections::VecDeque;

use rlaunch_wire::tree::{Ack, Probe, Segment};

/// An order or a report that is larger travels in pieces of this size.
pub(crate) const PIECE_BYTES: usize = 64 << 10;
/// How many such pieces may be on their way.
pub(crate) const WINDOW_PIECES: u64 = 16;

/// The sending end. It keeps each item until the sink has consumed it.
#[derive(Debug)]
pub(crate) struct Outbox<T> {
    kept: VecDeque<(T, usize)>,
    kept_bytes: usize,
    consumed: u64,
    received: u64,
    resends: u32,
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
            resends: 0,
        }
    }
}

impl<T: Clone> Outbox<T> {
    /// Returns the item's sequence number.
    pub fn push(&mut self, item: T, payload_bytes: usize) -> u64 {
        // Counting an item's own size bounds a flood of tiny ones too.
        let bytes = payload_bytes + size_of::<T>();
        self.kept.push_back((item, bytes));
        self.kept_bytes += bytes;
        self.sent() - 1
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

    /// Returns what must be sent again.
    pub fn handle_ack(&mut self, ack: Ack) -> Vec<Segment<T>> {
        let is_missing = is_news_of_loss(ack, &mut self.resends);
        // A new receiver lacks what the old one had but never passed on.
        let known = if is_missing { self.consumed } else { self.received };
        self.received = known.max(ack.received).min(self.sent());
        while self.consumed < ack.consumed.min(self.received) {
            self.kept_bytes -= self.kept.pop_front().map_or(0, |(_, bytes)| bytes);
            self.consumed += 1;
        }
        if is_missing { self.unreceived().collect() } else { Vec::new() }
    }

    /// What to send at a tick, or on a new path, where acknowledgements may have been lost too.
    pub fn follow_up(&mut self, rerouted: bool) -> Vec<Segment<T>> {
        self.resends += u32::from(rerouted);
        // A new receiver must learn where to begin, even if there is nothing to send yet.
        let is_due = !self.is_empty() || (rerouted && self.consumed > 0);
        let probe = Probe { kept: self.consumed..self.sent(), resends: self.resends };
        let probe = is_due.then_some(Segment::Probe(probe));
        self.unreceived().take_while(|_| rerouted).chain(probe).collect()
    }

    fn unreceived(&self) -> impl Iterator<Item = Segment<T>> {
        let kept = self.kept.range((self.received - self.consumed) as usize..);
        (self.received..).zip(kept).map(|(number, (item, _))| Segment::Item(number, item.clone()))
    }
}

/// Whether the ack calls for a resend, which is then counted. One about a probe from before the last
/// resend does not: the items are on their way again.
pub(crate) fn is_news_of_loss(ack: Ack, resends: &mut u32) -> bool {
    let is_news = ack.missing >= Some(*resends);
    *resends += u32::from(is_news);
    is_news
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
    /// For a sequence that its receiver has forgotten: the sender may forget it too.
    pub const ACK_ALL: Ack = Ack { received: u64::MAX, consumed: u64::MAX, missing: None };

    pub fn accept<T>(&mut self, segment: Segment<T>) -> Arrival<T> {
        match segment {
            Segment::Item(number, item) if number == self.received => {
                self.received += 1;
                Arrival::Next(item)
            }
            Segment::Item(..) => Arrival::OutOfTurn,
            Segment::Probe(Probe { kept, resends }) => {
                self.consume_up_to(kept.start);
                let missing = (self.received < kept.end).then_some(resends);
                Arrival::Probed(Ack { missing, ..self.ack() })
            }
        }
    }

    /// Whether the segment says that the sequence goes on after a gap, as under a new head.
    pub fn is_skipped_by<T>(&self, segment: &Segment<T>) -> bool {
        matches!(segment, Segment::Probe(probe) if probe.kept.start > self.received)
    }

    /// For items that are acted on as they arrive.
    pub fn accept_and_consume<T>(&mut self, segment: Segment<T>) -> Arrival<T> {
        let arrival = self.accept(segment);
        self.consumed = self.received;
        arrival
    }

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

    pub fn ack(&self) -> Ack {
        Ack { received: self.received, consumed: self.consumed, missing: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_arrive_once_and_in_order_whatever_the_path_does() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut outbox, mut inbox) = (Outbox::default(), Inbox::default());
            let (mut path, mut delivered) = (VecDeque::new(), Vec::new());
            for step in 0..1000 {
                let faulty = step < 200;
                match rng.u8(..8) {
                    0 | 1 if faulty => {
                        let item = outbox.sent();
                        path.push_back(Segment::Item(outbox.push(item, 0), item));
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
        let (mut outbox, mut inbox) = (Outbox::default(), Inbox::default());
        outbox.push((), 0);
        let probes = Vec::from_iter((0..5).flat_map(|_| outbox.follow_up(false)));
        let resent = probes.into_iter().flat_map(|probe| match inbox.accept(probe) {
            Arrival::Probed(ack) => outbox.handle_ack(ack),
            _ => panic!("a tick sends only a probe"),
        });
        assert_eq!(Vec::from_iter(resent), [Segment::Item(0, ())]);
    }

    #[test]
    fn a_stalled_reader_causes_no_resend_and_frees_nothing() {
        let (mut outbox, mut inbox) = (Outbox::default(), Inbox::default());
        inbox.accept(Segment::Item(outbox.push((), 100), ()));
        let Arrival::Probed(ack) = inbox.accept(outbox.follow_up(false).remove(0)) else {
            panic!("a tick sends only a probe");
        };
        assert_eq!(outbox.handle_ack(ack), []);
        assert_eq!(outbox.kept_bytes(), 100);
    }
}
