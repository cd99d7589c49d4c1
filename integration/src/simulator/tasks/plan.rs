//! A list's options, and what each of its tasks needs and does. That follows from the task's number.

use std::time::Duration;

use fastrand::Rng;
use rlaunch_core::farm::FarmRules;
use rlaunch_wire::tasks::{Resources, SizedTask, TaskLayout, TaskNeeds, TaskNumber};
use serde::{Deserialize, Serialize};

use crate::simulator::MachineId;

/// One in this many tasks fails on any host.
pub const FAILING: u32 = 100;
/// One in this many takes [`SLOWDOWN`] times as long.
const SLOW: u32 = 37;
const SLOWDOWN: u64 = 50;
/// One in this many fails the first time that it runs.
const FLAKY: u32 = 23;
/// One in this many hangs the first time that it runs.
const HANGING: u32 = 53;
/// One in this many leaves a process behind.
const LINGERING: u32 = 7;
/// One in this many prints [`LOUD_BYTES`] at a time.
const LOUD: u32 = 3;
const LOUD_BYTES: usize = 30_000;
/// Which of [`TaskPlan::sizes`] a stretch of tasks has, so the first is the most common.
const SIZE_PICKS: [usize; 8] = [0, 0, 0, 0, 1, 1, 2, 3];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaskPlan {
    /// Runs with the same number are of one list, and share its log.
    pub list: u32,
    pub count: u32,
    /// The longest that most of the tasks take, in milliseconds.
    pub pace: u64,
    pub sizes: [TaskSize; 4],
    /// How many tasks in a row have the same size. 0 means all.
    pub stretch: u32,
    /// Task 1 has this size in place of its own, and is slow.
    pub opener: Option<TaskSize>,
    /// The tasks between two barriers. 0 means that it has none.
    pub barrier_every: u32,

    pub retries: u32,
    pub halt_after: Option<u32>,
    /// The value of `-n`.
    pub at_once: Option<u32>,
    /// The value of `--ppn`.
    pub per_host: Option<u32>,
    /// Each task writes a file on its host, and the list fetches those.
    pub writes_files: bool,

    /// Every task fails there.
    pub sick_host: Option<MachineId>,
    /// No task fails on every host in every try.
    pub is_sound: bool,
    pub has_flaky_tasks: bool,
    /// The list then has a task timeout.
    pub has_hanging_tasks: bool,
    /// Some leave processes, some ignore SIGTERM, and now and then a host cannot fork.
    pub has_unruly_tasks: bool,
    pub has_loud_tasks: bool,

    /// About how many tasks the user kills.
    pub kills: u32,
    /// The list comes from a pipe, which pauses for up to this many milliseconds. 0 means a file.
    pub pipe_pause: u64,
    /// How many of the front ends that resume the list die as the first does.
    pub further_deaths: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TaskSize {
    pub cpus: u32,
    pub gpus: u32,
    pub memory_gib: u64,
}

impl Default for TaskSize {
    fn default() -> Self {
        Self { cpus: 1, gpus: 0, memory_gib: 0 }
    }
}

impl TaskSize {
    pub fn resources(self) -> Resources {
        Resources { slots: self.cpus, gpus: self.gpus, memory_bytes: self.memory_gib << 30 }
    }
}

impl TaskPlan {
    pub fn rules(&self) -> FarmRules {
        FarmRules {
            retries: self.retries,
            halt_after: self.halt_after,
            at_once: self.at_once,
            awaits_files: self.writes_files,
        }
    }

    /// A pipe cannot be read beforehand.
    pub fn layout(&self) -> TaskLayout {
        let mut largest: Vec<SizedTask> = Vec::new();
        let known = if self.pipe_pause > 0 { 0 } else { self.count };
        for task in 1..=known {
            let size = self.needs_of(task).size;
            if !largest.iter().any(|other| size.fits_in(other.size)) {
                largest.retain(|other| !other.size.fits_in(size));
                largest.push(SizedTask { task, size });
            }
        }
        TaskLayout { largest, ..TaskLayout::default() }
    }

    pub fn needs_of(&self, task: TaskNumber) -> TaskNeeds {
        let pick = match task.checked_div(self.stretch) {
            Some(stretch) => SIZE_PICKS[Rng::with_seed(stretch.into()).usize(..SIZE_PICKS.len())],
            None => 0,
        };
        let size = self.opener.filter(|_| task == 1).unwrap_or(self.sizes[pick]);
        let timeout = Duration::from_millis(self.longest_time_of(task) + 1000);
        TaskNeeds {
            size: size.resources(),
            timeout: self.has_hanging_tasks.then_some(timeout),
            prefers_own_cores: false,
        }
    }

    /// The last task above the nearest barrier above this one, or 0.
    pub fn last_above_barrier(&self, task: TaskNumber) -> TaskNumber {
        (task - 1).checked_div(self.barrier_every).unwrap_or(0) * self.barrier_every
    }

    /// In milliseconds.
    pub fn longest_time_of(&self, task: TaskNumber) -> u64 {
        let is_slow = task.is_multiple_of(SLOW) || (task == 1 && self.opener.is_some());
        if is_slow { self.pace * SLOWDOWN } else { self.pace }
    }

    pub fn fails(&self, task: TaskNumber, is_first_time: bool) -> bool {
        let is_flaky = self.has_flaky_tasks && task.is_multiple_of(FLAKY);
        (!self.is_sound && task.is_multiple_of(FAILING)) || (is_flaky && is_first_time)
    }

    pub fn hangs(&self, task: TaskNumber, is_first_time: bool) -> bool {
        self.has_hanging_tasks && task.is_multiple_of(HANGING) && is_first_time
    }

    pub fn leaves_process(&self, task: TaskNumber) -> bool {
        self.has_unruly_tasks && task.is_multiple_of(LINGERING)
    }

    pub fn ignores_sigterm(&self, task: TaskNumber) -> bool {
        self.has_unruly_tasks && !task.is_multiple_of(2)
    }

    /// The length of each of the two pieces that the task prints.
    pub fn output_bytes_of(&self, task: TaskNumber) -> usize {
        let is_loud = self.has_loud_tasks && task.is_multiple_of(LOUD);
        if is_loud { LOUD_BYTES } else { size_of::<u64>() }
    }
}
