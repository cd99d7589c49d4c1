//! The promises that every run must keep. Each panic begins with the name of the check.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_core::head::ClientId;
use rlaunch_wire::client::{Event, EventKind, HostState, Outcome};
use rlaunch_wire::job::ExitStatus;
use rlaunch_wire::policy::Tries;
use rlaunch_wire::tree::{JobReport, Report, Segment, ToHead, Up};
use rlaunch_wire::{JobId, Rank, exit};

use super::hosts::Daemon;
use super::network::LinkId;
use super::scenario::{JobPlan, machine_named};
use super::{HEAD, Pid, Role, World};

/// A host's window for one job's output, and the lines that its ranks were writing as it filled.
const BYTES_PER_HOST_AND_JOB: usize = (1 << 20) + 2 * 200_100;

/// What has really happened, whatever the head believes.
#[derive(Default)]
pub(super) struct Ledger {
    parents: BTreeMap<Pid, (LinkId, Pid)>,
    /// Each rank that was ever started, with its status once it has one.
    ranks: BTreeMap<(JobId, Rank), Option<ExitStatus>>,
    /// The sequence number under which each rank's exit was reported.
    exit_reports: BTreeMap<(JobId, Rank), u64>,
    lost_hosts: BTreeSet<String>,
    failed_adds: BTreeSet<String>,
}

impl Ledger {
    /// A daemon speaks only to the parent that it has chosen.
    pub fn observe_uplink(&mut self, link: LinkId, parent: Pid, message: &Up) {
        if self.parents.insert(link.0, (link, parent)) != Some((link, parent)) {
            let mut ancestors =
                std::iter::successors(Some(parent), |pid| Some(self.parents.get(pid)?.1));
            assert!(
                ancestors.all(|ancestor| ancestor != link.0),
                "no cycle: a daemon is its own ancestor"
            );
        }
        if let Up::ToHead(_, ToHead::Report(Segment::Item(number, report))) = message
            && let Report::Job(job, JobReport::Exited(exit)) = report
        {
            let first = *self.exit_reports.entry((*job, exit.rank)).or_insert(*number);
            assert_eq!(first, *number, "one status: a rank's exit was reported twice");
        }
    }

    pub fn observe_hang_up(&mut self, link: LinkId) {
        if self.parents.get(&link.0).is_some_and(|&(uplink, _)| uplink == link) {
            self.parents.remove(&link.0);
        }
    }

    pub fn observe_death(&mut self, pid: Pid) {
        self.parents.remove(&pid);
    }

    pub fn observe_spawn(&mut self, job: JobId, rank: Rank) {
        assert!(
            self.ranks.insert((job, rank), None).is_none(),
            "never twice: a rank was started again"
        );
    }

    pub fn observe_exit(&mut self, job: JobId, rank: Rank, status: &ExitStatus) {
        self.ranks.insert((job, rank), Some(status.clone()));
    }
}

pub(super) fn daemon_queues_are_bounded(daemon: &Daemon) {
    let limit = 10_000 + daemon.jobs_run * BYTES_PER_HOST_AND_JOB;
    assert!(daemon.core.kept_bytes() <= limit, "bounded queues: a daemon keeps too much");
}

pub(super) fn unread_output_is_bounded(bytes: usize, plan: &JobPlan) {
    assert!(
        bytes <= plan.ranks as usize * BYTES_PER_HOST_AND_JOB,
        "bounded queues: too much is unread"
    );
}

impl World {
    pub(super) fn check_event(&mut self, event: &Event) {
        match (event.kind, &event.host, event.job) {
            (EventKind::HostLost, Some(host), _) => {
                assert!(
                    !self.scenario.gentle,
                    "short faults kill nothing: {host}: {}",
                    event.message
                );
                // From here on the head would be free to start these ranks elsewhere.
                for pid in self.daemons_on(machine_named(host)) {
                    let jobs = &self.daemon(pid).unwrap().jobs;
                    assert!(
                        jobs.is_empty(),
                        "never twice: {host} was written off while its ranks ran"
                    );
                }
                self.ledger.lost_hosts.insert(host.clone());
                self.summary.hosts_lost += 1;
            }
            (EventKind::JobEnded, _, Some(job)) if event.message == "succeeded" => {
                let mut statuses = self.ledger.ranks.range((job, 0)..=(job, Rank::MAX));
                assert!(
                    statuses.all(|(_, s)| *s == Some(ExitStatus::Code(0))),
                    "one status: an invented success"
                );
            }
            (EventKind::LaunchFailed, Some(host), _) => {
                self.ledger.failed_adds.insert(host.clone());
            }
            (EventKind::Rewire, ..) => self.summary.rewires += 1,
            _ => {}
        }
    }

    pub(super) fn check_outcome(&mut self, client: ClientId, outcome: &Outcome) {
        let front_end = self.front_ends.get_mut(&client).unwrap();
        let was_waiting = std::mem::take(&mut front_end.is_waiting);
        let Some(plan) = &front_end.plan else { return };
        assert!(was_waiting, "one status: a job ended twice");
        match (outcome.exit_code, outcome.message.as_deref().unwrap_or_default()) {
            (0, _) => {
                let complete = front_end.lines.values().filter(|&&lines| lines == plan.lines);
                assert_eq!(complete.count(), plan.ranks as usize, "output: its end is missing");
                self.summary.jobs_succeeded += 1;
            }
            // Too many hosts have gone for it ever to fit.
            (exit::USAGE, _) => {
                assert!(front_end.lines.is_empty(), "a job was refused after it ran")
            }
            (code, message) => {
                let blamed = message.split_once(" was lost").map(|(host, _)| host);
                let is_fair = blamed.is_some_and(|host| self.ledger.lost_hosts.contains(host));
                assert!(code == exit::FAILED && is_fair, "only a lost host fails a job: {message}");
                self.summary.jobs_failed += 1;
            }
        }
    }

    /// Every host has one daemon or none, is below its nearest live ancestor, and keeps nothing.
    pub(super) fn is_at_rest(&self) -> bool {
        let Role::Head(head) = &self.processes[HEAD].role else { panic!("the head has exited") };
        let (hosts, settings) = (head.status().hosts, &self.scenario.settings);
        let is_up = |position: usize| hosts[position - 1].state == HostState::Up;
        let tries_for_ever =
            [settings.policy.reconnects, settings.policy.respawns] == [Tries::Endless; 2];
        (1..).zip(&hosts).all(|(position, host)| {
            let daemons = self.daemons_on(machine_named(&host.name));
            let ancestors = std::iter::successors(Some(position), |at| Some((at - 1) / settings.fanout as usize).filter(|&at| at > 0));
            let home = ancestors.skip(1).find(|&at| is_up(at)).map_or("head", |at| &hosts[at - 1].name);
            match (host.state, &daemons[..]) {
                (HostState::Up, &[pid]) => {
                    let is_idle = |d: &Daemon| d.jobs.is_empty() && d.core.kept_bytes() == 0;
                    host.parent.as_deref() == Some(home)
                        && (host.used, host.pid) == (0, Some(pid as u32))
                        && matches!(&self.processes[pid].role, Role::Daemon(daemon) if is_idle(daemon))
                }
                (HostState::Lost, []) => !tries_for_ever || self.ledger.failed_adds.contains(&host.name),
                (HostState::Drained | HostState::Quarantined, []) => true,
                _ => false,
            }
        })
    }
}
