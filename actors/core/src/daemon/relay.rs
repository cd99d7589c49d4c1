//! Passes messages between a daemon's children and its parent, keeping none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::tree::{Down, Order, Payload, Renewal, Segment, ToDaemon, Up};
use rlaunch_wire::{DaemonId, Position};

use super::DaemonAction;
use super::channel::Channel;
use crate::routes::Routes;

#[derive(Debug)]
pub(super) struct Relay {
    position: Position,
    children: BTreeSet<Position>,
    routes: Routes,
    /// The children's own renewals. Only the first relay holds one, so depth adds no delay.
    renewals: BTreeMap<Position, Renewal>,
}

/// The part of a message that is for this daemon.
pub(super) enum Mine {
    Grant(u64),
    Order(Segment<Arc<Order>>),
    Piece(Payload, Segment<Bytes>),
    Direct(ToDaemon),
}

impl Relay {
    pub fn new(position: Position) -> Self {
        let (children, routes, renewals) = Default::default();
        Self { position, children, routes, renewals }
    }

    pub fn has_no_children(&self) -> bool {
        self.children.is_empty()
    }

    pub fn forget(&mut self, child: Position) {
        self.children.remove(&child);
    }

    pub fn up(&mut self, child: Position, message: Up, channel: &mut Channel) {
        let attached = channel.uplink.link().is_some();
        match &message {
            // Parents come before their children, which rules out a cycle without any agreement.
            Up::Attach if attached && self.position < child => {
                self.children.insert(child);
                channel.act(DaemonAction::SendDown(child, Down::Accept));
            }
            Up::Attach => channel.act(DaemonAction::SendDown(child, Down::Refuse)),
            // With no way up, silence sends the child to look for another parent.
            _ if !attached => {}
            Up::Ping(renewal) => {
                channel.act(DaemonAction::SendDown(child, Down::Pong));
                if let Some(renewal) = *renewal {
                    self.routes.learn(renewal.origin, child);
                    self.renewals.insert(child, renewal);
                }
            }
            Up::Renewals(renewals) => {
                renewals.iter().for_each(|renewal| self.routes.learn(renewal.origin, child));
                channel.send_up(message);
            }
            Up::ToHead(origin, _) => {
                self.routes.learn(*origin, child);
                channel.send_up(message);
            }
        }
    }

    pub fn flush_renewals(&mut self, channel: &mut Channel) {
        if !self.renewals.is_empty() {
            channel
                .send_up(Up::Renewals(std::mem::take(&mut self.renewals).into_values().collect()));
        }
    }

    pub fn down(&self, me: DaemonId, message: Down, channel: &mut Channel) -> Option<Mine> {
        match message {
            Down::Grants(grants) => self.share(me, grants, Down::Grants, channel).map(Mine::Grant),
            Down::Order(targets, order) => {
                let wrap = |targets| Down::Order(targets, order.clone());
                let number = self.share(me, targets, wrap, channel)?;
                Some(Mine::Order(Segment::Item(number, order)))
            }
            Down::Piece(targets, payload, segment) => {
                self.share(
                    me,
                    targets,
                    |targets| Down::Piece(targets, payload, segment.clone()),
                    channel,
                )?;
                Some(Mine::Piece(payload, segment))
            }
            Down::ToDaemon(target, message) if target == me => Some(Mine::Direct(message)),
            Down::ToDaemon(target, _) => {
                channel.act(DaemonAction::SendDown(self.routes.child_towards(target)?, message));
                None
            }
            Down::Accept
            | Down::Refuse
            | Down::LeaderIs(_)
            | Down::Pong
            | Down::Rerouted
            | Down::Shutdown => None,
        }
    }

    /// Sends each child its targets, and returns this daemon's own number.
    fn share<T: Copy>(
        &self,
        me: DaemonId,
        targets: Vec<(DaemonId, T)>,
        wrap: impl Fn(Vec<(DaemonId, T)>) -> Down,
        channel: &mut Channel,
    ) -> Option<T> {
        let mine = targets.iter().rfind(|(target, _)| *target == me).map(|&(_, number)| number);
        for (child, targets) in self.routes.split(targets) {
            channel.act(DaemonAction::SendDown(child, wrap(targets)));
        }
        mine
    }

    pub fn broadcast(&self, message: Down, channel: &mut Channel) {
        for &child in &self.children {
            channel.act(DaemonAction::SendDown(child, message.clone()));
        }
    }
}
