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
            let host = &self.hosts[ancestor];
            let session = host.session.as_ref().filter(|_| host.can_relay())?;
            let addresses = session.profile.addresses.clone();
            Some(Contact { peer: Peer::Daemon(ancestor), addresses })
        });
        contacts.take(KNOWN_ANCESTORS).collect()
    }

    /// For when the host at `top` has begun or ceased to relay.
    pub(super) fn rewire_below(&mut self, top: Position) {
        let mut pending = vec![(top, 0)];
        while let Some((parent, relays_between)) = pending.pop() {
            for child in self.topology().children(parent, self.hosts.end()) {
                self.update_ancestors(child);
                let relays = relays_between + usize::from(self.hosts[child].can_relay());
                if relays < KNOWN_ANCESTORS {
                    pending.push((child, relays));
                }
            }
        }
    }

    fn update_ancestors(&mut self, position: Position) {
        if self.hosts[position].session.is_none() {
            return;
        }
        let ancestors = self.ancestors_of(position);
        if let Some(session) = &mut self.hosts[position].session
            && session.ancestors != ancestors
        {
            session.ancestors.clone_from(&ancestors);
            session.ancestors_since = self.now;
            self.order([position], Order::Ancestors(ancestors));
        }
    }

    pub(super) fn record_parent(&mut self, position: Position, parent: Peer) {
        let Some(session) = &mut self.hosts[position].session else { return };
        let old = std::mem::replace(&mut session.parent, parent);
        self.move_dependant(Some(old), Some(parent));
        if old != parent && self.phase.is_running() {
            let (old, new) = (self.peer_name(old), self.peer_name(parent));
            let message = format!("its parent is now {new}, in place of {old}");
            self.host_event(EventKind::Rewire, position, message);
        }
    }

    pub(super) fn move_dependant(&mut self, from: Option<Peer>, to: Option<Peer>) {
        for (parent, change) in [(from, -1), (to, 1)] {
            if let Some(Peer::Daemon(position)) = parent
                && let Some(host) = self.hosts.get_mut(position)
            {
                host.dependants = host.dependants.saturating_add_signed(change);
            }
        }
    }

    /// Whether the host has come to rest: below its nearest ancestor, or after trying to get there.
    pub(super) fn is_settled(&self, position: Position) -> bool {
        let host = &self.hosts[position];
        let Some(session) = &host.session else { return host.launch.is_none() };
        let home = session.ancestors.first().map_or(Peer::Head, |contact| contact.peer);
        session.parent == home
            || session.ancestors_since + self.settings.policy.link_timeout <= self.now
    }
}
