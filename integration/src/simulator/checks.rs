//! The promises that every run must keep. Each panic begins with the name of the check.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use rlaunch_core::Time;
use rlaunch_core::head::Head;
use rlaunch_core::output_client::time_to_return;
use rlaunch_wire::client::{Event, EventKind, FailureEntry, HostState, JobStatus, Outcome, Status};
use rlaunch_wire::job::{JobSpec, Signal};
use rlaunch_wire::output::{Chunk, OutputItem};
use rlaunch_wire::policy::{OnFailure, Tries};
use rlaunch_wire::stream::{Parcel, Segment};
use rlaunch_wire::tree::{JobReport, Report, ToHead, Up, Upward};
use rlaunch_wire::{AttemptId, JobId, PartId, Position, Rank, exit};

use super::fetch::FetchedFiles;
use super::front_ends::{FrontEndId, KILL_GRACE};
use super::hosts::Daemon;
use super::lines::Route;
use super::network::LinkId;
use super::ranks::{ECHO_CODE, number_of};
use super::scenario::{JobPlan, Step, longest_short_fault, machine_named};
use super::tasks::HostExecutor;
use super::{MachineId, Pid, Role, World};

/// A host's window for one job's output, and the lines that its ranks were writing as it filled.
const BYTES_PER_HOST_AND_JOB: usize = (1 << 20) + 2 * 200_100;

/// How long a job may take to end once it has timed out and its grace period has passed.
const ENDING_TIME: Duration = Duration::from_secs(6);

/// How long a new head waits for an output writer that may never have started.
const WRITER_WAIT: Duration = Duration::from_secs(10);

/// What has really happened, whatever the head believes.
#[derive(Default)]
pub(super) struct Truth {
    parents: BTreeMap<Pid, (LinkId, Pid)>,
    /// The last attempt of each rank that was ever started.
    ranks: BTreeMap<(JobId, Rank), Life>,
    /// The last attempt of each rank whose output was read, and how many lines of it.
    lines: BTreeMap<(JobId, Rank), (AttemptId, u64)>,
    /// The sequence number under which each rank's exit was reported.
    exit_reports: BTreeMap<(AttemptId, Rank), u64>,
    tickets: BTreeMap<JobId, usize>,
    started: BTreeMap<JobId, Time>,
    ended: BTreeSet<JobId>,
    /// Those whose users were told that ranks may run on.
    abandoned: BTreeSet<JobId>,
    /// Those that have lost their front end to an output writer.
    detached: BTreeSet<JobId>,
    /// When a head last came back from a pause, or took over.
    pub head_was_away: Time,
    /// When the first path was cut, and the last one mended.
    pub cuts: Option<(Time, Time)>,
    /// When a firewall last began to let only ssh through.
    pub walled_in: Option<Time>,
    /// When a head last logged an event.
    pub last_event: Time,
    lost_hosts: BTreeSet<String>,
    /// Those that the head has had any reason to move ranks from.
    disturbed: BTreeSet<MachineId>,
    failed_adds: BTreeSet<String>,
    /// Of each job's last attempt.
    sizes: BTreeMap<JobId, u32>,
    pub has_terminated: bool,
    pub files: FetchedFiles,
}

#[derive(Clone, Copy)]
struct Life {
    id: AttemptId,
    attempt: u32,
    machine: MachineId,
    position: Position,
    /// Its daemon, for as long as it or a child of it may be running.
    alive_under: Option<Pid>,
    completed: bool,
    /// How many chunks of input it has had, and the most that an earlier attempt had.
    stdin_chunks: (u64, u64),
}

impl Truth {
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
        if let Up::ToHead { message: ToHead::Segment(Upward::Reports(segment)), .. } = message
            && let Segment::Item { number, item: Parcel::Whole(report) } = segment
            && let Report::Job { attempt: job, report: JobReport::Exited(exit) } = report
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
        self.ranks
            .values_mut()
            .for_each(|life| _ = life.alive_under.take_if(|under| *under == pid));
    }

    pub fn observe_job(&mut self, status: &JobStatus) {
        self.tickets.insert(status.id, status.command.parse().unwrap());
        for FailureEntry { rank, message, .. } in &status.history.failures {
            let is_hang = message.contains("-timeout)");
            assert!(
                !is_hang || rank.is_none_or(|rank| rank % 3 == 1),
                "only a hang is a hang: {message}"
            );
        }
    }

    pub fn check_that_no_rank_runs(&self) {
        let is_over = self.ranks.values().all(|life| life.alive_under.is_none());
        assert!(is_over, "never twice: a rank runs on with no head");
    }

    pub fn is_abandoned(&self, job: JobId) -> bool {
        self.abandoned.contains(&job)
    }

    pub fn has_ended(&self, job: JobId) -> bool {
        self.ended.contains(&job)
    }

    pub fn is_disturbed(&self, machine: MachineId) -> bool {
        self.disturbed.contains(&machine)
    }

    pub fn running_jobs(&self) -> impl Iterator<Item = JobId> {
        self.started.keys().copied().filter(|job| !self.ended.contains(job))
    }

    pub fn ticket_of(&self, job: JobId) -> usize {
        self.tickets[&job]
    }

    pub fn observe_spawn(
        &mut self,
        spec: &JobSpec,
        rank: Rank,
        pid: Pid,
        machine: MachineId,
        position: Position,
        plan: &JobPlan,
    ) {
        let id = spec.id;
        let attempt = spec.attempt;
        let sizes = plan.min_hosts.unwrap_or(plan.ranks)..=plan.ranks;
        assert!(sizes.contains(&spec.size), "size: it has changed unasked");
        self.sizes.insert(id.job, spec.size);
        let mut dropped =
            self.ranks.extract_if((id.job, spec.size)..=(id.job, Rank::MAX), |_, _| true);
        assert!(
            dropped.all(|(_, life)| life.alive_under.is_none()),
            "never twice: a job shrank beside its last attempt"
        );
        drop(dropped);
        let earlier = self.ranks.get(&(id.job, rank)).map_or((0, 0), |life| life.stdin_chunks);
        let alive_under = Some(pid);
        let stdin_chunks = (0, earlier.0.max(earlier.1));
        let life =
            Life { id, attempt, machine, position, alive_under, completed: false, stdin_chunks };
        let Some(last) = self.ranks.insert((id.job, rank), life) else { return };
        assert!(
            last.alive_under.is_none(),
            "never twice: a rank was started beside its last attempt"
        );
        assert!(last.attempt < attempt, "never twice: an attempt was started again");
        assert!(
            last.machine == machine
                || self.disturbed.contains(&last.machine)
                || plan.min_hosts.is_some(),
            "ranks stay: one was moved from a healthy host"
        );
        let mut others = self.ranks.range((id.job, 0)..=(id.job, Rank::MAX));
        assert!(
            plan.recovery.on_failure != OnFailure::RestartJob
                || others.all(|(_, other)| other.id == id || other.alive_under.is_none()),
            "never twice: a job was started beside its last attempt"
        );
    }

    pub fn observe_completion(&mut self, id: AttemptId, rank: Rank) {
        self.ranks.get_mut(&(id.job, rank)).unwrap().completed = true;
    }

    pub fn observe_stdin(&mut self, id: AttemptId, ranks: &[Rank], chunks: u64) {
        ranks
            .iter()
            .for_each(|&r| self.ranks.get_mut(&(id.job, r)).unwrap().stdin_chunks.0 = chunks);
    }

    pub fn observe_sweep(&mut self, id: AttemptId, ranks: RangeInclusive<Rank>, pid: Pid) {
        let lives = self.ranks.range_mut((id.job, *ranks.start())..=(id.job, *ranks.end()));
        for (_, life) in lives.filter(|(_, life)| life.id == id) {
            life.alive_under.take_if(|under| *under == pid);
        }
    }

    /// Returns how many lines of that rank's attempt have been read.
    pub fn observe_output(&mut self, part: PartId, chunk: &Chunk, plan: &JobPlan) -> u64 {
        let read = self.lines.entry((part.job(), chunk.rank)).or_insert((part.attempt, 0));
        let line = (part.attempt, number_of(&chunk.bytes));
        let expected = (*read).max((part.attempt, 0));
        // What a front end held when it died is lost, or comes again if the head had not heard.
        let has_changed_hands =
            plan.front_end_dies.is_some() || self.detached.contains(&part.job());
        assert!(line == expected || has_changed_hands, "output: a duplicate or a hole");
        *read = (part.attempt, line.1 + 1);
        read.1
    }
}

pub(super) fn daemon_queues_are_bounded(daemon: &mut Daemon) {
    let kept = daemon.core.kept_bytes();
    let limit = 10_000 + daemon.jobs_run * BYTES_PER_HOST_AND_JOB + daemon.request_bytes;
    assert!(kept <= limit, "bounded queues: a daemon keeps too much");
    // Requests that it has let go of excuse nothing later.
    daemon.request_bytes = daemon.request_bytes.min(kept);
}

/// Each new head may send it all again, and so may each new call.
pub(super) fn unread_output_is_bounded(unread: &[(PartId, u64, OutputItem)], restarts: u32) {
    let newest = unread.last().map(|&(part, ..)| part);
    let bytes = unread
        .iter()
        .filter(|&&(part, ..)| Some(part) == newest)
        .map(|(.., item)| item.payload_bytes());
    assert!(
        bytes.sum::<usize>() <= BYTES_PER_HOST_AND_JOB * (1 + restarts as usize),
        "bounded queues: too much is unread"
    );
}

impl World {
    pub(super) fn check_event(&mut self, event: &Event) {
        use EventKind::{Cordon, Drain, HostLost, HostUnreachable};
        self.trace(event);
        self.notice_event(event);
        self.truth.last_event = self.now;
        if let (HostLost | HostUnreachable | Drain | Cordon, Some(host)) = (event.kind, &event.host)
        {
            self.truth.disturbed.insert(machine_named(host));
        }
        self.summary.restarts += u32::from(event.kind == EventKind::Restart);
        self.summary.resizes += u32::from(event.kind == EventKind::JobResized);
        if let Some((ranks, _)) = event.message.split_once(" showed no sign of life") {
            let ranks = ranks.split([' ', ',', '-']).filter_map(|word| word.parse::<Rank>().ok());
            assert!(
                ranks.map(|rank| rank % 3).all(|class| class == 1),
                "only a hang is a hang: {}",
                event.message
            );
        }
        match (event.kind, &event.host, event.job) {
            (EventKind::HostLost, Some(host), _) => {
                assert!(
                    !self.scenario.gentle || self.has_head_prolonged_cuts(),
                    "short faults kill nothing: {host}: {}",
                    event.message
                );
                // From here on the head would be free to start these ranks elsewhere.
                for pid in self.daemons_on(machine_named(host)) {
                    let Daemon { jobs, executors, .. } = self.daemon(pid).unwrap();
                    assert!(
                        jobs.is_empty() && !executors.values().any(HostExecutor::has_processes),
                        "never twice: {host} was written off while its ranks or tasks ran"
                    );
                }
                self.truth.lost_hosts.insert(host.clone());
                self.summary.hosts_lost += 1;
                self.summary.hosts_fenced += u32::from(event.message.contains("reconnect.fence"));
            }
            // An operator sees to it, so that no job waits for the host for ever.
            (EventKind::Cordon, Some(host), _) => {
                self.summary.cordons += 1;
                let repair = Duration::from_secs(30) + self.up_to(20_000);
                self.schedule(repair, super::Event::Step(Step::Uncordon(machine_named(host))));
            }
            (EventKind::JobStarted, _, Some(job)) => {
                self.truth.started.entry(job).or_insert(self.now);
            }
            (EventKind::JobDetached, _, Some(job)) => {
                self.truth.detached.insert(job);
            }
            (EventKind::JobAbandoned, _, Some(job)) => {
                self.truth.abandoned.insert(job);
                self.summary.jobs_abandoned += 1;
            }
            (EventKind::JobEnded, _, Some(job)) => {
                self.check_timeout(job);
                assert!(self.truth.ended.insert(job), "one status: a job ended twice");
                assert!(
                    !self.task_truth.has_running_tasks(job) || self.truth.is_abandoned(job),
                    "one status: a task outlived its list"
                );
                self.resume_lists();
                let mut lives =
                    self.truth.ranks.range((job, 0)..=(job, Rank::MAX)).map(|(_, life)| life);
                assert!(
                    lives.clone().all(|life| life.alive_under.is_none())
                        || self.truth.abandoned.contains(&job),
                    "one status: a rank outlived its job"
                );
                assert!(
                    event.message != "succeeded" || lives.clone().all(|life| life.completed),
                    "one status: an invented success"
                );
                assert!(
                    event.message != "succeeded"
                        || lives.all(|life| life.stdin_chunks.0 >= life.stdin_chunks.1),
                    "stdin: a restart had less than an earlier attempt"
                );
                if event.message == "succeeded" {
                    self.check_input_and_files(job);
                }
            }
            (EventKind::LaunchFailed, Some(host), _) => {
                self.truth.failed_adds.insert(host.clone());
            }
            (EventKind::Rewire, ..) => self.summary.rewires += 1,
            _ => {}
        }
    }

    /// A head that dies as hosts dial it again makes one long fault of two short ones. So does one that
    /// takes with it the agents to which hosts are about to move.
    fn has_head_prolonged_cuts(&self) -> bool {
        let policy = &self.scenario.settings.policy;
        let back = self.truth.head_was_away;
        self.truth.walled_in.is_some_and(|since| since < back)
            || self.truth.cuts.is_some_and(|(first, last)| {
                first + longest_short_fault(policy) < back
                    && (last..last + policy.link_timeout + policy.max_delay).contains(&back)
            })
    }

    /// `None` until a front end has heard of the job.
    pub(super) fn plan_of(&self, job: JobId) -> Option<&JobPlan> {
        let ticket = self.truth.tickets.get(&job)?;
        Some(&self.front_ends.plans[*ticket])
    }

    /// Only a fetch, a reader that is slow or out of touch, or a head that is away, can delay the end of a job that has timed out.
    fn check_timeout(&self, job: JobId) {
        let plan = self.plan_of(job);
        if let Some(&JobPlan {
            timeout: Some(timeout),
            reader_pace: ..=5,
            route: Route::Direct,
            file_chunks: 0,
            front_end_dies,
            detached,
            ..
        }) = plan
            && let Some(&start) = self.truth.started.get(&job)
        {
            let mut back = self.truth.head_was_away;
            if detached {
                back = back + WRITER_WAIT;
            } else if front_end_dies.is_some() {
                back = back + time_to_return(self.scenario.settings.policy.lease);
            }
            let due = (start + timeout).max(back) + KILL_GRACE + ENDING_TIME;
            assert!(self.now <= due, "a timeout ends a job: it took {:?} more", self.now - due);
        }
    }

    /// For a job that has succeeded.
    fn check_input_and_files(&mut self, job: JobId) {
        let Some(&ticket) = self.truth.tickets.get(&job) else { return };
        let plan = &self.front_ends.plans[ticket];
        let input_chunks = if plan.detached { 0 } else { plan.stdin_chunks };
        for (_, life) in self.truth.ranks.range((job, 0)..=(job, Rank::MAX)) {
            assert_eq!(life.stdin_chunks.0, input_chunks, "whole work: input is missing");
            let fetched =
                self.truth.files.count(PartId { attempt: life.id, position: life.position });
            assert_eq!(fetched, plan.file_chunks, "whole work: files are missing");
        }
        self.summary.jobs_fetched += u32::from(plan.file_chunks > 0);
    }

    /// For a front end that exits with 0. No fault excuses anything here.
    pub(super) fn check_front_end_has_all(&self, job: JobId) {
        let plan = &self.front_ends.plans[self.truth.ticket_of(job)];
        assert!(!self.truth.detached.contains(&job), "whole work: output has gone elsewhere");
        for (rank, life) in self.truth.ranks.range((job, 0)..=(job, Rank::MAX)) {
            let read = self.truth.lines.get(rank);
            assert_eq!(read, Some(&(life.id, plan.lines)), "whole work: output is missing");
        }
    }

    /// For a front end that lives, and has lost its job.
    pub(super) fn check_loss_of_front_end(&mut self, id: FrontEndId) {
        self.summary.front_ends_lost += 1;
        assert!(
            !self.scenario.gentle || self.lines.was_stranded(id) || self.has_head_prolonged_cuts(),
            "short faults kill nothing: a front end that lives has lost its job"
        );
    }

    pub(super) fn check_outcome(&mut self, job: JobId, outcome: &Outcome) {
        let truth = &self.truth;
        let message = outcome.message.as_deref().unwrap_or_default();
        let plan = &self.front_ends.plans[truth.ticket_of(job)];
        let lives = truth.ranks.range((job, 0)..=(job, Rank::MAX));
        let restarts =
            matches!(plan.recovery.on_failure, OnFailure::RestartRank | OnFailure::RestartJob);
        let may_give_up = !restarts || plan.recovery.max_restarts != Tries::Endless;
        let is_fair = match outcome.exit_code {
            0 => {
                let is_whole = |&(rank, life): &(_, &Life)| {
                    truth.lines.get(rank) == Some(&(life.id, plan.lines))
                        || plan.front_end_dies.is_some()
                        || truth.detached.contains(&job)
                };
                assert_eq!(
                    lives.filter(is_whole).count(),
                    truth.sizes[&job] as usize,
                    "output: its end is missing"
                );
                true
            }
            // Too many hosts have gone for it ever to fit.
            exit::USAGE => lives.count() == 0,
            exit::TIMEOUT if message.contains("(--timeout)") => plan.timeout.is_some(),
            exit::FAILED if message.contains("went with its front end") => {
                truth.detached.contains(&job)
            }
            exit::FAILED if message.contains("before all the output") => {
                plan.recovery.on_failure == OnFailure::RestartRank && !truth.lost_hosts.is_empty()
            }
            exit::FAILED if message.contains("not all fetched") => !truth.lost_hosts.is_empty(),
            exit::FAILED if message.contains("no room to restart") => !truth.disturbed.is_empty(),
            exit::FAILED if message.contains("health command") => plan.unfit_host.is_some(),
            exit::FAILED if message.contains(" was drained") => !restarts,
            exit::FAILED => {
                may_give_up
                    && message
                        .split_once(" was lost")
                        .is_some_and(|(host, _)| truth.lost_hosts.contains(host))
            }
            code if code == exit::by_signal(Signal::TERM) => may_give_up && truth.has_terminated,
            1 if plan.sick_host.is_some() => may_give_up,
            ECHO_CODE => may_give_up && plan.echoes && plan.bad_attempts > 0,
            code => {
                may_give_up
                    && plan.bad_attempts > 0
                    && code == if plan.hangs { exit::TIMEOUT } else { 1 }
            }
        };
        assert!(is_fair, "a job fails only as its policy says: {message}");
        self.summary.exit_codes.push(outcome.exit_code);
        self.summary.jobs_succeeded += u32::from(outcome.exit_code == 0);
        self.summary.jobs_failed += u32::from(![0, exit::USAGE].contains(&outcome.exit_code));
    }

    /// Neither list is enough: a head might forget a job, and a front end may die before it hears of its own.
    pub(super) fn all_jobs_ended(&self) -> bool {
        let heard_of = self.truth.tickets.keys().copied();
        let Some(head) = self.head() else { return false };
        let held = head.status().jobs.into_iter().map(|job| job.id);
        heard_of.chain(held).all(|job| self.truth.ended.contains(&job))
    }

    /// Every host has one daemon or none, is below its nearest live ancestor by the best transport, and keeps nothing.
    pub(super) fn is_at_rest(&self) -> bool {
        let Some(Status { hosts, heads, head_host, .. }) = self.head().map(Head::status) else {
            return false;
        };
        let settings = &self.scenario.settings;
        let spare =
            hosts.iter().any(|host| host.state == HostState::Up && !heads.contains(&host.name));
        if spare && heads.len() < settings.mode.heads() as usize {
            return false;
        }
        let is_up = |position: usize| hosts[position - 1].state == HostState::Up;
        let tries_for_ever =
            [settings.policy.reconnects, settings.policy.respawns] == [Tries::Endless; 2];
        (1..).zip(&hosts).all(|(position, host)| {
            let daemons = self.daemons_on(machine_named(&host.name));
            let ancestors = std::iter::successors(Some(position), |at| Some((at - 1) / settings.fanout as usize).filter(|&at| at > 0));
            let home = ancestors.skip(1).find(|&at| is_up(at)).map_or(&head_host, |at| &hosts[at - 1].name);
            match (host.state, &daemons[..]) {
                (HostState::Up, &[pid]) => {
                    let is_idle = |d: &Daemon| d.jobs.is_empty() && d.executors.is_empty() && d.core.kept_bytes() == 0;
                    host.parent.as_ref() == Some(home).filter(|_| host.name != head_host)
                        && host.transport.as_ref() == self.scenario.transports.first()
                        && (host.used, host.pid) == (0, Some(pid as u32))
                        && matches!(&self.processes[pid].role, Role::Daemon(daemon) if is_idle(daemon))
                }
                (HostState::Lost, []) => !tries_for_ever || self.truth.failed_adds.contains(&host.name),
                (HostState::Drained | HostState::Quarantined, []) => true,
                _ => false,
            }
        })
    }
}
