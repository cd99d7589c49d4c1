//! Takes hosts out of service, and puts them back.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::{EventKind, Eviction};
use rlaunch_wire::host::{HostSpec, MAX_HOSTS, Slots};
use rlaunch_wire::job::Signal;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{JobId, Position};

use super::Cluster;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, HostEvent};
use crate::head::ledger::{Absence, DrainStep, Intent};
use crate::head::timer::ClusterTimer;
use crate::text::{count, fold, name_jobs, span};

impl Cluster {
    /// There is a job and its reason, unless the user did it.
    pub fn cordon(&mut self, cx: &mut Context, host: Position, by: Option<(JobId, String)>) {
        let (intent, (job, reason)) = (cx.ledger.hosts[host].intent, by.unzip());
        let why = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        // The user's cordon takes the place of a job's, so that no job lifts it.
        if intent == Intent::Serve || (intent == Intent::Cordon && job.is_none()) {
            cx.ledger.change_host(host, |host| {
                (host.intent, host.cordon_reason, host.cordoned_by) = (Intent::Cordon, reason, job)
            });
        }
        if intent == Intent::Serve {
            cx.log_host(EventKind::Cordon, host, format!("it takes no new ranks{why}"));
            cx.emit(HeadEvent::Host(host, HostEvent::Changed));
        }
    }

    /// Lifts the cordon, if it is this job's.
    pub(super) fn acquit(&mut self, cx: &mut Context, position: Position, job: JobId, why: &str) {
        if cx.ledger.hosts[position].is_cordoned_by(job) {
            return_to_service(cx, position, format!("it takes ranks again: {why}"));
        }
    }

    /// This also calls off a drain that is still waiting for ranks.
    pub fn uncordon(&mut self, cx: &mut Context, position: Position) -> Result<(), String> {
        let host = &cx.ledger.hosts[position];
        if host.intent == Intent::Serve {
            return Ok(());
        } else if host.is_leaving() && !host.can_relay() {
            let (name, state) = (&host.spec.name, cx.host_state(position));
            return Err(format!("{name} is {state}; `rlaunch ctl add {name}` brings it back"));
        }
        return_to_service(cx, position, "it takes ranks again".into());
        Ok(())
    }

    pub fn drain(&mut self, cx: &mut Context, host: Position) {
        if !cx.ledger.hosts[host].is_leaving() {
            let after = cx.ledger.hosts[host].eviction.map(|(at, _)| at - cx.now);
            cx.log_host(EventKind::Drain, host, self.drain_plan(cx, host, after));
            cx.ledger.change_host(host, |host| host.intent = Intent::Drain(DrainStep::AwaitRanks));
            cx.emit(HeadEvent::Host(host, HostEvent::Changed));
        }
    }

    /// For the host of the last head.
    pub(super) fn settle_for_cordon(&mut self, cx: &mut Context, host: Position) {
        if cx.ledger.hosts.get(host).is_some_and(|host| host.is_draining()) {
            cx.ledger.change_host(host, |host| host.intent = Intent::Cordon);
            let message = "no other host can take over its head, so it is only cordoned";
            cx.log_host(EventKind::Cordon, host, message);
            cx.emit(HeadEvent::Host(host, HostEvent::Changed));
        }
    }

    /// A second drain can bring the time forward, but not put it off.
    pub fn plan_eviction(
        &mut self,
        cx: &mut Context,
        host: Position,
        after: Duration,
        how: Eviction,
    ) {
        let planned = cx.ledger.hosts[host].eviction.map(|(at, _)| at);
        let at = planned.map_or(cx.now + after, |planned| planned.min(cx.now + after));
        cx.ledger.change_host(host, |host| host.eviction = Some((at, how)));
        cx.timers.set(ClusterTimer::Eviction(host).into(), at);
    }

    pub(super) fn evict(&mut self, cx: &mut Context, host: Position) {
        if let Some((_, eviction)) = cx.ledger.hosts[host].eviction {
            cx.ledger.change_host(host, |host| host.eviction = None);
            cx.emit(HeadEvent::Host(host, HostEvent::Evicted(eviction, "")));
        }
    }

    /// The daemon got SIGTERM, so its ranks cannot be waited for.
    pub fn retire(&mut self, cx: &mut Context, host: Position) {
        self.drain(cx, host);
        let eviction = Eviction { signal: Signal::TERM, grace: None, force: true };
        cx.emit(HeadEvent::Host(host, HostEvent::Evicted(eviction, ": its daemon got SIGTERM")));
    }

    /// The ranks that stand in the way of a drain of this host, in words.
    pub fn drain_obstacles(&self, cx: &Context, host: Position) -> Option<String> {
        let jobs = &cx.ledger.jobs;
        let running = jobs.parts_on(host).filter_map(|id| Some(jobs.part(id)?.running().count()));
        let ranks = Some(running.sum::<usize>()).filter(|&ranks| ranks > 0)?;
        let ids = BTreeSet::from_iter(jobs.parts_on(host).map(|part| part.job()));
        Some(format!("{} of {}", count(ranks, "rank"), name_jobs(ids)))
    }

    /// `after` is how long it waits for ranks before it stops them.
    pub fn drain_plan(&self, cx: &Context, host: Position, after: Option<Duration>) -> String {
        let mut steps = Vec::from_iter(self.drain_obstacles(cx, host).map(|ranks| match after {
            None => format!("wait for {ranks}"),
            Some(Duration::ZERO) => format!("stop {ranks}"),
            Some(after) => format!("wait {} for {ranks}, then stop them", span(after)),
        }));
        steps.splice(..0, cx.ledger.replicas.on(host).next().map(|_| "replace its head".into()));
        let children = fold(self.tree.children_of(host).map(|child| cx.ledger.hosts.name(child)));
        steps.extend((!children.is_empty()).then(|| format!("move {children} to another parent")));
        steps.extend(cx.ledger.hosts.get(host).map(|_| "end its daemon".to_owned()));
        format!("a drain will {}", steps.join(", then "))
    }

    /// For when what the host's drain waits for may have happened.
    pub(super) fn revisit_drain(&mut self, cx: &Context, host: Position) {
        if cx.ledger.hosts.get(host).is_some_and(|host| host.is_draining()) {
            self.ready_drains.insert(host);
        }
    }

    pub(super) fn step_drain(&mut self, cx: &mut Context, host: Position) {
        let Intent::Drain(step) = cx.ledger.hosts[host].intent else { return };
        match step {
            _ if cx.ledger.hosts[host].member.is_none() => {
                cx.ledger.change_host(host, |host| {
                    (host.absence, host.eviction) = (Absence::Drained, None)
                });
                self.launches.call_off(cx, host);
                cx.log_host(EventKind::Drained, host, "it has left the DVM");
                cx.emit(HeadEvent::Host(host, HostEvent::Changed));
            }
            DrainStep::AwaitRanks if cx.ledger.replicas.on(host).next().is_some() => {}
            DrainStep::AwaitRanks if cx.ledger.jobs.parts_on(host).next().is_none() => {
                // A child that has not moved by then is dead, or will move as any orphan does.
                let step =
                    DrainStep::MoveChildren { deadline: cx.now + cx.settings.policy.link_timeout };
                cx.ledger.change_host(host, |host| host.intent = Intent::Drain(step));
                self.tree.rewire_below(cx, host);
                self.ready_drains.insert(host);
            }
            DrainStep::MoveChildren { deadline } => {
                if self.tree.children_of(host).next().is_some() && cx.now < deadline {
                    return cx.timers.set(ClusterTimer::Drain(host).into(), deadline);
                }
                cx.ledger
                    .change_host(host, |host| host.intent = Intent::Drain(DrainStep::AwaitExit));
                cx.links.order([host], Order::Leave);
            }
            DrainStep::AwaitRanks | DrainStep::AwaitExit => {}
        }
    }

    /// Returns the hosts' positions. It changes nothing unless it can add them all.
    pub fn add(&mut self, cx: &mut Context, specs: Vec<HostSpec>) -> Result<Vec<Position>, String> {
        let hosts = &cx.ledger.hosts;
        let known = Vec::from_iter(specs.iter().map(|spec| hosts.find(&spec.name)));
        if hosts.listed().len() + known.iter().filter(|at| at.is_none()).count() > MAX_HOSTS {
            return Err(format!("that would be over the limit of {MAX_HOSTS} hosts in one DVM"));
        }
        if let Some(&position) = known.iter().flatten().find(|&&at| hosts[at].is_draining()) {
            let name = hosts.name(position);
            return Err(format!("{name} is draining; wait for that, or `rlaunch ctl uncordon` it"));
        }
        Ok(specs
            .into_iter()
            .zip(known)
            .map(|(spec, known)| self.add_one(cx, spec, known))
            .collect())
    }

    fn add_one(&mut self, cx: &mut Context, spec: HostSpec, known: Option<Position>) -> Position {
        let position = known.unwrap_or_else(|| cx.ledger.add_host(spec.clone()));
        // A bare name brings a host back as it was.
        if let Slots::Declared(_) = spec.slots {
            cx.ledger.change_host(position, |host| host.spec.slots = spec.slots);
        }
        if cx.ledger.hosts[position].member.is_none() {
            cx.ledger.change_host(position, |host| {
                host.spec.user = spec.user.or(host.spec.user.take());
                (host.intent, host.absence, host.eviction) =
                    (Intent::Serve, Absence::Starting, None);
                host.forgive_restarts();
            });
            self.launches.forget_error(position);
            self.launches.plan(cx, position, Duration::ZERO);
        }
        cx.emit(HeadEvent::Host(position, HostEvent::Changed));
        position
    }
}

fn return_to_service(cx: &mut Context, host: Position, message: String) {
    cx.ledger.change_host(host, |host| (host.intent, host.eviction) = (Intent::Serve, None));
    cx.log_host(EventKind::Uncordon, host, message);
    cx.emit(HeadEvent::Host(host, HostEvent::Changed));
}
