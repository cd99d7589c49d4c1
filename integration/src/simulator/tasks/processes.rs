//! The made-up processes of a task. Each prints its serial as it starts, and again as it ends.

use std::time::{Duration, SystemTime};

use rlaunch_core::Time;
use rlaunch_core::executor::{ExecutorInput, LocalSlot, TryEvent};
use rlaunch_wire::exit;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::Signal;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Resources, Task, TaskNeeds, TaskNumber};

use super::executors::{Site, TaskWork};
use super::plan::TaskPlan;
use super::truth::{Place, Serial};
use crate::simulator::{Pid, World};

/// Among unruly tasks, one start in this many finds that its host cannot fork.
const SHORT: u32 = 60;
/// The longest that a start or an exit takes, in milliseconds.
const SYSTEM_MS: u64 = 1;
/// How often a task that is held up in a write looks again.
const WRITE_RETRY: Duration = Duration::from_millis(200);

pub(super) struct Process {
    task: TaskNumber,
    needs: TaskNeeds,
    since: Time,
    stage: Stage,
    /// When it next does anything.
    due: Time,
    serial: Serial,
    is_first_time: bool,
    /// It has been signalled for a timeout or a kill, so it has failed however it exits.
    is_interrupted: bool,
    /// How a signal that it has had will make it exit.
    exit_by_signal: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It will turn out that there is no process.
    Short,
    Starting,
    Working,
    /// Its first process has exited with this code, and has left another.
    Lingering(u8),
}

impl Process {
    pub fn size(&self) -> Resources {
        if self.stage == Stage::Short { Resources::NONE } else { self.needs.size }
    }
}

impl World {
    pub(super) fn start_process(
        &mut self,
        site: Site,
        slot: LocalSlot,
        needs: TaskNeeds,
        task: &Task,
    ) {
        let (ticket, plan) = self.list_at(site);
        assert_eq!(needs, plan.needs_of(task.number), "tasks: one is run with another's needs");
        self.task_truth.last_serial += 1;
        let mut process = Process {
            task: task.number,
            needs,
            since: self.now,
            stage: Stage::Short,
            due: Time::NEVER,
            serial: self.task_truth.last_serial,
            is_first_time: false,
            is_interrupted: false,
            exit_by_signal: None,
        };

        let machine = self.processes[site.daemon].machine;
        let is_short = plan.has_unruly_tasks && self.rng.u32(..SHORT) == 0;
        if !is_short {
            let job_slot = task.arguments[0].to_str().unwrap().parse().unwrap();
            let place = Place { daemon: site.daemon, machine, job_slot };
            self.check_start(ticket, task.number, place);
            self.task_truth.run(ticket).observe_start(self.now, task.number, place, process.serial);
            process.is_first_time =
                self.task_truth.list_of(ticket).ever_started.insert(task.number);
            process.stage = Stage::Starting;
        }
        let earlier = self.executor(site).unwrap().processes.insert(slot, process);
        assert!(earlier.is_none(), "no overfilling: two tasks run in one slot");
        self.check_room(machine);
        self.wake_process_within(site, slot, SYSTEM_MS);
    }

    pub(super) fn stop_process(&mut self, site: Site, slot: LocalSlot, signal: Signal) {
        let now = self.now;
        let (ticket, plan) = self.list_at(site);
        let task = self.process(site, slot).task;
        if !self.executor(site).unwrap().is_stopped {
            let is_killed = self.task_truth.run(ticket).killed.contains(&task);
            let process = self.process(site, slot);
            let is_overdue =
                process.needs.timeout.is_some_and(|limit| process.since + limit <= now);
            assert!(is_killed || is_overdue, "tasks: task {task} is stopped for no reason");
            process.is_interrupted = true;
        }

        if signal == Signal::KILL || !plan.ignores_sigterm(task) {
            // Some exit with 0, which must not pass for the end of their work.
            let is_graceful = signal != Signal::KILL && task.is_multiple_of(4);
            self.end_by_signal(site, slot, if is_graceful { 0 } else { exit::by_signal(signal) });
        }
    }

    /// SIGTERM from the system, as when the machine shuts down.
    pub(in crate::simulator) fn terminate_tasks(&mut self, daemon: Pid) {
        let mut victims = Vec::new();
        for (&attempt, executor) in &self.daemon(daemon).unwrap().executors {
            victims.extend(executor.processes.keys().map(|&slot| (Site { daemon, attempt }, slot)));
        }
        for (site, slot) in victims {
            self.end_by_signal(site, slot, exit::by_signal(Signal::TERM));
        }
    }

    pub(super) fn step_process(&mut self, site: Site, slot: LocalSlot) {
        let now = self.now;
        let executor = self.executor(site).unwrap();
        let is_throttled = executor.is_throttled;
        let Some(process) = executor.processes.get(&slot).filter(|it| it.due <= now) else {
            return;
        };
        match (process.stage, process.exit_by_signal) {
            (Stage::Short, _) => {
                executor.processes.remove(&slot);
                self.tell_of_try(site, slot, TryEvent::Short("cannot fork".into()));
            }
            (Stage::Starting, _) => self.begin_work(site, slot),
            (Stage::Working, Some(exit_code)) | (Stage::Lingering(exit_code), _) => {
                self.end_process(site, slot, exit_code)
            }
            (Stage::Working, None) if is_throttled => self.wake_process(site, slot, WRITE_RETRY),
            (Stage::Working, None) => self.end_work(site, slot),
        }
    }

    fn begin_work(&mut self, site: Site, slot: LocalSlot) {
        let (_, plan) = self.list_at(site);
        let is_sick = plan.sick_host == Some(self.processes[site.daemon].machine);
        let process = self.process(site, slot);
        let task = process.task;
        process.stage = Stage::Working;
        process.due = Time::NEVER;
        if process.exit_by_signal.is_some() {
            self.wake_process_within(site, slot, SYSTEM_MS);
        } else if is_sick {
            self.wake_process_within(site, slot, plan.pace);
        } else if !plan.hangs(task, process.is_first_time) {
            self.wake_process_within(site, slot, plan.longest_time_of(task));
        }

        let began = TryEvent::Began { started: SystemTime::UNIX_EPOCH, pid: Some(task) };
        self.tell_of_try(site, slot, began);
        self.print(site, slot);
    }

    fn end_work(&mut self, site: Site, slot: LocalSlot) {
        let (ticket, plan) = self.list_at(site);
        let Process { task, serial, is_first_time, .. } = *self.process(site, slot);
        self.print(site, slot);
        if let Some(files) = &mut self.executor(site).unwrap().files {
            files.write(task, serial);
        }

        let is_sick = plan.sick_host == Some(self.processes[site.daemon].machine);
        let fails = is_sick || plan.fails(task, is_first_time);
        self.task_truth.run(ticket).history(task).has_completed = !fails;
        if plan.leaves_process(task) {
            self.process(site, slot).stage = Stage::Lingering(fails.into());
            self.wake_process_within(site, slot, plan.pace);
            self.tell_of_try(site, slot, TryEvent::Settled);
        } else {
            self.end_process(site, slot, fails.into());
        }
    }

    fn end_by_signal(&mut self, site: Site, slot: LocalSlot, exit_code: u8) {
        self.process(site, slot).exit_by_signal.get_or_insert(exit_code);
        self.wake_process_within(site, slot, SYSTEM_MS);
    }

    fn end_process(&mut self, site: Site, slot: LocalSlot, exit_code: u8) {
        let executor = self.executor(site).unwrap();
        let process = executor.processes.remove(&slot).unwrap();
        let has_failed = (exit_code != 0 || process.is_interrupted) && !executor.is_stopped;
        let ticket = executor.ticket;
        self.task_truth.run(ticket).observe_end(self.now, process.task, has_failed);
        let consumption = Consumption::default();
        self.tell_of_try(site, slot, TryEvent::Ended { exit_code, consumption });
    }

    fn print(&mut self, site: Site, slot: LocalSlot) {
        let (ticket, plan) = self.list_at(site);
        let Process { task, serial, .. } = *self.process(site, slot);
        let mut bytes = vec![0; plan.output_bytes_of(task)];
        bytes[..size_of::<Serial>()].copy_from_slice(&serial.to_le_bytes());
        self.task_truth.run(ticket).history(task).pieces += 1;
        self.tell_of_try(site, slot, TryEvent::Output { stream: Stream::Stdout, bytes });
    }

    fn tell_of_try(&mut self, site: Site, slot: LocalSlot, event: TryEvent) {
        self.tell_executor(site, ExecutorInput::Try(slot, event));
    }

    fn wake_process_within(&mut self, site: Site, slot: LocalSlot, millis: u64) {
        let delay = self.up_to(millis);
        self.wake_process(site, slot, delay);
    }

    fn wake_process(&mut self, site: Site, slot: LocalSlot, delay: Duration) {
        let due = self.now + delay;
        self.process(site, slot).due = due;
        self.schedule_task_work(site, due, TaskWork::Process(slot));
    }

    fn process(&mut self, site: Site, slot: LocalSlot) -> &mut Process {
        self.executor(site).unwrap().processes.get_mut(&slot).unwrap()
    }

    /// The ticket and the plan of the executor's run.
    fn list_at(&mut self, site: Site) -> (usize, TaskPlan) {
        let ticket = self.executor(site).unwrap().ticket;
        (ticket, self.task_truth.run(ticket).plan)
    }
}
