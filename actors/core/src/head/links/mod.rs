//! The head's ends of its sessions with daemons: orders go down and reports come up, each once and
//! in order, whatever becomes of the links between. A new head learns all of this again.

mod callers;
mod downlinks;
mod large_orders;
mod session;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::client::Reply;
use rlaunch_wire::tree::{Ack, Down, Order, Origin, Payload, Renewal, Report, Segment, ToDaemon};
use rlaunch_wire::{AttemptId, DaemonId, JobId, PartId, Position, frame};

use self::callers::RemoteCallers;
pub use self::callers::is_remote;
use self::downlinks::Downlinks;
use self::large_orders::LargeOrders;
use self::session::Session;
pub use self::transfer::Transfer;
use super::interface::ClientId;
use crate::delivery::PIECE_BYTES;

/// Each head numbers its orders above all that its predecessors can have given.
const ORDERS_PER_EPOCH: u64 = 1 << 40;

#[derive(Debug)]
pub struct Links {
    first_number: u64,
    /// One for each host whose daemon holds a lease.
    sessions: BTreeMap<Position, Session>,
    large_orders: LargeOrders,
    /// The head's own children.
    pub down: Downlinks,
    pub callers: RemoteCallers,
}

impl Links {
    pub fn new(epoch: u32) -> Self {
        let first_number = u64::from(epoch) * ORDERS_PER_EPOCH;
        let large_orders = LargeOrders::numbered_after(first_number);
        let (sessions, down, callers) = Default::default();
        Self { first_number, sessions, large_orders, down, callers }
    }

    /// The `first` order waits for the daemon's first renewal, like any that a new path calls for.
    pub fn open(&mut self, daemon: DaemonId, first: Order) {
        let mut session = Session::new(daemon, self.first_number);
        session.orders.push(first.into(), 0);
        self.sessions.insert(daemon.position, session);
    }

    pub fn close(&mut self, host: Position) {
        self.sessions.remove(&host);
        self.large_orders.cancel_all(host);
        self.send_large_orders();
    }

    pub fn daemon_on(&self, host: Position) -> Option<DaemonId> {
        self.sessions.get(&host).map(|session| session.daemon)
    }

    pub fn is_member(&self, daemon: DaemonId) -> bool {
        self.daemon_on(daemon.position) == Some(daemon)
    }

    /// Those that have a daemon.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = Position> {
        self.sessions.keys().copied()
    }

    pub fn is_unreachable(&self, host: Position) -> bool {
        self.sessions.get(&host).is_some_and(|session| session.is_unreachable)
    }

    /// Returns whether that is news. Other hosts do not wait for one that is unreachable.
    pub fn set_unreachable(&mut self, host: Position, is_unreachable: bool) -> bool {
        let Some(session) = self.sessions.get_mut(&host) else { return false };
        let is_news =
            std::mem::replace(&mut session.is_unreachable, is_unreachable) != is_unreachable;
        if is_news && is_unreachable {
            self.large_orders.set_aside(host);
            self.send_large_orders();
        }
        is_news
    }

    /// The order reaches each of these hosts' daemons once, unless that daemon is lost first.
    pub fn order(&mut self, hosts: impl IntoIterator<Item = Position>, mut order: Order) {
        let hosts = Vec::from_iter(hosts);
        if frame::size(&order) > PIECE_BYTES {
            let states =
                hosts.iter().filter_map(|at| Some((*at, self.sessions.get(at)?.is_unreachable)));
            order = self.large_orders.cut_up(states, &order);
        }
        let order = Arc::new(order);
        let targets = hosts.into_iter().filter_map(|host| {
            let session = self.sessions.get_mut(&host)?;
            Some((session.daemon, session.orders.push(order.clone(), 0)))
        });
        self.down.multicast(targets, |targets| Down::Order(targets, order.clone()));
    }

    /// `parts` are in order, so each attempt's hosts share one message.
    pub fn order_parts(&mut self, parts: &[PartId], order: impl Fn(AttemptId) -> Order) {
        for parts in parts.chunk_by(|a, b| a.attempt == b.attempt) {
            self.order(parts.iter().map(|part| part.position), order(parts[0].attempt));
        }
    }

    /// To a front end on another host. Its pieces are too small to be taken for a large order, which
    /// later replies could pass.
    pub fn reply(&mut self, client: ClientId, reply: &Reply) {
        let Some((host, caller)) = self.callers.address_for(client, reply) else { return };
        let mut rest = Bytes::from(frame::encode(reply));
        while !rest.is_empty() {
            let bytes = rest.split_to(rest.len().min(PIECE_BYTES / 2));
            self.order([host], Order::Reply { caller, bytes, is_last: rest.is_empty() });
        }
    }

    /// Outside the sequence of orders, so it may be lost.
    pub fn send(&mut self, host: Position, message: ToDaemon) {
        if let Some(daemon) = self.daemon_on(host) {
            self.down.send_to(daemon, message);
        }
    }

    pub fn send_piece(&mut self, of: Payload, hosts: &[Position], piece: &Segment<Bytes>) {
        let targets = hosts.iter().filter_map(|host| Some((self.sessions.get(host)?.daemon, ())));
        self.down.multicast(targets, |targets| Down::Piece(targets, of, piece.clone()));
    }

    /// Grants the members' leases and refuses the rest. Returns the renewals that were granted.
    pub fn grant(
        &mut self,
        child: Position,
        mut renewals: Vec<Renewal>,
        refusal: impl Fn(Position) -> ToDaemon,
    ) -> Vec<Renewal> {
        renewals.retain(|&Renewal { origin, .. }| {
            self.down.learn(origin, child);
            let is_member = self.is_member(origin.daemon);
            if !is_member {
                self.down.send_to(origin.daemon, refusal(origin.daemon.position));
            }
            is_member
        });
        self.down.multicast(renewals.iter().map(|r| (r.origin.daemon, r.stamp)), Down::Grants);
        renewals
    }

    /// Repeats what the daemon has not answered. Returns whether it speaks over a new path.
    pub fn follow_up(&mut self, Origin { daemon, path }: Origin) -> bool {
        let Some(session) = self.sessions.get_mut(&daemon.position) else { return false };
        let is_rerouted = path > session.path;
        session.path = session.path.max(path);
        self.down.send_orders(daemon, session.orders.follow_up(is_rerouted));
        for (number, probe) in self.large_orders.probes(daemon.position) {
            self.send_piece(Payload::Order(number), &[daemon.position], &probe);
        }
        is_rerouted
    }

    pub fn handle_orders_ack(&mut self, host: Position, ack: Ack) {
        if let Some(session) = self.sessions.get_mut(&host) {
            self.down.send_orders(session.daemon, session.orders.handle_ack(ack));
        }
    }

    /// Returns the attempt whose ranks may be waiting for that order.
    pub fn handle_large_order_ack(
        &mut self,
        number: u64,
        host: Position,
        ack: Ack,
    ) -> Option<AttemptId> {
        let attempt = self.large_orders.handle_ack(number, host, ack);
        self.send_large_orders();
        attempt
    }

    /// Whether some of the job's hosts are still being sent a large order.
    pub fn is_transferring(&self, job: JobId) -> bool {
        self.large_orders.has_any_for(job)
    }

    /// The part has ended, so its host has no use for the rest of its large orders.
    pub fn forget_part(&mut self, part: PartId) {
        self.large_orders.cancel(part.position, part.attempt);
        self.send_large_orders();
    }

    /// Returns the report that is now whole and in turn.
    pub fn receive_report(&mut self, host: Position, segment: Segment<Report>) -> Option<Report> {
        let (report, ack) = self.sessions.get_mut(&host)?.receive_report(segment);
        ack.into_iter().for_each(|ack| self.send(host, ToDaemon::ReportsAck(ack)));
        report
    }

    fn send_large_orders(&mut self) {
        while let Some((number, hosts, piece)) = self.large_orders.next_piece() {
            self.send_piece(Payload::Order(number), &hosts, &piece);
        }
    }
}
