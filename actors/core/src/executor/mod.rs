//! Runs one list's tasks on one host, in the batches that its front end sends.
//!
//! - `batches` starts batches and gives tasks back, and `tries` follows each task that was started.
//! - `timeouts` has their deadlines, and `shortage` the limit on a host that has run out of something.
//! - `news` gathers what the front end is to hear.

mod batches;
mod interface;
mod news;
mod shortage;
#[cfg(test)]
mod tests;
mod timeouts;
mod tries;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{Signal, StartError};
use rlaunch_wire::tasks::{ExecutorOrder, TaskNews};

use self::batches::OpenBatch;
pub use self::interface::{ExecutorAction, ExecutorInput, LocalSlot, TryEvent};
use self::news::GatheredNews;
use self::shortage::Shortage;
use self::timeouts::Timeouts;
use self::tries::Try;
use crate::Time;
use crate::time::Timers;

/// The decisions of an executor. Its driver has the processes.
///
/// Call [`Self::handle`] with each input, and with [`ExecutorInput::Timeout`] at [`Self::poll_timeout`].
/// Before the next input, carry out all that [`Self::poll_action`] returns, in order. Each
/// [`ExecutorAction::Start`] must be answered with [`TryEvent`]s. After [`ExecutorAction::End`], inputs
/// are ignored.
#[derive(Debug)]
pub struct Executor {
    /// From the signal of a timeout or a kill to SIGKILL.
    grace: Duration,
    wall_clock: WallClock,
    phase: Phase,
    /// Why it has retired of its own accord.
    error: Option<StartError>,
    is_prepared: bool,
    is_suspended: bool,
    is_throttled: bool,

    /// The batches that have no slot yet. None is empty.
    waiting: VecDeque<OpenBatch>,
    running: BTreeMap<LocalSlot, Try>,
    /// The slots that have been used, and are free again.
    free_slots: BTreeSet<LocalSlot>,
    /// No batch has anything to give back before this.
    next_give_back: Time,
    timeouts: Timeouts,
    /// When the tries that have timed out or were killed get SIGKILL.
    grace_ends: Timers<LocalSlot>,
    shortage: Shortage,
    has_warned_of_shortage: bool,

    /// What all the tries that have ended have used.
    consumption: Consumption,
    news: GatheredNews,
    actions: VecDeque<ExecutorAction>,
}

/// An executor only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// It takes batches.
    Open,
    /// The tries that run may finish.
    Retiring,
    /// They have been told to stop, and their results do not count.
    Stopping,
    Ended,
}

/// One moment by two clocks, which dates a try that the driver has never seen.
#[derive(Debug)]
struct WallClock {
    time: Time,
    date: SystemTime,
}

impl WallClock {
    fn at(&self, now: Time) -> SystemTime {
        self.date + (now - self.time)
    }
}

impl Executor {
    /// `date` is `now` by the calendar, and `grace` is the job's.
    pub fn new(now: Time, date: SystemTime, grace: Duration) -> Self {
        Self {
            grace,
            wall_clock: WallClock { time: now, date },
            phase: Phase::Open,
            error: None,
            is_prepared: false,
            is_suspended: false,
            is_throttled: false,
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
            free_slots: BTreeSet::new(),
            next_give_back: Time::NEVER,
            timeouts: Timeouts::new(),
            grace_ends: Timers::new(),
            shortage: Shortage::none(),
            has_warned_of_shortage: false,
            consumption: Consumption::default(),
            news: GatheredNews::new(),
            actions: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, now: Time, input: ExecutorInput) {
        if self.phase == Phase::Ended {
            return;
        }
        // First, so that no task is begun which was due to be given back.
        self.give_back_overdue(now);
        match input {
            ExecutorInput::Prepared => self.is_prepared = true,
            ExecutorInput::Order(ExecutorOrder::Run(batch)) => self.accept(now, batch),
            ExecutorInput::Order(ExecutorOrder::GiveBack) => self.give_back_all(now),
            ExecutorInput::Order(ExecutorOrder::Kill { task, signal }) => {
                self.kill(now, task, signal)
            }
            ExecutorInput::Retire => self.retire(now),
            ExecutorInput::Failed(error) => self.fail(now, error),
            ExecutorInput::Signal(signal) => self.pass_on(signal),
            ExecutorInput::Stop(signal) => {
                self.stop(now, |slot| ExecutorAction::Stop { slot, signal })
            }
            ExecutorInput::BeginGrace(signal) => {
                self.stop(now, |slot| ExecutorAction::BeginGrace { slot, signal })
            }
            ExecutorInput::Throttle(is_throttled) => self.is_throttled = is_throttled,
            ExecutorInput::Try(slot, event) => self.follow_try(now, slot, event),
            ExecutorInput::Timeout => self.stop_overdue_tries(now),
        }
        self.timeouts.set_paused(now, self.is_suspended || self.is_throttled);
        self.start_waiting_batches(now);
        self.report_and_end(now);
    }

    pub fn poll_action(&mut self) -> Option<ExecutorAction> {
        self.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Time {
        if self.phase == Phase::Ended {
            return Time::NEVER;
        }
        let for_tries = self.timeouts.next().min(self.grace_ends.next());
        let next = for_tries.min(self.next_give_back).min(self.news.due());
        let lacks_room = self.may_start() && !self.waiting.is_empty();
        if lacks_room { next.min(self.shortage.widen_at()) } else { next }
    }

    fn retire(&mut self, now: Time) {
        if self.phase == Phase::Open {
            self.phase = Phase::Retiring;
            self.news.add_urgent(now, TaskNews::Retires);
            self.give_back_all(now);
        }
    }

    fn fail(&mut self, now: Time, error: StartError) {
        self.error.get_or_insert(error);
        self.retire(now);
    }

    fn pass_on(&mut self, signal: Signal) {
        if matches!(signal, Signal::STOP | Signal::CONT) {
            self.is_suspended = signal == Signal::STOP;
        }
        for &slot in self.running.keys() {
            self.actions.push_back(ExecutorAction::Signal { slot, signal });
        }
    }

    fn stop(&mut self, now: Time, action_for: impl Fn(LocalSlot) -> ExecutorAction) {
        self.retire(now);
        self.phase = Phase::Stopping;
        for &slot in self.running.keys() {
            self.timeouts.cancel(slot);
            self.actions.push_back(action_for(slot));
        }
    }

    fn report_and_end(&mut self, now: Time) {
        let is_done = self.phase != Phase::Open && self.running.is_empty();
        if is_done {
            self.news.hurry(now);
        }
        if let Some(report) = self.news.take_if_due(now) {
            self.actions.push_back(ExecutorAction::Report(report));
        }
        if is_done {
            self.phase = Phase::Ended;
            let end =
                ExecutorAction::End { error: self.error.take(), consumption: self.consumption };
            self.actions.push_back(end);
        }
    }

    /// Panics if the indexes disagree with the state.
    pub fn check_invariants(&self) {
        self.news.check_invariants();

        let used = (self.running.len() + self.free_slots.len()) as LocalSlot;
        for slot in 0..used {
            let is_free = self.free_slots.contains(&slot);
            let is_running = self.running.contains_key(&slot);
            assert_ne!(is_free, is_running, "invariant: slot {slot} is lost, or is used twice");
            let has_timer = self.timeouts.is_set(slot) || self.grace_ends.is_set(slot);
            assert!(is_running || !has_timer, "invariant: a free slot has a timer");
        }

        let mut numbers = BTreeSet::from_iter(self.running.values().map(|it| it.task.number));
        let running = self.running.values().map(|running| &running.batch);
        for batch in running.chain(&self.waiting) {
            for task in &batch.tasks {
                assert!(numbers.insert(task.number), "invariant: a task is here twice");
                assert_eq!(self.phase, Phase::Open, "invariant: a task was not given back");
            }
            let is_watched = batch.tasks.len() <= 1 || self.next_give_back <= batch.give_back_at;
            assert!(is_watched, "invariant: a batch would keep its tasks for too long");
        }
        let is_any_empty = self.waiting.iter().any(|batch| batch.tasks.is_empty());
        assert!(!is_any_empty, "invariant: an empty batch waits");
    }
}
