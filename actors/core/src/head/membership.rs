//! Admits daemons, renews their leases, and decides when one is lost and what follows.

use std::time::Duration;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::tree::{Down, Order, Profile, Renewal, ToDaemon};
use rlaunch_wire::{DaemonId, Incarnation, Position};

use super::host::{Absence, Intent, Session};
use super::{Action, AgentId, Head};
use crate::text::seconds;

enum Loss {
    /// The keeper has ended the ranks, and starts a new daemon if the budget allows.
    Crash,
    /// The keeper is gone too.
    Vanished,
    /// If the host is alive it has ended its ranks, and will be back.
    LeaseLapsed,
}

impl Head {
    pub(super) fn join(&mut self, child: Position, renewal: Renewal, profile: Profile) {
        let daemon = renewal.origin.daemon;
        if self.hosts.session_of(daemon).is_some() {
            return self.renew(child, [renewal]);
        }
        match self.make_room_for(daemon) {
            Ok(()) => self.admit(child, renewal, profile),
            Err(verdict) => self.out.send(daemon, verdict),
        }
    }

    /// A keeper's new incarnation proves that its last is dead. Between launches, the first wins.
    fn make_room_for(&mut self, daemon: DaemonId) -> Result<(), ToDaemon> {
        let DaemonId { position, incarnation: new } = daemon;
        let newest = self.hosts.get(position).ok_or(ToDaemon::Dismiss)?.newest;
        match newest {
            Some(old) if new.launch < old.launch => return Err(ToDaemon::Dismiss),
            Some(old) if new <= old => return Err(ToDaemon::Evict),
            Some(old) if new.launch == old.launch && new.respawn > old.respawn => {
                self.handle_crash(daemon.into(), new.respawn - 1, "died");
            }
            Some(old) if new.launch == old.launch && self.hosts[position].session.is_some() => {
                self.lose(position, Loss::LeaseLapsed, "it was cut off until its lease ran out");
            }
            _ => {}
        }
        let host = &self.hosts[position];
        let wanted = matches!(host.absence, Absence::Starting | Absence::Lost)
            && !matches!(host.intent, Intent::Drain(_));
        if wanted && host.session.is_none() { Ok(()) } else { Err(ToDaemon::Dismiss) }
    }

    fn admit(&mut self, child: Position, renewal: Renewal, profile: Profile) {
        let DaemonId { position, incarnation } = renewal.origin.daemon;
        let ancestors = self.ancestors_of(position);
        let recovering = self.cancel_launch(position).is_some_and(|launch| launch.is_recovery);
        let host = &mut self.hosts[position];
        let relaunched =
            host.newest.replace(incarnation).map(|old| old.launch) < Some(incarnation.launch);
        if recovering && relaunched {
            host.restarts.push_back(self.now);
        }
        host.admissions += 1;
        host.cores = profile.cores;
        host.launch_error = None;
        host.session = Some(Box::new(Session::new(self.now, renewal, profile, ancestors.clone())));
        let message = format!("its daemon is up, as incarnation {}", host.admissions);
        self.host_event(EventKind::HostUp, position, message);

        self.renew(child, [renewal]);
        self.order([position], Order::Ancestors(ancestors));
        self.move_dependant(None, Some(renewal.parent));
        self.rewire_below(position);
        self.end_spare_agents(position);
        self.jobs.reconsider();
    }

    pub(super) fn renew(&mut self, child: Position, renewals: impl IntoIterator<Item = Renewal>) {
        let mut grants = Vec::new();
        for renewal in renewals {
            self.out.routes.learn(renewal.origin, child);
            let daemon = renewal.origin.daemon;
            if self.hosts.session_of(daemon).is_some() {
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
    fn follow_up(&mut self, Renewal { origin, parent, .. }: Renewal) {
        let position = origin.daemon.position;
        let respawns = self.hosts[position].respawns_left(self.now, &self.settings.policy);
        let Some(session) = &mut self.hosts[position].session else { return };
        session.heard = self.now;
        let rerouted = origin.path > session.path;
        session.path = session.path.max(origin.path);
        self.out.send_orders(session.id, session.orders.follow_up(rerouted));
        for &job in &session.jobs {
            self.jobs.follow_up_stdin(job, session.id, rerouted, &mut self.out);
        }
        let was_unreachable = std::mem::take(&mut session.unreachable);
        if session.respawns.replace(respawns) != Some(respawns) {
            self.order([position], Order::Respawns(respawns));
        }
        if was_unreachable {
            self.host_event(EventKind::HostReachable, position, "it answers again".into());
            self.jobs.reconsider();
        }
        if rerouted {
            self.record_parent(position, parent);
        }
    }

    pub(super) fn check_leases(&mut self, late: Duration) {
        let policy = self.settings.policy;
        for position in self.hosts.positions() {
            let Some(session) = &mut self.hosts[position].session else { continue };
            // While the head itself was not running, nobody could be heard.
            session.heard = self.now.min(session.heard + late);
            let silence = self.now - session.heard;
            if silence >= policy.lease.saturating_add(policy.head_margin()) {
                let reason = format!("no word from it for its lease of {}", seconds(policy.lease));
                self.lose(position, Loss::LeaseLapsed, &reason);
                continue;
            }
            // An orphan needs one link timeout to notice, and its relay may have held a renewal.
            let overdue = silence > policy.link_timeout.saturating_add(policy.tick() * 3);
            if overdue && !std::mem::replace(&mut session.unreachable, true) {
                let message = format!("no word from it for {}", seconds(silence));
                self.host_event(EventKind::HostUnreachable, position, message);
            }
            if silence > policy.tick() * 3 {
                self.probe_if_agent_gone(position);
            }
        }
    }

    /// An agent may end while its daemon lives, so its end only prompts a question.
    pub(super) fn probe_if_agent_gone(&mut self, position: Position) {
        if let Some(session) = &self.hosts[position].session
            && !self.agents.contains(&session.id.into())
        {
            self.out.act(Action::Probe(session.id, session.profile.addresses.clone()));
        }
    }

    pub(super) fn handle_refusal(&mut self, daemon: DaemonId) {
        if self.hosts.session_of(daemon).is_some() {
            self.lose(daemon.position, Loss::Vanished, "its daemon and keeper are gone");
        }
    }

    pub(super) fn handle_notice(&mut self, agent: AgentId, notice: Notice) {
        let session = self.hosts[agent.position].session.as_ref();
        let in_session = session.is_some_and(|session| AgentId::from(session.id) == agent);
        match notice {
            Notice::Failed(reason) => self.fail_launch(agent, reason, false),
            Notice::Crashed { respawn, how } => self.handle_crash(agent, respawn, &how),
            Notice::Gone if in_session => {
                self.lose(agent.position, Loss::Vanished, "its daemon left")
            }
            Notice::Gone => {}
        }
    }

    /// Both the keeper and the next daemon may bring the news, in either order.
    fn handle_crash(&mut self, agent: AgentId, respawn: u32, how: &str) {
        let dead = Incarnation { launch: agent.launch, respawn, term: u32::MAX };
        let newest = &mut self.hosts[agent.position].newest;
        if newest.is_some_and(|newest| newest.launch == dead.launch && newest < dead) {
            *newest = Some(dead);
            self.lose(agent.position, Loss::Crash, &format!("its daemon {how}"));
        }
    }

    fn lose(&mut self, position: Position, loss: Loss, reason: &str) {
        let host = &mut self.hosts[position];
        let draining = matches!(host.intent, Intent::Drain(_));
        if let Some(session) = host.session.take() {
            host.absence = Absence::Lost;
            self.move_dependant(Some(session.parent), None);
            self.rewire_below(position);
            self.jobs.reconsider();
            if !self.phase.is_closing() && (!draining || !session.jobs.is_empty()) {
                self.host_event(EventKind::HostLost, position, reason.to_owned());
            }
            for job in session.jobs {
                self.lose_part(job, position, reason);
            }
        }
        if !draining && self.hosts[position].absence == Absence::Lost && self.phase.wants_daemons()
        {
            self.recover(position, loss);
        }
    }

    fn recover(&mut self, position: Position, loss: Loss) {
        let policy = self.settings.policy;
        let host = &mut self.hosts[position];
        match (loss, host.respawns_left(self.now, &policy).is_spent()) {
            (Loss::Crash, false) => {
                host.restarts.push_back(self.now);
                // Only in case the keeper's new daemon never shows up.
                self.plan_launch(position, true, policy.lease);
            }
            (Loss::Vanished | Loss::LeaseLapsed, false) if !policy.reconnects.is_spent() => {
                self.plan_launch(position, true, policy.initial_delay);
            }
            (Loss::Crash | Loss::Vanished, true) => {
                host.absence = Absence::Quarantined;
                self.cancel_launch(position);
                let message = "it has no restart left (respawn.max_attempts); \
                               `rlaunch ctl add` brings it back";
                self.host_event(EventKind::HostQuarantined, position, message.into());
            }
            (Loss::Vanished | Loss::LeaseLapsed, _) => {}
        }
    }
}
