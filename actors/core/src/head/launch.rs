//! Starts daemons through the agent: many at once, and again when that fails.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rlaunch_wire::bootstrap::{Assignment, Predecessor};
use rlaunch_wire::client::EventKind;
use rlaunch_wire::survey::Check;
use rlaunch_wire::{DaemonId, Incarnation, Position};

use super::ledger::Absence;
use super::{Action, AgentId, Head, Timer};
use crate::text::{count, span};
use crate::{Time, backoff};

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(5);

/// An sshd with too many connections drops new ones at once, so those that fail this fast are
/// retried with less company: first under sshd's default `MaxStartups` of 10, then nearly alone.
const QUICK_FAILURE: Duration = Duration::from_secs(1);
const COMPANY_ON_RETRY: u32 = 8;
const COMPANY_ON_LAST_RETRY: u32 = 2;

/// Why a daemon did not come up.
#[derive(Clone, Debug)]
pub struct Setback {
    /// The step that failed.
    pub check: Check,
    pub reason: String,
    pub worth_retrying: bool,
}

#[derive(Debug)]
struct Launch {
    failures: u32,
    /// It starts only while fewer agents than this are starting.
    company: u32,
    stage: Stage,
}

#[derive(Debug, PartialEq, Eq)]
enum Stage {
    Resting,
    Queued,
    Running { since: Time },
}

#[derive(Debug, Default)]
pub(super) struct Launches {
    by_host: BTreeMap<Position, Launch>,
    /// Why a host's last launch failed.
    pub errors: BTreeMap<Position, Setback>,
    by_company: BTreeMap<u32, VecDeque<Position>>,
    running: BTreeSet<Position>,
}

impl Launches {
    pub fn is_planned(&self, position: Position) -> bool {
        self.by_host.contains_key(&position)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    fn pop(&mut self) -> Option<Position> {
        let allowed = self.by_company.range_mut(self.running.len() as u32 + 1..);
        allowed.rev().find_map(|(_, queue)| queue.pop_front())
    }
}

impl Head {
    pub(super) fn plan_launch(&mut self, position: Position, delay: Duration) {
        self.cancel_launch(position);
        let company = self.settings.launch.concurrency;
        let launch = Launch { failures: 0, company, stage: Stage::Resting };
        self.launches.by_host.insert(position, launch);
        match delay {
            Duration::ZERO => self.handle_launch_timer(position),
            _ => self.timers.set(Timer::Launch(position), self.now + delay),
        }
    }

    pub(super) fn cancel_launch(&mut self, position: Position) {
        self.timers.cancel(Timer::Launch(position));
        self.launches.running.remove(&position);
        self.launches.by_host.remove(&position);
    }

    /// Ends the host's agents, but for the one that started its daemon.
    pub(super) fn end_spare_agents(&mut self, position: Position) {
        let in_use = self.sessions.get(&position).map(|session| AgentId::from(session.id));
        for &agent in
            self.agents.range(AgentId::all_of(position)).filter(|&&agent| Some(agent) != in_use)
        {
            self.out.act(Action::EndAgent(agent));
        }
    }

    pub(super) fn handle_launch_timer(&mut self, position: Position) {
        let Some(launch) = self.launches.by_host.get_mut(&position) else { return };
        if launch.stage == Stage::Resting {
            launch.stage = Stage::Queued;
            self.launches.by_company.entry(launch.company).or_default().push_back(position);
        } else {
            let agent = AgentId { position, launch: self.ledger.hosts[position].launches_made };
            let timeout = span(self.settings.launch.timeout);
            let reason = format!("no daemon came up within {timeout} (launch.timeout)");
            self.out.act(Action::EndAgent(agent));
            self.fail_launch(agent, Setback { check: Check::Agent, reason, worth_retrying: true });
        }
    }

    pub(super) fn start_launches(&mut self) {
        while self.phase.wants_daemons()
            && let Some(position) = self.launches.pop()
        {
            let ancestors = self.ancestors_of(position);
            // A launch that was cancelled leaves its entry in the queue.
            let Some(launch) = self
                .launches
                .by_host
                .get_mut(&position)
                .filter(|launch| launch.stage == Stage::Queued)
            else {
                continue;
            };
            launch.stage = Stage::Running { since: self.now };
            self.ledger.change_host(position, |host| host.launches_made += 1);
            let host = &self.ledger.hosts[position];
            let is_member = host.member.is_some();
            let cost = (is_member || host.absence == Absence::Returning).into();
            let process = host.process.or(is_member.then(Default::default));
            let predecessor = process.map(|process| Predecessor { process, is_member });
            let incarnation = Incarnation { launch: host.launches_made, ..Incarnation::default() };
            let id = DaemonId { position, incarnation };
            let policy = self.settings.policy;
            let respawns = host.respawns_left(self.now, &policy).less(cost);
            let head = self.surroundings.addresses.clone();
            let assignment = Assignment { id, policy, respawns, head, ancestors, predecessor };
            self.out.act(Action::StartAgent(host.spec.clone(), assignment));
            self.agents.insert(id.into());
            self.launches.running.insert(position);
            self.timers.set(Timer::Launch(position), self.now + self.settings.launch.timeout);
        }
    }

    /// A copy that is slow is given the time that it needs.
    pub(super) fn extend_launch(&mut self, AgentId { position, launch }: AgentId) {
        if self.launches.running.contains(&position)
            && self.ledger.hosts[position].launches_made == launch
        {
            self.timers.set(Timer::Launch(position), self.now + self.settings.launch.timeout);
        }
    }

    /// Does nothing unless the head is still waiting for this agent's daemon.
    pub(super) fn fail_launch(&mut self, agent: AgentId, setback: Setback) {
        let position = agent.position;
        let host = &self.ledger.hosts[position];
        // For a host that was up before, the reconnect policy applies rather than the launch policy.
        let is_recovery = host.absence == Absence::Returning;
        let Some(launch) =
            self.launches.by_host.get_mut(&position).filter(|_| host.launches_made == agent.launch)
        else {
            return;
        };
        let Stage::Running { since } = launch.stage else { return };
        self.launches.running.remove(&position);
        launch.failures = launch.failures.saturating_add(1);
        if host.member.is_some() {
            // It went to look for a daemon that refuses packets, and did not find it dead.
            launch.stage = Stage::Resting;
            let delay = backoff::delay(FIRST_DELAY, MAX_DELAY, launch.failures, &mut self.rng);
            return self.timers.set(Timer::Launch(position), self.now + delay);
        }
        let Setback { reason, worth_retrying, .. } = setback.clone();
        self.launches.errors.insert(position, setback);

        let policy = &self.settings.policy;
        let (tries, first_delay, max_delay) = match is_recovery {
            true => (policy.reconnects, policy.initial_delay, policy.max_delay),
            false => (self.settings.launch.attempts, FIRST_DELAY, MAX_DELAY),
        };
        let left = tries.less(launch.failures);
        // A host that is still booting can fail in any way.
        if left.is_spent() || !(worth_retrying || is_recovery) {
            let message = format!("gave up after {}: {reason}", count(launch.failures, "attempt"));
            self.ledger.change_host(position, |host| host.absence = Absence::Lost);
            self.cancel_launch(position);
            self.reconsider();
            self.host_event(EventKind::LaunchFailed, position, message);
            return self.handle_failed_start();
        }
        let company = match self.now - since < QUICK_FAILURE && !is_recovery {
            true if launch.failures > 1 || left.less(1).is_spent() => COMPANY_ON_LAST_RETRY,
            true => COMPANY_ON_RETRY,
            false => u32::MAX,
        };
        launch.company = company.min(self.settings.launch.concurrency);
        launch.stage = Stage::Resting;
        let delay = backoff::delay(first_delay, max_delay, launch.failures, &mut self.rng);
        self.timers.set(Timer::Launch(position), self.now + delay);
        let message = format!("trying again in {}: {reason}", span(delay));
        self.host_event(EventKind::LaunchRetry, position, message);
    }
}
