//! A large order goes in fragments on the bulk lane, where it delays no lease and no other order, and
//! where a broken link costs only the fragments that were on it.
//!
//! Each is a stream of its own, so that its hosts can share the fragments. An [`Order::Large`] keeps
//! its place among the other orders.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::stream::{Ack, Fragment, Segment};
use rlaunch_wire::tree::{Downward, Order};
use rlaunch_wire::{AttemptId, JobId, Position, frame};

use super::session::Session;
use crate::stream::{Multicast, Splitter, WINDOW_FRAGMENTS};

/// The numbers of the large orders that one host has yet to get, by the attempt that they are about.
type HostQueues = BTreeMap<Option<AttemptId>, BTreeSet<u64>>;

#[derive(Debug, Default)]
pub(super) struct LargeOrders {
    /// The orders that some host has yet to get.
    by_number: BTreeMap<u64, LargeOrder>,
    by_host: BTreeMap<Position, HostQueues>,
    /// The orders that may have a fragment to send, or may have no host left.
    ready: BTreeSet<u64>,
    last_number: u64,
    splitter: Splitter,
}

#[derive(Debug)]
struct LargeOrder {
    attempt: Option<AttemptId>,
    fragments: Vec<Fragment>,
    hosts: Multicast<Position>,
}

/// A fragment, and the hosts to send it to.
pub(super) struct Transmission {
    pub hosts: Vec<Position>,
    pub segment: Downward,
}

impl LargeOrders {
    pub fn numbered_after(last_number: u64) -> Self {
        Self { last_number, ..Self::default() }
    }

    /// Returns the order that stands in its place.
    pub fn add<'a>(&mut self, order: &Order, sessions: impl Iterator<Item = &'a Session>) -> Order {
        self.last_number += 1;
        let number = self.last_number;
        let attempt = order.attempt();

        let mut hosts = Multicast::default();
        for session in sessions {
            let host = session.daemon.position;
            self.queue_of(host, attempt).insert(number);
            hosts.add(host);
            if session.is_unreachable {
                hosts.set_aside(host);
            }
        }
        if hosts.has_receivers() {
            let fragments = self.splitter.split(frame::to_bytes(order).into());
            self.by_number.insert(number, LargeOrder { attempt, fragments, hosts });
        }
        Order::Large { number, attempt }
    }

    /// Returns the attempt that the order is about.
    pub fn handle_ack(&mut self, number: u64, host: Position, ack: Ack) -> Option<AttemptId> {
        let order = self.by_number.get_mut(&number)?;
        let attempt = order.attempt;
        order.hosts.handle_ack(host, ack);

        let has_all = ack.consumed >= order.fragments.len() as u64;
        if has_all && order.hosts.remove(host) {
            self.queue_of(host, attempt).remove(&number);
        }
        self.ready.insert(number);
        attempt
    }

    pub fn has_any_for(&self, job: JobId) -> bool {
        let mut attempts = self.by_number.values().filter_map(|order| order.attempt);
        attempts.any(|attempt| attempt.job == job)
    }

    /// A daemon takes an attempt's large orders one at a time, so only the first is probed.
    pub fn probes(&self, host: Position) -> Vec<Downward> {
        let Some(queues) = self.by_host.get(&host) else { return Vec::new() };
        let mut probes = Vec::new();
        for &number in queues.values().filter_map(BTreeSet::first) {
            if let Some(segment) = self.by_number[&number].hosts.probe(host) {
                probes.push(Downward::LargeOrder { number, segment });
            }
        }
        probes
    }

    /// The other hosts go on without this one until it answers.
    pub fn set_aside(&mut self, host: Position) {
        let Some(queues) = self.by_host.get(&host) else { return };
        for &number in queues.values().flatten() {
            if let Some(order) = self.by_number.get_mut(&number) {
                order.hosts.set_aside(host);
                self.ready.insert(number);
            }
        }
    }

    pub fn cancel(&mut self, host: Position, attempt: AttemptId) {
        if let Some(queues) = self.by_host.get_mut(&host)
            && let Some(numbers) = queues.remove(&Some(attempt))
        {
            self.remove_host(host, numbers);
        }
    }

    pub fn cancel_all(&mut self, host: Position) {
        let queues = self.by_host.remove(&host).unwrap_or_default();
        for numbers in queues.into_values() {
            self.remove_host(host, numbers);
        }
    }

    /// The next fragment that a window has room for.
    pub fn poll(&mut self) -> Option<Transmission> {
        while let Some(&number) = self.ready.first() {
            let order = self.by_number.get_mut(&number)?;
            let total = order.fragments.len() as u64;
            if let Some(index) = order.hosts.next_request(WINDOW_FRAGMENTS, total) {
                let item = order.fragments[index as usize].clone();
                let segment = Segment::Item { number: index, item };
                let hosts = order.hosts.deliver(index);
                return Some(Transmission {
                    hosts,
                    segment: Downward::LargeOrder { number, segment },
                });
            }

            if !order.hosts.has_receivers() {
                self.by_number.remove(&number);
            }
            self.ready.remove(&number);
        }
        None
    }

    pub fn check_invariants(&self, has_session: impl Fn(Position) -> bool) {
        assert!(self.ready.is_empty(), "invariant: a large order was left with work to do");

        let mut queued = 0;
        for (&host, queues) in &self.by_host {
            assert!(has_session(host), "invariant: large orders are queued for a lost host");
            for (&attempt, numbers) in queues {
                for number in numbers {
                    let order = &self.by_number[number];
                    let is_owed = order.attempt == attempt && order.hosts.contains(host);
                    assert!(
                        is_owed,
                        "invariant: a host is queued for an order that it is not owed"
                    );
                }
                queued += numbers.len();
            }
        }

        let mut owed = 0;
        for order in self.by_number.values() {
            order.hosts.check_invariants();
            assert!(order.hosts.has_receivers(), "invariant: a large order is kept for nobody");
            owed += order.hosts.receivers().count();
        }
        assert_eq!(queued, owed, "invariant: a host is owed an order that is not in its queue");
    }

    fn queue_of(&mut self, host: Position, attempt: Option<AttemptId>) -> &mut BTreeSet<u64> {
        self.by_host.entry(host).or_default().entry(attempt).or_default()
    }

    fn remove_host(&mut self, host: Position, numbers: BTreeSet<u64>) {
        for number in numbers {
            if let Some(order) = self.by_number.get_mut(&number) {
                order.hosts.remove(host);
                self.ready.insert(number);
            }
        }
    }
}
