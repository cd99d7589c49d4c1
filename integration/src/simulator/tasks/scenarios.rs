//! Scenarios with task lists. They are drawn from generators of their own, so a seed's other choices stay.

use std::time::Duration;

use fastrand::Rng;
use rlaunch_wire::policy::{OnFailure, Recovery};

use super::plan::{TaskPlan, TaskSize};
use crate::simulator::scenario::{Hardware, JobPlan, SPARE_HOSTS, Scenario, Step};

/// Tells the generator of varied lists from the others that a seed has.
const SALT: u64 = 0x7461_736b;
/// About how long a list keeps its hosts busy, in milliseconds. The faults last about as long.
const LIST_MS: u64 = 10_000;

impl Scenario {
    /// Every seed has a varied list, under one head or several, and with front ends near or far.
    pub fn tasks(seed: u64) -> Self {
        let scenario = match seed % 5 {
            // Only with no fault can a check say how soon a list must get and give back room.
            0 => Self { seed, ..Self::calm(Rng::with_seed(seed).usize(1..=3)) },
            1 | 2 => Self::random(seed),
            _ => Self::with_several_heads(seed),
        };
        let scenario = scenario.with_varied_tasks();
        if seed.is_multiple_of(3) { scenario.with_remote_front_ends() } else { scenario }
    }

    /// Adds a list of plain tasks, whose front end may die. It is then run again.
    pub fn with_tasks(mut self, count: u32) -> Self {
        let rng = &mut Rng::with_seed(self.seed.rotate_left(32));
        let sick_host = (rng.u8(..4) == 0).then(|| rng.usize(1..=self.hosts));
        let pace = (self.hosts as u64 * 2 * LIST_MS / u64::from(count)).max(1);
        let tasks =
            TaskPlan { count, pace, retries: rng.u32(..3), sick_host, ..Default::default() };
        let plan = JobPlan {
            front_end_dies: rng.bool().then_some(LIST_MS),
            reader_pace: rng.u64(..20),
            pieces: rng.u64(..2),
            ..list_of(tasks)
        };
        self.steps.push((Duration::from_millis(rng.u64(..2000)), Step::Submit(plan.into())));
        self
    }

    /// Gives the hosts unlike hardware, and adds cordons and one or two lists with any of the options.
    pub(in crate::simulator) fn with_varied_tasks(mut self) -> Self {
        let rng = &mut Rng::with_seed(self.seed ^ SALT);
        let has_declared_slots = rng.u8(..4) > 0;
        for _ in 0..self.hosts + SPARE_HOSTS {
            self.hardware.push(Hardware {
                cores: [2, 2, 3, 4, 8][rng.usize(..5)],
                gpus: [0, 0, 1, 4][rng.usize(..4)],
                memory_gib: [4, 8, 32][rng.usize(..3)],
                has_declared_slots,
            });
        }
        if rng.bool() {
            self.steps.retain(|(_, step)| !matches!(step, Step::Submit(_)));
        }

        let millis = |rng: &mut Rng, most| Duration::from_millis(rng.u64(..most));
        let lists = if rng.u8(..3) == 0 { 2 } else { 1 };
        for list in 0..lists {
            let pieces = rng.u64(..6).saturating_sub(3);
            let plan = JobPlan {
                front_end_dies: rng.bool().then_some(LIST_MS),
                reader_pace: [1, 20, 300][rng.usize(..3)],
                pieces,
                unfit_host: (pieces > 0 && rng.bool()).then(|| rng.usize(1..=self.hosts)),
                ..list_of(self.varied_list(rng, list))
            };
            self.steps.push((millis(rng, 2000), Step::Submit(plan.into())));
        }
        for _ in 0..rng.u8(..3) {
            let host = rng.usize(1..=self.hosts);
            let begin = millis(rng, LIST_MS / 2);
            let longest = [10, 300, 3000][rng.usize(..3)];
            self.steps.push((begin, Step::Cordon(host)));
            self.steps.push((begin + millis(rng, longest), Step::Uncordon(host)));
        }
        if rng.u8(..4) == 0 {
            let host = rng.usize(1..=self.hosts);
            self.steps.push((millis(rng, LIST_MS), Step::BreakExecutors(host)));
        }
        self
    }

    fn varied_list(&self, rng: &mut Rng, list: u32) -> TaskPlan {
        let count = rng.u32(20..200);
        let mut sizes = [TaskSize::default(); 4];
        let first_varied = [0, 1, 1, sizes.len()][rng.usize(..4)];
        for size in &mut sizes[first_varied..] {
            *size = self.size_for_some_host(rng);
        }
        let at_once = (rng.u8(..4) == 0).then(|| rng.u32(1..=4 * self.hosts as u32));
        let side_by_side = at_once.unwrap_or(u32::MAX).min(self.hosts as u32);
        let full_pace = (u64::from(side_by_side) * LIST_MS / u64::from(count)).min(500);
        let is_slow = self.steps.iter().any(|(_, step)| matches!(step, Step::Throttle(..)));
        TaskPlan {
            list,
            count,
            pace: [10, full_pace, full_pace][rng.usize(..3)],
            sizes,
            stretch: [1, 1, 10][rng.usize(..3)],
            opener: (rng.u8(..4) == 0).then(|| self.size_for_some_host(rng)),
            barrier_every: if rng.u8(..4) == 0 { rng.u32(10..60) } else { 0 },
            retries: rng.u32(..3),
            halt_after: (rng.u8(..6) == 0).then(|| rng.u32(1..5)),
            at_once,
            per_host: (rng.u8(..5) == 0).then(|| rng.u32(1..=4)),
            writes_files: rng.bool(),
            sick_host: (rng.u8(..5) == 0).then(|| rng.usize(1..=self.hosts)),
            is_sound: rng.bool(),
            has_flaky_tasks: rng.u8(..3) == 0,
            has_hanging_tasks: rng.u8(..3) == 0,
            has_unruly_tasks: rng.bool(),
            has_loud_tasks: !is_slow && rng.u8(..6) == 0,
            kills: if rng.u8(..4) == 0 { rng.u32(1..10) } else { 0 },
            pipe_pause: if rng.u8(..4) == 0 { rng.u64(1..4000) } else { 0 },
            further_deaths: rng.u32(..3),
        }
    }

    fn size_for_some_host(&self, rng: &mut Rng) -> TaskSize {
        let host = self.hardware_of(rng.usize(1..=self.hosts));
        TaskSize {
            cpus: [1, rng.u32(1..=host.cores), host.cores][rng.usize(..3)],
            gpus: if rng.bool() { rng.u32(..=host.gpus) } else { 0 },
            memory_gib: if rng.bool() { rng.u64(..=host.memory_gib) } else { 0 },
        }
    }

    /// 2,000 tasks of mixed sizes write files. Hosts die in three ways, and three front ends do too.
    pub fn campaign(seed: u64) -> Self {
        let size = |cpus, gpus, memory_gib| TaskSize { cpus, gpus, memory_gib };
        let tasks = TaskPlan {
            count: 2000,
            pace: 300,
            sizes: [size(1, 0, 1), size(2, 0, 6), size(2, 1, 2), size(8, 0, 0)],
            stretch: 1,
            writes_files: true,
            is_sound: true,
            has_unruly_tasks: true,
            further_deaths: 2,
            ..TaskPlan::default()
        };
        let plan = JobPlan { front_end_dies: Some(LIST_MS), reader_pace: 20, ..list_of(tasks) };
        let mut scenario = Self { seed, gentle: false, ..Self::calm(6) };
        scenario.settings.policy.lease = Duration::from_secs(8);
        for (cores, gpus, memory_gib) in [(8, 2, 16), (8, 0, 32), (4, 2, 8)].repeat(2) {
            scenario.hardware.push(Hardware { cores, gpus, memory_gib, has_declared_slots: true });
        }

        let rng = &mut Rng::with_seed(seed);
        let steps = &mut scenario.steps;
        steps.push((Duration::ZERO, Step::Submit(plan.into())));
        let faults = [Step::KillDaemon, Step::KillEverything, Step::PowerOff].repeat(2);
        for (host, fault) in (1..).zip(faults) {
            let at = Duration::from_millis(rng.u64(500..2 * LIST_MS));
            steps.push((at, fault(host)));
            steps.push((at + Duration::from_secs(5), Step::PowerOn(host)));
        }
        scenario
    }

    /// Two lists, each with narrow tasks and with tasks that take a whole host, and no fault.
    pub fn rival_lists(seed: u64) -> Self {
        let size = |cpus| TaskSize { cpus, ..TaskSize::default() };
        let mut scenario = Self { seed, ..Self::calm(2) };
        scenario.hardware = vec![Hardware { cores: 4, ..Hardware::default() }; 2];
        for list in 0..2 {
            let sizes = [size(1), size(4), size(3), size(4)];
            let tasks = TaskPlan {
                list,
                count: 60,
                pace: 400,
                sizes,
                stretch: 1 + list,
                is_sound: true,
                // So that neither has all slots before the other asks.
                pipe_pause: 2000,
                ..TaskPlan::default()
            };
            scenario.steps.push((Duration::ZERO, Step::Submit(list_of(tasks).into())));
        }
        scenario
    }

    /// On one host, small tasks come down a pipe after a large and slow one. Some seeds have `-n`, and some `--ppn`.
    pub fn large_opener(seed: u64) -> Self {
        let tasks = TaskPlan {
            count: 30,
            pace: 1000,
            sizes: [TaskSize { cpus: 1, gpus: 0, memory_gib: 1 }; 4],
            opener: Some(TaskSize { cpus: 4, gpus: 0, memory_gib: 16 }),
            pipe_pause: 3000,
            at_once: (seed % 3 == 1).then_some(3),
            per_host: (seed % 3 == 2).then_some(3),
            is_sound: true,
            ..TaskPlan::default()
        };
        let has_declared_slots = seed.is_multiple_of(2);
        let hardware = vec![Hardware { cores: 8, gpus: 0, memory_gib: 32, has_declared_slots }];
        let steps = vec![(Duration::ZERO, Step::Submit(list_of(tasks).into()))];
        Self { seed, hardware, steps, ..Self::calm(1) }
    }

    /// The only host's executor breaks down while slow tasks run there, and others wait.
    pub fn broken_executor(seed: u64) -> Self {
        let tasks = TaskPlan { count: 20, pace: 5000, is_sound: true, ..TaskPlan::default() };
        let steps = vec![
            (Duration::ZERO, Step::Submit(list_of(tasks).into())),
            (Duration::from_secs(3), Step::BreakExecutors(1)),
        ];
        Self { seed, steps, ..Self::calm(1) }
    }

    /// The only host that has a GPU fails its health check. An operator repairs and uncordons it in time.
    pub fn repaired_host(seed: u64) -> Self {
        let opener = Some(TaskSize { gpus: 1, ..TaskSize::default() });
        let tasks =
            TaskPlan { count: 10, pace: 100, opener, is_sound: true, ..TaskPlan::default() };
        let plan = JobPlan { pieces: 1, unfit_host: Some(1), ..list_of(tasks) };
        let hardware = vec![Hardware { gpus: 1, ..Hardware::default() }];
        let steps = vec![(Duration::ZERO, Step::Submit(plan.into()))];
        Self { seed, hardware, steps, ..Self::calm(2) }
    }

    /// A list with a few slow tasks that outlast all others, and no fault.
    pub fn long_tail(seed: u64) -> Self {
        let tasks = TaskPlan { count: 120, pace: 1000, is_sound: true, ..TaskPlan::default() };
        let steps = vec![(Duration::ZERO, Step::Submit(list_of(tasks).into()))];
        Self { seed, steps, ..Self::calm(8) }
    }
}

fn list_of(tasks: TaskPlan) -> JobPlan {
    let recovery = Recovery {
        on_failure: OnFailure::RestartRank,
        timeout: Duration::from_secs(60),
        ..Recovery::default()
    };
    JobPlan { tasks: Some(tasks), recovery, ..JobPlan::default() }
}
