//! Paces numbered pieces to many receivers: preloaded files, standard input, or a large order.
//!
//! The receivers keep in step, so that they can share pieces. One that has missed some, or has come
//! late, is served first until it has caught up. No piece is kept here: its source is asked again.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rlaunch_wire::tree::{Ack, Probe, Segment};

use crate::delivery::is_news_of_loss;

#[derive(Debug)]
pub struct Transfer<K> {
    /// Those that have yet to say what they have. The others wait for them.
    unheard: BTreeSet<K>,
    /// The same, but nobody waits for these.
    silent: BTreeSet<K>,
    receivers: BTreeMap<K, Receiver>,
    /// The same receivers, in the order of each count.
    by_sent: BTreeSet<(u64, K)>,
    by_stored: BTreeSet<(u64, K)>,
    /// The pieces that the source has been asked for.
    requested: BTreeSet<u64>,
    /// No receiver gets the pieces before this one.
    first: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Receiver {
    sent: u64,
    stored: u64,
    resends: u32,
}

impl<K> Default for Transfer<K> {
    fn default() -> Self {
        let (unheard, silent, receivers, by_sent, by_stored, requested, first) = Default::default();
        Self { unheard, silent, receivers, by_sent, by_stored, requested, first }
    }
}

impl<K: Copy + Ord> Transfer<K> {
    pub fn add(&mut self, key: K) {
        if !self.receivers.contains_key(&key) {
            self.unheard.insert(key);
        }
    }

    /// Returns whether it was taking part.
    pub fn remove(&mut self, key: K) -> bool {
        self.unheard.remove(&key) | self.silent.remove(&key) | self.take(key).is_some()
    }

    /// The others go on without it until it answers.
    pub fn set_aside(&mut self, key: K) {
        if self.remove(key) {
            self.silent.insert(key);
        }
    }

    pub fn members(&self) -> impl Iterator<Item = K> {
        self.unheard.iter().chain(&self.silent).chain(self.receivers.keys()).copied()
    }

    pub fn stored_by(&self, key: K) -> Option<u64> {
        self.receivers.get(&key).map(|receiver| receiver.stored)
    }

    /// `None` unless there are receivers, and all that are waited for have answered.
    pub fn stored_by_all(&self) -> Option<u64> {
        self.by_stored.first().filter(|_| self.unheard.is_empty()).map(|&(stored, _)| stored)
    }

    pub fn handle_ack(&mut self, key: K, ack: Ack) {
        let known = self.take(key);
        if known.is_some() || self.remove(key) {
            let Receiver { sent, mut resends, .. } = known.unwrap_or_default();
            let is_lost = is_news_of_loss(ack, &mut resends);
            let sent = if is_lost { ack.received } else { sent.max(ack.received) };
            self.insert(key, Receiver { sent, stored: ack.consumed, resends });
        }
    }

    /// The piece to ask the source for now, if it is less than `window` ahead of the slowest.
    pub fn next_request(&mut self, window: u64, pieces: u64) -> Option<u64> {
        let end = self.stored_by_all()?.saturating_add(window).min(pieces);
        let &(next, _) = self.by_sent.first()?;
        (next < end && self.requested.insert(next)).then_some(next)
    }

    /// For a new source, which has not heard the requests.
    pub fn forget_requests(&mut self) {
        self.requested.clear();
    }

    /// The source has given this piece. Returns the receivers to send it to.
    pub fn deliver(&mut self, number: u64) -> Vec<K> {
        self.requested.remove(&number);
        let due = self.sent_at_most(number).filter(|&(sent, _)| sent == number);
        let due = Vec::from_iter(due.map(|(_, key)| key));
        for &key in &due {
            let receiver = self.take(key).unwrap_or_default();
            self.insert(key, Receiver { sent: number + 1, ..receiver });
        }
        due
    }

    /// The receivers learn of it from their next probe.
    pub fn skip_to(&mut self, first: u64) {
        self.first = first;
        self.requested.retain(|&number| number >= first);
        for (_, key) in Vec::from_iter(self.sent_at_most(first)) {
            let receiver = self.take(key).unwrap_or_default();
            self.insert(key, receiver);
        }
    }

    /// It travels behind the pieces, so its answer tells whether any were lost.
    pub fn probe(&self, key: K) -> Option<Segment<Bytes>> {
        let is_awaited = self.unheard.contains(&key) || self.silent.contains(&key);
        let known = self.receivers.get(&key).copied().or(is_awaited.then(Receiver::default))?;
        let kept = self.first..known.sent.max(self.first);
        Some(Segment::Probe(Probe { kept, resends: known.resends }))
    }

    fn sent_at_most(&self, count: u64) -> impl Iterator<Item = (u64, K)> {
        self.by_sent.iter().copied().take_while(move |&(sent, _)| sent <= count)
    }

    fn take(&mut self, key: K) -> Option<Receiver> {
        let receiver = self.receivers.remove(&key)?;
        self.by_sent.remove(&(receiver.sent, key));
        self.by_stored.remove(&(receiver.stored, key));
        Some(receiver)
    }

    fn insert(&mut self, key: K, Receiver { sent, stored, resends }: Receiver) {
        let [sent, stored] = [sent, stored].map(|count| count.max(self.first));
        self.receivers.insert(key, Receiver { sent, stored, resends });
        self.by_sent.insert((sent, key));
        self.by_stored.insert((stored, key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has(count: u64) -> Ack {
        Ack { received: count, consumed: count, missing: None }
    }

    /// Each piece that goes out under a window of 2, with its receivers.
    fn flow(transfer: &mut Transfer<char>) -> Vec<String> {
        let next = || {
            let number = transfer.next_request(2, 10)?;
            Some(format!("{number}{}", String::from_iter(transfer.deliver(number))))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn receivers_share_pieces_and_one_that_lost_some_goes_on_where_it_was() {
        let mut transfer = Transfer::default();
        "ab".chars().for_each(|key| transfer.add(key));
        transfer.handle_ack('a', has(0));
        assert_eq!(flow(&mut transfer), [""; 0]);
        transfer.handle_ack('b', has(0));
        assert_eq!(flow(&mut transfer), ["0ab", "1ab"]);
        transfer.handle_ack('a', has(2));
        transfer.handle_ack('b', Ack { missing: Some(0), ..has(1) });
        assert_eq!(flow(&mut transfer), ["1b", "2ab"]);
    }

    #[test]
    fn a_silent_receiver_holds_nobody_up_and_catches_up_later() {
        let mut transfer = Transfer::default();
        "ab".chars().for_each(|key| transfer.add(key));
        transfer.handle_ack('a', has(0));
        transfer.set_aside('b');
        assert_eq!(flow(&mut transfer), ["0a", "1a"]);
        transfer.handle_ack('b', has(0));
        assert_eq!(flow(&mut transfer), ["0b", "1b"]);
    }
}
