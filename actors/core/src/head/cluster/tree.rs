//! Tells each daemon where it may attach, and follows where it did.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::client::EventKind;
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use super::ancestry::{ancestors_of, descendants_that_know};
use super::launches::Launches;
use crate::Time;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, HostEvent};

/// How long a host is given to reach its parent. Unlike the link timeout, this is never endless.
const SETTLE_TICKS: u32 = 4;

#[derive(Debug, Default)]
pub struct Tree {
    nodes: BTreeMap<Position, Node>,
    /// Each parent other than the head, with each of its children.
    edges: BTreeSet<(Position, Position)>,
}

#[derive(Debug)]
struct Node {
    /// `None` until this head first hears from it.
    parent: Option<Peer>,
    /// The last [`Order::Ancestors`], and when it was given.
    ancestors: Vec<Contact>,
    told: Time,
}

impl Tree {
    pub fn parent_of(&self, host: Position) -> Option<Peer> {
        self.nodes.get(&host)?.parent
    }

    pub(super) fn children_of(&self, host: Position) -> impl Iterator<Item = Position> {
        self.edges.range((host, Position(0))..=(host, Position(u32::MAX))).map(|&(_, child)| child)
    }

    /// Returns the order that tells the host's daemon of its ancestors.
    pub(super) fn insert(&mut self, cx: &Context, host: Position) -> Order {
        let ancestors = ancestors_of(cx, host);
        self.nodes.insert(host, Node { parent: None, ancestors: ancestors.clone(), told: cx.now });
        Order::Ancestors(ancestors)
    }

    pub(super) fn remove(&mut self, cx: &mut Context, host: Position) {
        let parent = self.nodes.remove(&host).and_then(|node| node.parent);
        self.cut(cx, parent, host);
        self.rewire_below(cx, host);
    }

    /// For when the host at `top` has begun or ceased to relay.
    pub(super) fn rewire_below(&mut self, cx: &mut Context, top: Position) {
        for host in descendants_that_know(cx, top) {
            let Some(node) = self.nodes.get_mut(&host) else { continue };
            let ancestors = ancestors_of(cx, host);
            if node.ancestors != ancestors {
                (node.ancestors, node.told) = (ancestors.clone(), cx.now);
                cx.links.order([host], Order::Ancestors(ancestors));
            }
        }
    }

    pub(super) fn record_parent(&mut self, cx: &mut Context, host: Position, parent: Peer) {
        let Some(node) = self.nodes.get_mut(&host) else { return };
        let old = node.parent.replace(parent);
        self.cut(cx, old, host);
        if let Peer::Daemon(parent) = parent {
            self.edges.insert((parent, host));
        }
        cx.emit(HeadEvent::Host(host, HostEvent::Rewired));
        if let Some(old) = old.filter(|&old| old != parent && cx.is_running()) {
            let (old, new) = (cx.peer_name(old), cx.peer_name(parent));
            let message = format!("its parent is now {new}, in place of {old}");
            cx.log_host(EventKind::Rewire, host, message);
        }
    }

    fn cut(&mut self, cx: &mut Context, parent: Option<Peer>, child: Position) {
        if let Some(Peer::Daemon(parent)) = parent {
            self.edges.remove(&(parent, child));
            cx.emit(HeadEvent::Host(parent, HostEvent::Rewired));
        }
    }

    /// Whether the host has come to rest: below its nearest ancestor, or after trying to get there.
    fn is_settled(&self, cx: &Context, launches: &Launches, host: Position) -> bool {
        let Some(node) = self.nodes.get(&host) else { return !launches.is_planned(host) };
        let home = node.ancestors.first().map_or(Peer::Head, |contact| contact.peer);
        // Where only ssh gets through, no host ever goes home.
        let ticks =
            if cx.ledger.hosts[host].is_on_pipe() { SETTLE_TICKS / 2 } else { SETTLE_TICKS };
        node.parent == Some(home) || node.told + cx.settings.policy.tick() * ticks <= cx.now
    }
}

/// Hosts that somebody waits for. Parents are checked first, since their arrival moves children.
#[derive(Debug)]
pub struct Unsettled(Vec<Position>);

impl Unsettled {
    pub fn new(mut hosts: Vec<Position>) -> Self {
        hosts.sort_unstable_by(|a, b| b.cmp(a));
        Self(hosts)
    }

    /// The first that has yet to come to rest.
    pub fn next(&mut self, cx: &Context, tree: &Tree, launches: &Launches) -> Option<Position> {
        while self.0.pop_if(|&mut host| tree.is_settled(cx, launches, host)).is_some() {}
        self.0.last().copied()
    }
}
