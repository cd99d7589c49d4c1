//! Admits daemons, renews their leases, and decides when one is lost and what follows.

use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::client::{EventKind, LINK_DROPS_WINDOW};
use rlaunch_wire::notice::Notice;
use rlaunch_wire::survey::Check;
use rlaunch_wire::tree::{Order, Profile, Renewal, ToDaemon};
use rlaunch_wire::{DaemonId, Incarnation, Position, ProcessId};

use super::lease::Lease;
use super::{Cluster, search};
use crate::head::context::Context;
use crate::head::events::{HeadEvent, HostEvent};
use crate::head::interface::{AgentId, LaunchError, Retry};
use crate::head::ledger::{Absence, DrainStep, Intent};
use crate::head::timer::ClusterTimer;
use crate::text::span;

enum Loss {
    /// The keeper has ended the ranks, and starts a new daemon if the budget allows.
    Crash,
    /// The keeper is gone too.
    Vanished,
    /// Also for a host that was fenced. If it is alive it has ended its ranks, and will be back.
    LeaseLapsed,
}

impl Cluster {
    /// Writes off the daemon that a newcomer proves dead, or returns what to tell the newcomer.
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
        let member = host.member.as_ref().map(|(_, profile)| profile.process);
        match host.newest {
            Some(old) if new.launch < old.launch => return Err(ToDaemon::Dismiss),
            Some(old) if new <= old => return Err(ToDaemon::Evict),
            Some(old) if new.launch == old.launch && new.respawn > old.respawn => {
                self.handle_crash(cx, daemon.into(), new.respawn - 1, "died");
            }
            Some(old) if new.launch == old.launch && member.is_some() => {
                self.lose(
                    cx,
                    position,
                    Loss::LeaseLapsed,
                    "it was cut off until its lease ran out",
                );
            }
            _ if member.is_some() && member == outlived => {
                self.launches.cancel(cx, position);
                self.lose(cx, position, Loss::Vanished, "its daemon and keeper are gone");
                if cx.ledger.hosts[position].absence != Absence::Returning {
                    return Err(ToDaemon::Dismiss);
                }
            }
            _ => {}
        }
        let host = &cx.ledger.hosts[position];
        let wanted = !host.is_leaving() && host.absence != Absence::Quarantined;
        if wanted && host.member.is_none() { Ok(()) } else { Err(ToDaemon::Dismiss) }
    }

    pub fn admit(&mut self, cx: &mut Context, child: Position, renewal: Renewal, profile: Profile) {
        let DaemonId { position, incarnation } = renewal.origin.daemon;
        let (now, policy) = (cx.now, cx.settings.policy);
        self.launches.forget_error(position);
        cx.ledger.change_host(position, |host| {
            let last_launch = host.newest.replace(incarnation).map(|old| old.launch);
            if host.absence == Absence::Returning && last_launch < Some(incarnation.launch) {
                host.count_restart(now, &policy);
            }
            host.admissions += 1;
            (host.cores, host.shape) = (profile.cores, profile.shape);
            host.has_fabric = profile.has_fabric;
            host.log.clone_from(&profile.log);
            (host.process, host.transport) = (Some(profile.process), Some(renewal.transport));
            host.member = Some((incarnation, profile));
        });
        let admissions = cx.ledger.hosts[position].admissions;
        let message = format!("its daemon is up, as incarnation {admissions}");
        cx.log_host(EventKind::HostUp, position, message);

        self.enrol(cx, renewal.origin.daemon);
        self.renew(cx, child, vec![renewal]);
        self.tree.rewire_below(cx, position);
        self.launches.call_off(cx, position);
        cx.emit(HeadEvent::Host(position, HostEvent::Changed));
    }

    pub(super) fn enrol(&mut self, cx: &mut Context, daemon: DaemonId) {
        self.leases.insert(daemon.position, Lease::new(cx.now));
        let ancestors = self.tree.insert(cx, daemon.position);
        cx.links.open(daemon, ancestors);
        let is_beside_sole_head = daemon.position == Position::ROOT && !cx.settings.is_replicated();
        if cx.settings.takes_remote_calls && !is_beside_sole_head {
            cx.links.order([daemon.position], Order::Heads(cx.ledger.head, cx.replica_contacts()));
        }
    }

    pub fn renew(&mut self, cx: &mut Context, child: Position, renewals: Vec<Renewal>) {
        // An evicted daemon fails its callers. Those of a drained one should find another way.
        let refusal = |host| match cx.ledger.hosts.get(host).is_some_and(|it| it.is_leaving()) {
            true => ToDaemon::Dismiss,
            false => ToDaemon::Evict,
        };
        // Grants go first, since a daemon takes no order until it has a lease.
        for renewal in cx.links.grant(child, renewals, refusal) {
            self.follow_up(cx, renewal);
        }
    }

    fn follow_up(&mut self, cx: &mut Context, renewal: Renewal) {
        let Renewal { origin, parent, transport, drops, .. } = renewal;
        let host = origin.daemon.position;
        let Some(lease) = self.leases.get_mut(&host) else { return };
        self.fences.end_silence(host);
        let is_rerouted = cx.links.follow_up(origin);
        let respawns = cx.ledger.hosts[host].respawns_left(cx.now, &cx.settings.policy);
        if lease.respawns.replace(respawns) != Some(respawns) {
            cx.links.order([host], Order::Respawns(respawns));
        }
        cx.emit(HeadEvent::Host(host, HostEvent::Renewed));
        if lease.renew(cx.now, drops) {
            let (drops, window) = (lease.recent_drops(cx.now), span(LINK_DROPS_WINDOW));
            let message = format!("it has lost its link {drops} times within {window}");
            cx.log_host(EventKind::LinkUnstable, host, message);
        }
        if is_rerouted && cx.ledger.hosts[host].transport != Some(transport) {
            cx.ledger.change_host(host, |host| host.transport = Some(transport));
        }
        // A renewal may arrive after the pipe that it came by has closed.
        if !search::has_lost_pipe(cx, &self.launches, origin.daemon) {
            search::call_agent_back(cx, &mut self.launches, host);
        }
        if cx.links.set_unreachable(host, false) {
            cx.log_host(EventKind::HostReachable, host, "it answers again");
            cx.emit(HeadEvent::Host(host, HostEvent::Changed));
        }
        if is_rerouted {
            self.tree.record_parent(cx, host, parent);
        }
    }

    /// `pause` is how long the head itself was not running.
    pub(super) fn check_lease(&mut self, cx: &mut Context, host: Position, pause: Duration) {
        let Some(lease) = self.leases.get_mut(&host) else { return };
        let (silence, policy) = (lease.silence(cx.now, pause), cx.settings.policy);
        let expiry = lease.expiry(&policy);
        if expiry <= cx.now {
            let reason = format!("no word from it for its lease of {}", span(policy.lease));
            return self.lose(cx, host, Loss::LeaseLapsed, &reason);
        } else if expiry < cx.now + policy.tick() {
            cx.timers.set(ClusterTimer::Lease(host).into(), expiry);
        }
        let is_quiet = lease.is_quiet(cx.now, &policy);
        // A child of the head that has not found a new leader by now may not know of it.
        let is_astray = cx.settings.is_replicated()
            && host.0 <= cx.settings.fanout
            && lease.was_never_renewed();
        let is_sought = is_told_to_leave(cx, host)
            || ((is_quiet || is_astray) && lease.take_probe_turn(cx.now, &policy));
        // An orphan needs one link timeout to notice, and its relay may have held a renewal.
        if silence > policy.link_timeout.saturating_add(policy.tick() * 3) {
            call_unreachable(cx, host, || format!("no word from it for {}", span(silence)));
        }
        if is_quiet {
            cx.emit(HeadEvent::Host(host, HostEvent::Quiet));
        }
        if is_sought {
            self.look_for(cx, host);
        }
    }

    pub(super) fn look_for(&mut self, cx: &mut Context, host: Position) {
        let Some(daemon) = cx.links.daemon_on(host) else { return };
        search::probe(cx, &self.launches, daemon, self.has_moved);
        let is_quiet = self.leases[&host].is_quiet(cx.now, &cx.settings.policy);
        let has_lost_pipe = search::has_lost_pipe(cx, &self.launches, daemon);
        if has_lost_pipe && is_told_to_leave(cx, host) && !self.launches.is_planned(host) {
            self.lose(cx, host, Loss::Vanished, "its daemon left");
        } else if has_lost_pipe || (is_quiet && search::may_need_pipe(cx, &self.launches, daemon)) {
            search::send_agent(cx, &mut self.launches, host);
        }
    }

    pub fn handle_addresses(&mut self, cx: &mut Context, addresses: Vec<SocketAddr>) {
        if addresses != cx.info.addresses {
            let listed = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", ");
            cx.log(EventKind::HeadMoved, None, None, format!("it is now at {listed}"));
            (cx.info.addresses, self.has_moved) = (addresses, true);
        }
    }

    /// A firewall refuses packets too, so a new keeper is sent to look. Its daemon joins only if the
    /// old one is dead.
    pub fn handle_refusal(&mut self, cx: &mut Context, daemon: DaemonId) {
        let host = daemon.position;
        if !cx.links.is_member(daemon) {
            return;
        } else if is_told_to_leave(cx, host) {
            // It has no ranks to be wrong about.
            return self.lose(cx, host, Loss::Vanished, "its daemon left");
        }
        call_unreachable(cx, host, || "its port refuses packets".into());
        search::send_agent(cx, &mut self.launches, host);
    }

    pub fn handle_fenced(
        &mut self,
        cx: &mut Context,
        daemon: DaemonId,
        result: Result<(), String>,
    ) {
        if self.fences.handle_result(cx, daemon, result) {
            let reason = "it fell silent, and reconnect.fence says that it is off";
            self.lose(cx, daemon.position, Loss::LeaseLapsed, reason);
        }
    }

    pub fn handle_notice(&mut self, cx: &mut Context, agent: AgentId, notice: Notice) {
        let original = self.launches.agents.original_of(agent);
        let is_members = cx.links.daemon_on(agent.position).map(AgentId::from) == Some(original);
        match notice {
            Notice::Failed(reason) => {
                let error = LaunchError { check: Check::Udp, reason, retry: Retry::Useless };
                self.launches.fail(cx, agent, error);
            }
            Notice::Crashed { respawn, how } => self.handle_crash(cx, original, respawn, &how),
            Notice::Rejoined(launch) => {
                search::handle_rejoin(cx, &mut self.launches, agent, launch)
            }
            Notice::Gone if is_members => {
                self.lose(cx, agent.position, Loss::Vanished, "its daemon left")
            }
            Notice::Started | Notice::Terminal | Notice::Gone => {}
        }
    }

    /// Both the keeper and the next daemon may bring the news, in either order.
    fn handle_crash(&mut self, cx: &mut Context, agent: AgentId, respawn: u32, how: &str) {
        let dead = Incarnation { launch: agent.launch, respawn, term: u32::MAX };
        let newest = cx.ledger.hosts[agent.position].newest;
        if newest.is_some_and(|newest| newest.launch == dead.launch && newest < dead) {
            cx.ledger.change_host(agent.position, |host| host.newest = Some(dead));
            self.lose(cx, agent.position, Loss::Crash, &format!("its daemon {how}"));
        }
    }

    fn lose(&mut self, cx: &mut Context, host: Position, loss: Loss, reason: &str) {
        let is_leaving = cx.ledger.hosts[host].is_leaving();
        if self.leases.remove(&host).is_some() {
            self.fences.end_silence(host);
            search::call_agent_back(cx, &mut self.launches, host);
            cx.links.close(host);
            cx.ledger.change_host(host, |host| (host.member, host.absence) = (None, Absence::Lost));
            self.tree.remove(cx, host);
            let has_ranks = cx.ledger.jobs.parts_on(host).next().is_some();
            if !cx.links.down.is_shut_down() && (!is_leaving || has_ranks) {
                cx.log_host(EventKind::HostLost, host, reason);
            }
            let (reason, is_crash) = (reason.to_owned(), matches!(loss, Loss::Crash));
            cx.emit(HeadEvent::Host(host, HostEvent::Lost { reason, is_crash }));
        }
        let is_lost = matches!(cx.ledger.hosts[host].absence, Absence::Lost | Absence::Returning);
        if is_lost && !is_leaving && self.wants_daemons(cx) {
            self.recover(cx, host, loss);
        }
        cx.emit(HeadEvent::Host(host, HostEvent::Changed));
    }

    fn recover(&mut self, cx: &mut Context, host: Position, loss: Loss) {
        let (now, policy) = (cx.now, cx.settings.policy);
        match (loss, cx.ledger.hosts[host].respawns_left(now, &policy).is_spent()) {
            (Loss::Crash, false) => {
                cx.ledger.change_host(host, |host| {
                    host.absence = Absence::Returning;
                    host.count_restart(now, &policy);
                });
                // Only in case the keeper's new daemon never shows up.
                self.launches.plan(cx, host, policy.lease);
            }
            (Loss::Vanished | Loss::LeaseLapsed, false) if !policy.reconnects.is_spent() => {
                cx.ledger.change_host(host, |host| host.absence = Absence::Returning);
                self.launches.plan(cx, host, policy.initial_delay);
            }
            (Loss::Crash | Loss::Vanished, true) => {
                cx.ledger.change_host(host, |host| host.absence = Absence::Quarantined);
                self.launches.cancel(cx, host);
                let message = "it has no restart left (respawn.max_attempts); \
                               `rlaunch ctl add` brings it back";
                cx.log_host(EventKind::HostQuarantined, host, message);
            }
            (Loss::Vanished | Loss::LeaseLapsed, _) => {}
        }
    }
}

pub fn is_told_to_leave(cx: &Context, host: Position) -> bool {
    cx.ledger.hosts.get(host).is_some_and(|it| it.intent == Intent::Drain(DrainStep::AwaitExit))
}

fn call_unreachable(cx: &mut Context, host: Position, why: impl FnOnce() -> String) {
    if cx.links.set_unreachable(host, true) {
        cx.log_host(EventKind::HostUnreachable, host, why());
        cx.emit(HeadEvent::Host(host, HostEvent::Changed));
    }
}
