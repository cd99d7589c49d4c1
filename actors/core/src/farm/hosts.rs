//! Tells a host that fails every task at once from tasks that fail anywhere.
//!
//! Quick failures do not count until their host has done better, or has nothing more to do. After
//! several in a row it is paused. If another host then does better, they are tried again elsewhere
//! at no cost, and the host stays aside unless they all fail there too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::client::JobControl;
use rlaunch_wire::tasks::TaskEnd;

use super::backlog::Try;

const QUICK: Duration = Duration::from_secs(1);
/// It doubles whenever the tasks were to blame, so a list with many failures costs few extra tries.
const FIRST_STREAK_LIMIT: usize = 8;

pub(super) enum Finding {
    /// With its host's position and name.
    Counts(Try, Position, String, TaskEnd),
    Pardoned(Try, Position),
    ServesAgain(Position),
    /// With what to tell the head.
    Sick(JobControl),
}

#[derive(Debug, Default)]
pub(super) struct HostHealth {
    all: BTreeMap<Position, Host>,
    serving: BTreeSet<Position>,
    /// Each host's quick failures in a row.
    streaks: BTreeMap<Position, Vec<(Try, TaskEnd)>>,
    paused: BTreeSet<Position>,
    /// Those that are set aside, each with how many of its failures have yet to fail elsewhere.
    suspected: BTreeMap<Position, usize>,
    streak_doublings: u32,
}

#[derive(Debug)]
struct Host {
    name: String,
    runners: usize,
    /// Of its last quick failure.
    exit_code: u8,
}

impl HostHealth {
    pub fn add_runners(&mut self, at: Position, name: String, runners: usize) {
        let host = self.all.entry(at).or_insert(Host { name, runners: 0, exit_code: 0 });
        self.serving.extend((host.runners == 0).then_some(at));
        host.runners += runners;
    }

    /// A host that comes back begins afresh.
    pub fn remove_runner(&mut self, at: Position) -> Vec<Finding> {
        let Some(host) = self.all.get_mut(&at) else { return Vec::new() };
        host.runners -= 1;
        if host.runners > 0 {
            return Vec::new();
        }
        // A host that is going down may have failed them.
        let findings = self.pardon(at);
        self.suspected.remove(&at);
        self.serving.remove(&at);
        self.all.remove(&at);
        findings
    }

    /// Of a host that has runners.
    pub fn name(&self, host: Position) -> &str {
        &self.all[&host].name
    }

    pub fn serves(&self, host: Position) -> bool {
        self.serving.contains(&host)
    }

    pub fn has_other_than(&self, host: Position) -> bool {
        self.serving.iter().any(|&other| other != host)
    }

    /// For a new head: those that were found sick, and still have runners.
    pub fn verdicts(&self) -> impl Iterator<Item = JobControl> {
        let is_open =
            |at| self.serves(at) || self.paused.contains(&at) || self.suspected.contains_key(&at);
        let sick = self.all.iter().filter(move |&(&at, _)| !is_open(at));
        sick.map(|(&at, host)| JobControl::SetAside(at, host.exit_code))
    }

    pub fn weigh(&mut self, at: Position, mut ended: Try, end: TaskEnd) -> Vec<Finding> {
        let is_quick_failure = end.exit_code != 0 && end.time < QUICK;
        let suspect = ended.suspect.take();
        let mut findings = suspect.map_or(Vec::new(), |it| self.testify(it, end.exit_code != 0));
        if is_quick_failure && !ended.is_pardoned && self.all.len() > 1 {
            findings.extend(self.hold(at, ended, end));
            return findings;
        } else if !is_quick_failure {
            if self.serves(at) || self.paused.contains(&at) {
                findings.extend(self.release(at));
            }
            self.paused.clone().into_iter().for_each(|host| findings.extend(self.pardon(host)));
        }
        findings.push(Finding::Counts(ended, at, self.all[&at].name.clone(), end));
        findings
    }

    /// For hosts about which nothing more will be learned.
    pub fn give_up_waiting(
        &mut self,
        is_busy: impl Fn(Position) -> bool,
        is_any_busy: bool,
    ) -> Vec<Finding> {
        let is_stuck = self.serving.is_empty() || !is_any_busy;
        let idle = self.streaks.keys().filter(|&&at| is_stuck || (self.serves(at) && !is_busy(at)));
        let suspects = self.suspected.keys().filter(|_| is_stuck);
        let hosts = Vec::from_iter(idle.chain(suspects).copied());
        hosts.into_iter().flat_map(|host| self.release(host)).collect()
    }

    fn hold(&mut self, at: Position, ended: Try, end: TaskEnd) -> Vec<Finding> {
        self.all.entry(at).and_modify(|host| host.exit_code = end.exit_code);
        let streak = self.streaks.entry(at).or_default();
        streak.push((ended, end));
        if !self.serving.contains(&at) && !self.paused.contains(&at) {
            // It was on its way when the host was set aside.
            return self.pardon(at);
        } else if streak.len() >= FIRST_STREAK_LIMIT << self.streak_doublings {
            self.serving.remove(&at);
            self.paused.insert(at);
        }
        Vec::new()
    }

    /// Its failures count, and it takes tasks.
    fn release(&mut self, at: Position) -> Vec<Finding> {
        let (streak, name) = (self.streaks.remove(&at).unwrap_or_default(), &self.all[&at].name);
        self.paused.remove(&at);
        self.suspected.remove(&at);
        let failures =
            streak.into_iter().map(|(it, end)| Finding::Counts(it, at, name.clone(), end));
        failures.chain(self.serving.insert(at).then_some(Finding::ServesAgain(at))).collect()
    }

    fn pardon(&mut self, at: Position) -> Vec<Finding> {
        let streak = self.streaks.remove(&at).unwrap_or_default();
        let suspect = self.paused.remove(&at).then_some(at);
        self.suspected.extend(suspect.zip(Some(streak.len())));
        let tries =
            streak.into_iter().map(|(ended, _)| Try { is_pardoned: true, suspect, ..ended });
        tries.map(|it| Finding::Pardoned(it, at)).collect()
    }

    /// A task that had failed on the suspect has ended elsewhere.
    fn testify(&mut self, suspect: Position, has_failed_again: bool) -> Vec<Finding> {
        match self.suspected.get_mut(&suspect) {
            Some(_) if !has_failed_again => {
                self.suspected.remove(&suspect);
                vec![Finding::Sick(JobControl::SetAside(suspect, self.all[&suspect].exit_code))]
            }
            Some(1) => {
                self.streak_doublings = (self.streak_doublings + 1).min(8);
                self.release(suspect)
            }
            witnesses => {
                witnesses.into_iter().for_each(|left| *left -= 1);
                Vec::new()
            }
        }
    }
}
