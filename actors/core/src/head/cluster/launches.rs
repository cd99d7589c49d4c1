//! Starts daemons through the agent: many at once, and again when that fails.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rlaunch_wire::Position;

use super::agents::LiveAgents;
use super::announce::{emit, log};
use super::assignment::{assignment_for, spec_as_seen_from_here};
use super::causes::{HostLogEntry, LaunchError, Retry};
use crate::head::context::Context;
use crate::head::events::HostEvent;
use crate::head::interface::{AgentId, HeadAction};
use crate::head::ledger::Absence;
use crate::head::timer::ClusterTimer;
use crate::{Time, backoff};

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// What OpenSSH's `PerSourcePenalties` charges for a refused login. Tries this far apart never add
/// up to a ban.
const LOGIN_PENALTY: Duration = Duration::from_secs(5);

/// An sshd with too many connections drops new ones at once, so launches that fail this fast are
/// retried fewer at a time: first under sshd's default `MaxStartups` of 10, then nearly alone.
const QUICK_FAILURE: Duration = Duration::from_secs(1);
const CONCURRENCY_ON_RETRY: u32 = 8;
const CONCURRENCY_ON_LAST_RETRY: u32 = 2;

#[derive(Debug)]
pub struct Launches {
    /// The hosts where a daemon is wanted, or where a quiet one is looked for.
    by_host: BTreeMap<Position, HostLaunch>,
    /// Why a host's last launch failed.
    errors: BTreeMap<Position, LaunchError>,
    /// The queued launches, by their concurrency. One that was cancelled leaves its entry here.
    queues: BTreeMap<u32, VecDeque<Position>>,
    /// The launches that are [`LaunchState::Running`].
    running: BTreeSet<Position>,
    pub(super) agents: LiveAgents,
    rng: fastrand::Rng,
}

#[derive(Debug)]
struct HostLaunch {
    failures: u32,
    /// The launch starts only while fewer than this many are running.
    concurrency: u32,
    state: LaunchState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LaunchState {
    BackingOff,
    Queued,
    /// The agent has been started, and its daemon has not come up yet.
    Running {
        since: Time,
    },
}

impl Launches {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            by_host: BTreeMap::new(),
            errors: BTreeMap::new(),
            queues: BTreeMap::new(),
            running: BTreeSet::new(),
            agents: LiveAgents::default(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn is_planned(&self, host: Position) -> bool {
        self.by_host.contains_key(&host)
    }

    /// Whether no agent is bringing a daemon up just now.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn has_agents(&self) -> bool {
        !self.agents.is_empty()
    }

    pub fn agents_on(&self, host: Position) -> impl Iterator<Item = AgentId> {
        self.agents.on(host)
    }

    pub fn error_on(&self, host: Position) -> Option<&LaunchError> {
        self.errors.get(&host)
    }

    /// The name and the error of each of these hosts whose last launch failed.
    pub fn errors_among<'a>(
        &'a self,
        cx: &'a Context,
        hosts: &[Position],
    ) -> Vec<(&'a str, &'a LaunchError)> {
        let named_error = |&host| Some((cx.ledger.hosts.name(host), self.error_on(host)?));
        hosts.iter().filter_map(named_error).collect()
    }

    /// Whether the keeper that speaks through this agent is that of the host's member.
    pub(super) fn leads_to_member(&self, cx: &Context, agent: AgentId) -> bool {
        let member = cx.links.daemon_on(agent.position);
        member.map(AgentId::from) == Some(self.agents.original_of(agent))
    }

    pub(super) fn forget_error(&mut self, host: Position) {
        self.errors.remove(&host);
    }

    /// Plans a launch with a fresh budget of tries, in place of any other for the host.
    pub(super) fn plan(&mut self, cx: &mut Context, host: Position, delay: Duration) {
        self.cancel(cx, host);
        let concurrency = cx.settings.launch.concurrency;
        let launch = HostLaunch { failures: 0, concurrency, state: LaunchState::BackingOff };
        self.by_host.insert(host, launch);
        if delay.is_zero() {
            self.enqueue(host);
        } else {
            set_timer(cx, host, delay);
        }
    }

    pub(super) fn ensure_planned(&mut self, cx: &mut Context, host: Position) {
        if !self.is_planned(host) {
            self.plan(cx, host, Duration::ZERO);
        }
    }

    /// Forgets the host's launch. An agent that has been started is left running.
    pub(super) fn cancel(&mut self, cx: &mut Context, host: Position) {
        cx.timers.cancel(ClusterTimer::Launch(host).into());
        self.running.remove(&host);
        self.by_host.remove(&host);
    }

    /// Forgets the host's launch, and ends those of its agents that do not lead to its member.
    pub(super) fn call_off(&mut self, cx: &mut Context, host: Position) {
        self.cancel(cx, host);
        for agent in self.agents.on(host) {
            if !self.leads_to_member(cx, agent) {
                cx.act(HeadAction::EndAgent(agent));
            }
        }
    }

    pub(super) fn call_off_if_planned(&mut self, cx: &mut Context, host: Position) {
        if self.is_planned(host) {
            self.call_off(cx, host);
        }
    }

    pub(super) fn end_all_agents(&mut self, cx: &mut Context) {
        for agent in self.agents.take_all() {
            cx.act(HeadAction::EndAgent(agent));
        }
    }

    /// The host's backoff is over, or its daemon has had its time to come up.
    pub(super) fn handle_timer(&mut self, cx: &mut Context, host: Position) {
        let Some(launch) = self.by_host.get(&host) else { return };
        if launch.state == LaunchState::BackingOff {
            self.enqueue(host);
        } else {
            let agent = newest_agent(cx, host);
            cx.act(HeadAction::EndAgent(agent));
            self.fail(cx, agent, LaunchError::TimedOut(cx.settings.launch.timeout));
        }
    }

    fn enqueue(&mut self, host: Position) {
        let Some(launch) = self.by_host.get_mut(&host) else { return };
        launch.state = LaunchState::Queued;
        self.queues.entry(launch.concurrency).or_default().push_back(host);
    }

    /// Starts as many of the queued launches as their concurrency allows.
    pub(super) fn start_agents(&mut self, cx: &mut Context) {
        while let Some(host) = self.next_in_queue() {
            let Some(launch) = self.by_host.get_mut(&host) else { continue };
            if launch.state != LaunchState::Queued {
                continue;
            }
            launch.state = LaunchState::Running { since: cx.now };
            self.running.insert(host);
            cx.ledger.change_host(host, |host| host.launches_made += 1);

            let assignment = assignment_for(cx, host);
            self.agents.insert(assignment.id.into());
            cx.act(HeadAction::StartAgent { host: spec_as_seen_from_here(cx, host), assignment });
            set_timer(cx, host, cx.settings.launch.timeout);
        }
    }

    fn next_in_queue(&mut self) -> Option<Position> {
        let least_concurrency = self.running.len() as u32 + 1;
        let allowed = self.queues.range_mut(least_concurrency..);
        allowed.rev().find_map(|(_, queue)| queue.pop_front())
    }

    /// Gives a slow copy of rlaunch to the agent's host the time that it needs.
    pub(super) fn extend_timeout(&mut self, cx: &mut Context, agent: AgentId) {
        let host = agent.position;
        if self.running.contains(&host) && agent == newest_agent(cx, host) {
            set_timer(cx, host, cx.settings.launch.timeout);
        }
    }

    /// `agent` now leads to the keeper that the `launch` with this number has started.
    pub(super) fn handle_rejoin(&mut self, cx: &mut Context, agent: AgentId, launch: u32) {
        self.agents.note_rejoin(agent, AgentId { launch, ..agent });
        if self.leads_to_member(cx, agent) {
            self.call_off(cx, agent.position);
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
        emit(cx, agent.position, HostEvent::AgentEnded);
    }

    /// Plans another try, or gives the host up. Does nothing unless the head is still waiting for
    /// this agent's daemon.
    pub(super) fn fail(&mut self, cx: &mut Context, agent: AgentId, error: LaunchError) {
        let host = agent.position;
        let Some(launch) = self.by_host.get_mut(&host) else { return };
        let LaunchState::Running { since } = launch.state else { return };
        if agent != newest_agent(cx, host) {
            return;
        }
        self.running.remove(&host);
        launch.failures = launch.failures.saturating_add(1);
        launch.state = LaunchState::BackingOff;
        let failures = launch.failures;

        if cx.ledger.hosts[host].member.is_some() {
            // The agent went to look for a daemon, and could neither rejoin it nor find it dead.
            // Only the lease ends that search.
            let longest = cx.settings.policy.max_delay.max(FIRST_DELAY);
            let delay = backoff::delay(FIRST_DELAY, longest, failures, &mut self.rng);
            set_timer(cx, host, with_penalty(delay, &error));
            return;
        }

        let delay = if cx.ledger.hosts[host].absence == Absence::Returning {
            launch.retry_lost_host(cx, &mut self.rng)
        } else {
            launch.retry_new_host(cx, &error, cx.now - since, &mut self.rng)
        };
        match delay {
            Some(delay) => {
                let delay = with_penalty(delay, &error);
                set_timer(cx, host, delay);
                log(cx, host, HostLogEntry::LaunchRetry { delay, error: &error });
            }
            None => self.give_up(cx, host, failures, &error),
        }
        self.errors.insert(host, error);
    }

    fn give_up(&mut self, cx: &mut Context, host: Position, attempts: u32, error: &LaunchError) {
        cx.ledger.change_host(host, |host| host.absence = Absence::Lost);
        self.cancel(cx, host);
        log(cx, host, HostLogEntry::LaunchFailed { attempts, error });
        emit(cx, host, HostEvent::LaunchFailed);
        emit(cx, host, HostEvent::Changed);
    }

    pub(super) fn check_invariants(&self, cx: &Context) {
        let mut running = 0;
        for (host, launch) in &self.by_host {
            let has_timer = cx.timers.is_set(ClusterTimer::Launch(*host).into());
            match launch.state {
                LaunchState::BackingOff => {
                    assert!(has_timer, "invariant: a launch's backoff ends: {host:?}");
                }
                LaunchState::Queued => {
                    let is_queued = self.queues[&launch.concurrency].contains(host);
                    assert!(is_queued, "invariant: a queued launch is in its queue: {host:?}");
                }
                LaunchState::Running { .. } => {
                    assert!(has_timer, "invariant: a running launch times out: {host:?}");
                    assert!(self.running.contains(host), "invariant: {host:?} counts as running");
                    running += 1;
                }
            }
        }
        assert_eq!(running, self.running.len(), "invariant: only running launches count as such");
        assert!(
            running <= cx.settings.launch.concurrency as usize,
            "invariant: launches keep to launch.concurrency"
        );
        for agent in self.agents.iter() {
            let newest = newest_agent(cx, agent.position);
            assert!(agent <= newest, "invariant: the ledger has counted {agent:?}");
        }
    }
}

impl HostLaunch {
    /// The delay before the next try, or `None` if the launch policy allows none.
    fn retry_new_host(
        &mut self,
        cx: &Context,
        error: &LaunchError,
        time_taken: Duration,
        rng: &mut fastrand::Rng,
    ) -> Option<Duration> {
        let policy = &cx.settings.launch;
        let tries_left = policy.attempts.less(self.failures);
        if tries_left.is_spent() || error.retry() == Retry::Useless {
            return None;
        }

        let is_last_try = tries_left.less(1).is_spent();
        self.concurrency = if time_taken >= QUICK_FAILURE {
            policy.concurrency
        } else if self.failures > 1 || is_last_try {
            policy.concurrency.min(CONCURRENCY_ON_LAST_RETRY)
        } else {
            policy.concurrency.min(CONCURRENCY_ON_RETRY)
        };
        Some(backoff::delay(FIRST_DELAY, MAX_DELAY, self.failures, rng))
    }

    /// The same by the reconnect policy, for a host that was up before. No error is final, since a
    /// host that is still booting can fail in any way.
    fn retry_lost_host(&mut self, cx: &Context, rng: &mut fastrand::Rng) -> Option<Duration> {
        let policy = &cx.settings.policy;
        if policy.reconnects.less(self.failures).is_spent() {
            return None;
        }
        self.concurrency = cx.settings.launch.concurrency;
        Some(backoff::delay(policy.initial_delay, policy.max_delay, self.failures, rng))
    }
}

fn with_penalty(delay: Duration, error: &LaunchError) -> Duration {
    if error.retry() == Retry::AfterPenalty { delay.max(LOGIN_PENALTY) } else { delay }
}

fn newest_agent(cx: &Context, position: Position) -> AgentId {
    AgentId { position, launch: cx.ledger.hosts[position].launches_made }
}

fn set_timer(cx: &mut Context, host: Position, delay: Duration) {
    cx.timers.set(ClusterTimer::Launch(host).into(), cx.now + delay);
}
