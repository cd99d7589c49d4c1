//! Admits daemons, renews their leases, and decides when one is lost and what follows.

use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::client::{EventKind, LINK_DROPS_WINDOW, UNSTABLE_LINK_DROPS};
use rlaunch_wire::notice::Notice;
use rlaunch_wire::survey::Check;
use rlaunch_wire::tree::{Down, Order, Profile, Renewal, ToDaemon};
use rlaunch_wire::{DaemonId, Incarnation, Position, ProcessId};

use super::ledger::{Absence, DrainStep, Intent};
use super::session::Session;
use super::{Action, AgentId, Head, Setback, Timer};
use crate::text::span;

/// How many ticks lie between two dials of a silent daemon.
const PROBE_TICKS: u32 = 4;

enum Loss {
    /// The keeper has ended the ranks, and starts a new daemon if the budget allows.
    Crash,
    /// The keeper is gone too.
    Vanished,
    /// If the host is alive it has ended its ranks, and will be back.
    LeaseLapsed,
}

impl Head {
    pub(super) fn join(
        &mut self,
        child: Position,
        renewal: Renewal,
        profile: Profile,
        outlived: Option<ProcessId>,
    ) {
        let daemon = renewal.origin.daemon;
        if self.sessions.of(daemon).is_some() {
            return self.renew(child, [renewal]);
        }
        match self.make_room_for(daemon, outlived) {
            Ok(()) => self.admit(child, renewal, profile),
            Err(verdict) => self.out.send(daemon, verdict),
        }
    }

    /// A keeper's new incarnation proves that its last is dead. Between launches, the first wins,
    /// unless the later has `outlived` it.
    fn make_room_for(
        &mut self,
        daemon: DaemonId,
        outlived: Option<ProcessId>,
    ) -> Result<(), ToDaemon> {
        let DaemonId { position, incarnation: new } = daemon;
        let host = self.ledger.hosts.get(position).ok_or(ToDaemon::Dismiss)?;
        let member = host.member.as_ref().map(|(_, profile)| profile.process);
        match host.newest {
            Some(old) if new.launch < old.launch => return Err(ToDaemon::Dismiss),
            Some(old) if new <= old => return Err(ToDaemon::Evict),
            Some(old) if new.launch == old.launch && new.respawn > old.respawn => {
                self.handle_crash(daemon.into(), new.respawn - 1, "died");
            }
            Some(old) if new.launch == old.launch && self.sessions.contains_key(&position) => {
                self.lose(position, Loss::LeaseLapsed, "it was cut off until its lease ran out");
            }
            _ if member.is_some() && member == outlived => {
                self.cancel_launch(position);
                self.lose(position, Loss::Vanished, "its daemon and keeper are gone");
                if self.ledger.hosts[position].absence != Absence::Returning {
                    return Err(ToDaemon::Dismiss);
                }
            }
            _ => {}
        }
        let host = &self.ledger.hosts[position];
        let wanted = !host.is_leaving() && host.absence != Absence::Quarantined;
        if wanted && host.member.is_none() { Ok(()) } else { Err(ToDaemon::Dismiss) }
    }

    fn admit(&mut self, child: Position, renewal: Renewal, profile: Profile) {
        let DaemonId { position, incarnation } = renewal.origin.daemon;
        let (now, policy) = (self.now, self.settings.policy);
        self.cancel_launch(position);
        self.launches.errors.remove(&position);
        self.ledger.change_host(position, |host| {
            let last_launch = host.newest.replace(incarnation).map(|old| old.launch);
            if host.absence == Absence::Returning && last_launch < Some(incarnation.launch) {
                host.count_restart(now, &policy);
            }
            host.admissions += 1;
            (host.cores, host.shape) = (profile.cores, profile.shape);
            host.has_fabric = profile.has_fabric;
            host.log.clone_from(&profile.log);
            host.process = Some(profile.process);
            host.member = Some((incarnation, profile));
        });
        let admissions = self.ledger.hosts[position].admissions;
        let message = format!("its daemon is up, as incarnation {admissions}");
        self.host_event(EventKind::HostUp, position, message);

        self.open_session(renewal.origin.daemon);
        self.renew(child, [renewal]);
        self.rewire_below(position);
        self.end_spare_agents(position);
        self.reconsider();
    }

    /// Its first order waits for its first renewal, like any that a new path calls for.
    pub(super) fn open_session(&mut self, daemon: DaemonId) {
        let ancestors = self.ancestors_of(daemon.position);
        let mut session = Session::new(self.now, daemon, self.ledger.head.epoch, ancestors.clone());
        session.orders.push(Order::Ancestors(ancestors).into(), 0);
        self.sessions.insert(daemon.position, session);
    }

    pub(super) fn renew(&mut self, child: Position, renewals: impl IntoIterator<Item = Renewal>) {
        let mut grants = Vec::new();
        for renewal in renewals {
            self.out.routes.learn(renewal.origin, child);
            let daemon = renewal.origin.daemon;
            if self.sessions.of(daemon).is_some() {
                grants.push(renewal);
            } else {
                self.out.send(daemon, ToDaemon::Evict);
            }
        }
        // Grants go first, since a daemon takes no order until it has a lease.
        self.out.multicast(grants.iter().map(|r| (r.origin.daemon, r.stamp)), Down::Grants);
        grants.into_iter().for_each(|renewal| self.follow_up(renewal));
    }

    /// Each renewal is also the cue to repeat whatever that daemon has not answered.
    fn follow_up(&mut self, Renewal { origin, parent, drops, .. }: Renewal) {
        let position = origin.daemon.position;
        let respawns = self.ledger.hosts[position].respawns_left(self.now, &self.settings.policy);
        let Some(session) = self.sessions.get_mut(&position) else { return };
        session.heard = self.now;
        let rerouted = origin.path > session.path;
        session.path = session.path.max(origin.path);
        self.out.send_orders(session.id, session.orders.follow_up(rerouted));
        let parts = Vec::from_iter(session.parts.iter().copied());
        let was_stable = session.recent_drops(self.now) < UNSTABLE_LINK_DROPS;
        session.count_drops(self.now, drops);
        let drops = session.recent_drops(self.now);
        let was_unreachable = std::mem::take(&mut session.unreachable);
        if session.respawns.replace(respawns) != Some(respawns) {
            self.order([position], Order::Respawns(respawns));
        }
        for part in parts {
            self.follow_up_stdin(part);
            self.follow_up_preload(part);
        }
        self.follow_up_large_orders(position);
        if was_stable && drops >= UNSTABLE_LINK_DROPS {
            let window = span(LINK_DROPS_WINDOW);
            let message = format!("it has lost its link {drops} times within {window}");
            self.host_event(EventKind::LinkUnstable, position, message);
        }
        if was_unreachable {
            self.stop_looking_for(position);
            self.host_event(EventKind::HostReachable, position, "it answers again".into());
            self.reconsider();
        }
        if rerouted {
            self.record_parent(position, parent);
        }
    }

    pub(super) fn check_leases(&mut self, late: Duration) {
        for position in Vec::from_iter(self.sessions.keys().copied()) {
            self.check_lease(position, late);
        }
    }

    /// `late` is how long the head itself was not running, in which nobody could be heard.
    pub(super) fn check_lease(&mut self, position: Position, late: Duration) {
        let policy = self.settings.policy;
        let Some(session) = self.sessions.get_mut(&position) else { return };
        session.heard = self.now.min(session.heard + late);
        let (silence, deadline) =
            (self.now - session.heard, session.heard + policy.lease + policy.head_margin());
        if deadline <= self.now {
            let reason = format!("no word from it for its lease of {}", span(policy.lease));
            return self.lose(position, Loss::LeaseLapsed, &reason);
        } else if deadline < self.now + policy.tick() {
            self.timers.set(Timer::Lease(position), deadline);
        }
        // An orphan needs one link timeout to notice, and its relay may have held a renewal.
        let overdue = silence > policy.link_timeout.saturating_add(policy.tick() * 3);
        let is_quiet = silence > policy.tick() * 3;
        let is_leaving = self.ledger.hosts[position].intent == Intent::Drain(DrainStep::AwaitExit);
        if is_leaving || (is_quiet && session.next_probe <= self.now) {
            session.next_probe = self.now + policy.tick() * PROBE_TICKS;
            self.probe(position);
        }
        if overdue {
            self.call_unreachable(position, || format!("no word from it for {}", span(silence)));
        }
        if is_quiet {
            self.excuse_ranks_on(position);
        }
    }

    fn call_unreachable(&mut self, position: Position, why: impl FnOnce() -> String) {
        let session = self.sessions.get_mut(&position);
        if session.is_some_and(|session| !std::mem::replace(&mut session.unreachable, true)) {
            self.host_event(EventKind::HostUnreachable, position, why());
            self.set_large_orders_aside(position);
        }
    }

    /// Dials a daemon whose end no agent would report, or that may not know where the head is now.
    pub(super) fn probe(&mut self, position: Position) {
        if let Some((incarnation, profile)) = &self.ledger.hosts[position].member
            && let daemon = (DaemonId { position, incarnation: *incarnation })
            && (self.has_moved || !self.agents.contains(&daemon.into()))
        {
            self.out.act(Action::Probe(daemon, profile.addresses.clone()));
        }
    }

    pub(super) fn handle_addresses(&mut self, addresses: Vec<SocketAddr>) {
        if addresses != self.surroundings.addresses {
            let listed = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", ");
            self.event(EventKind::HeadMoved, None, None, format!("it is now at {listed}"));
            (self.surroundings.addresses, self.has_moved) = (addresses, true);
        }
    }

    /// A firewall refuses packets too, so a new keeper is sent to look. Its daemon joins only if the
    /// old one is dead.
    pub(super) fn handle_refusal(&mut self, daemon: DaemonId) {
        let position = daemon.position;
        if self.sessions.of(daemon).is_none() {
            return;
        } else if self.ledger.hosts[position].intent == Intent::Drain(DrainStep::AwaitExit) {
            // It has no ranks to be wrong about.
            return self.lose(position, Loss::Vanished, "its daemon left");
        }
        self.call_unreachable(position, || "its port refuses packets".into());
        if !self.launches.is_planned(position) {
            self.plan_launch(position, Duration::ZERO);
        }
    }

    /// Calls back the keeper that was sent to look for the host's daemon, if any was.
    fn stop_looking_for(&mut self, position: Position) {
        if self.sessions.contains_key(&position) && self.launches.is_planned(position) {
            self.cancel_launch(position);
            self.end_spare_agents(position);
        }
    }

    pub(super) fn handle_notice(&mut self, agent: AgentId, notice: Notice) {
        let session = self.sessions.get(&agent.position);
        let in_session = session.is_some_and(|session| AgentId::from(session.id) == agent);
        match notice {
            Notice::Failed(reason) => self
                .fail_launch(agent, Setback { check: Check::Udp, reason, worth_retrying: false }),
            Notice::Crashed { respawn, how } => self.handle_crash(agent, respawn, &how),
            Notice::Gone if in_session => {
                self.lose(agent.position, Loss::Vanished, "its daemon left")
            }
            Notice::Started | Notice::Gone => {}
        }
    }

    /// Both the keeper and the next daemon may bring the news, in either order.
    fn handle_crash(&mut self, agent: AgentId, respawn: u32, how: &str) {
        let dead = Incarnation { launch: agent.launch, respawn, term: u32::MAX };
        let newest = self.ledger.hosts[agent.position].newest;
        if newest.is_some_and(|newest| newest.launch == dead.launch && newest < dead) {
            self.ledger.change_host(agent.position, |host| host.newest = Some(dead));
            self.lose(agent.position, Loss::Crash, &format!("its daemon {how}"));
        }
    }

    fn lose(&mut self, position: Position, loss: Loss, reason: &str) {
        let draining = self.ledger.hosts[position].is_leaving();
        self.stop_looking_for(position);
        if let Some(session) = self.sessions.remove(&position) {
            let unsent = session.large_orders.into_values().flatten().collect();
            self.cancel_large_orders(position, unsent);
            self.ledger
                .change_host(position, |host| (host.member, host.absence) = (None, Absence::Lost));
            self.move_dependant(session.parent, None);
            self.rewire_below(position);
            self.reconsider();
            if !self.phase.is_closing() && (!draining || !session.parts.is_empty()) {
                self.host_event(EventKind::HostLost, position, reason.to_owned());
            }
            session.parts.into_iter().for_each(|part| self.lose_part(part, reason));
            self.forget_tenancies_on(position);
        }
        let is_lost =
            matches!(self.ledger.hosts[position].absence, Absence::Lost | Absence::Returning);
        if is_lost && !draining && self.phase.wants_daemons() {
            self.recover(position, loss);
        }
    }

    fn recover(&mut self, position: Position, loss: Loss) {
        let (now, policy) = (self.now, self.settings.policy);
        match (loss, self.ledger.hosts[position].respawns_left(now, &policy).is_spent()) {
            (Loss::Crash, false) => {
                self.ledger.change_host(position, |host| {
                    host.absence = Absence::Returning;
                    host.count_restart(now, &policy);
                });
                // Only in case the keeper's new daemon never shows up.
                self.plan_launch(position, policy.lease);
            }
            (Loss::Vanished | Loss::LeaseLapsed, false) if !policy.reconnects.is_spent() => {
                self.ledger.change_host(position, |host| host.absence = Absence::Returning);
                self.plan_launch(position, policy.initial_delay);
            }
            (Loss::Crash | Loss::Vanished, true) => {
                self.ledger.change_host(position, |host| host.absence = Absence::Quarantined);
                self.cancel_launch(position);
                let message = "it has no restart left (respawn.max_attempts); \
                               `rlaunch ctl add` brings it back";
                self.host_event(EventKind::HostQuarantined, position, message.into());
            }
            (Loss::Vanished | Loss::LeaseLapsed, _) => {}
        }
    }
}
