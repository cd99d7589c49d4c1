//! Paces one source's numbered items to many inboxes: preloaded files, standard input, or a large order.
//!
//! The receivers keep in step, so that they can share items. One that has missed some, or has come
//! late, is served first until it has caught up. No item is kept here: its source is asked again.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::stream::{Ack, Segment};

use super::sequence::Resends;

/// The sending end of a stream with many receivers, each known by a `K`.
#[derive(Debug)]
pub(crate) struct Multicast<K> {
    /// The receivers that have yet to say what they have. The others wait for them.
    awaited: BTreeSet<K>,
    /// The receivers that have yet to say what they have, and that nobody waits for.
    set_aside: BTreeSet<K>,
    /// The receivers that have answered.
    active: BTreeMap<K, Progress>,
    /// `active`, in the order of [`Progress::sent`].
    by_sent: BTreeSet<(u64, K)>,
    /// `active`, in the order of [`Progress::consumed`].
    by_consumed: BTreeSet<(u64, K)>,
    /// The items that the source has been asked for.
    requested: BTreeSet<u64>,
    /// No receiver gets the items before this one.
    first: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    sent: u64,
    consumed: u64,
    resends: Resends,
}

impl<K> Default for Multicast<K> {
    fn default() -> Self {
        Self {
            awaited: BTreeSet::new(),
            set_aside: BTreeSet::new(),
            active: BTreeMap::new(),
            by_sent: BTreeSet::new(),
            by_consumed: BTreeSet::new(),
            requested: BTreeSet::new(),
            first: 0,
        }
    }
}

impl<K: Copy + Ord> Multicast<K> {
    pub fn add(&mut self, receiver: K) {
        if !self.active.contains_key(&receiver) {
            self.set_aside.remove(&receiver);
            self.awaited.insert(receiver);
        }
    }

    /// Returns whether it was taking part.
    pub fn remove(&mut self, receiver: K) -> bool {
        self.awaited.remove(&receiver)
            || self.set_aside.remove(&receiver)
            || self.deactivate(receiver).is_some()
    }

    /// The others go on without this receiver until it answers.
    pub fn set_aside(&mut self, receiver: K) {
        if self.remove(receiver) {
            self.set_aside.insert(receiver);
        }
    }

    pub fn receivers(&self) -> impl Iterator<Item = K> {
        self.awaited.iter().chain(&self.set_aside).chain(self.active.keys()).copied()
    }

    pub fn contains(&self, receiver: K) -> bool {
        self.awaited.contains(&receiver)
            || self.set_aside.contains(&receiver)
            || self.active.contains_key(&receiver)
    }

    pub fn has_receivers(&self) -> bool {
        self.receivers().next().is_some()
    }

    /// `None` until the receiver has answered.
    pub fn consumed_by(&self, receiver: K) -> Option<u64> {
        self.active.get(&receiver).map(|progress| progress.consumed)
    }

    /// `None` unless there are receivers, and all that are waited for have answered.
    pub fn consumed_by_all(&self) -> Option<u64> {
        if !self.awaited.is_empty() {
            return None;
        }
        self.by_consumed.first().map(|&(consumed, _)| consumed)
    }

    pub fn handle_ack(&mut self, receiver: K, ack: Ack) {
        let mut progress = match self.deactivate(receiver) {
            Some(progress) => progress,
            None if self.remove(receiver) => Progress::default(),
            None => return,
        };
        let must_resend = progress.resends.begin_if_lost(ack);
        progress.sent = if must_resend { ack.received } else { progress.sent.max(ack.received) };
        progress.consumed = ack.consumed;
        self.activate(receiver, progress);
    }

    /// The item to ask the source for now, if it is less than `window` ahead of the slowest receiver.
    /// `total` is how many there are.
    pub fn next_request(&mut self, window: u64, total: u64) -> Option<u64> {
        let end = self.consumed_by_all()?.saturating_add(window).min(total);
        let &(next, _) = self.by_sent.first()?;
        if next >= end {
            return None;
        }
        let is_new = self.requested.insert(next);
        is_new.then_some(next)
    }

    /// For a new source, which has not heard the requests.
    pub fn forget_requests(&mut self) {
        self.requested.clear();
    }

    /// The source has given this item. Returns the receivers to send it to, in order.
    pub fn deliver(&mut self, number: u64) -> Vec<K> {
        self.requested.remove(&number);
        let due = self.sent_at_most(number).filter(|&(sent, _)| sent == number);
        let due: Vec<K> = due.map(|(_, receiver)| receiver).collect();
        for &receiver in &due {
            self.set_sent(receiver, number + 1);
        }
        due
    }

    /// Leaves out the items before `first`. The receivers learn of it from their next probe.
    pub fn skip_to(&mut self, first: u64) {
        self.first = first;
        self.requested.retain(|&number| number >= first);
        let behind: Vec<K> = self.sent_at_most(first).map(|(_, receiver)| receiver).collect();
        for receiver in behind {
            self.set_sent(receiver, first);
        }
    }

    /// `None` if it is no receiver.
    pub fn probe<T>(&self, receiver: K) -> Option<Segment<T>> {
        if !self.contains(receiver) {
            return None;
        }
        let progress = self.active.get(&receiver).copied().unwrap_or_default();
        let kept = self.first..progress.sent.max(self.first);
        Some(Segment::Probe(progress.resends.probe(kept)))
    }

    pub fn check_invariants(&self) {
        assert_eq!(self.by_sent.len(), self.active.len(), "invariant: a multicast's index by sent");
        assert_eq!(self.by_consumed.len(), self.active.len(), "invariant: its index by consumed");
        for (&receiver, progress) in &self.active {
            let is_indexed = self.by_sent.contains(&(progress.sent, receiver))
                && self.by_consumed.contains(&(progress.consumed, receiver));
            assert!(is_indexed, "invariant: a multicast's receiver is missing from an index");
            let has_two_states =
                self.awaited.contains(&receiver) || self.set_aside.contains(&receiver);
            assert!(!has_two_states, "invariant: a receiver that has answered is still awaited");
        }
        assert!(self.awaited.is_disjoint(&self.set_aside), "invariant: awaited and set aside");
    }

    fn sent_at_most(&self, count: u64) -> impl Iterator<Item = (u64, K)> {
        self.by_sent.iter().copied().take_while(move |&(sent, _)| sent <= count)
    }

    fn set_sent(&mut self, receiver: K, sent: u64) {
        if let Some(progress) = self.deactivate(receiver) {
            self.activate(receiver, Progress { sent, ..progress });
        }
    }

    fn deactivate(&mut self, receiver: K) -> Option<Progress> {
        let progress = self.active.remove(&receiver)?;
        self.by_sent.remove(&(progress.sent, receiver));
        self.by_consumed.remove(&(progress.consumed, receiver));
        Some(progress)
    }

    fn activate(&mut self, receiver: K, mut progress: Progress) {
        progress.sent = progress.sent.max(self.first);
        progress.consumed = progress.consumed.max(self.first);
        self.active.insert(receiver, progress);
        self.by_sent.insert((progress.sent, receiver));
        self.by_consumed.insert((progress.consumed, receiver));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has(count: u64) -> Ack {
        Ack { received: count, consumed: count, missing: None }
    }

    /// Each item that goes out under a window of 2, with its receivers.
    fn flow(multicast: &mut Multicast<char>) -> Vec<String> {
        let next = || {
            let number = multicast.next_request(2, 10)?;
            Some(format!("{number}{}", String::from_iter(multicast.deliver(number))))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn receivers_share_items_and_one_that_lost_some_goes_on_where_it_was() {
        let mut multicast = Multicast::default();
        multicast.add('a');
        multicast.add('b');
        multicast.handle_ack('a', has(0));
        assert_eq!(flow(&mut multicast), [""; 0]);
        multicast.handle_ack('b', has(0));
        assert_eq!(flow(&mut multicast), ["0ab", "1ab"]);
        multicast.handle_ack('a', has(2));
        multicast.handle_ack('b', Ack { missing: Some(0), ..has(1) });
        assert_eq!(flow(&mut multicast), ["1b", "2ab"]);
    }

    #[test]
    fn a_silent_receiver_holds_nobody_up_and_catches_up_later() {
        let mut multicast = Multicast::default();
        multicast.add('a');
        multicast.add('b');
        multicast.handle_ack('a', has(0));
        multicast.set_aside('b');
        assert_eq!(flow(&mut multicast), ["0a", "1a"]);
        multicast.handle_ack('b', has(0));
        assert_eq!(flow(&mut multicast), ["0b", "1b"]);
    }
}
