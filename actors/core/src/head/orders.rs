//! Gives daemons their orders. A large one goes in pieces on the bulk lane, where it delays no
//! lease and no other order, and where a broken link costs only the pieces that were on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::tree::{Ack, Down, Order, Payload, Segment, ToDaemon};
use rlaunch_wire::{AttemptId, PartId, Position, frame};

use super::Head;
use super::session::ORDERS_PER_EPOCH;
use super::transfer::Transfer;
use crate::delivery::{PIECE_BYTES, WINDOW_PIECES};

/// Those that some host has yet to get, by their numbers.
#[derive(Debug, Default)]
pub(super) struct LargeOrders {
    by_number: BTreeMap<u64, LargeOrder>,
    count: u64,
}

#[derive(Debug)]
struct LargeOrder {
    attempt: Option<AttemptId>,
    frame: Bytes,
    hosts: Transfer<Position>,
}

impl LargeOrder {
    fn pieces(&self) -> u64 {
        self.frame.len().div_ceil(PIECE_BYTES) as u64
    }

    fn next_piece(&mut self) -> Option<(Vec<Position>, Segment<Bytes>)> {
        let number = self.hosts.next_request(WINDOW_PIECES, self.pieces())?;
        let start = number as usize * PIECE_BYTES;
        let piece = self.frame.slice(start..self.frame.len().min(start + PIECE_BYTES));
        Some((self.hosts.deliver(number), Segment::Item(number, piece)))
    }
}

impl Head {
    /// The order reaches each of these hosts' daemons once, unless that daemon is lost first.
    pub(super) fn order(&mut self, positions: impl IntoIterator<Item = Position>, order: Order) {
        let positions = Vec::from_iter(positions);
        let is_large = frame::size(&order) > PIECE_BYTES;
        let order = Arc::new(if is_large { self.cut_up(&positions, &order) } else { order });
        let targets = positions.into_iter().filter_map(|position| {
            let session = self.sessions.get_mut(&position)?;
            Some((session.id, session.orders.push(order.clone(), 0)))
        });
        self.out.multicast(targets, |targets| Down::Order(targets, order.clone()));
    }

    /// `parts` are in order, so each attempt's hosts share one message.
    pub(super) fn order_parts(&mut self, parts: &[PartId], order: impl Fn(AttemptId) -> Order) {
        for parts in parts.chunk_by(|a, b| a.attempt == b.attempt) {
            self.order(parts.iter().map(|part| part.position), order(parts[0].attempt));
        }
    }

    /// Outside the sequence of orders, so it may be lost.
    pub(super) fn send_to(&mut self, host: Position, message: ToDaemon) {
        if let Some(session) = self.sessions.get(&host) {
            self.out.send(session.id, message);
        }
    }

    pub(super) fn send_segment(&mut self, of: Payload, to: &[Position], segment: &Segment<Bytes>) {
        let targets = to.iter().filter_map(|host| Some((self.sessions.get(host)?.id, ())));
        self.out.multicast(targets, |targets| Down::Piece(targets, of, segment.clone()));
    }

    /// Returns the order that stands in its place.
    fn cut_up(&mut self, positions: &[Position], order: &Order) -> Order {
        self.large_orders.count += 1;
        let number = u64::from(self.ledger.head.epoch) * ORDERS_PER_EPOCH + self.large_orders.count;
        let (attempt, frame) = (order.attempt(), frame::encode(order).into());
        let mut large = LargeOrder { attempt, frame, hosts: Transfer::default() };
        for &position in positions {
            let Some(session) = self.sessions.get_mut(&position) else { continue };
            session.large_orders.entry(attempt).or_default().insert(number);
            large.hosts.add(position);
            if session.unreachable {
                large.hosts.set_aside(position);
            }
        }
        let pieces = large.pieces();
        self.large_orders.by_number.insert(number, large);
        self.advance_large_order(number);
        Order::Large { number, attempt, pieces }
    }

    pub(super) fn handle_large_order_ack(&mut self, number: u64, host: Position, ack: Ack) {
        let Some(large) = self.large_orders.by_number.get_mut(&number) else { return };
        let attempt = large.attempt;
        large.hosts.handle_ack(host, ack);
        if ack.consumed >= large.pieces()
            && large.hosts.remove(host)
            && let Some(session) = self.sessions.get_mut(&host)
        {
            session.large_orders.entry(attempt).or_default().remove(&number);
        }
        // Its ranks may be waiting for this, which is no hang of theirs.
        if let Some(attendance) = attempt.and_then(|id| self.attendance.get_mut(&id.job)) {
            attendance.held_up = Some(self.now);
        }
        self.advance_large_order(number);
    }

    /// A daemon takes an attempt's large orders one at a time, so only the first is probed.
    pub(super) fn follow_up_large_orders(&mut self, host: Position) {
        let queues = self.sessions.get(&host).into_iter().flat_map(|s| s.large_orders.values());
        for number in Vec::from_iter(queues.filter_map(BTreeSet::first).copied()) {
            if let Some(probe) = self.large_orders.by_number[&number].hosts.probe(host) {
                self.send_segment(Payload::Order(number), &[host], &probe);
            }
        }
    }

    /// The other hosts need not wait for one that is unreachable.
    pub(super) fn set_large_orders_aside(&mut self, host: Position) {
        let queues = self.sessions.get(&host).into_iter().flat_map(|s| s.large_orders.values());
        for number in Vec::from_iter(queues.flatten().copied()) {
            self.large_orders.by_number.entry(number).and_modify(|l| l.hosts.set_aside(host));
            self.advance_large_order(number);
        }
    }

    /// The host has no more use for these.
    pub(super) fn cancel_large_orders(&mut self, host: Position, numbers: BTreeSet<u64>) {
        for number in numbers {
            self.large_orders.by_number.entry(number).and_modify(|l| _ = l.hosts.remove(host));
            self.advance_large_order(number);
        }
    }

    fn advance_large_order(&mut self, number: u64) {
        let Some(mut large) = self.large_orders.by_number.remove(&number) else { return };
        while let Some((hosts, piece)) = large.next_piece() {
            self.send_segment(Payload::Order(number), &hosts, &piece);
        }
        if large.hosts.members().next().is_some() {
            self.large_orders.by_number.insert(number, large);
        }
    }
}
