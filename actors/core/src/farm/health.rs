//! Tells a host that fails every task at once from tasks that fail anywhere.
//!
//! A quick failure is held back, and counts only once its host has done better, has nothing more
//! to do, or has had no further one for a while. A host with several in a row is paused. If another
//! host then does better, the paused one is suspected, and its failures are tried again elsewhere at
//! no cost. If one of them succeeds there, the host is set aside. If they all fail there too, it
//! serves again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::client::JobControl;
use rlaunch_wire::tasks::TaskEnd;

use super::task::Try;
use crate::Time;

/// A task that fails sooner than this may never have got to its work.
const QUICK: Duration = Duration::from_secs(1);
/// A host that has failed no further task for this long is at work, though its tasks may take hours.
const CALM: Duration = QUICK.saturating_mul(2);
/// How many quick failures in a row pause a host. The limit doubles whenever the tasks were to
/// blame, so a list with many failures costs few extra tries.
const FIRST_STREAK_LIMIT: usize = 8;
const MAX_STREAK_DOUBLINGS: u32 = 8;

/// What the farm is to do about a task or a host.
#[derive(Debug)]
pub(super) enum Finding {
    /// The try's result is the task's own doing.
    Counts { ended: Try, host: Position, host_name: String, end: TaskEnd },
    /// The task has failed on this host, which may be at fault.
    FreeRetry { ended: Try, host: Position, end: TaskEnd },
    /// A host that was paused or suspected takes tasks again.
    ServesAgain,
    /// A host is set aside, and the head is to be told this.
    Sick(JobControl),
}

/// A host that has an executor is serving, paused or suspected. If it is none of them, it is set aside.
#[derive(Debug, Default)]
pub(super) struct HostHealth {
    all: BTreeMap<Position, Host>,
    serving: BTreeSet<Position>,
    paused: BTreeSet<Position>,
    /// Each with how many of its failures have yet to fail elsewhere.
    suspected: BTreeMap<Position, usize>,
    /// The quick failures in a row that are held back, for each host that has any.
    streaks: BTreeMap<Position, Vec<QuickFailure>>,
    streak_doublings: u32,
    findings: VecDeque<Finding>,
}

#[derive(Debug)]
struct Host {
    name: String,
    /// The exit code of its last quick failure.
    exit_code: u8,
}

#[derive(Debug)]
struct QuickFailure {
    ended: Try,
    end: TaskEnd,
    /// `None` until the next look at the clock.
    heard: Option<Time>,
}

impl HostHealth {
    pub fn add(&mut self, at: Position, name: String) {
        self.all.insert(at, Host { name, exit_code: 0 });
        self.serving.insert(at);
    }

    /// A host is forgotten with its executor, so it begins afresh if it comes back.
    pub fn remove(&mut self, at: Position) {
        // A host that was going down may have caused its last failures.
        self.retry_streak_elsewhere(at);
        self.suspected.remove(&at);
        self.serving.remove(&at);
        self.all.remove(&at);
    }

    pub fn is_serving(&self, host: Position) -> bool {
        self.serving.contains(&host)
    }

    /// How many failed tasks are held back.
    pub fn held(&self) -> usize {
        self.streaks.values().map(Vec::len).sum()
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    pub fn poll_finding(&mut self) -> Option<Finding> {
        self.findings.pop_front()
    }

    /// What a new head must hear of the hosts that are set aside and still have executors.
    pub fn set_aside(&self) -> impl Iterator<Item = JobControl> {
        let is_set_aside = |at| !self.is_serving_or_paused(at) && !self.suspected.contains_key(&at);
        let hosts = self.all.keys().copied().filter(move |&at| is_set_aside(at));
        hosts.map(|at| self.order_to_set_aside(at))
    }

    pub fn record_end(&mut self, at: Position, mut ended: Try, end: TaskEnd) {
        if let Some(suspect) = ended.suspect.take() {
            self.record_evidence(suspect, end);
        }

        let is_quick_failure = !end.is_success() && end.time < QUICK;
        let may_run_again = !ended.has_had_free_retry && ended.may_run_again();
        if is_quick_failure && may_run_again && self.all.len() > 1 {
            self.hold(at, QuickFailure { ended, end, heard: None });
            return;
        }
        if !is_quick_failure {
            if self.is_serving_or_paused(at) {
                self.trust(at);
            }
            // This host has done better than those that are paused.
            while let Some(&paused) = self.paused.first() {
                self.retry_streak_elsewhere(paused);
            }
        }
        self.count(at, ended, end);
    }

    /// Trusts the hosts about which nothing more will be learned.
    pub fn give_up_waiting(&mut self, now: Time, busy: &BTreeSet<Position>) {
        for last in self.streaks.values_mut().filter_map(|streak| streak.last_mut()) {
            last.heard.get_or_insert(now);
        }
        let is_stuck = self.serving.is_empty() || busy.is_empty();
        let mut hosts = Vec::from_iter(self.streaks.keys().copied());
        if is_stuck {
            hosts.extend(self.suspected.keys());
        } else {
            hosts.retain(|at| {
                self.serving.contains(at) && (!busy.contains(at) || self.calm_at(*at) <= now)
            });
        }
        for host in hosts {
            self.trust(host);
        }
    }

    /// When to call [`Self::give_up_waiting`] next.
    pub fn alarm(&self) -> Time {
        let serving = self.streaks.keys().filter(|at| self.serving.contains(at));
        serving.map(|&at| self.calm_at(at)).min().unwrap_or(Time::NEVER)
    }

    fn calm_at(&self, host: Position) -> Time {
        let last_failure = self.streaks.get(&host).and_then(|streak| streak.last()?.heard);
        last_failure.map_or(Time::NEVER, |heard| heard + CALM)
    }

    /// Lets all failures count that are held back.
    pub fn trust_all(&mut self) {
        while let Some(&host) = self.streaks.keys().next() {
            self.trust(host);
        }
    }

    pub fn check_invariants(&self, hosts: impl Iterator<Item = Position>) {
        assert!(self.findings.is_empty(), "farm: a finding was not acted on");
        assert!(hosts.eq(self.all.keys().copied()), "farm: hosts and executors are not one to one");

        for at in self.serving.iter().chain(&self.paused).chain(self.suspected.keys()) {
            assert!(self.all.contains_key(at), "farm: a host is kept after its executor");
        }
        for at in &self.paused {
            assert!(!self.serving.contains(at), "farm: a paused host takes tasks");
            assert!(self.streaks.contains_key(at), "farm: a host is paused for no failure");
        }
        for (&at, &awaited) in &self.suspected {
            assert!(!self.is_serving_or_paused(at), "farm: a suspected host has two states");
            assert!(awaited > 0, "farm: a host is suspected for no failure");
        }
        for (&at, streak) in &self.streaks {
            assert!(
                self.is_serving_or_paused(at),
                "farm: failures are held that nothing will free"
            );
            assert!(!streak.is_empty(), "farm: a streak is empty");
        }
    }

    fn is_serving_or_paused(&self, at: Position) -> bool {
        self.serving.contains(&at) || self.paused.contains(&at)
    }

    fn order_to_set_aside(&self, at: Position) -> JobControl {
        JobControl::SetAside { host: at, exit_code: self.all[&at].exit_code }
    }

    fn count(&mut self, host: Position, ended: Try, end: TaskEnd) {
        let host_name = self.all[&host].name.clone();
        self.findings.push_back(Finding::Counts { ended, host, host_name, end });
    }

    fn hold(&mut self, at: Position, failure: QuickFailure) {
        if let Some(host) = self.all.get_mut(&at) {
            host.exit_code = failure.end.exit_code;
        }
        let streak = self.streaks.entry(at).or_default();
        streak.push(failure);
        let is_at_limit = streak.len() >= FIRST_STREAK_LIMIT << self.streak_doublings;

        if !self.is_serving_or_paused(at) {
            // The task was on its way when the host came under suspicion.
            self.retry_streak_elsewhere(at);
        } else if is_at_limit {
            self.serving.remove(&at);
            self.paused.insert(at);
        }
    }

    /// The host's failures count, and it takes tasks.
    fn trust(&mut self, at: Position) {
        self.paused.remove(&at);
        self.suspected.remove(&at);
        for QuickFailure { ended, end, .. } in self.streaks.remove(&at).unwrap_or_default() {
            self.count(at, ended, end);
        }
        if self.serving.insert(at) {
            self.findings.push_back(Finding::ServesAgain);
        }
    }

    /// A host that was paused is suspected from now on, and these retries will decide about it.
    fn retry_streak_elsewhere(&mut self, host: Position) {
        let streak = self.streaks.remove(&host).unwrap_or_default();
        let mut suspect = None;
        if self.paused.remove(&host) {
            self.suspected.insert(host, streak.len());
            suspect = Some(host);
        }
        for failure in streak {
            let ended = Try { has_had_free_retry: true, suspect, ..failure.ended };
            self.findings.push_back(Finding::FreeRetry { ended, host, end: failure.end });
        }
    }

    /// A task that had failed on the suspect has ended elsewhere.
    fn record_evidence(&mut self, suspect: Position, end: TaskEnd) {
        let Some(awaited) = self.suspected.get_mut(&suspect) else { return };
        if end.is_success() {
            self.suspected.remove(&suspect);
            self.findings.push_back(Finding::Sick(self.order_to_set_aside(suspect)));
        } else if *awaited > 1 {
            *awaited -= 1;
        } else {
            self.streak_doublings = (self.streak_doublings + 1).min(MAX_STREAK_DOUBLINGS);
            self.trust(suspect);
        }
    }
}
