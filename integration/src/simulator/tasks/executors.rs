//! Drives the real executor of one list on one host.

use std::collections::BTreeMap;
use std::time::SystemTime;

use rlaunch_core::Time;
use rlaunch_core::daemon::{JobAction, JobInput};
use rlaunch_core::executor::{Executor, ExecutorAction, ExecutorInput, LocalSlot};
use rlaunch_wire::job::{JobSpec, StartError};
use rlaunch_wire::tasks::Resources;
use rlaunch_wire::{AttemptId, exit};

use super::files::Files;
use super::processes::Process;
use crate::simulator::preload::Readiness;
use crate::simulator::{Event, Pid, Work, World};

/// Something that falls due on an executor's host.
#[derive(Debug)]
pub enum TaskWork {
    Alarm(Time),
    Process(LocalSlot),
    /// The disk has given the files that are to be sent.
    FilesRead,
    /// What starts the executor's tasks has died.
    Breakdown,
}

pub struct HostExecutor {
    core: Executor,
    /// By its daemon's clock.
    alarm: Time,
    pub(super) ticket: usize,
    pub(super) processes: BTreeMap<LocalSlot, Process>,
    /// `None` unless the list fetches files, and someone takes them.
    pub(super) files: Option<Files>,
    /// The daemon has heard that its tasks may start.
    has_started: bool,
    pub(super) is_throttled: bool,
    /// The job or this part of it has been told to stop.
    pub(super) is_stopped: bool,
    pub(super) is_broken: bool,
    /// Only files are left to send.
    pub(super) has_ended: bool,
}

/// One executor.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub daemon: Pid,
    pub attempt: AttemptId,
}

impl HostExecutor {
    pub fn has_processes(&self) -> bool {
        !self.processes.is_empty()
    }

    pub(super) fn used(&self) -> Resources {
        self.processes.values().fold(Resources::NONE, |sum, process| sum + process.size())
    }
}

impl World {
    /// Hands the action back, unless it is for an executor.
    pub(in crate::simulator) fn offer_to_executor(
        &mut self,
        daemon: Pid,
        attempt: AttemptId,
        action: JobAction,
    ) -> Option<JobAction> {
        let site = Site { daemon, attempt };
        if let JobAction::RunExecutor(spec) = &action {
            self.run_executor(site, spec);
            return None;
        }
        let Some(executor) = self.executor(site) else { return Some(action) };
        match action {
            JobAction::Go(_) => self.let_tasks_start(site),
            JobAction::ToExecutor(order) => self.tell_executor(site, ExecutorInput::Order(order)),
            JobAction::RetireExecutor => self.tell_executor(site, ExecutorInput::Retire),
            JobAction::Signal(signal) => self.tell_executor(site, ExecutorInput::Signal(signal)),
            JobAction::Stop(signal) => {
                executor.is_stopped = true;
                self.tell_executor(site, ExecutorInput::Stop(signal));
            }
            JobAction::Throttle(is_throttled) => {
                executor.is_throttled = is_throttled;
                self.tell_executor(site, ExecutorInput::Throttle(is_throttled));
            }
            JobAction::GiveUpFetch => {
                executor.files = None;
                self.finish_if_files_are_sent(site);
            }
            other => panic!("tasks: an executor is told {other:?}"),
        }
        None
    }

    pub(in crate::simulator) fn work_on_tasks(
        &mut self,
        daemon: Pid,
        attempt: AttemptId,
        work: TaskWork,
    ) {
        let site = Site { daemon, attempt };
        let Some(executor) = self.executor(site) else { return };
        match work {
            TaskWork::Alarm(time) if time != executor.alarm => {}
            TaskWork::Alarm(_) => {
                executor.alarm = Time::NEVER;
                self.tell_executor(site, ExecutorInput::Timeout);
            }
            TaskWork::Process(slot) => self.step_process(site, slot),
            TaskWork::FilesRead => self.send_files(site),
            TaskWork::Breakdown => {
                executor.is_broken = true;
                let message = "cannot start any task".into();
                let error = StartError { exit_code: exit::FAILED, message, is_transient: true };
                self.tell_executor(site, ExecutorInput::Failed(error));
            }
        }
    }

    pub(in crate::simulator) fn break_executors(&mut self, daemon: Pid) {
        for attempt in Vec::from_iter(self.daemon(daemon).unwrap().executors.keys().copied()) {
            self.schedule_task_work(Site { daemon, attempt }, self.now, TaskWork::Breakdown);
        }
    }

    pub(super) fn executor(&mut self, site: Site) -> Option<&mut HostExecutor> {
        self.daemon(site.daemon)?.executors.get_mut(&site.attempt)
    }

    pub(super) fn schedule_task_work(&mut self, site: Site, at: Time, work: TaskWork) {
        self.schedule(at - self.now, Event::In(site.daemon, Work::Tasks(site.attempt, work)));
    }

    pub(super) fn tell_part(&mut self, site: Site, input: JobInput) {
        self.tell_job(site.daemon, site.attempt, input);
    }

    pub(super) fn tell_executor(&mut self, site: Site, input: ExecutorInput) {
        let clock = self.clock_of(site.daemon);
        let Some(executor) = self.executor(site) else { return };
        executor.core.handle(clock, input);
        executor.core.check_invariants();
        while let Some(action) = self.executor(site).and_then(|it| it.core.poll_action()) {
            self.perform_for_executor(site, action);
        }

        let Some(executor) = self.executor(site) else { return };
        let timeout = executor.core.poll_timeout();
        if timeout < executor.alarm {
            executor.alarm = timeout;
            self.schedule_task_work(site, self.now + (timeout - clock), TaskWork::Alarm(timeout));
        }
    }

    fn run_executor(&mut self, site: Site, spec: &JobSpec) {
        let ticket: usize = spec.launch.programs[0].argv[0].to_str().unwrap().parse().unwrap();
        self.task_truth.run(ticket).job = Some(spec.id.job);
        let clock = self.clock_of(site.daemon);
        let executor = HostExecutor {
            core: Executor::new(clock, SystemTime::UNIX_EPOCH, spec.launch.kill_grace),
            alarm: Time::NEVER,
            ticket,
            processes: BTreeMap::new(),
            files: None,
            has_started: false,
            is_throttled: false,
            is_stopped: false,
            is_broken: false,
            has_ended: false,
        };
        let daemon = self.daemon(site.daemon).unwrap();
        let earlier = daemon.executors.insert(site.attempt, executor);
        assert!(earlier.is_none(), "never twice: an executor was started again");
        daemon.jobs_run += 1;

        if !spec.launch.needs.are_any() {
            return self.let_tasks_start(site);
        }
        if let Readiness::Unfit(reason) = self.prepare(site.daemon, spec) {
            let error = StartError::lasting(exit::FAILED, reason);
            self.tell_executor(site, ExecutorInput::Failed(error));
        }
    }

    /// A new head may say so again.
    fn let_tasks_start(&mut self, site: Site) {
        let executor = self.executor(site).unwrap();
        let ticket = executor.ticket;
        if executor.has_started || executor.has_ended {
            return;
        }
        executor.has_started = true;
        self.check_files_are_stored(site.daemon, site.attempt);
        self.stop_preparing(site.daemon, site.attempt);
        if self.task_truth.run(ticket).plan.writes_files {
            self.begin_fetch(site);
        }
        self.tell_part(site, JobInput::Started { warnings: Vec::new(), pids: Vec::new() });
        self.tell_executor(site, ExecutorInput::Prepared);
    }

    fn perform_for_executor(&mut self, site: Site, action: ExecutorAction) {
        match action {
            ExecutorAction::Start { slot, needs, task } => {
                self.start_process(site, slot, needs, &task)
            }
            ExecutorAction::Stop { slot, signal } => self.stop_process(site, slot, signal),
            ExecutorAction::Release(slot) => {
                let is_in_use = self.executor(site).unwrap().processes.contains_key(&slot);
                assert!(!is_in_use, "no overfilling: a slot is released while its task runs");
            }
            ExecutorAction::Report(report) => {
                self.plan_sending(site, &report);
                self.tell_part(site, JobInput::Tasks(report));
            }
            ExecutorAction::End { error, .. } => {
                let executor = self.executor(site).unwrap();
                assert!(!executor.has_processes(), "never twice: a task outlives its executor");
                executor.has_ended = true;
                self.stop_preparing(site.daemon, site.attempt);
                self.tell_part(site, JobInput::ExecutorEnded(error));
                self.finish_if_files_are_sent(site);
            }
            ExecutorAction::Signal { .. } | ExecutorAction::Warn(_) => {}
            ExecutorAction::BeginGrace { .. } => unreachable!("no Slurm signals these tasks"),
        }
    }
}
