//! Admits daemons, and renews their leases.

use rlaunch_wire::tree::{Order, Profile, Renewal, ToDaemon};
use rlaunch_wire::{DaemonId, Position, ProcessId};

use super::Cluster;
use super::announce::{announce_change, emit, log};
use super::causes::{HostLogEntry, HostLoss};
use super::lease::Lease;
use crate::head::context::Context;
use crate::head::events::HostEvent;
use crate::head::ledger::{Absence, Host, Member};

impl Cluster {
    /// Writes off the daemon that a newcomer proves dead. Fails with what to tell a newcomer that
    /// may not join.
    ///
    /// A keeper's new incarnation proves that its last is dead. Between launches, the first wins,
    /// unless the later has `outlived` it.
    pub fn make_room_for(
        &mut self,
        cx: &mut Context,
        daemon: DaemonId,
        outlived: Option<ProcessId>,
    ) -> Result<(), ToDaemon> {
        let DaemonId { position, incarnation: new } = daemon;
        let host = cx.ledger.hosts.get(position).ok_or(ToDaemon::Dismiss)?;
        let member = host.member.as_ref().map(|member| member.profile.process);
        match host.newest {
            Some(old) if new.launch < old.launch => return Err(ToDaemon::Dismiss),
            Some(old) if new <= old => return Err(ToDaemon::Evict),
            Some(old) if new.launch == old.launch && new.respawn > old.respawn => {
                self.handle_crash(cx, daemon.into(), new.respawn - 1, None);
            }
            Some(old) if new.launch == old.launch && member.is_some() => {
                self.lose(cx, position, HostLoss::CutOff);
            }
            _ if member.is_some() && member == outlived => {
                // The search is over, and its agent must be spared: it leads to the newcomer.
                self.launches.cancel(cx, position);
                self.lose(cx, position, HostLoss::FoundDead);
                if cx.ledger.hosts[position].absence != Absence::Returning {
                    return Err(ToDaemon::Dismiss);
                }
            }
            _ => {}
        }

        let host = &cx.ledger.hosts[position];
        let is_wanted = !host.is_leaving() && host.absence != Absence::Quarantined;
        if is_wanted && host.member.is_none() { Ok(()) } else { Err(ToDaemon::Dismiss) }
    }

    /// Makes the daemon its host's member. It has asked to join by way of the head's `child`.
    pub fn admit(&mut self, cx: &mut Context, child: Position, renewal: Renewal, profile: Profile) {
        let daemon = renewal.origin.daemon;
        let position = daemon.position;
        let now = cx.now;
        let policy = cx.settings.policy;

        self.launches.forget_error(position);
        let member = Member { incarnation: daemon.incarnation, profile };
        cx.ledger.change_host(position, |host| host.admit(member, renewal.transport, now, &policy));
        let incarnation = cx.ledger.hosts[position].admissions;
        log(cx, position, HostLogEntry::Up { incarnation });

        self.enrol(cx, daemon);
        self.renew(cx, child, vec![renewal]);
        self.tree.rewire_below(cx, position);
        self.launches.call_off(cx, position);
        emit(cx, position, HostEvent::Changed);
    }

    /// Gives a member of the ledger a lease, a place in the tree and a session with this head.
    pub(super) fn enrol(&mut self, cx: &mut Context, daemon: DaemonId) {
        let host = daemon.position;
        self.leases.insert(host, Lease::new(cx.now));
        let ancestors = self.tree.insert(cx, host);
        cx.links.open(daemon, Order::Ancestors(ancestors));

        // Front ends on the only head's machine use the head's own socket.
        let is_beside_sole_head = host == Position::ROOT && !cx.settings.mode.head_can_move();
        if cx.settings.takes_remote_calls && !is_beside_sole_head {
            let order = Order::Heads { greeting: cx.ledger.head, replicas: cx.replica_contacts() };
            cx.links.order([host], order);
        }
    }

    /// Answers the renewals that have come by way of the head's `child`.
    pub fn renew(&mut self, cx: &mut Context, child: Position, renewals: Vec<Renewal>) {
        // An evicted daemon tries to join again, which one on a drained host must not.
        let refusal = |host| {
            let is_leaving = cx.ledger.hosts.get(host).is_some_and(Host::is_leaving);
            if is_leaving { ToDaemon::Dismiss } else { ToDaemon::Evict }
        };
        // Grants go first, since a daemon takes no order until it has a lease.
        let granted = cx.links.grant(child, renewals, refusal);
        for renewal in granted {
            self.follow_up(cx, renewal);
        }
    }

    /// Takes in what a granted renewal says, and repeats what the daemon has not answered.
    fn follow_up(&mut self, cx: &mut Context, renewal: Renewal) {
        let Renewal { origin, parent, transport, drops, .. } = renewal;
        let host = origin.daemon.position;
        let Some(lease) = self.leases.get_mut(&host) else { return };
        self.fences.end_silence(host);
        let is_rerouted = cx.links.follow_up(origin);

        let respawns = cx.ledger.hosts[host].respawns_left(cx.now, &cx.settings.policy);
        if lease.respawns != Some(respawns) {
            lease.respawns = Some(respawns);
            cx.links.order([host], Order::Respawns(respawns));
        }

        emit(cx, host, HostEvent::Renewed);
        let has_become_unstable = lease.renew(cx.now, drops);
        if has_become_unstable {
            log(cx, host, HostLogEntry::LinkUnstable { drops: lease.recent_drops(cx.now) });
        }

        if is_rerouted && cx.ledger.hosts[host].transport != Some(transport) {
            cx.ledger.change_host(host, |host| host.transport = Some(transport));
        }
        // A renewal may arrive after the pipe that it came by has closed. Any other ends a search.
        if !self.has_lost_pipe(cx, origin.daemon) {
            self.launches.call_off_if_planned(cx, host);
        }
        let was_unreachable = cx.links.set_unreachable(host, false);
        if was_unreachable {
            announce_change(cx, host, HostLogEntry::Reachable);
        }
        if is_rerouted {
            self.tree.record_parent(cx, host, parent);
        }
    }
}
