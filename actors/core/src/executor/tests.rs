//! Drives an executor with random orders and tries, and checks what it promises its front end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use rlaunch_wire::exit;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{Signal, StartError};
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Batch, ExecutorOrder, Task, TaskNeeds, TaskNews, TaskNumber};

use super::shortage::GIVE_UP_AFTER;
use super::{Executor, ExecutorAction, ExecutorInput, LocalSlot, TryEvent};
use crate::Time;

const GRACE: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_millis(500);
const USED: Consumption = Consumption { cpu_time: Duration::from_millis(1), max_rss_bytes: 5 };

/// A try as the driver sees it.
struct Started {
    task: TaskNumber,
    has_begun: bool,
    /// How much of its timeout is left. `None` once it cannot time out.
    time_left: Option<Duration>,
    /// When it must have had SIGKILL.
    kill_due: Time,
    has_timed_out: bool,
    was_killed: bool,
}

/// The driver and the front end.
struct World {
    executor: Executor,
    now: Time,
    last_task: TaskNumber,
    /// The tasks that were sent, and have neither ended nor been given back.
    out: BTreeSet<TaskNumber>,
    /// The tasks that the job's stop has cut short.
    cut_short: BTreeSet<TaskNumber>,
    claimed: BTreeSet<LocalSlot>,
    tries: BTreeMap<LocalSlot, Started>,
    /// The exit code that each try which has ended is to be reported with.
    results: BTreeMap<TaskNumber, u8>,
    /// What has been printed and not yet reported, each piece with its time.
    unreported: Vec<(Time, Vec<u8>)>,
    begun: BTreeSet<TaskNumber>,
    is_suspended: bool,
    is_throttled: bool,
    is_stopped: bool,
    has_retired: bool,
    ended_tries: u32,
    reports: u32,
    warnings: Vec<String>,
    end: Option<Option<StartError>>,
}

impl World {
    fn new() -> Self {
        Self {
            executor: Executor::new(Time::default(), SystemTime::UNIX_EPOCH, GRACE),
            now: Time::default(),
            last_task: 0,
            out: BTreeSet::new(),
            cut_short: BTreeSet::new(),
            claimed: BTreeSet::new(),
            tries: BTreeMap::new(),
            results: BTreeMap::new(),
            unreported: Vec::new(),
            begun: BTreeSet::new(),
            is_suspended: false,
            is_throttled: false,
            is_stopped: false,
            has_retired: false,
            ended_tries: 0,
            reports: 0,
            warnings: Vec::new(),
            end: None,
        }
    }

    fn prepared() -> Self {
        let mut world = Self::new();
        world.feed(ExecutorInput::Prepared);
        world
    }

    fn feed(&mut self, input: ExecutorInput) {
        let is_alarm = matches!(input, ExecutorInput::Timeout);
        self.executor.handle(self.now, input);
        while let Some(action) = self.executor.poll_action() {
            assert!(self.end.is_none(), "{action:?} follows the end");
            self.perform(action, is_alarm);
        }
        self.executor.check_invariants();
        assert_eq!(Vec::from_iter(&self.claimed), Vec::from_iter(self.tries.keys()));
    }

    fn perform(&mut self, action: ExecutorAction, is_alarm: bool) {
        match action {
            ExecutorAction::Start { slot, needs, task } => self.start(slot, needs, task.number),
            ExecutorAction::Release(slot) => assert!(self.claimed.remove(&slot)),
            ExecutorAction::Signal { slot, .. } => assert!(self.tries.contains_key(&slot)),
            ExecutorAction::Stop { slot, signal } | ExecutorAction::BeginGrace { slot, signal } => {
                let started = self.tries.get_mut(&slot).unwrap();
                if is_alarm && signal == Signal::TERM {
                    assert_eq!(started.time_left, Some(Duration::ZERO), "it timed out early");
                    started.has_timed_out = true;
                    started.kill_due = self.now + GRACE;
                } else if is_alarm {
                    assert_eq!(started.kill_due, self.now, "its grace was cut short");
                    started.kill_due = Time::NEVER;
                }
                started.time_left = None;
            }
            ExecutorAction::Report(report) => {
                self.reports += 1;
                let printed = self.unreported.drain(..).flat_map(|(_, bytes)| bytes);
                assert_eq!(report.output, Vec::from_iter(printed));
                for news in report.news {
                    self.hear(news);
                }
            }
            ExecutorAction::Warn(warning) => self.warnings.push(warning),
            ExecutorAction::End { error, consumption } => {
                assert!(self.tries.is_empty() && self.has_retired);
                assert_eq!(self.out, self.cut_short, "a task is unaccounted for");
                assert_eq!(consumption.cpu_time, USED.cpu_time * self.ended_tries);
                self.end = Some(error);
            }
        }
    }

    fn start(&mut self, slot: LocalSlot, needs: TaskNeeds, task: TaskNumber) {
        assert!(!self.is_suspended && !self.is_throttled && !self.has_retired);
        assert!(self.out.contains(&task));
        if self.claimed.insert(slot) {
            assert!((0..slot).all(|lower| self.claimed.contains(&lower)), "a lower slot is free");
        }
        let started = Started {
            task,
            has_begun: false,
            time_left: needs.timeout,
            kill_due: Time::NEVER,
            has_timed_out: false,
            was_killed: false,
        };
        assert!(self.tries.insert(slot, started).is_none(), "two tries share a slot");
    }

    fn hear(&mut self, news: TaskNews) {
        match news {
            TaskNews::Began { task, .. } => assert!(self.begun.insert(task)),
            TaskNews::Output { task, .. }
            | TaskNews::Leftovers { task, .. }
            | TaskNews::Survivor(task) => {
                assert!(self.begun.contains(&task) && self.out.contains(&task));
            }
            TaskNews::Ended { task, end } => {
                assert!(self.begun.contains(&task) && self.out.remove(&task));
                assert!(!self.cut_short.contains(&task));
                // A task that the driver has not run has been killed before its start.
                let expected = self.results.remove(&task).unwrap_or(exit::by_signal(Signal::TERM));
                assert_eq!(end.exit_code, expected);
            }
            TaskNews::GivesBack(tasks) => {
                for task in tasks {
                    assert!(!self.begun.contains(&task) && self.out.remove(&task));
                }
            }
            TaskNews::Retires => assert!(!std::mem::replace(&mut self.has_retired, true)),
            TaskNews::FilesSent { .. } => panic!("it knows no files"),
        }
    }

    fn send_batch(&mut self, length: u32, timeout: Option<Duration>) {
        let numbers = self.last_task + 1..=self.last_task + length;
        self.last_task += length;
        self.out.extend(numbers.clone());
        let tasks = numbers.map(|number| Task { number, arguments: Vec::new() }).collect();
        let needs = TaskNeeds { timeout, ..TaskNeeds::default() };
        self.feed(ExecutorInput::Order(ExecutorOrder::Run(Batch { needs, tasks })));
    }

    fn kill(&mut self, task: TaskNumber) {
        if let Some(started) = self.tries.values_mut().find(|started| started.task == task) {
            started.was_killed = true;
            started.kill_due = started.kill_due.min(self.now + GRACE);
        }
        self.feed(ExecutorInput::Order(ExecutorOrder::Kill { task, signal: Signal::TERM }));
    }

    fn begin(&mut self, slot: LocalSlot) {
        if !std::mem::replace(&mut self.tries.get_mut(&slot).unwrap().has_begun, true) {
            let began = TryEvent::Began { started: SystemTime::UNIX_EPOCH, pid: Some(1) };
            self.feed(ExecutorInput::Try(slot, began));
        }
    }

    fn print(&mut self, slot: LocalSlot, bytes: Vec<u8>) {
        self.begin(slot);
        self.unreported.push((self.now, bytes.clone()));
        self.feed(ExecutorInput::Try(slot, TryEvent::Output { stream: Stream::Stdout, bytes }));
    }

    fn finish(&mut self, slot: LocalSlot, exit_code: u8) {
        self.begin(slot);
        let ended = self.tries.remove(&slot).unwrap();
        let result = match exit_code {
            _ if ended.has_timed_out => exit::TIMEOUT,
            0 if ended.was_killed => exit::by_signal(Signal::TERM),
            own => own,
        };
        self.results.insert(ended.task, result);
        if self.is_stopped {
            self.cut_short.insert(ended.task);
        }
        self.ended_tries += 1;
        self.feed(ExecutorInput::Try(slot, TryEvent::Ended { exit_code, consumption: USED }));
    }

    fn fall_short(&mut self, slot: LocalSlot) {
        self.tries.remove(&slot);
        self.feed(ExecutorInput::Try(slot, TryEvent::Short("too few".into())));
    }

    /// Lets time pass, and rings each alarm on the way.
    fn wait(&mut self, duration: Duration) {
        let until = self.now + duration;
        loop {
            let alarm = self.executor.poll_timeout();
            self.move_to(alarm.clamp(self.now, until));
            if until < alarm {
                return;
            }
            self.feed(ExecutorInput::Timeout);
            assert!(self.now < self.executor.poll_timeout(), "it would spin");
        }
    }

    fn move_to(&mut self, time: Time) {
        let is_held_up = self.is_suspended || self.is_throttled;
        for started in self.tries.values_mut() {
            assert!(time <= started.kill_due, "a SIGKILL is late");
            if !is_held_up && let Some(left) = &mut started.time_left {
                *left = left.checked_sub(time - self.now).expect("a timeout is late");
            }
        }
        let is_in_time = |&(printed, _): &(Time, _)| time <= printed + Batch::PATIENCE;
        assert!(self.unreported.iter().all(is_in_time), "output was held back");
        self.now = time;
    }

    fn take_random_step(&mut self, random: &mut fastrand::Rng) {
        let slot = random.choice(self.tries.keys().copied());
        match (random.u8(..100), slot) {
            (0..15, _) => self.send_batch(random.u32(1..6), random.bool().then_some(TIMEOUT)),
            (15..35, _) => self.wait(Duration::from_millis(random.u64(..250))),
            (35..38, _) => self.feed(ExecutorInput::Prepared),
            (38, _) => self.feed(ExecutorInput::Order(ExecutorOrder::GiveBack)),
            (39..42, _) => self.kill(self.last_task.saturating_sub(random.u32(..6))),
            (42..46, _) => {
                self.is_suspended = random.u8(..3) == 0;
                let signal = if self.is_suspended { Signal::STOP } else { Signal::CONT };
                self.feed(ExecutorInput::Signal(signal));
            }
            (46..50, _) => {
                self.is_throttled = random.u8(..3) == 0;
                self.feed(ExecutorInput::Throttle(self.is_throttled));
            }
            (50, _) if random.bool() => self.feed(ExecutorInput::Retire),
            (51, _) if random.bool() => {
                self.is_stopped = true;
                self.feed(ExecutorInput::Stop(Signal::TERM));
            }
            (52..60, Some(slot)) if !self.tries[&slot].has_begun => self.fall_short(slot),
            (60..72, Some(slot)) => {
                let length = if random.u8(..8) == 0 { 40_000 } else { 3 };
                self.print(slot, vec![random.u8(..); length]);
            }
            (72..75, Some(slot)) => {
                self.begin(slot);
                self.tries.get_mut(&slot).unwrap().time_left = None;
                self.feed(ExecutorInput::Try(slot, TryEvent::Settled));
            }
            (75.., Some(slot)) => self.finish(slot, if random.u8(..5) == 0 { 3 } else { 0 }),
            _ => {}
        }
    }
}

#[test]
fn each_task_ends_once_or_is_given_back_and_each_deadline_is_kept() {
    for seed in 0..1000 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new();
        for _ in 0..150 {
            if world.end.is_none() {
                world.take_random_step(&mut random);
            }
        }

        // Once nothing more goes wrong, all that was sent must be dealt with.
        world.is_suspended = false;
        world.feed(ExecutorInput::Signal(Signal::CONT));
        world.is_throttled = false;
        world.feed(ExecutorInput::Throttle(false));
        world.feed(ExecutorInput::Prepared);
        world.wait(Batch::PATIENCE);
        while let Some(&slot) = world.tries.keys().next() {
            world.finish(slot, 0);
        }
        assert_eq!(world.out, world.cut_short);
        world.feed(ExecutorInput::Retire);
        assert!(world.end.is_some() && world.warnings.len() <= 1);
    }
}

#[test]
fn a_batch_of_short_tasks_costs_one_report() {
    let mut world = World::prepared();
    world.send_batch(50, None);
    for _ in 0..50 {
        world.wait(Duration::from_millis(1));
        world.print(0, b"line\n".to_vec());
        world.finish(0, 0);
    }
    assert_eq!((world.reports, world.out.len()), (1, 0));
}

#[test]
fn the_rest_of_a_batch_is_given_back_behind_a_long_task_or_a_failure() {
    let mut world = World::prepared();
    world.send_batch(3, None);
    world.send_batch(3, None);
    world.finish(1, 9);
    assert_eq!(world.out, BTreeSet::from([1, 2, 3]));
    world.wait(Batch::PATIENCE);
    assert_eq!(world.out, BTreeSet::from([1]));
}

#[test]
fn in_a_shortage_a_batch_waits_for_another_to_end_or_for_a_later_try() {
    let mut world = World::prepared();
    for _ in 0..3 {
        world.send_batch(1, None);
    }
    world.begin(0);
    world.fall_short(1);
    world.fall_short(2);
    world.wait(Batch::PATIENCE * 2);
    assert_eq!((world.tries.len(), world.out.len()), (1, 3));
    world.finish(0, 0);
    assert_eq!((world.tries.len(), world.out.len()), (1, 2));
    world.wait(Duration::from_secs(1));
    assert_eq!(world.tries.len(), 2);
    assert_eq!(world.warnings, ["fewer tasks run at once: too few"]);
}

#[test]
fn a_host_that_can_start_no_task_for_long_gives_up() {
    let mut world = World::prepared();
    world.send_batch(1, None);
    while world.end.is_none() {
        assert!(world.now <= Time::default() + GIVE_UP_AFTER);
        world.fall_short(0);
        world.wait(Batch::PATIENCE);
    }
    assert!(Time::default() + GIVE_UP_AFTER <= world.now);
    assert_eq!(world.end.unwrap().unwrap().message, "cannot start any task: too few");
}
