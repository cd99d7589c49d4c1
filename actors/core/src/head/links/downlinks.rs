//! The links to the head's children, and what is to go out on them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::tree::{Down, Downward, Order, Origin, Renewal, StreamId, ToDaemon};
use rlaunch_wire::{DaemonId, Position};

use crate::routes::Routes;

#[derive(Debug, Default)]
pub struct Downlinks {
    children: BTreeSet<Position>,
    routes: Routes,
    outgoing: VecDeque<(Position, Down)>,
    is_shut_down: bool,
}

impl Downlinks {
    pub fn attach(&mut self, child: Position) {
        self.children.insert(child);
        self.send(child, Down::Accept);
    }

    pub fn detach(&mut self, child: Position) {
        self.children.remove(&child);
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    /// A message from `origin` has come by way of this child.
    pub fn learn(&mut self, origin: Origin, child: Position) {
        self.routes.learn(origin, child);
    }

    /// Tells every daemon to leave.
    pub fn shut_down(&mut self) {
        self.is_shut_down = true;
        for &child in &self.children {
            self.outgoing.push_back((child, Down::Shutdown));
        }
    }

    pub fn is_shut_down(&self) -> bool {
        self.is_shut_down
    }

    pub fn send(&mut self, child: Position, message: Down) {
        self.outgoing.push_back((child, message));
    }

    pub fn send_to(&mut self, daemon: DaemonId, message: ToDaemon) {
        if let Some(child) = self.routes.child_towards(daemon) {
            self.send(child, Down::ToDaemon { daemon, message });
        }
    }

    /// The next message to send, with the child that it is for.
    pub fn poll(&mut self) -> Option<(Position, Down)> {
        self.outgoing.pop_front()
    }

    pub(super) fn acknowledge(&mut self, daemon: DaemonId, stream: StreamId, ack: Ack) {
        self.send_to(daemon, ToDaemon::Ack { stream, ack });
    }

    pub(super) fn send_grants(&mut self, renewals: &[Renewal]) {
        let grants = renewals.iter().map(|renewal| (renewal.origin.daemon, renewal.stamp));
        for (child, grants) in self.routes.split(grants) {
            self.send(child, Down::Grants(grants));
        }
    }

    pub(super) fn send_segment(
        &mut self,
        recipients: impl IntoIterator<Item = DaemonId>,
        segment: Downward,
    ) {
        self.outgoing.extend(self.routes.spread(recipients, segment));
    }

    /// Each recipient comes with the order's number in its stream.
    pub(super) fn send_order(
        &mut self,
        recipients: impl IntoIterator<Item = (DaemonId, u64)>,
        order: &Arc<Order>,
    ) {
        for (child, recipients) in self.routes.split(recipients) {
            self.send(child, Down::Order { recipients, order: order.clone() });
        }
    }

    pub(super) fn send_orders(&mut self, daemon: DaemonId, segments: Vec<Segment<Arc<Order>>>) {
        for segment in segments {
            match segment {
                Segment::Item { number, item } => self.send_order([(daemon, number)], &item),
                Segment::Probe(probe) => self.send_segment([daemon], Downward::Orders(probe)),
            }
        }
    }
}
