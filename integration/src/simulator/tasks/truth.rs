//! What has really become of each list's tasks, whatever its farm believes.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_core::Time;
use rlaunch_wire::JobId;
use rlaunch_wire::tasks::TaskNumber;

use super::plan::TaskPlan;
use crate::simulator::scenario::JobPlan;
use crate::simulator::{MachineId, Pid};

/// Tells one try from all others. It is what the try prints, and what it writes in its file.
pub type Serial = u64;

#[derive(Default)]
pub struct TaskTruth {
    /// By [`TaskPlan::list`].
    pub(super) lists: BTreeMap<u32, List>,
    /// By their tickets.
    pub(super) runs: BTreeMap<usize, Run>,
    pub(super) last_serial: Serial,
    /// The interrupted runs that are to be resumed once their jobs have ended.
    pub(super) interrupted: Vec<(Option<JobId>, JobPlan)>,
}

/// What outlives each run of a list.
#[derive(Default)]
pub(super) struct List {
    /// The tasks that the log has as succeeded, each with its try.
    pub logged: BTreeMap<TaskNumber, Serial>,
    /// The log has all tasks up to this one.
    pub logged_up_to: TaskNumber,
    /// The files on the front end's machine, each with the try that wrote it.
    pub files: BTreeMap<TaskNumber, Serial>,
    pub ever_started: BTreeSet<TaskNumber>,
    /// The tickets of its runs.
    pub runs: Vec<usize>,
}

/// One front end's run of a list, and its job.
#[derive(Default)]
pub(super) struct Run {
    pub plan: TaskPlan,
    /// `None` until it has an executor.
    pub job: Option<JobId>,
    /// The tasks of which any process lives.
    pub running: BTreeMap<TaskNumber, Place>,
    /// The job slots of those.
    pub job_slots: BTreeSet<u32>,
    /// For each task that has started and not finished.
    pub histories: BTreeMap<TaskNumber, History>,
    /// The tasks that the user has killed.
    pub killed: BTreeSet<TaskNumber>,
    /// The tasks that the front end has read, and has not seen finish.
    pub unfinished: BTreeSet<TaskNumber>,
    /// Some of those are not to start any more.
    pub leaves_tasks_out: bool,
    /// When a task was last read, started, ended or finished.
    pub last_change: Time,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub daemon: Pid,
    pub machine: MachineId,
    pub job_slot: u32,
}

/// The tries of one task in one run.
#[derive(Default)]
pub(super) struct History {
    /// How many have failed, have timed out or were killed. One that its host took with it has not.
    pub failures: u32,
    pub last: Serial,
    /// How many pieces the last has printed.
    pub pieces: usize,
    /// The last has done all its work.
    pub has_completed: bool,
}

impl TaskTruth {
    /// In all lists together.
    pub fn succeeded(&self) -> u32 {
        self.lists.values().map(|list| list.logged.len() as u32).sum()
    }

    /// Returns how many tasks have died with the daemon.
    pub fn observe_death(&mut self, daemon: Pid) -> u32 {
        let mut count = 0;
        for run in self.runs.values_mut() {
            for (_, place) in run.running.extract_if(.., |_, place| place.daemon == daemon) {
                run.job_slots.remove(&place.job_slot);
                count += 1;
            }
        }
        count
    }

    pub fn has_running_tasks(&self, job: JobId) -> bool {
        self.runs.values().any(|run| run.job == Some(job) && !run.running.is_empty())
    }

    pub fn check_that_no_task_runs(&self) {
        let is_over = self.runs.values().all(|run| run.running.is_empty());
        assert!(is_over, "never twice: a task runs on with no head");
    }

    pub(super) fn begin_run(&mut self, ticket: usize, plan: TaskPlan) {
        self.lists.entry(plan.list).or_default().runs.push(ticket);
        self.runs.insert(ticket, Run { plan, ..Run::default() });
    }

    pub(super) fn run(&mut self, ticket: usize) -> &mut Run {
        self.runs.get_mut(&ticket).unwrap()
    }

    pub(super) fn list_of(&mut self, ticket: usize) -> &mut List {
        self.lists.get_mut(&self.runs[&ticket].plan.list).unwrap()
    }
}

impl List {
    pub fn log(&mut self, task: TaskNumber, serial: Serial) {
        assert!(self.logged.insert(task, serial).is_none(), "tasks: one is logged twice");
        while self.logged.contains_key(&(self.logged_up_to + 1)) {
            self.logged_up_to += 1;
        }
    }
}

impl Run {
    pub fn observe_start(&mut self, now: Time, task: TaskNumber, place: Place, serial: Serial) {
        self.running.insert(task, place);
        assert!(self.job_slots.insert(place.job_slot), "limits: two tasks share a job slot");
        let history = self.histories.entry(task).or_default();
        *history = History { failures: history.failures, last: serial, ..History::default() };
        self.last_change = now;
    }

    /// For a task that runs.
    pub fn history(&mut self, task: TaskNumber) -> &mut History {
        self.histories.get_mut(&task).expect("tasks: one has finished while it runs")
    }

    pub fn observe_end(&mut self, now: Time, task: TaskNumber, has_failed: bool) {
        let place = self.running.remove(&task).unwrap();
        self.job_slots.remove(&place.job_slot);
        self.history(task).failures += u32::from(has_failed);
        self.last_change = now;
    }
}
