//! The links to the head's children, and what is to go out on them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rlaunch_wire::tree::{Down, Order, Origin, Segment, ToDaemon};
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

    pub fn learn(&mut self, origin: Origin, child: Position) {
        self.routes.learn(origin, child);
    }

    /// Tells every daemon to leave.
    pub fn shut_down(&mut self) {
        self.is_shut_down = true;
        self.outgoing.extend(self.children.iter().map(|&child| (child, Down::Shutdown)));
    }

    pub fn is_shut_down(&self) -> bool {
        self.is_shut_down
    }

    pub fn send(&mut self, child: Position, message: Down) {
        self.outgoing.push_back((child, message));
    }

    pub fn send_to(&mut self, daemon: DaemonId, message: ToDaemon) {
        if let Some(child) = self.routes.child_towards(daemon) {
            self.send(child, Down::ToDaemon(daemon, message));
        }
    }

    pub fn poll(&mut self) -> Option<(Position, Down)> {
        self.outgoing.pop_front()
    }

    pub(super) fn multicast<T>(
        &mut self,
        targets: impl IntoIterator<Item = (DaemonId, T)>,
        wrap: impl Fn(Vec<(DaemonId, T)>) -> Down,
    ) {
        for (child, targets) in self.routes.split(targets) {
            self.send(child, wrap(targets));
        }
    }

    pub(super) fn send_orders(&mut self, daemon: DaemonId, segments: Vec<Segment<Arc<Order>>>) {
        for segment in segments {
            match segment {
                Segment::Item(number, order) => {
                    self.multicast([(daemon, number)], |to| Down::Order(to, order.clone()));
                }
                Segment::Probe(probe) => self.send_to(daemon, ToDaemon::OrdersProbe(probe)),
            }
        }
    }
}
