//! Puts the head's orders in the order in which the daemon carries them out.
//!
//! While a large order is arriving, only the later orders about its own attempt wait for it. Those
//! that signal or stop ranks do not wait at all.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rlaunch_wire::stream::{Ack, Fragment, Segment};
use rlaunch_wire::tree::{Order, StreamId};
use rlaunch_wire::{AttemptId, frame};

use super::channel::Channel;
use crate::stream::{Arrival, Inbox, Joiner};

#[derive(Debug, Default)]
pub(super) struct Orders {
    inbox: Inbox,
    /// One for each attempt that has not ended here. `None` has the large orders about no attempt.
    queues: BTreeMap<Option<AttemptId>, Queue>,
    /// Attempts are defined in order, so one that is no newer and has no queue has ended.
    newest_attempt: Option<AttemptId>,
    /// The large orders in those queues, by number.
    large: BTreeMap<u64, LargeOrder>,
    newest_large: u64,
    ready: VecDeque<Order>,
}

/// One attempt's orders that are not ready.
#[derive(Debug, Default)]
struct Queue {
    /// The first is an [`Order::Large`].
    waiting: VecDeque<Order>,
    /// These wait only for [`Order::Run`].
    urgent: Vec<Order>,
    has_run: bool,
}

#[derive(Debug)]
struct LargeOrder {
    attempt: Option<AttemptId>,
    /// Its turn has come, and the head has been asked for it.
    is_requested: bool,
    inbox: Inbox,
    joiner: Joiner,
}

impl Orders {
    /// The next order to carry out.
    pub fn next(&mut self) -> Option<Order> {
        self.ready.pop_front()
    }

    pub fn receive(&mut self, segment: Segment<Arc<Order>>, channel: &mut Channel) {
        if self.inbox.is_skipped_by(&segment) {
            self.forget_last_head();
        }
        match self.inbox.accept_and_consume(segment) {
            Arrival::Next(order) => self.enqueue(Arc::unwrap_or_clone(order), channel),
            Arrival::Probed(ack) => channel.acknowledge(StreamId::Orders, ack),
            Arrival::OutOfTurn => {}
        }
    }

    /// For the large order with this number.
    pub fn receive_fragment(
        &mut self,
        number: u64,
        segment: Segment<Fragment>,
        channel: &mut Channel,
    ) {
        let stream = StreamId::LargeOrder(number);
        let Some(large) = self.large.get_mut(&number) else {
            let is_done_with = number <= self.newest_large;
            if is_done_with {
                channel.acknowledge(stream, Ack::ALL);
            }
            return;
        };
        if !large.is_requested {
            return;
        }

        match large.inbox.accept_and_consume(segment) {
            Arrival::Next(fragment) => {
                channel.acknowledge(stream, large.inbox.ack());
                if let Some(bytes) = large.joiner.join(fragment) {
                    self.complete(number, &bytes, channel);
                }
            }
            Arrival::Probed(ack) => channel.acknowledge(stream, ack),
            Arrival::OutOfTurn => {}
        }
    }

    /// Nothing of the attempt is left here.
    pub fn forget(&mut self, attempt: AttemptId) {
        self.queues.remove(&Some(attempt));
        self.large.retain(|_, large| large.attempt != Some(attempt));
        self.ready.retain(|order| order.attempt() != Some(attempt));
    }

    pub fn check_invariants(&self) {
        self.inbox.check_invariants();
        let mut queued_large = 0;
        for queue in self.queues.values() {
            for (place, order) in queue.waiting.iter().enumerate() {
                if let Order::Large { number, .. } = order {
                    let is_requested = self.large[number].is_requested;
                    assert_eq!(is_requested, place == 0, "invariant: a large order is out of turn");
                    queued_large += 1;
                } else {
                    assert!(place > 0, "invariant: an order waits for no large one");
                }
            }
            let is_urgent_late = queue.has_run && !queue.urgent.is_empty();
            assert!(!is_urgent_late, "invariant: a signal waits although its part has run");
        }
        assert_eq!(queued_large, self.large.len(), "invariant: a large order is in no queue");
    }

    /// The last head's fragments will never come, and the new one gives its orders again.
    fn forget_last_head(&mut self) {
        self.large.clear();
        for queue in self.queues.values_mut() {
            queue.waiting.clear();
            queue.urgent.clear();
        }
    }

    fn enqueue(&mut self, order: Order, channel: &mut Channel) {
        let attempt = order.attempt();
        if let Order::Large { number, .. } = order {
            self.newest_large = number;
        } else if attempt.is_none() {
            self.ready.push_back(order);
            return;
        }

        if attempt.is_none() || attempt > self.newest_attempt {
            self.newest_attempt = self.newest_attempt.max(attempt);
            self.queues.entry(attempt).or_default();
        }
        let Some(queue) = self.queues.get_mut(&attempt) else { return };
        match order {
            Order::Signal { .. } | Order::Stop { .. } | Order::Clear { .. } => {
                queue.urgent.push(order);
            }
            Order::Large { number, .. } => {
                let inbox = Inbox::default();
                let joiner = Joiner::default();
                self.large
                    .insert(number, LargeOrder { attempt, is_requested: false, inbox, joiner });
                queue.waiting.push_back(order);
            }
            _ => queue.waiting.push_back(order),
        }
        self.advance(attempt, channel);
    }

    /// Puts a large order that has arrived in the place of the one that stood for it.
    fn complete(&mut self, number: u64, bytes: &[u8], channel: &mut Channel) {
        let Some(large) = self.large.remove(&number) else { return };
        let Some(queue) = self.queues.get_mut(&large.attempt) else { return };
        queue.waiting.pop_front();
        match frame::from_bytes(bytes) {
            Ok(order) => queue.waiting.push_front(order),
            Err(error) => channel.warn(format!("cannot read an order: {error}")),
        }
        self.advance(large.attempt, channel);
    }

    /// Makes ready what has nothing to wait for, and asks for the large order that the rest waits for.
    fn advance(&mut self, attempt: Option<AttemptId>, channel: &mut Channel) {
        let Some(queue) = self.queues.get_mut(&attempt) else { return };
        let is_whole = |order: &mut Order| !matches!(order, Order::Large { .. });
        while let Some(order) = queue.waiting.pop_front_if(is_whole) {
            if let Order::Run { .. } | Order::RunExecutor(_) = order {
                queue.has_run = true;
            }
            self.ready.push_back(order);
        }
        if queue.has_run {
            self.ready.extend(queue.urgent.drain(..));
        }

        if let Some(&Order::Large { number, .. }) = queue.waiting.front()
            && let Some(large) = self.large.get_mut(&number)
            && !large.is_requested
        {
            large.is_requested = true;
            channel.acknowledge(StreamId::LargeOrder(number), large.inbox.ack());
        }
    }
}
