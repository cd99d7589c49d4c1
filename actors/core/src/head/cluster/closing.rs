//! Sees that every daemon hears of the DVM's end before the head exits.
//!
//! The end of an agent shows that its daemon has left. But a head that has taken over from another
//! holds none of the agents, and its exit would drop the order to leave on its way out. A daemon
//! that misses the order cannot tell the DVM's end from a firewall, so it would stay for its lease.

use rlaunch_wire::{Peer, Position};

use super::Cluster;
use crate::head::context::Context;

impl Cluster {
    /// The daemons have been told to leave, and no more are wanted.
    pub(super) fn close(&mut self, cx: &mut Context) {
        for host in cx.ledger.hosts.positions() {
            if self.must_await_hangup(cx, host) {
                // An agent that is on its way there may be the only means to reach the daemon.
                self.awaited_hangups.insert(host);
            } else {
                self.launches.call_off(cx, host);
            }
        }
    }

    /// Whether all daemons that can be reached have left, or have a parent that passes the order on.
    pub fn have_daemons_left(&self) -> bool {
        !self.launches.has_agents() && self.awaited_hangups.is_empty()
    }

    /// The link of one of the head's children has ended.
    pub fn handle_child_lost(&mut self, cx: &mut Context, child: Position) {
        cx.links.down.detach(child);
        self.stop_awaiting(cx, child);
    }

    /// The host's state has changed, so its daemon may now be beyond telling.
    pub(super) fn revisit_closing(&mut self, cx: &mut Context, host: Position) {
        if !is_in_reach(cx, host) {
            self.stop_awaiting(cx, host);
        }
    }

    fn stop_awaiting(&mut self, cx: &mut Context, host: Position) {
        if self.awaited_hangups.remove(&host) {
            self.launches.call_off(cx, host);
        }
    }

    /// Whether only the end of its link can show that the host's daemon has been told to leave.
    fn must_await_hangup(&self, cx: &Context, host: Position) -> bool {
        let Some(daemon) = cx.links.daemon_on(host) else { return false };
        if self.launches.agents.reaches(daemon) || !is_in_reach(cx, host) {
            return false;
        }
        match self.tree.likely_parent_of(host) {
            // An orphan comes to the head if it finds no other parent.
            Peer::Daemon(parent) => !is_in_reach(cx, parent),
            Peer::Head => true,
        }
    }
}

fn is_in_reach(cx: &Context, host: Position) -> bool {
    cx.links.daemon_on(host).is_some() && !cx.links.is_unreachable(host)
}
