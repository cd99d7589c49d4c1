//! Tells each daemon where it may attach, and follows where it did.

use rlaunch_wire::client::EventKind;
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use super::Head;
use crate::topology::Topology;

/// How many ancestors a daemon knows besides the head. This is all of them for 100,000 hosts at
/// the default fanout, and it keeps a long chain from costing the square of its length.
const KNOWN_ANCESTORS: usize = 4;

impl Head {
    pub(super) fn topology(&self) -> Topology {
        Topology { fanout: self.settings.fanout }
    }

    pub(super) fn ancestors_of(&self, position: Position) -> Vec<Contact> {
        let contacts = self.topology().ancestors(position).filter_map(|ancestor| {
            let host = &self.ledger.hosts[ancestor];
            let (_, profile) = host.member.as_ref().filter(|_| host.can_relay())?;
            let addresses = profile.addresses.clone();
            Some(Contact { peer: Peer::Daemon(ancestor), addresses })
        });
        contacts.take(KNOWN_ANCESTORS).collect()
    }

    /// For when the host at `top` has begun or ceased to relay.
    pub(super) fn rewire_below(&mut self, top: Position) {
        let mut pending = vec![(top, 0)];
        while let Some((parent, relays_between)) = pending.pop() {
            for child in self.topology().children(parent, self.ledger.hosts.end()) {
                self.update_ancestors(child);
                let relays = relays_between + usize::from(self.ledger.hosts[child].can_relay());
                if relays < KNOWN_ANCESTORS {
                    pending.push((child, relays));
                }
            }
        }
    }

    fn update_ancestors(&mut self, position: Position) {
        if !self.sessions.contains_key(&position) {
            return;
        }
        let ancestors = self.ancestors_of(position);
        if let Some(session) = self.sessions.get_mut(&position)
            && session.ancestors != ancestors
        {
            session.ancestors.clone_from(&ancestors);
            session.ancestors_since = self.now;
            self.order([position], Order::Ancestors(ancestors));
        }
    }

    pub(super) fn record_parent(&mut self, position: Position, parent: Peer) {
        let Some(session) = self.sessions.get_mut(&position) else { return };
        let old = session.parent.replace(parent);
        self.move_dependant(old, Some(parent));
        if let Some(old) = old.filter(|&old| old != parent && self.phase.is_running()) {
            let (old, new) = (self.peer_name(old), self.peer_name(parent));
            let message = format!("its parent is now {new}, in place of {old}");
            self.host_event(EventKind::Rewire, position, message);
        }
    }

    pub(super) fn move_dependant(&mut self, from: Option<Peer>, to: Option<Peer>) {
        for (parent, change) in [(from, -1), (to, 1)] {
            if let Some(Peer::Daemon(position)) = parent {
                let before = self.dependants.remove(&position).unwrap_or_default();
                let after = before.saturating_add_signed(change);
                self.dependants.extend((after > 0).then_some((position, after)));
            }
        }
    }

    /// Whether the host has come to rest: below its nearest ancestor, or after trying to get there.
    pub(super) fn is_settled(&self, position: Position) -> bool {
        let Some(session) = self.sessions.get(&position) else {
            return !self.launches.is_planned(position);
        };
        let home = session.ancestors.first().map_or(Peer::Head, |contact| contact.peer);
        session.parent == Some(home)
            || session.ancestors_since + self.settings.policy.link_timeout <= self.now
    }
}
