//! Passes messages between a daemon's children and its parent, keeping none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rlaunch_wire::stream::Segment;
use rlaunch_wire::tree::{Down, Downward, Order, Renewal, ToDaemon, Up};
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

/// What a message from the parent has for this daemon itself.
pub(super) enum OwnMessage {
    Grant { stamp: u64 },
    Order(Segment<Arc<Order>>),
    Segment(Downward),
    Direct(ToDaemon),
}

impl Relay {
    pub fn new(position: Position) -> Self {
        Self {
            position,
            children: BTreeSet::new(),
            routes: Routes::default(),
            renewals: BTreeMap::new(),
        }
    }

    pub fn has_no_children(&self) -> bool {
        self.children.is_empty()
    }

    pub fn forget(&mut self, child: Position) {
        self.children.remove(&child);
    }

    pub fn up(&mut self, child: Position, message: Up, channel: &mut Channel) {
        let has_parent = channel.uplink.link().is_some();
        match &message {
            // Parents come before their children, which rules out a cycle without any agreement.
            Up::Attach if has_parent && self.position < child => {
                self.children.insert(child);
                channel.act(DaemonAction::SendDown(child, Down::Accept));
            }
            Up::Attach => channel.act(DaemonAction::SendDown(child, Down::Refuse)),
            // With no way up, silence sends the child to look for another parent.
            _ if !has_parent => {}
            Up::Ping(renewal) => {
                channel.act(DaemonAction::SendDown(child, Down::Pong));
                if let Some(renewal) = *renewal {
                    self.routes.learn(renewal.origin, child);
                    self.renewals.insert(child, renewal);
                }
            }
            Up::Renewals(renewals) => {
                for renewal in renewals {
                    self.routes.learn(renewal.origin, child);
                }
                channel.send_up(message);
            }
            Up::ToHead { origin, .. } => {
                self.routes.learn(*origin, child);
                channel.send_up(message);
            }
        }
    }

    pub fn flush_renewals(&mut self, channel: &mut Channel) {
        if !self.renewals.is_empty() {
            let renewals = std::mem::take(&mut self.renewals);
            channel.send_up(Up::Renewals(renewals.into_values().collect()));
        }
    }

    /// Passes on what is for the daemons below, and returns what is for this one.
    pub fn down(&self, message: Down, channel: &mut Channel) -> Option<OwnMessage> {
        let me = channel.origin.daemon;
        match message {
            Down::Grants(grants) => {
                let own_stamp = number_for(me, &grants);
                for (child, grants) in self.routes.split(grants) {
                    channel.act(DaemonAction::SendDown(child, Down::Grants(grants)));
                }
                own_stamp.map(|stamp| OwnMessage::Grant { stamp })
            }
            Down::Order { recipients, order } => {
                let own_number = number_for(me, &recipients);
                for (child, recipients) in self.routes.split(recipients) {
                    let message = Down::Order { recipients, order: order.clone() };
                    channel.act(DaemonAction::SendDown(child, message));
                }
                own_number.map(|number| OwnMessage::Order(Segment::Item { number, item: order }))
            }
            Down::Segment { recipients, segment } if recipients == [me] => {
                Some(OwnMessage::Segment(segment))
            }
            Down::Segment { recipients, segment } => {
                let own_copy = recipients.contains(&me).then(|| segment.clone());
                for (child, message) in self.routes.spread(recipients, segment) {
                    channel.act(DaemonAction::SendDown(child, message));
                }
                own_copy.map(OwnMessage::Segment)
            }
            Down::ToDaemon { daemon, message } if daemon == me => Some(OwnMessage::Direct(message)),
            Down::ToDaemon { daemon, .. } => {
                let child = self.routes.child_towards(daemon)?;
                channel.act(DaemonAction::SendDown(child, message));
                None
            }
            // These are about one link, and go no further.
            Down::Accept
            | Down::Refuse
            | Down::LeaderIs(_)
            | Down::Pong
            | Down::Rerouted
            | Down::Shutdown => None,
        }
    }

    pub fn broadcast(&self, message: Down, channel: &mut Channel) {
        for &child in &self.children {
            channel.act(DaemonAction::SendDown(child, message.clone()));
        }
    }

    pub fn check_invariants(&self) {
        let are_all_below = self.children.iter().all(|&child| self.position < child);
        assert!(are_all_below, "invariant: a child comes before its parent");
    }
}

/// A batch of grants may have two for one daemon, of which the last is the newer.
fn number_for(daemon: DaemonId, recipients: &[(DaemonId, u64)]) -> Option<u64> {
    let &(_, number) = recipients.iter().rfind(|&&(recipient, _)| recipient == daemon)?;
    Some(number)
}
