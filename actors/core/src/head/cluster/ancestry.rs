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
    let ancestors = topology(cx).ancestors(host);
    ancestors.filter_map(|ancestor| relay_on(cx, ancestor)).take(KNOWN_ANCESTORS).collect()
}

/// Whether the head is this host's parent when every host is up.
pub(super) fn is_child_of_head(cx: &Context, host: Position) -> bool {
    topology(cx).ancestors(host).next().is_none()
}

/// The children that this host has when every host is up.
pub fn children_at_home(cx: &Context, host: Position) -> impl Iterator<Item = Position> + use<> {
    topology(cx).children(host, cx.ledger.hosts.end())
}

/// The hosts whose known ancestors change when the one at `top` begins or ceases to relay.
pub(super) fn descendants_that_know(cx: &Context, top: Position) -> Vec<Position> {
    let mut found = Vec::new();
    let mut pending = vec![(top, 0)];
    while let Some((parent, relays_between)) = pending.pop() {
        for child in children_at_home(cx, parent) {
            found.push(child);
            let mut relays = relays_between;
            if cx.ledger.hosts[child].can_relay() {
                relays += 1;
            }
            if relays < KNOWN_ANCESTORS {
                pending.push((child, relays));
            }
        }
    }
    found
}

fn relay_on(cx: &Context, position: Position) -> Option<Contact> {
    let host = &cx.ledger.hosts[position];
    if !host.can_relay() {
        return None;
    }
    let addresses = host.member.as_ref()?.profile.addresses.clone();
    Some(Contact { peer: Peer::Daemon(position), addresses })
}

fn topology(cx: &Context) -> Topology {
    Topology { fanout: cx.settings.fanout }
}
