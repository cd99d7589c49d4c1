//! Puts the head's orders in the order in which the daemon carries them out.
//!
//! While a large order is arriving, only the later orders about its own attempt wait for it. Those
//! that signal or stop ranks do not wait at all.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::tree::{Order, Payload, Segment, ToHead};
use rlaunch_wire::{AttemptId, frame};

use super::channel::Channel;
use crate::delivery::{Arrival, Inbox};

#[derive(Debug, Default)]
pub(super) struct Orders {
    inbox: Inbox,
    /// One for each attempt that has not ended here. `None` has the large orders about no attempt.
    queues: BTreeMap<Option<AttemptId>, AttemptOrders>,
    /// Attempts are defined in order, so one that is no newer and has no queue has ended.
    newest_attempt: Option<AttemptId>,
    /// The large orders in those queues.
    large: BTreeMap<u64, Large>,
    newest_large: u64,
    ready: VecDeque<Order>,
}

#[derive(Debug, Default)]
struct AttemptOrders {
    /// The first is a large one.
    waiting: VecDeque<Order>,
    /// These wait only for [`Order::Run`].
    urgent: Vec<Order>,
    has_run: bool,
}

#[derive(Debug)]
struct Large {
    attempt: Option<AttemptId>,
    pieces: u64,
    /// `None` until its turn has come, and the head has been asked for it.
    inbox: Option<Inbox>,
    frame: Vec<u8>,
}

impl Orders {
    pub fn next(&mut self) -> Option<Order> {
        self.ready.pop_front()
    }

    pub fn receive(&mut self, segment: Segment<Arc<Order>>, channel: &mut Channel) {
        if self.inbox.is_skipped_by(&segment) {
            // The last head's pieces will never come, and the new one gives its orders again.
            self.large.clear();
            for queue in self.queues.values_mut() {
                *queue = AttemptOrders { has_run: queue.has_run, ..AttemptOrders::default() };
            }
        }
        match self.inbox.accept_and_consume(segment) {
            Arrival::Next(order) => {
                // The head would otherwise keep all of a job's output until its next probe.
                if let Order::Reply { is_last: false, .. } = *order {
                    channel.send(ToHead::OrdersAck(self.inbox.ack()));
                }
                self.enqueue(Arc::unwrap_or_clone(order), channel)
            }
            Arrival::Probed(ack) => channel.send(ToHead::OrdersAck(ack)),
            Arrival::OutOfTurn => {}
        }
    }

    fn enqueue(&mut self, order: Order, channel: &mut Channel) {
        let attempt = order.attempt();
        match order {
            Order::Large { number, .. } => self.newest_large = number,
            _ if attempt.is_none() => return self.ready.push_back(order),
            _ => {}
        }
        if attempt.is_none() || attempt > self.newest_attempt {
            self.newest_attempt = self.newest_attempt.max(attempt);
            self.queues.entry(attempt).or_default();
        }
        let Some(queue) = self.queues.get_mut(&attempt) else { return };
        if let Order::Large { number, pieces, .. } = order {
            self.large.insert(number, Large { attempt, pieces, inbox: None, frame: Vec::new() });
        }
        match order {
            Order::Signal(..) | Order::Stop(..) | Order::Clear(..) => queue.urgent.push(order),
            _ => queue.waiting.push_back(order),
        }
        self.advance(attempt, channel);
    }

    pub fn receive_piece(&mut self, number: u64, segment: Segment<Bytes>, channel: &mut Channel) {
        let ack = |ack| ToHead::PiecesAck(Payload::Order(number), ack);
        let Some(large) = self.large.get_mut(&number) else {
            if number <= self.newest_large {
                channel.send(ack(Inbox::ACK_ALL));
            }
            return;
        };
        let Some(inbox) = &mut large.inbox else { return };
        match inbox.accept_and_consume(segment) {
            Arrival::Next(piece) => large.frame.extend(piece),
            Arrival::Probed(answer) => return channel.send(ack(answer)),
            Arrival::OutOfTurn => return,
        }
        channel.send(ack(inbox.ack()));
        if inbox.received() == large.pieces
            && let Some(Large { attempt, frame, .. }) = self.large.remove(&number)
            && let Some(queue) = self.queues.get_mut(&attempt)
        {
            queue.waiting.pop_front();
            match frame::read(&mut &frame[..]) {
                Ok(order) => queue.waiting.push_front(order),
                Err(error) => channel.warn(format!("cannot read an order: {error}")),
            }
            self.advance(attempt, channel);
        }
    }

    /// Nothing of the attempt is left here.
    pub fn forget(&mut self, attempt: AttemptId) {
        self.queues.remove(&Some(attempt));
        self.large.retain(|_, large| large.attempt != Some(attempt));
        self.ready.retain(|order| order.attempt() != Some(attempt));
    }

    fn advance(&mut self, attempt: Option<AttemptId>, channel: &mut Channel) {
        let Some(queue) = self.queues.get_mut(&attempt) else { return };
        while let Some(order) = queue.waiting.pop_front_if(|o| !matches!(o, Order::Large { .. })) {
            queue.has_run |= matches!(order, Order::Run(..));
            self.ready.push_back(order);
        }
        if queue.has_run {
            self.ready.extend(queue.urgent.drain(..));
        }
        if let Some(&Order::Large { number, .. }) = queue.waiting.front()
            && let Some(Large { inbox: inbox @ None, .. }) = self.large.get_mut(&number)
        {
            let ack = inbox.insert(Inbox::default()).ack();
            channel.send(ToHead::PiecesAck(Payload::Order(number), ack));
        }
    }
}
