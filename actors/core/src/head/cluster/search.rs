//! Watches the leases, and looks for a member that has gone quiet: dials it, or runs the agent again.
//!
//! The keeper that such an agent starts hands its pipes to the daemon if that is alive, and otherwise
//! starts a daemon that vouches for the old one's death.

use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::replica::Roster;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::{DaemonId, Position};

use super::Cluster;
use super::ancestry::is_child_of_head;
use super::announce::{announce_change, emit};
use super::causes::{FenceError, HostLogEntry, HostLoss};
use crate::head::context::Context;
use crate::head::events::HostEvent;
use crate::head::interface::HeadAction;
use crate::head::timer::ClusterTimer;
use crate::wording;

impl Cluster {
    /// `pause` is how long the head itself was not running.
    pub(super) fn check_lease(&mut self, cx: &mut Context, host: Position, pause: Duration) {
        let Some(lease) = self.leases.get_mut(&host) else { return };
        let policy = cx.settings.policy;
        lease.allow_for_pause(cx.now, pause);

        let expiry = lease.expiry(&policy);
        if expiry <= cx.now {
            self.lose(cx, host, HostLoss::Silent { lease: policy.lease });
            return;
        }
        if expiry < cx.now + policy.tick() {
            cx.timers.set(ClusterTimer::Lease(host).into(), expiry);
        }

        if lease.is_unreachable(cx.now, &policy) {
            mark_unreachable(cx, host, HostLogEntry::Silent(cx.now - lease.heard()));
        }
        let is_quiet = lease.is_quiet(cx.now, &policy);
        if is_quiet {
            emit(cx, host, HostEvent::Quiet);
        }

        // A child of the head that has not found a new leader by now may not know of it.
        let may_lack_leader = cx.settings.mode.head_can_move()
            && is_child_of_head(cx, host)
            && lease.was_never_renewed();
        let is_missed = is_quiet || may_lack_leader;
        // A drain waits for a daemon's exit, so that is looked for at every tick.
        let is_leaving = cx.ledger.hosts[host].is_told_to_leave();
        if is_leaving || (is_missed && lease.take_probe_turn(cx.now, &policy)) {
            self.look_for(cx, host);
        }
    }

    /// Does whatever might bring word of the host's member, if it has one.
    pub(super) fn look_for(&mut self, cx: &mut Context, host: Position) {
        let Some(daemon) = cx.links.daemon_on(host) else { return };
        // Without an agent, nothing would report the daemon's end.
        if self.has_head_moved || !self.launches.agents.reaches(daemon) {
            probe(cx, daemon);
        }

        if self.has_lost_pipe(cx, daemon) {
            if cx.ledger.hosts[host].is_told_to_leave() && !self.launches.is_planned(host) {
                self.lose(cx, host, HostLoss::Left);
            } else {
                self.launches.ensure_planned(cx, host);
            }
        } else if self.is_quiet(cx, host) && self.may_need_pipe(cx, daemon) {
            self.launches.ensure_planned(cx, host);
        }
    }

    /// Whether the daemon's link has gone with its agent.
    pub(super) fn has_lost_pipe(&self, cx: &Context, daemon: DaemonId) -> bool {
        cx.ledger.hosts[daemon.position].is_on_pipe() && !self.launches.agents.reaches(daemon)
    }

    /// Whether a daemon that is quiet might be heard through a new agent. The one that it uses may
    /// hang for minutes after the network is back, but is first given time.
    fn may_need_pipe(&self, cx: &Context, daemon: DaemonId) -> bool {
        let host = &cx.ledger.hosts[daemon.position];
        let Some(member) = &host.member else { return false };
        let may_use_agent = member.profile.transports.contains(&Transport::Agent);
        let seems_hung = host.is_on_pipe() && cx.links.is_unreachable(daemon.position);
        may_use_agent && (seems_hung || !self.launches.agents.reaches(daemon))
    }

    /// A probe was refused. A firewall refuses packets too, so a new keeper is sent to look. Its
    /// daemon joins only if the old one is dead.
    pub fn handle_refusal(&mut self, cx: &mut Context, daemon: DaemonId) {
        if !cx.links.is_member(daemon) {
            return;
        }
        let host = daemon.position;
        if cx.ledger.hosts[host].is_told_to_leave() {
            // It has no ranks to be wrong about.
            self.lose(cx, host, HostLoss::Left);
        } else {
            mark_unreachable(cx, host, HostLogEntry::RefusesPackets);
            self.launches.ensure_planned(cx, host);
        }
    }

    /// The fence command for this daemon's host has ended.
    pub fn handle_fenced(
        &mut self,
        cx: &mut Context,
        daemon: DaemonId,
        result: Result<(), FenceError>,
    ) {
        let is_dead = self.fences.handle_result(cx, daemon, result);
        if is_dead {
            self.lose(cx, daemon.position, HostLoss::Fenced);
        }
    }

    /// Takes the head's current addresses. If they are new, daemons learn of them from probes.
    pub fn handle_addresses(&mut self, cx: &mut Context, addresses: Vec<SocketAddr>) {
        if addresses != cx.info.addresses {
            cx.log(EventKind::HeadMoved, None, None, wording::hosts::head_moved(&addresses));
            cx.info.addresses = addresses;
            self.has_head_moved = true;
        }
    }
}

/// Dials the daemon, which tells it where the heads are, and shows whether its port is open.
fn probe(cx: &mut Context, daemon: DaemonId) {
    let host = &cx.ledger.hosts[daemon.position];
    let Some(member) = &host.member else { return };
    let mut transports = host.transport.iter().chain(&member.profile.transports);
    let Some(&transport) = transports.find(|transport| !transport.is_pipe()) else { return };

    let addresses = member.profile.addresses.clone();
    let roster = Roster { epoch: cx.ledger.head.epoch, replicas: cx.replica_contacts() };
    cx.act(HeadAction::Probe { daemon, addresses, transport, roster });
}

fn mark_unreachable(cx: &mut Context, host: Position, entry: HostLogEntry) {
    let is_news = cx.links.set_unreachable(host, true);
    if is_news {
        announce_change(cx, host, entry);
    }
}
