//! Which hosts belong to the DVM: starts their daemons, holds their leases, wires them into a tree,
//! and takes them out of service.
//!
//! A host's daemon is launched (`launches`), becomes a member (`membership`), and is written off in
//! the end (`loss`). One that goes quiet is looked for (`search`) and perhaps fenced (`fence`).
//! The user's commands are in `service` and `drain`, and the DVM's two ends in `start_up` and `closing`.

mod agents;
mod ancestry;
mod announce;
mod assignment;
pub(super) mod causes;
mod closing;
mod drain;
mod fence;
mod invariants;
mod launches;
mod lease;
mod loss;
mod membership;
mod search;
mod service;
mod start_up;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::tree::Order;

pub use self::ancestry::{ancestors_of, children_at_home};
pub use self::causes::{
    AgentExit, CopyError, DrainPlan, EvictionCause, FenceError, HostLogEntry, HostLoss,
    HostRefusal, LaunchError, RunningRanks,
};
pub use self::drain::running_ranks;
use self::fence::Fences;
pub use self::launches::Launches;
use self::lease::Lease;
pub use self::service::find_hosts;
use self::start_up::StartUp;
pub use self::tree::{Tree, Unsettled};
use super::context::Context;
use super::events::{DvmEvent, HeadEvent, HostEvent, JobEvent};
use super::interface::AgentId;
use super::ledger::JobCordon;
use super::timer::ClusterTimer;

#[derive(Debug)]
pub struct Cluster {
    launches: Launches,
    /// One for each host that has a member.
    leases: BTreeMap<Position, Lease>,
    fences: Fences,
    tree: Tree,
    start_up: StartUp,
    /// The draining hosts that may be able to take their next step.
    ready_drains: BTreeSet<Position>,
    /// As the DVM ends, the hosts whose daemons have yet to close their links to the head.
    awaited_hangups: BTreeSet<Position>,
    /// The head is not at the addresses that the first daemons were given.
    has_head_moved: bool,
}

impl Cluster {
    pub fn new(cx: &Context) -> Self {
        let seed = cx.info.identity ^ u64::from(cx.ledger.head.epoch);
        Self {
            launches: Launches::new(seed),
            leases: BTreeMap::new(),
            fences: Fences::default(),
            tree: Tree::default(),
            start_up: StartUp::Over,
            ready_drains: BTreeSet::new(),
            awaited_hangups: BTreeSet::new(),
            has_head_moved: cx.info.replica != ReplicaId::FIRST,
        }
    }

    /// Launches a new DVM's hosts.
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
            self.resume_host(cx, position);
        }
    }

    fn resume_host(&mut self, cx: &mut Context, position: Position) {
        let host = cx.ledger.hosts[position].clone();
        if let Some(planned) = host.eviction {
            cx.timers.set(ClusterTimer::Eviction(position).into(), planned.due);
        }

        if let Some(member) = &host.member {
            // Its lease counts from now: the last head may have granted one as it died.
            self.enrol(cx, member.id_at(position));
        } else if host.absence.is_temporary() {
            self.launches.plan(cx, position, Duration::ZERO);
        } else {
            return;
        }

        self.revisit_drain(cx, position);
        if host.is_told_to_leave() {
            cx.links.order([position], Order::Leave);
        }
        // The pipes led to the last head.
        if host.member.is_some() && host.is_on_pipe() {
            self.launches.ensure_planned(cx, position);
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

    /// The agent has taken more of the rlaunch that is being copied to its host.
    pub fn handle_copying(&mut self, cx: &mut Context, agent: AgentId) {
        self.launches.extend_timeout(cx, agent);
    }

    /// The `error` counts only if the agent's daemon had not come up.
    pub fn handle_agent_end(&mut self, cx: &mut Context, agent: AgentId, error: LaunchError) {
        self.launches.handle_agent_end(cx, agent, error);
        self.look_for(cx, agent.position);
    }

    /// Takes what a keeper has said through this agent.
    pub fn handle_notice(&mut self, cx: &mut Context, agent: AgentId, notice: Notice) {
        match notice {
            Notice::Failed(reason) => {
                self.launches.fail(cx, agent, LaunchError::DaemonFailed(reason));
            }
            Notice::Crashed { respawn, how } => {
                let keeper = self.launches.agents.original_of(agent);
                self.handle_crash(cx, keeper, respawn, Some(how));
            }
            Notice::Rejoined(launch) => self.launches.handle_rejoin(cx, agent, launch),
            Notice::Gone if self.launches.leads_to_member(cx, agent) => {
                self.lose(cx, agent.position, HostLoss::Left);
            }
            Notice::Started | Notice::Terminal | Notice::Gone => {}
        }
    }

    pub fn handle_timer(&mut self, cx: &mut Context, timer: ClusterTimer, late: Duration) {
        match timer {
            ClusterTimer::Launch(host) => self.launches.handle_timer(cx, host),
            // A head that was paused leaves the lease to the tick, which makes up for the pause.
            ClusterTimer::Lease(_) if late > cx.settings.policy.tick() / 2 => {}
            ClusterTimer::Lease(host) => self.check_lease(cx, host, Duration::ZERO),
            ClusterTimer::Eviction(host) => drain::evict(cx, host),
            ClusterTimer::Drain(host) => self.revisit_drain(cx, host),
            ClusterTimer::StartUp => self.start_up.fail(cx, &self.launches),
        }
    }

    pub fn handle_event(&mut self, cx: &mut Context, event: &HeadEvent) {
        match *event {
            HeadEvent::Tick(late) => self.tick(cx, late),
            HeadEvent::Host(_, HostEvent::LaunchFailed) => self.start_up.count_failure(cx),
            HeadEvent::Host(host, HostEvent::Changed) => {
                self.revisit_drain(cx, host);
                self.revisit_closing(cx, host);
            }
            HeadEvent::Host(host, HostEvent::Rewired) | HeadEvent::ReplicaLeft(host) => {
                self.revisit_drain(cx, host);
            }
            HeadEvent::ReplicaStays(host) => drain::fall_back_to_cordon(cx, host),
            HeadEvent::Job(_, JobEvent::PartEnded(part)) => self.revisit_drain(cx, part.position),
            HeadEvent::Job(job, JobEvent::HostUnfit { host, ref reason }) => {
                let reason = reason.to_string();
                service::cordon_for_job(cx, host, JobCordon { job, reason });
            }
            HeadEvent::Job(job, JobEvent::HostCleared { host, ref reason }) => {
                service::uncordon_for_job(cx, host, job, reason);
            }
            HeadEvent::Dvm(DvmEvent::Ending(_)) => self.start_up = StartUp::Over,
            HeadEvent::Dvm(DvmEvent::Closing) => self.close(cx),
            HeadEvent::Dvm(DvmEvent::Closed) => self.launches.end_all_agents(cx),
            _ => {}
        }
    }

    /// `pause` is how long the head itself was not running.
    fn tick(&mut self, cx: &mut Context, pause: Duration) {
        let members = Vec::from_iter(self.leases.keys().copied());
        for host in members {
            self.check_lease(cx, host, pause);
        }
        if !cx.settings.fence.is_empty() {
            self.fences.run_due(cx, &self.leases, &self.tree);
        }
        self.start_up.show_progress(cx, &self.launches);
    }

    /// Does one thing that has become possible. Returns whether there was any.
    pub fn step(&mut self, cx: &mut Context, has_all_heads: bool) -> bool {
        if self.wants_daemons(cx) {
            self.launches.start_agents(cx);
        }
        if let Some(host) = self.ready_drains.pop_first() {
            self.step_drain(cx, host);
            return true;
        }
        self.start_up.step(cx, &self.tree, &self.launches, has_all_heads)
    }

    fn wants_daemons(&self, cx: &Context) -> bool {
        cx.end_reason().is_none() && !matches!(self.start_up, StartUp::Failing)
    }
}
