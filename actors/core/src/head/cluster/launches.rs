//! Starts daemons through the agent: many at once, and again when that fails.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rlaunch_wire::bootstrap::{Assignment, Predecessor};
use rlaunch_wire::client::EventKind;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::survey::Check;
use rlaunch_wire::{DaemonId, Incarnation, Position};

use super::agents::LiveAgents;
use super::ancestry::ancestors_of;
use crate::head::context::Context;
use crate::head::events::{HeadEvent, HostEvent};
use crate::head::interface::{AgentId, HeadAction, LaunchError, Retry};
use crate::head::ledger::Absence;
use crate::head::timer::ClusterTimer;
use crate::text::{count, fold_messages, span};
use crate::{Time, backoff};

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// What OpenSSH's `PerSourcePenalties` charges for a refused login. Tries this far apart never add
/// up to a ban.
const LOGIN_PENALTY: Duration = Duration::from_secs(5);

/// An sshd with too many connections drops new ones at once, so those that fail this fast are
/// retried fewer at a time: first under sshd's default `MaxStartups` of 10, then nearly alone.
const QUICK_FAILURE: Duration = Duration::from_secs(1);
const CONCURRENCY_ON_RETRY: u32 = 8;
const CONCURRENCY_ON_LAST_RETRY: u32 = 2;

#[derive(Debug)]
pub struct Launches {
    by_host: BTreeMap<Position, HostLaunch>,
    /// Why a host's last launch failed.
    errors: BTreeMap<Position, LaunchError>,
    /// By their concurrency. A launch that was cancelled leaves its entry here.
    queues: BTreeMap<u32, VecDeque<Position>>,
    running: BTreeSet<Position>,
    pub(super) agents: LiveAgents,
    rng: fastrand::Rng,
}

#[derive(Debug)]
struct HostLaunch {
    failures: u32,
    /// It starts only while fewer agents than this are starting.
    concurrency: u32,
    state: LaunchState,
}

#[derive(Debug, PartialEq, Eq)]
enum LaunchState {
    BackingOff,
    Queued,
    Running { since: Time },
}

impl Launches {
    pub(super) fn new(seed: u64) -> Self {
        let (by_host, errors, queues, running, agents) = Default::default();
        Self { by_host, errors, queues, running, agents, rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn is_planned(&self, host: Position) -> bool {
        self.by_host.contains_key(&host)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn has_agents(&self) -> bool {
        !self.agents.is_empty()
    }

    pub fn agents_on(&self, host: Position) -> impl Iterator<Item = AgentId> {
        self.agents.on(host)
    }

    pub fn error_on(&self, host: Position) -> Option<&LaunchError> {
        self.errors.get(&host)
    }

    /// One message for all of these hosts that failed alike.
    pub fn describe_errors(&self, cx: &Context, hosts: &[Position]) -> Vec<String> {
        let named = |&host| Some((cx.ledger.hosts.name(host), &*self.error_on(host)?.reason));
        fold_messages(hosts.iter().filter_map(named))
    }

    pub(super) fn forget_error(&mut self, host: Position) {
        self.errors.remove(&host);
    }

    pub(super) fn plan(&mut self, cx: &mut Context, host: Position, delay: Duration) {
        self.cancel(cx, host);
        let (concurrency, state) = (cx.settings.launch.concurrency, LaunchState::BackingOff);
        self.by_host.insert(host, HostLaunch { failures: 0, concurrency, state });
        match delay {
            Duration::ZERO => self.handle_timer(cx, host),
            _ => set_timer(cx, host, delay),
        }
    }

    /// An agent that has been started is left running.
    pub(super) fn cancel(&mut self, cx: &mut Context, host: Position) {
        cx.timers.cancel(ClusterTimer::Launch(host).into());
        self.running.remove(&host);
        self.by_host.remove(&host);
    }

    /// Also ends the host's agents, but for those that lead to its daemon.
    pub(super) fn call_off(&mut self, cx: &mut Context, host: Position) {
        self.cancel(cx, host);
        let in_use = cx.links.daemon_on(host).map(AgentId::from);
        let spare =
            self.agents_on(host).filter(|&agent| Some(self.agents.original_of(agent)) != in_use);
        spare.for_each(|agent| cx.act(HeadAction::EndAgent(agent)));
    }

    pub(super) fn end_all_agents(&mut self, cx: &mut Context) {
        self.agents.take_all().into_iter().for_each(|agent| cx.act(HeadAction::EndAgent(agent)));
    }

    pub(super) fn handle_timer(&mut self, cx: &mut Context, host: Position) {
        let Some(launch) = self.by_host.get_mut(&host) else { return };
        if launch.state == LaunchState::BackingOff {
            launch.state = LaunchState::Queued;
            self.queues.entry(launch.concurrency).or_default().push_back(host);
        } else {
            let agent = AgentId { position: host, launch: cx.ledger.hosts[host].launches_made };
            let timeout = span(cx.settings.launch.timeout);
            let reason = format!("no daemon came up within {timeout} (launch.timeout)");
            cx.act(HeadAction::EndAgent(agent));
            self.fail(cx, agent, LaunchError { check: Check::Agent, reason, retry: Retry::Soon });
        }
    }

    pub(super) fn start_agents(&mut self, cx: &mut Context) {
        while let Some(host) = self.next_in_queue() {
            let launch = self.by_host.get_mut(&host);
            let Some(launch) = launch.filter(|l| l.state == LaunchState::Queued) else { continue };
            launch.state = LaunchState::Running { since: cx.now };
            cx.ledger.change_host(host, |host| host.launches_made += 1);
            let assignment = assignment_for(cx, host);
            self.agents.insert(assignment.id.into());
            self.running.insert(host);
            cx.act(HeadAction::StartAgent(as_seen_from_here(cx, host), assignment));
            set_timer(cx, host, cx.settings.launch.timeout);
        }
    }

    /// A copy of rlaunch to the host that is slow is given the time that it needs.
    pub(super) fn extend(&mut self, cx: &mut Context, AgentId { position, launch }: AgentId) {
        if self.running.contains(&position) && cx.ledger.hosts[position].launches_made == launch {
            set_timer(cx, position, cx.settings.launch.timeout);
        }
    }

    pub(super) fn handle_agent_end(
        &mut self,
        cx: &mut Context,
        agent: AgentId,
        error: LaunchError,
    ) {
        self.agents.remove(agent);
        self.fail(cx, agent, error);
        cx.emit(HeadEvent::Host(agent.position, HostEvent::AgentEnded));
    }

    /// Does nothing unless the head is still waiting for this agent's daemon.
    pub(super) fn fail(&mut self, cx: &mut Context, agent: AgentId, error: LaunchError) {
        let (position, host) = (agent.position, &cx.ledger.hosts[agent.position]);
        let launch = self.by_host.get_mut(&position).filter(|_| host.launches_made == agent.launch);
        let Some(launch) = launch else { return };
        let LaunchState::Running { since } = launch.state else { return };
        self.running.remove(&position);
        launch.failures = launch.failures.saturating_add(1);
        launch.state = LaunchState::BackingOff;
        let shortest = LOGIN_PENALTY * u32::from(error.retry == Retry::AfterPenalty);
        if host.member.is_some() {
            // It went to look for a daemon, and could neither rejoin it nor find it dead.
            let longest = cx.settings.policy.max_delay.max(FIRST_DELAY);
            let delay = backoff::delay(FIRST_DELAY, longest, launch.failures, &mut self.rng);
            return set_timer(cx, position, delay.max(shortest));
        }
        let LaunchError { reason, retry, .. } = error.clone();
        self.errors.insert(position, error);

        // For a host that was up before, the reconnect policy applies rather than the launch policy.
        let (is_recovery, policy) = (host.absence == Absence::Returning, &cx.settings.policy);
        let (tries, first_delay, max_delay) = match is_recovery {
            true => (policy.reconnects, policy.initial_delay, policy.max_delay),
            false => (cx.settings.launch.attempts, FIRST_DELAY, MAX_DELAY),
        };
        let left = tries.less(launch.failures);
        // A host that is still booting can fail in any way.
        if left.is_spent() || (retry == Retry::Useless && !is_recovery) {
            let message = format!("gave up after {}: {reason}", count(launch.failures, "attempt"));
            return self.give_up(cx, position, message);
        }
        let concurrency = match cx.now - since < QUICK_FAILURE && !is_recovery {
            true if launch.failures > 1 || left.less(1).is_spent() => CONCURRENCY_ON_LAST_RETRY,
            true => CONCURRENCY_ON_RETRY,
            false => u32::MAX,
        };
        launch.concurrency = concurrency.min(cx.settings.launch.concurrency);
        let delay =
            backoff::delay(first_delay, max_delay, launch.failures, &mut self.rng).max(shortest);
        set_timer(cx, position, delay);
        let message = format!("trying again in {}: {reason}", span(delay));
        cx.log_host(EventKind::LaunchRetry, position, message);
    }

    fn give_up(&mut self, cx: &mut Context, host: Position, message: String) {
        cx.ledger.change_host(host, |host| host.absence = Absence::Lost);
        self.cancel(cx, host);
        cx.log_host(EventKind::LaunchFailed, host, message);
        cx.emit(HeadEvent::Host(host, HostEvent::LaunchFailed));
        cx.emit(HeadEvent::Host(host, HostEvent::Changed));
    }

    fn next_in_queue(&mut self) -> Option<Position> {
        let allowed = self.queues.range_mut(self.running.len() as u32 + 1..);
        allowed.rev().find_map(|(_, queue)| queue.pop_front())
    }
}

fn set_timer(cx: &mut Context, host: Position, delay: Duration) {
    cx.timers.set(ClusterTimer::Launch(host).into(), cx.now + delay);
}

/// The list was written on the first machine, where `localhost` meant that one.
fn as_seen_from_here(cx: &Context, host: Position) -> HostSpec {
    let spec = cx.ledger.hosts[host].spec.clone();
    match spec.is_here && cx.info.replica != ReplicaId::FIRST {
        true => HostSpec { name: cx.settings.origin.clone(), is_here: false, ..spec },
        false => spec,
    }
}

/// What the daemon of the host's newest launch is told.
fn assignment_for(cx: &Context, position: Position) -> Assignment {
    let (host, policy) = (&cx.ledger.hosts[position], cx.settings.policy);
    let is_member = host.member.is_some();
    let cost = (is_member || host.absence == Absence::Returning).into();
    let process = host.process.or(is_member.then(Default::default));
    let incarnation = Incarnation { launch: host.launches_made, ..Incarnation::default() };
    Assignment {
        id: DaemonId { position, incarnation },
        policy,
        respawns: host.respawns_left(cx.now, &policy).less(cost),
        head: cx.info.addresses.clone(),
        ancestors: ancestors_of(cx, position),
        predecessor: process.map(|process| Predecessor { process, is_member }),
        replicas: cx.replica_contacts(),
        starts_on_pipe: !cx.settings.standing
            && !cx.settings.is_replicated()
            && position.0 <= cx.settings.fanout,
    }
}
