//! Runs the user's fence command for a silent host, so that its ranks need not wait for its lease.
//!
//! The lease runs on meanwhile, so a command that fails or hangs costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::policy::Policy;
use rlaunch_wire::{DaemonId, Peer, Position};

use super::announce::{emit, log};
use super::causes::{FenceError, HostLogEntry};
use super::lease::Lease;
use super::tree::Tree;
use crate::Time;
use crate::head::context::Context;
use crate::head::events::HostEvent;
use crate::head::interface::{FenceOrder, HeadAction};

/// How many link timeouts a daemon may need to notice a silent parent and to find another.
const TIMEOUTS_TO_REATTACH: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Fences {
    /// An entry goes when its host is heard from, or is lost.
    silences: BTreeMap<Position, Silence>,
    /// The hosts for which the command is running.
    running: BTreeSet<Position>,
}

#[derive(Debug, Default)]
struct Silence {
    /// The host's parent fell silent too, so the host may only be looking for another.
    may_be_orphan: bool,
    /// How often the command has been started.
    runs: u32,
    not_before: Time,
}

impl Silence {
    /// When the command is to run for a host that was last `heard` below this `parent`.
    fn due(&self, heard: Time, parent: Option<Peer>, policy: &Policy) -> Time {
        let timeouts = if self.may_be_orphan { TIMEOUTS_TO_REATTACH } else { 1 };
        let mut due = heard + policy.link_timeout.saturating_mul(timeouts);
        // A relay holds a renewal for up to one tick.
        if let Some(Peer::Daemon(_)) = parent {
            due = due + policy.tick();
        }
        due.max(self.not_before)
    }
}

impl Fences {
    /// Starts the command for each host that has been silent for long enough. Called at each tick.
    pub fn run_due(&mut self, cx: &mut Context, leases: &BTreeMap<Position, Lease>, tree: &Tree) {
        let now = cx.now;
        let policy = cx.settings.policy;
        let own_host = cx.own_host();
        let quiet = leases.iter().filter(|(_, lease)| lease.is_quiet(now, &policy));
        let quiet_count = quiet.clone().count();
        // If most hosts are quiet, it is more likely the head that is cut off.
        let is_head_cut_off = quiet_count > 2 && quiet_count * 2 > leases.len();

        for (&host, lease) in quiet {
            if host == own_host {
                continue;
            }
            let parent = tree.parent_of(host);
            let has_live_parent = match parent {
                Some(Peer::Daemon(relay)) => {
                    leases.get(&relay).is_some_and(|lease| !lease.is_quiet(now, &policy))
                }
                Some(Peer::Head) => true,
                None => false,
            };

            let silence = self.silences.entry(host).or_default();
            silence.may_be_orphan |= !has_live_parent;
            if is_head_cut_off {
                // Once the cut heals, hosts come back one by one, as their delays between dials end.
                let time_to_reattach = policy.link_timeout.saturating_mul(TIMEOUTS_TO_REATTACH);
                silence.not_before = now + policy.max_delay + time_to_reattach;
            }
            if silence.due(lease.heard(), parent, &policy) <= now {
                self.run(cx, host, lease);
            }
        }
    }

    fn run(&mut self, cx: &mut Context, host: Position, lease: &Lease) {
        let has_ranks = cx.ledger.jobs.parts_on(host).next().is_some();
        let has_room = self.running.len() < cx.settings.launch.concurrency as usize;
        if !has_ranks || !has_room || self.running.contains(&host) {
            return;
        }
        let Some(daemon) = cx.links.daemon_on(host) else { return };

        self.running.insert(host);
        self.silences.entry(host).or_default().runs += 1;
        let order = FenceOrder {
            command: cx.settings.fence.clone(),
            host: cx.ledger.hosts.name(host).to_owned(),
            timeout: lease.expiry(&cx.settings.policy) - cx.now,
        };
        cx.act(HeadAction::Fence { daemon, order });
    }

    pub fn end_silence(&mut self, host: Position) {
        self.silences.remove(&host);
    }

    /// Returns whether the daemon is now known to be dead.
    pub fn handle_result(
        &mut self,
        cx: &mut Context,
        daemon: DaemonId,
        result: Result<(), FenceError>,
    ) -> bool {
        let host = daemon.position;
        self.running.remove(&host);
        // A host that has been heard from since the command began was not off, whatever that says.
        let Some(silence) = self.silences.get_mut(&host) else { return false };
        if silence.runs == 0 || !cx.links.is_member(daemon) {
            return false;
        }
        let Err(error) = result else { return true };

        silence.not_before = cx.now + cx.settings.policy.link_timeout;
        if silence.runs == 1 {
            log(cx, host, HostLogEntry::FenceFailed(&error));
            emit(cx, host, HostEvent::FenceFailed(error));
        }
        false
    }

    pub fn check_invariants(&self, cx: &Context, leases: &BTreeMap<Position, Lease>) {
        for host in self.silences.keys() {
            assert!(leases.contains_key(host), "invariant: only a member is silent: {host:?}");
        }
        assert!(
            self.running.len() <= cx.settings.launch.concurrency as usize,
            "invariant: fence commands keep to launch.concurrency"
        );
    }
}
