//! A large order goes in pieces on the bulk lane, where it delays no lease and no other order, and
//! where a broken link costs only the pieces that were on it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rlaunch_wire::tree::{Ack, Order, Segment};
use rlaunch_wire::{AttemptId, JobId, Position, frame};

use super::transfer::Transfer;
use crate::delivery::{PIECE_BYTES, WINDOW_PIECES};

#[derive(Debug, Default)]
pub(super) struct LargeOrders {
    /// Those that some host has yet to get.
    by_number: BTreeMap<u64, LargeOrder>,
    /// The numbers of those that each host has yet to get, for each attempt.
    by_host: BTreeMap<Position, BTreeMap<Option<AttemptId>, BTreeSet<u64>>>,
    /// Those that may have a piece to send.
    ready: BTreeSet<u64>,
    last_number: u64,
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
}

impl LargeOrders {
    pub fn numbered_after(last_number: u64) -> Self {
        Self { last_number, ..Self::default() }
    }

    /// Each host comes with whether it is unreachable. Returns the order that stands in its place.
    pub fn cut_up(
        &mut self,
        hosts: impl Iterator<Item = (Position, bool)>,
        order: &Order,
    ) -> Order {
        self.last_number += 1;
        let (number, attempt, frame) =
            (self.last_number, order.attempt(), frame::encode(order).into());
        let mut large = LargeOrder { attempt, frame, hosts: Transfer::default() };
        for (host, is_unreachable) in hosts {
            self.by_host.entry(host).or_default().entry(attempt).or_default().insert(number);
            large.hosts.add(host);
            if is_unreachable {
                large.hosts.set_aside(host);
            }
        }
        let pieces = large.pieces();
        if large.hosts.members().next().is_some() {
            self.by_number.insert(number, large);
        }
        Order::Large { number, attempt, pieces }
    }

    /// Returns the order's attempt.
    pub fn handle_ack(&mut self, number: u64, host: Position, ack: Ack) -> Option<AttemptId> {
        let large = self.by_number.get_mut(&number)?;
        large.hosts.handle_ack(host, ack);
        if ack.consumed >= large.pieces() && large.hosts.remove(host) {
            self.by_host.entry(host).or_default().entry(large.attempt).or_default().remove(&number);
        }
        self.ready.insert(number);
        large.attempt
    }

    pub fn has_any_for(&self, job: JobId) -> bool {
        self.by_number.values().any(|large| large.attempt.is_some_and(|attempt| attempt.job == job))
    }

    /// A daemon takes an attempt's large orders one at a time, so only the first is probed.
    pub fn probes(&self, host: Position) -> Vec<(u64, Segment<Bytes>)> {
        let queues = self.by_host.get(&host).into_iter().flat_map(BTreeMap::values);
        let firsts = queues.filter_map(BTreeSet::first);
        firsts
            .filter_map(|number| Some((*number, self.by_number[number].hosts.probe(host)?)))
            .collect()
    }

    pub fn set_aside(&mut self, host: Position) {
        for &number in self.by_host.get(&host).into_iter().flat_map(BTreeMap::values).flatten() {
            self.by_number.entry(number).and_modify(|large| large.hosts.set_aside(host));
            self.ready.insert(number);
        }
    }

    pub fn cancel(&mut self, host: Position, attempt: AttemptId) {
        let numbers = self.by_host.get_mut(&host).and_then(|queues| queues.remove(&Some(attempt)));
        self.strike(host, numbers.unwrap_or_default());
    }

    pub fn cancel_all(&mut self, host: Position) {
        let queues = self.by_host.remove(&host).unwrap_or_default();
        queues.into_values().for_each(|numbers| self.strike(host, numbers));
    }

    /// With its order's number, and the hosts to send it to.
    pub fn next_piece(&mut self) -> Option<(u64, Vec<Position>, Segment<Bytes>)> {
        loop {
            let number = *self.ready.first()?;
            let large = self.by_number.get_mut(&number)?;
            if let Some(index) = large.hosts.next_request(WINDOW_PIECES, large.pieces()) {
                let start = index as usize * PIECE_BYTES;
                let piece = large.frame.slice(start..large.frame.len().min(start + PIECE_BYTES));
                return Some((number, large.hosts.deliver(index), Segment::Item(index, piece)));
            } else if large.hosts.members().next().is_none() {
                self.by_number.remove(&number);
            }
            self.ready.remove(&number);
        }
    }

    fn strike(&mut self, host: Position, numbers: BTreeSet<u64>) {
        for number in numbers {
            self.by_number.entry(number).and_modify(|large| _ = large.hosts.remove(host));
            self.ready.insert(number);
        }
    }
}
