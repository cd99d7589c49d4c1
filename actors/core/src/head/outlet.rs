//! The head's way to its daemons, its clients and its driver.

use std::collections::VecDeque;
use std::sync::Arc;

use rlaunch_wire::client::Reply;
use rlaunch_wire::tree::{Down, Order, Segment, ToDaemon};
use rlaunch_wire::{AttemptId, DaemonId, PartId, Position};

use super::{Action, ClientId, Head};
use crate::routes::Routes;

#[derive(Debug, Default)]
pub(super) struct Outlet {
    pub routes: Routes,
    pub actions: VecDeque<Action>,
}

impl Outlet {
    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// A job whose front end has gone has nobody to reply to.
    pub fn reply(&mut self, client: impl Into<Option<ClientId>>, reply: Reply) {
        self.actions.extend(client.into().map(|client| Action::Reply(client, reply)));
    }

    pub fn send_down(&mut self, child: Position, message: Down) {
        self.act(Action::SendDown(child, message));
    }

    pub fn send(&mut self, daemon: DaemonId, message: ToDaemon) {
        if let Some(child) = self.routes.child_towards(daemon) {
            self.send_down(child, Down::ToDaemon(daemon, message));
        }
    }

    pub fn multicast<T>(
        &mut self,
        targets: impl IntoIterator<Item = (DaemonId, T)>,
        wrap: impl Fn(Vec<(DaemonId, T)>) -> Down,
    ) {
        for (child, targets) in self.routes.split(targets) {
            self.send_down(child, wrap(targets));
        }
    }

    pub fn send_orders(&mut self, daemon: DaemonId, segments: Vec<Segment<Arc<Order>>>) {
        for segment in segments {
            match segment {
                Segment::Item(number, order) => {
                    self.multicast([(daemon, number)], |to| Down::Order(to, order.clone()));
                }
                Segment::Probe(kept) => self.send(daemon, ToDaemon::OrdersProbe(kept)),
            }
        }
    }
}

impl Head {
    /// The order reaches each of these hosts' daemons once, unless that daemon is lost first.
    pub(super) fn order(&mut self, positions: impl IntoIterator<Item = Position>, order: Order) {
        let order = Arc::new(order);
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
}
