//! Tells each daemon where it may attach, and follows where it did.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use super::ancestry::{ancestors_of, descendants_that_know};
use super::announce::{emit, log};
use super::causes::HostLogEntry;
use super::launches::Launches;
use crate::Time;
use crate::head::context::Context;
use crate::head::events::HostEvent;

/// How long a host is given to reach its parent. Unlike the link timeout, this is never endless.
const SETTLE_TICKS: u32 = 4;
/// A host on its agent's pipes gets less: where only ssh gets through, none ever reaches its parent.
const SETTLE_TICKS_ON_PIPE: u32 = 2;

#[derive(Debug, Default)]
pub struct Tree {
    /// One for each host that has a member.
    nodes: BTreeMap<Position, Node>,
    /// The nodes whose parent is a daemon, indexed by that parent.
    edges: BTreeSet<Edge>,
}

#[derive(Debug)]
struct Node {
    /// `None` until this head first hears from the daemon.
    parent: Option<Peer>,
    /// What the last [`Order::Ancestors`] said.
    ancestors: Vec<Contact>,
    /// When that order was given.
    told: Time,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    parent: Position,
    child: Position,
}

impl Tree {
    pub fn parent_of(&self, host: Position) -> Option<Peer> {
        self.nodes.get(&host)?.parent
    }

    /// The host's parent, or the one that it has been told to prefer if this head has not heard yet.
    pub(super) fn likely_parent_of(&self, host: Position) -> Peer {
        let Some(node) = self.nodes.get(&host) else { return Peer::Head };
        node.parent.unwrap_or(node.nearest_ancestor())
    }

    pub(super) fn children_of(&self, parent: Position) -> impl Iterator<Item = Position> {
        let first = Edge { parent, child: Position(0) };
        let last = Edge { parent, child: Position(u32::MAX) };
        self.edges.range(first..=last).map(|edge| edge.child)
    }

    /// Returns the ancestors that the host's daemon must be told of.
    pub(super) fn insert(&mut self, cx: &Context, host: Position) -> Vec<Contact> {
        let ancestors = ancestors_of(cx, host);
        self.nodes.insert(host, Node { parent: None, ancestors: ancestors.clone(), told: cx.now });
        ancestors
    }

    pub(super) fn remove(&mut self, cx: &mut Context, host: Position) {
        if let Some(node) = self.nodes.remove(&host) {
            self.cut(cx, node.parent, host);
        }
        self.rewire_below(cx, host);
    }

    /// Tells the hosts below `top` their new ancestors, after it has begun or ceased to relay.
    pub(super) fn rewire_below(&mut self, cx: &mut Context, top: Position) {
        for host in descendants_that_know(cx, top) {
            let Some(node) = self.nodes.get_mut(&host) else { continue };
            let ancestors = ancestors_of(cx, host);
            if node.ancestors != ancestors {
                node.ancestors.clone_from(&ancestors);
                node.told = cx.now;
                cx.links.order([host], Order::Ancestors(ancestors));
            }
        }
    }

    pub(super) fn record_parent(&mut self, cx: &mut Context, host: Position, parent: Peer) {
        let Some(node) = self.nodes.get_mut(&host) else { return };
        let old = node.parent.replace(parent);
        self.cut(cx, old, host);
        if let Peer::Daemon(parent) = parent {
            self.edges.insert(Edge { parent, child: host });
        }
        emit(cx, host, HostEvent::Rewired);

        // While the DVM starts, hosts move as their parents come up, which is no news.
        if let Some(old) = old
            && old != parent
            && cx.is_running()
        {
            let old_parent = cx.peer_name(old).to_owned();
            let new_parent = cx.peer_name(parent).to_owned();
            log(cx, host, HostLogEntry::Rewired { old_parent, new_parent });
        }
    }

    fn cut(&mut self, cx: &mut Context, parent: Option<Peer>, child: Position) {
        if let Some(Peer::Daemon(parent)) = parent {
            self.edges.remove(&Edge { parent, child });
            emit(cx, parent, HostEvent::Rewired);
        }
    }

    /// Whether the host has come to rest: below its nearest ancestor, after trying to get there, or
    /// with no daemon and none to come.
    fn is_settled(&self, cx: &Context, launches: &Launches, host: Position) -> bool {
        let Some(node) = self.nodes.get(&host) else { return !launches.is_planned(host) };
        if node.parent == Some(node.nearest_ancestor()) {
            return true;
        }
        let is_on_pipe = cx.ledger.hosts[host].is_on_pipe();
        let ticks = if is_on_pipe { SETTLE_TICKS_ON_PIPE } else { SETTLE_TICKS };
        node.told + cx.settings.policy.tick() * ticks <= cx.now
    }

    pub(super) fn check_invariants(&self, members: impl Iterator<Item = Position>) {
        assert!(self.nodes.keys().copied().eq(members), "invariant: the tree has the members");
        let mut edges = 0;
        for (&child, node) in &self.nodes {
            if let Some(Peer::Daemon(parent)) = node.parent {
                assert!(parent < child, "invariant: no cycle, but {parent:?} is above {child:?}");
                let is_indexed = self.edges.contains(&Edge { parent, child });
                assert!(is_indexed, "invariant: {child:?} is among its parent's children");
                edges += 1;
            }
            let is_nearest_first = node.ancestors.is_sorted_by(|near, far| near.peer > far.peer);
            let is_below_all = node.nearest_ancestor() < Peer::Daemon(child);
            assert!(is_nearest_first && is_below_all, "invariant: {child:?} has true ancestors");
        }
        assert_eq!(edges, self.edges.len(), "invariant: each edge is a node's");
    }
}

impl Node {
    fn nearest_ancestor(&self) -> Peer {
        self.ancestors.first().map_or(Peer::Head, |contact| contact.peer)
    }
}

/// Hosts that somebody waits for. Parents are checked first, since their arrival moves children.
#[derive(Debug)]
pub struct Unsettled {
    /// The next to check is last.
    hosts: Vec<Position>,
}

impl Unsettled {
    pub fn new(mut hosts: Vec<Position>) -> Self {
        hosts.sort_unstable_by_key(|&host| Reverse(host));
        Self { hosts }
    }

    /// The first host that has yet to come to rest.
    pub fn next(&mut self, cx: &Context, tree: &Tree, launches: &Launches) -> Option<Position> {
        while let Some(&host) = self.hosts.last() {
            if !tree.is_settled(cx, launches, host) {
                return Some(host);
            }
            self.hosts.pop();
        }
        None
    }
}
