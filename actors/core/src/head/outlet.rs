//! The head's way to its daemons, its clients and its driver.

use std::collections::VecDeque;
use std::sync::Arc;

use rlaunch_wire::client::Reply;
use rlaunch_wire::tree::{Down, Order, Segment, ToDaemon};
use rlaunch_wire::{DaemonId, Position};

use super::{Action, ClientId};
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
                Segment::Probe(probe) => self.send(daemon, ToDaemon::OrdersProbe(probe)),
            }
        }
    }
}
