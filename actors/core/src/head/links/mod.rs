//! The head's ends of its streams with daemons. A new head learns all of this again.
//!
//! The streams that belong to a job, its output, input and preloaded files, end in that job. It
//! sends their segments and acknowledgements through here.

mod callers;
mod downlinks;
mod large_orders;
mod session;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use rlaunch_wire::client::Reply;
use rlaunch_wire::stream::{Ack, Fragment, Parcel, Segment};
use rlaunch_wire::tree::{
    CallId, CallerMessage, Downward, Order, Origin, PreloadedPiece, Renewal, Report, StreamId,
    ToDaemon,
};
use rlaunch_wire::{AttemptId, DaemonId, JobId, PartId, Position, frame};

use self::callers::RemoteCallers;
pub use self::callers::is_remote;
use self::downlinks::Downlinks;
use self::large_orders::{LargeOrders, Transmission};
use self::session::Session;
use super::interface::ClientId;

/// Each head numbers its orders above all that its predecessors can have given.
const ORDERS_PER_EPOCH: u64 = 1 << 40;

#[derive(Debug)]
pub struct Links {
    /// The number of this head's first order to each daemon.
    first_order: u64,
    /// One for each host whose daemon holds a lease.
    sessions: BTreeMap<Position, Session>,
    large_orders: LargeOrders,
    /// The head's own children.
    pub down: Downlinks,
    pub callers: RemoteCallers,
}

/// Sessions and leases.
impl Links {
    pub fn new(epoch: u32) -> Self {
        let first_order = u64::from(epoch) * ORDERS_PER_EPOCH;
        Self {
            first_order,
            sessions: BTreeMap::new(),
            large_orders: LargeOrders::numbered_after(first_order),
            down: Downlinks::default(),
            callers: RemoteCallers::new(epoch),
        }
    }

    /// The `first` order waits for the daemon's first renewal, like any that a new path calls for.
    pub fn open(&mut self, daemon: DaemonId, first: Order) {
        let mut session = Session::new(daemon, self.first_order);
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

    /// The hosts that have a daemon.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = Position> {
        self.sessions.keys().copied()
    }

    pub fn is_unreachable(&self, host: Position) -> bool {
        self.sessions.get(&host).is_some_and(|session| session.is_unreachable)
    }

    /// Returns whether that is news. Other hosts do not wait for one that is unreachable.
    pub fn set_unreachable(&mut self, host: Position, is_unreachable: bool) -> bool {
        let Some(session) = self.sessions.get_mut(&host) else { return false };
        if session.is_unreachable == is_unreachable {
            return false;
        }
        session.is_unreachable = is_unreachable;
        if is_unreachable {
            self.large_orders.set_aside(host);
            self.send_large_orders();
        }
        true
    }

    /// Grants the members' leases and refuses the rest. Returns the renewals that were granted.
    pub fn grant(
        &mut self,
        child: Position,
        mut renewals: Vec<Renewal>,
        refusal: impl Fn(Position) -> ToDaemon,
    ) -> Vec<Renewal> {
        for renewal in &renewals {
            let daemon = renewal.origin.daemon;
            self.down.learn(renewal.origin, child);
            if !self.is_member(daemon) {
                self.down.send_to(daemon, refusal(daemon.position));
            }
        }
        renewals.retain(|renewal| self.is_member(renewal.origin.daemon));
        self.down.send_grants(&renewals);
        renewals
    }

    /// Repeats what the daemon has not answered. Returns whether it speaks over a new path.
    pub fn follow_up(&mut self, origin: Origin) -> bool {
        let daemon = origin.daemon;
        let Some(session) = self.sessions.get_mut(&daemon.position) else { return false };
        let is_rerouted = origin.path > session.path;
        session.path = session.path.max(origin.path);

        self.down.send_orders(daemon, session.orders.follow_up(is_rerouted));
        for probe in self.large_orders.probes(daemon.position) {
            self.down.send_segment([daemon], probe);
        }
        self.callers.follow_up(daemon.position, is_rerouted, &mut self.down);
        is_rerouted
    }

    pub fn check_invariants(&self) {
        for (&host, session) in &self.sessions {
            assert_eq!(session.daemon.position, host, "invariant: a session is another host's");
            session.check_invariants();
        }
        self.large_orders.check_invariants(|host| self.sessions.contains_key(&host));
        self.callers.check_invariants(|daemon| self.is_member(daemon));
    }
}

/// Orders.
impl Links {
    /// The order reaches each of these hosts' daemons once, unless that daemon is lost first.
    pub fn order(&mut self, hosts: impl IntoIterator<Item = Position>, order: Order) {
        if frame::size(&order) <= Fragment::MAX_BYTES {
            self.push_order(hosts, order);
            return;
        }
        let hosts: Vec<Position> = hosts.into_iter().collect();
        let sessions = hosts.iter().filter_map(|host| self.sessions.get(host));
        let stand_in = self.large_orders.add(&order, sessions);
        self.push_order(hosts, stand_in);
    }

    fn push_order(&mut self, hosts: impl IntoIterator<Item = Position>, order: Order) {
        let order = Arc::new(order);
        let recipients = hosts.into_iter().filter_map(|host| {
            let session = self.sessions.get_mut(&host)?;
            let number = session.orders.push(order.clone(), 0);
            Some((session.daemon, number))
        });
        self.down.send_order(recipients, &order);
    }

    /// `parts` are in order, so each attempt's hosts share one message.
    pub fn order_parts(&mut self, parts: &[PartId], order: impl Fn(AttemptId) -> Order) {
        for parts in parts.chunk_by(|a, b| a.attempt == b.attempt) {
            self.order(parts.iter().map(|part| part.position), order(parts[0].attempt));
        }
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

    fn send_large_orders(&mut self) {
        while let Some(Transmission { hosts, segment }) = self.large_orders.poll() {
            self.send_segment(hosts, segment);
        }
    }
}

/// The other streams. Each `receive_` method returns the messages that are now whole and in turn.
impl Links {
    /// The segment crosses each link once. Like any other, it may be lost.
    pub fn send_segment(&mut self, hosts: impl IntoIterator<Item = Position>, segment: Downward) {
        let sessions = hosts.into_iter().filter_map(|host| self.sessions.get(&host));
        self.down.send_segment(sessions.map(|session| session.daemon), segment);
    }

    pub fn acknowledge(&mut self, host: Position, stream: StreamId, ack: Ack) {
        if let Some(daemon) = self.daemon_on(host) {
            self.down.acknowledge(daemon, stream, ack);
        }
    }

    pub fn receive_reports(
        &mut self,
        host: Position,
        segment: Segment<Parcel<Report>>,
    ) -> Vec<Report> {
        let Some(session) = self.sessions.get_mut(&host) else { return Vec::new() };
        let receipt = session.reports.accept(segment);
        if let Some(ack) = receipt.ack {
            self.down.acknowledge(session.daemon, StreamId::Reports, ack);
        }
        receipt.messages
    }

    /// Whether some of the host's reports wait for an earlier one, such as a large one in the bulk lane.
    pub fn are_reports_held_up(&self, host: Position) -> bool {
        self.sessions.get(&host).is_some_and(|session| session.reports.is_held_up())
    }

    pub fn receive_preloaded_pieces(
        &mut self,
        host: Position,
        segment: Segment<Parcel<PreloadedPiece>>,
    ) -> Vec<PreloadedPiece> {
        let Some(session) = self.sessions.get_mut(&host) else { return Vec::new() };
        let receipt = session.preloaded_pieces.accept(segment);
        if let Some(ack) = receipt.ack {
            self.down.acknowledge(session.daemon, StreamId::PreloadedPieces, ack);
        }
        receipt.messages
    }

    /// Also returns whose messages they are. `None` for a call that has ended.
    pub fn receive_requests(
        &mut self,
        host: Position,
        call: CallId,
        segment: Segment<Parcel<CallerMessage>>,
    ) -> Option<(ClientId, Vec<CallerMessage>)> {
        let session = self.sessions.get_mut(&host)?;
        self.callers.receive(session, call, segment, &mut self.down)
    }

    /// To a front end on another host.
    pub fn reply(&mut self, client: ClientId, reply: Reply) {
        self.callers.reply(client, reply, &mut self.down);
    }

    pub fn handle_replies_ack(&mut self, host: Position, call: CallId, ack: Ack) {
        self.callers.handle_ack(host, call, ack, &mut self.down);
    }
}
