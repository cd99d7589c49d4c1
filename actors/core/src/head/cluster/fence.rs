//! Runs the user's fence command for a silent host, so that its ranks need not wait for its lease.
//!
//! The lease runs on meanwhile, so a command that fails or hangs costs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::{DaemonId, Peer, Position};

use super::lease::Lease;
use super::tree::Tree;
use crate::Time;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, HostEvent};
use crate::head::interface::{FenceOrder, HeadAction};

#[derive(Debug, Default)]
pub(super) struct Fences {
    /// An entry goes when its host is heard from, or is lost.
    silences: BTreeMap<Position, Silence>,
    running: BTreeSet<Position>,
}

#[derive(Debug, Default)]
struct Silence {
    /// Its parent fell silent too, so it may only be looking for another.
    may_be_orphan: bool,
    runs: u32,
    next_run: Time,
}

impl Fences {
    /// Once for each tick.
    pub fn run_due(&mut self, cx: &mut Context, leases: &BTreeMap<Position, Lease>, tree: &Tree) {
        let (now, policy) = (cx.now, cx.settings.policy);
        let quiet = leases.iter().filter(|(_, lease)| lease.is_quiet(now, &policy));
        let quiet = BTreeMap::from_iter(quiet.map(|(&host, lease)| (host, lease)));
        // Then it is more likely the head that is cut off.
        let are_most_quiet = quiet.len() > 2 && quiet.len() * 2 > leases.len();
        let own_host = cx.own_host();
        for (&host, lease) in quiet.iter().filter(|(host, _)| **host != own_host) {
            let (silence, parent) = (self.silences.entry(host).or_default(), tree.parent_of(host));
            let (has_parent, relay_time) = match parent {
                Some(Peer::Daemon(relay)) => {
                    (leases.contains_key(&relay) && !quiet.contains_key(&relay), policy.tick())
                }
                _ => (parent.is_some(), Duration::ZERO),
            };
            silence.may_be_orphan |= !has_parent;
            // Once that cut heals, hosts come back one by one, as their delays between dials end.
            if are_most_quiet {
                silence.next_run = now + policy.max_delay + policy.link_timeout.saturating_mul(3);
            }
            let patience =
                policy.link_timeout.saturating_mul(if silence.may_be_orphan { 3 } else { 1 });
            let is_due = (lease.heard() + patience + relay_time).max(silence.next_run) <= now;
            if is_due
                && cx.ledger.jobs.parts_on(host).next().is_some()
                && self.running.len() < cx.settings.launch.concurrency as usize
                && let Some(daemon) = cx.links.daemon_on(host)
                && self.running.insert(host)
            {
                silence.runs += 1;
                let (command, host) =
                    (cx.settings.fence.clone(), cx.ledger.hosts.name(host).into());
                let timeout = lease.expiry(&policy) - now;
                cx.act(HeadAction::Fence(daemon, FenceOrder { command, host, timeout }));
            }
        }
    }

    pub fn end_silence(&mut self, host: Position) {
        self.silences.remove(&host);
    }

    /// Returns whether the daemon is now known to be dead.
    pub fn handle_result(
        &mut self,
        cx: &mut Context,
        daemon: DaemonId,
        result: Result<(), String>,
    ) -> bool {
        let host = daemon.position;
        self.running.remove(&host);
        // A host that has been heard from since the command began was not off, whatever that says.
        let silence = self.silences.get_mut(&host).filter(|silence| silence.runs > 0);
        let Some(silence) = silence.filter(|_| cx.links.is_member(daemon)) else { return false };
        let Err(how) = result else { return true };
        silence.next_run = cx.now + cx.settings.policy.link_timeout;
        if silence.runs == 1 {
            let message =
                format!("reconnect.fence {how}\nit is tried again until the lease runs out");
            cx.emit(HeadEvent::Host(host, HostEvent::FenceFailed(message.clone())));
            cx.log_host(EventKind::FenceFailed, host, message);
        }
        false
    }
}
