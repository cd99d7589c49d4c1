//! Takes hosts out of service, and puts them back.

use std::time::Duration;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::host::{HostSpec, MAX_HOSTS, Slots};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{Peer, Position};

use super::Head;
use super::host::{Absence, DrainStep, Intent};
use crate::text::{count, fold};

impl Head {
    pub(super) fn cordon(&mut self, position: Position) {
        if self.hosts[position].intent == Intent::Serve {
            self.hosts[position].intent = Intent::Cordon;
            self.host_event(EventKind::Cordon, position, "it takes no new ranks".into());
        }
    }

    /// This also calls off a drain that is still waiting for ranks.
    pub(super) fn uncordon(&mut self, position: Position) -> Result<(), String> {
        let host = &mut self.hosts[position];
        match host.intent {
            Intent::Serve => return Ok(()),
            Intent::Drain(_) if !host.can_relay() => {
                let (name, state) = (&host.spec.name, host.state());
                return Err(format!("{name} is {state}; `rlaunch ctl add {name}` brings it back"));
            }
            Intent::Cordon | Intent::Drain(_) => host.intent = Intent::Serve,
        }
        self.draining.remove(&position);
        self.host_event(EventKind::Uncordon, position, "it takes ranks again".into());
        self.jobs.reconsider();
        Ok(())
    }

    pub(super) fn drain(&mut self, position: Position) {
        if !matches!(self.hosts[position].intent, Intent::Drain(_)) {
            self.host_event(EventKind::Drain, position, self.drain_plan(position));
            self.hosts[position].intent = Intent::Drain(DrainStep::AwaitRanks);
            self.draining.insert(position);
            self.jobs.reconsider();
        }
    }

    /// The daemon got SIGTERM, so its ranks cannot be waited for.
    pub(super) fn retire(&mut self, position: Position) {
        self.drain(position);
        let jobs = self.hosts[position].session.iter().flat_map(|session| session.jobs.clone());
        for job in Vec::from_iter(jobs) {
            self.interrupt(job, position);
        }
    }

    /// The ranks that a drain of this host has to wait for, in words.
    pub(super) fn drain_obstacles(&self, position: Position) -> Option<String> {
        let host = &self.hosts[position];
        let jobs = Vec::from_iter(host.session.as_ref()?.jobs.iter().map(|job| job.to_string()));
        let noun = if jobs.len() == 1 { "job" } else { "jobs" };
        let ranks = count(host.used_slots, "rank");
        (!jobs.is_empty()).then(|| format!("{ranks} of {noun} {}", jobs.join(", ")))
    }

    pub(super) fn drain_plan(&self, position: Position) -> String {
        let mut steps =
            Vec::from_iter(self.drain_obstacles(position).map(|o| format!("wait for {o}")));
        if self.hosts[position].dependants > 0 {
            let children = self.hosts.listed().filter(|(_, host)| {
                host.session
                    .as_ref()
                    .is_some_and(|session| session.parent == Peer::Daemon(position))
            });
            let children = fold(children.map(|(_, host)| host.spec.name.as_str()));
            steps.push(format!("move {children} to another parent"));
        }
        steps.push("end its daemon".to_owned());
        format!("a drain will {}", steps.join(", then "))
    }

    pub(super) fn advance_drains(&mut self) {
        for position in self.draining.clone() {
            while self.step_drain(position) {}
        }
    }

    /// Returns whether the drain moved to a step that may already be over.
    fn step_drain(&mut self, position: Position) -> bool {
        let host = &mut self.hosts[position];
        match (&host.session, host.intent) {
            (None, _) => {
                host.absence = Absence::Drained;
                self.draining.remove(&position);
                self.cancel_launch(position);
                self.end_spare_agents(position);
                self.host_event(EventKind::Drained, position, "it has left the DVM".into());
                false
            }
            (Some(session), Intent::Drain(DrainStep::AwaitRanks)) if session.jobs.is_empty() => {
                // A child that has not moved by then is dead, or will move as any orphan does.
                let deadline = self.now + self.settings.policy.link_timeout;
                host.intent = Intent::Drain(DrainStep::MoveChildren { deadline });
                self.rewire_below(position);
                true
            }
            (_, Intent::Drain(DrainStep::MoveChildren { deadline }))
                if host.dependants == 0 || deadline <= self.now =>
            {
                host.intent = Intent::Drain(DrainStep::AwaitExit);
                self.order([position], Order::Leave);
                false
            }
            _ => false,
        }
    }

    /// Returns the hosts' positions. It changes nothing unless it can add them all.
    pub(super) fn add(&mut self, specs: Vec<HostSpec>) -> Result<Vec<Position>, String> {
        let known = Vec::from_iter(specs.iter().map(|spec| self.hosts.find(&spec.name)));
        if self.hosts.listed().len() + known.iter().filter(|at| at.is_none()).count() > MAX_HOSTS {
            return Err(format!("that would be over the limit of {MAX_HOSTS} hosts in one DVM"));
        }
        if let Some(&position) = known.iter().flatten().find(|at| self.draining.contains(at)) {
            let name = self.hosts.name(position);
            return Err(format!("{name} is draining; wait for that, or `rlaunch ctl uncordon` it"));
        }
        Ok(specs.into_iter().zip(known).map(|(spec, known)| self.add_one(spec, known)).collect())
    }

    fn add_one(&mut self, spec: HostSpec, known: Option<Position>) -> Position {
        let position = known.unwrap_or_else(|| self.hosts.insert(spec.clone()));
        let host = &mut self.hosts[position];
        if host.session.is_none() {
            // A bare name brings a host back as it was.
            if let Slots::Declared(_) = spec.slots {
                host.spec.slots = spec.slots;
            }
            host.spec.user = spec.user.or(host.spec.user.take());
            (host.intent, host.absence, host.launch_error) =
                (Intent::Serve, Absence::Starting, None);
            host.restarts.clear();
            self.plan_launch(position, false, Duration::ZERO);
        }
        position
    }
}
