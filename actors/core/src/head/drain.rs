//! Takes hosts out of service, and puts them back.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::{EventKind, Eviction};
use rlaunch_wire::host::{HostSpec, MAX_HOSTS, Slots};
use rlaunch_wire::job::{Signal, Stop};
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{JobId, Peer, Position};

use super::ledger::{Absence, DrainStep, Intent};
use super::{Head, Timer};
use crate::text::{count, fold, span};

impl Head {
    pub(super) fn cordon(&mut self, position: Position, reason: Option<String>) {
        if self.ledger.hosts[position].intent == Intent::Serve {
            let why = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            self.ledger.change_host(position, |host| {
                (host.intent, host.cordon_reason) = (Intent::Cordon, reason)
            });
            self.host_event(EventKind::Cordon, position, format!("it takes no new ranks{why}"));
        }
    }

    /// This also calls off a drain that is still waiting for ranks.
    pub(super) fn uncordon(&mut self, position: Position) -> Result<(), String> {
        let host = &self.ledger.hosts[position];
        if host.intent == Intent::Serve {
            return Ok(());
        } else if host.is_leaving() && !host.can_relay() {
            let (name, state) = (&host.spec.name, self.host_state(position));
            return Err(format!("{name} is {state}; `rlaunch ctl add {name}` brings it back"));
        }
        self.ledger
            .change_host(position, |host| (host.intent, host.eviction) = (Intent::Serve, None));
        self.draining.remove(&position);
        self.host_event(EventKind::Uncordon, position, "it takes ranks again".into());
        self.reconsider();
        Ok(())
    }

    pub(super) fn drain(&mut self, position: Position) {
        let host = &self.ledger.hosts[position];
        if !host.is_leaving() {
            let after = host.eviction.map(|(at, _)| at - self.now);
            self.host_event(EventKind::Drain, position, self.drain_plan(position, after));
            self.ledger
                .change_host(position, |host| host.intent = Intent::Drain(DrainStep::AwaitRanks));
            self.draining.insert(position);
            self.reconsider();
        }
    }

    /// A second drain can bring the time forward, but not put it off.
    pub(super) fn plan_eviction(
        &mut self,
        position: Position,
        after: Duration,
        eviction: Eviction,
    ) {
        let planned = self.ledger.hosts[position].eviction.map(|(at, _)| at);
        let at = planned.map_or(self.now + after, |planned| planned.min(self.now + after));
        self.ledger.change_host(position, |host| host.eviction = Some((at, eviction)));
        self.timers.set(Timer::Eviction(position), at);
    }

    pub(super) fn evict(&mut self, position: Position) {
        if let Some((_, eviction)) = self.ledger.hosts[position].eviction {
            self.ledger.change_host(position, |host| host.eviction = None);
            self.stop_ranks_on(position, eviction, "");
        }
    }

    /// The daemon got SIGTERM, so its ranks cannot be waited for.
    pub(super) fn retire(&mut self, position: Position) {
        self.drain(position);
        let eviction = Eviction { signal: Signal::TERM, grace: None, force: true };
        self.stop_ranks_on(position, eviction, ": its daemon got SIGTERM");
    }

    fn stop_ranks_on(
        &mut self,
        position: Position,
        Eviction { signal, grace, force }: Eviction,
        why: &str,
    ) {
        for part in self.sessions.parts_on(position) {
            let job = &self.ledger.jobs[part.job()];
            let stop = Stop { signal, grace: grace.unwrap_or(job.request.launch.kill_grace) };
            match job.parts[&part].stop {
                Some(earlier) if stop.grace < earlier.grace => self.stop_part(part, stop),
                Some(_) => {}
                None if force || job.policy() != OnFailure::Abort => {
                    self.interrupt(part, stop, why)
                }
                // Its policy has been changed since the drain was allowed.
                None => {
                    let job = part.job();
                    let note = format!(
                        "the drain waits for job {job}, which would now end if its ranks were stopped"
                    );
                    self.host_event(EventKind::Drain, position, note);
                }
            }
        }
    }

    /// The jobs that would end if their ranks on these hosts were stopped.
    pub(super) fn doomed_by_eviction(&self, positions: &[Position]) -> Vec<JobId> {
        let positions = BTreeSet::from_iter(positions.iter().copied());
        let doomed = self.ledger.jobs.started.iter().copied().filter(|&id| {
            let job = &self.ledger.jobs[id];
            let running = job.parts.iter().filter(|(_, part)| part.running().next().is_some());
            let (hit, spared): (Vec<_>, Vec<_>) =
                running.partition(|(part, _)| positions.contains(&part.position));
            let would_end = match job.policy() {
                OnFailure::Abort => true,
                OnFailure::Continue => spared.is_empty(),
                OnFailure::RestartRank | OnFailure::RestartJob => false,
            };
            would_end && !hit.is_empty() && !job.is_stopping()
        });
        doomed.collect()
    }

    /// The ranks that stand in the way of a drain of this host, in words.
    pub(super) fn drain_obstacles(&self, position: Position) -> Option<String> {
        let parts = self.sessions.parts_on(position);
        let running = parts.iter().map(|id| self.ledger.jobs[id.job()].parts[id].running().count());
        let ranks = Some(running.sum::<usize>()).filter(|&ranks| ranks > 0)?;
        let jobs = BTreeSet::from_iter(parts.iter().map(|part| part.job()));
        Some(format!("{} of {}", count(ranks, "rank"), name_jobs(jobs)))
    }

    /// `after` is how long it waits for ranks before it stops them.
    pub(super) fn drain_plan(&self, position: Position, after: Option<Duration>) -> String {
        let mut steps = Vec::from_iter(self.drain_obstacles(position).map(|ranks| match after {
            None => format!("wait for {ranks}"),
            Some(Duration::ZERO) => format!("stop {ranks}"),
            Some(after) => format!("wait {} for {ranks}, then stop them", span(after)),
        }));
        if self.dependants.contains_key(&position) {
            let children =
                self.sessions.iter().filter(|(_, s)| s.parent == Some(Peer::Daemon(position)));
            let children = fold(children.map(|(&child, _)| self.ledger.hosts.name(child)));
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
        match (self.sessions.get(&position), self.ledger.hosts[position].intent) {
            (None, _) => {
                self.ledger.change_host(position, |host| {
                    (host.absence, host.eviction) = (Absence::Drained, None)
                });
                self.draining.remove(&position);
                self.cancel_launch(position);
                self.end_spare_agents(position);
                self.host_event(EventKind::Drained, position, "it has left the DVM".into());
                false
            }
            (Some(session), Intent::Drain(DrainStep::AwaitRanks)) if session.parts.is_empty() => {
                // A child that has not moved by then is dead, or will move as any orphan does.
                let deadline = self.now + self.settings.policy.link_timeout;
                self.ledger.change_host(position, |host| {
                    host.intent = Intent::Drain(DrainStep::MoveChildren { deadline })
                });
                self.rewire_below(position);
                true
            }
            (_, Intent::Drain(DrainStep::MoveChildren { deadline }))
                if !self.dependants.contains_key(&position) || deadline <= self.now =>
            {
                self.ledger.change_host(position, |host| {
                    host.intent = Intent::Drain(DrainStep::AwaitExit)
                });
                self.order([position], Order::Leave);
                false
            }
            _ => false,
        }
    }

    /// Returns the hosts' positions. It changes nothing unless it can add them all.
    pub(super) fn add(&mut self, specs: Vec<HostSpec>) -> Result<Vec<Position>, String> {
        let hosts = &self.ledger.hosts;
        let known = Vec::from_iter(specs.iter().map(|spec| hosts.find(&spec.name)));
        if hosts.listed().len() + known.iter().filter(|at| at.is_none()).count() > MAX_HOSTS {
            return Err(format!("that would be over the limit of {MAX_HOSTS} hosts in one DVM"));
        }
        if let Some(&position) = known.iter().flatten().find(|at| self.draining.contains(at)) {
            let name = hosts.name(position);
            return Err(format!("{name} is draining; wait for that, or `rlaunch ctl uncordon` it"));
        }
        Ok(specs.into_iter().zip(known).map(|(spec, known)| self.add_one(spec, known)).collect())
    }

    fn add_one(&mut self, spec: HostSpec, known: Option<Position>) -> Position {
        let position = known.unwrap_or_else(|| self.ledger.add_host(spec.clone()));
        // A bare name brings a host back as it was.
        if let Slots::Declared(_) = spec.slots {
            self.ledger.change_host(position, |host| host.spec.slots = spec.slots);
            self.reconsider();
        }
        if !self.sessions.contains_key(&position) {
            self.ledger.change_host(position, |host| {
                host.spec.user = spec.user.or(host.spec.user.take());
                (host.intent, host.absence, host.eviction) =
                    (Intent::Serve, Absence::Starting, None);
                host.forgive_restarts();
            });
            self.launches.errors.remove(&position);
            self.plan_launch(position, Duration::ZERO);
        }
        position
    }
}

/// `job 1`, `jobs 1, 2`.
pub(super) fn name_jobs(jobs: impl IntoIterator<Item = JobId>) -> String {
    let jobs = Vec::from_iter(jobs.into_iter().map(|job| job.to_string()));
    format!("{} {}", if jobs.len() == 1 { "job" } else { "jobs" }, jobs.join(", "))
}
