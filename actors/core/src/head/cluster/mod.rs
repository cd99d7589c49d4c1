//! Which hosts belong to the DVM: starts their daemons, holds their leases, wires them into a tree,
//! and takes them out of service.

mod agents;
mod ancestry;
mod drain;
mod fence;
mod launches;
mod lease;
mod membership;
mod search;
mod start_up;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::host::HostSpec;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{DaemonId, Position};

pub use self::ancestry::{ancestors_of, children_at_home};
use self::fence::Fences;
pub use self::launches::Launches;
use self::lease::Lease;
pub use self::membership::is_told_to_leave;
use self::start_up::StartUp;
pub use self::tree::{Tree, Unsettled};
use super::context::Context;
use super::events::{DvmEvent, HeadEvent, HostEvent, JobEvent};
use super::interface::{AgentId, LaunchError};
use super::ledger::{Absence, DrainStep, Intent};
use super::timer::ClusterTimer;

#[derive(Debug)]
pub struct Cluster {
    launches: Launches,
    leases: BTreeMap<Position, Lease>,
    fences: Fences,
    tree: Tree,
    start_up: StartUp,
    /// The draining hosts that may be able to take their next step.
    ready_drains: BTreeSet<Position>,
    /// Daemons may not know the head's addresses.
    has_moved: bool,
}

impl Cluster {
    pub fn new(cx: &Context) -> Self {
        Self {
            launches: Launches::new(cx.info.identity ^ u64::from(cx.ledger.head.epoch)),
            leases: BTreeMap::new(),
            fences: Fences::default(),
            tree: Tree::default(),
            start_up: StartUp::Over,
            ready_drains: BTreeSet::new(),
            has_moved: cx.info.replica != ReplicaId::FIRST,
        }
    }

    pub fn start(&mut self, cx: &mut Context, hosts: Vec<HostSpec>) {
        for spec in hosts {
            let position = cx.ledger.add_host(spec);
            self.launches.plan(cx, position, Duration::ZERO);
        }
        self.start_up = StartUp::new(cx);
    }

    /// Does again what the ledger calls for, since nobody knows how much of it the last head did.
    pub fn resume(&mut self, cx: &mut Context) {
        for position in cx.ledger.hosts.positions() {
            let host = cx.ledger.hosts[position].clone();
            if let Some((at, _)) = host.eviction {
                cx.timers.set(ClusterTimer::Eviction(position).into(), at);
            }
            match (&host.member, host.absence) {
                // Its lease counts from now: the last head may have granted one as it died.
                (&Some((incarnation, _)), _) => self.enrol(cx, DaemonId { position, incarnation }),
                (None, Absence::Starting | Absence::Returning) => {
                    self.launches.plan(cx, position, Duration::ZERO)
                }
                (None, _) => continue,
            }
            self.ready_drains.extend(host.is_draining().then_some(position));
            if host.intent == Intent::Drain(DrainStep::AwaitExit) {
                cx.links.order([position], Order::Leave);
            }
            if host.member.is_some() && host.is_on_pipe() {
                search::send_agent(cx, &mut self.launches, position);
            }
        }
    }

    pub fn launches(&self) -> &Launches {
        &self.launches
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// How often the host's daemon has lost its link lately.
    pub fn link_drops(&self, cx: &Context, host: Position) -> u32 {
        self.leases.get(&host).map_or(0, |lease| lease.recent_drops(cx.now))
    }

    /// Whether the host has no daemon, or one whose renewals are late.
    pub fn is_quiet(&self, cx: &Context, host: Position) -> bool {
        self.leases.get(&host).is_none_or(|lease| lease.is_quiet(cx.now, &cx.settings.policy))
    }

    /// Whether the DVM's start still waits for hosts.
    pub fn is_starting(&self) -> bool {
        matches!(self.start_up, StartUp::Waiting { .. } | StartUp::Failing)
    }

    pub fn handle_copying(&mut self, cx: &mut Context, agent: AgentId) {
        self.launches.extend(cx, agent);
    }

    pub fn handle_agent_end(&mut self, cx: &mut Context, agent: AgentId, error: LaunchError) {
        self.launches.handle_agent_end(cx, agent, error);
        self.look_for(cx, agent.position);
    }

    pub fn handle_timer(&mut self, cx: &mut Context, timer: ClusterTimer, late: Duration) {
        match timer {
            ClusterTimer::Launch(host) => self.launches.handle_timer(cx, host),
            // A head that was paused leaves it to the tick, which makes up for the pause.
            ClusterTimer::Lease(_) if late > cx.settings.policy.tick() / 2 => {}
            ClusterTimer::Lease(host) => self.check_lease(cx, host, Duration::ZERO),
            ClusterTimer::Eviction(host) => self.evict(cx, host),
            ClusterTimer::Drain(host) => self.revisit_drain(cx, host),
            ClusterTimer::StartUp => self.start_up.fail(cx, &self.launches),
        }
    }

    pub fn handle_event(&mut self, cx: &mut Context, event: &HeadEvent) {
        match *event {
            HeadEvent::Tick(late) => {
                for host in Vec::from_iter(self.leases.keys().copied()) {
                    self.check_lease(cx, host, late);
                }
                if !cx.settings.fence.is_empty() {
                    self.fences.run_due(cx, &self.leases, &self.tree);
                }
                self.start_up.show_progress(cx, &self.launches);
            }
            HeadEvent::Host(_, HostEvent::LaunchFailed) => self.start_up.count_failure(cx),
            HeadEvent::Host(host, HostEvent::Changed | HostEvent::Rewired) => {
                self.revisit_drain(cx, host)
            }
            HeadEvent::ReplicaLeft(host) => self.revisit_drain(cx, host),
            HeadEvent::ReplicaStays(host) => self.settle_for_cordon(cx, host),
            HeadEvent::Job(_, JobEvent::PartEnded(part)) => self.revisit_drain(cx, part.position),
            HeadEvent::Job(job, JobEvent::HostUnfit(host, ref why)) => {
                self.cordon(cx, host, Some((job, why.clone())))
            }
            HeadEvent::Job(job, JobEvent::HostAcquitted(host, ref why)) => {
                self.acquit(cx, host, job, why)
            }
            HeadEvent::Dvm(DvmEvent::Ending(_)) => self.start_up = StartUp::Over,
            HeadEvent::Dvm(DvmEvent::Closing) => {
                cx.ledger
                    .hosts
                    .positions()
                    .into_iter()
                    .for_each(|at| self.launches.call_off(cx, at));
            }
            HeadEvent::Dvm(DvmEvent::Closed) => self.launches.end_all_agents(cx),
            _ => {}
        }
    }

    /// Does one thing that has become possible. Returns whether there was any.
    pub fn step(&mut self, cx: &mut Context, has_all_heads: bool) -> bool {
        if self.wants_daemons(cx) {
            self.launches.start_agents(cx);
        }
        match self.ready_drains.pop_first() {
            Some(host) => self.step_drain(cx, host),
            None => return self.start_up.step(cx, &self.tree, &self.launches, has_all_heads),
        }
        true
    }

    fn wants_daemons(&self, cx: &Context) -> bool {
        cx.end_reason().is_none() && !matches!(self.start_up, StartUp::Failing)
    }
}
