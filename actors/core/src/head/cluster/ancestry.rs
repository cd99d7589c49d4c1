//! Where a daemon may attach, going by the ledger alone.

use rlaunch_wire::tree::Contact;
use rlaunch_wire::{Peer, Position};

use crate::head::context::Context;
use crate::topology::Topology;

/// How many ancestors a daemon knows besides the head. This is all of them for 100,000 hosts at
/// the default fanout, and it keeps a long chain from costing the square of its length.
const KNOWN_ANCESTORS: usize = 4;

/// The daemons that can relay for this host, nearest first.
pub fn ancestors_of(cx: &Context, host: Position) -> Vec<Contact> {
    let contacts = Topology { fanout: cx.settings.fanout }.ancestors(host).filter_map(|ancestor| {
        let host = &cx.ledger.hosts[ancestor];
        let (_, profile) = host.member.as_ref().filter(|_| host.can_relay())?;
        Some(Contact { peer: Peer::Daemon(ancestor), addresses: profile.addresses.clone() })
    });
    contacts.take(KNOWN_ANCESTORS).collect()
}

/// The children that this host has when every host is up.
pub fn children_at_home(cx: &Context, host: Position) -> impl Iterator<Item = Position> + use<> {
    Topology { fanout: cx.settings.fanout }.children(host, cx.ledger.hosts.end())
}

/// The hosts whose ancestors change when the one at `top` begins or ceases to relay.
pub(super) fn descendants_that_know(cx: &Context, top: Position) -> Vec<Position> {
    let (mut found, mut pending) = (Vec::new(), vec![(top, 0)]);
    while let Some((parent, relays_between)) = pending.pop() {
        for child in children_at_home(cx, parent) {
            found.push(child);
            let relays = relays_between + usize::from(cx.ledger.hosts[child].can_relay());
            pending.extend((relays < KNOWN_ANCESTORS).then_some((child, relays)));
        }
    }
    found
}
