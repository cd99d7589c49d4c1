//! One try, from its start to its end.

use std::time::SystemTime;

use rlaunch_wire::exit;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{Signal, StartError};
use rlaunch_wire::tasks::{Task, TaskEnd, TaskNews, TaskNumber};

use super::batches::OpenBatch;
use super::{Executor, ExecutorAction, LocalSlot, Phase, TryEvent};
use crate::Time;

/// A try that the driver has been told to start.
#[derive(Debug)]
pub(super) struct Try {
    pub task: Task,
    /// The tasks that are to follow it in its slot.
    pub batch: OpenBatch,
    since: Time,
    /// `None` until the try has begun.
    started: Option<SystemTime>,
    /// The first reason for which it has been told to stop, other than the job's own stop.
    interruption: Option<Interruption>,
    /// Should it turn out not to start, it is to be given back.
    pub is_recalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Interruption {
    TimedOut,
    Killed(Signal),
}

impl Try {
    fn exit_code(&self, own: u8) -> u8 {
        match self.interruption {
            Some(Interruption::TimedOut) => exit::TIMEOUT,
            Some(Interruption::Killed(signal)) if own == 0 => exit::by_signal(signal),
            _ => own,
        }
    }
}

impl Executor {
    pub(super) fn start_try(&mut self, now: Time, slot: LocalSlot, task: Task, batch: OpenBatch) {
        let needs = batch.needs;
        if let Some(timeout) = needs.timeout {
            self.timeouts.set(now, slot, timeout);
        }
        self.actions.push_back(ExecutorAction::Start { slot, needs, task: task.clone() });
        let started =
            Try { task, batch, since: now, started: None, interruption: None, is_recalled: false };
        self.running.insert(slot, started);
    }

    pub(super) fn follow_try(&mut self, now: Time, slot: LocalSlot, event: TryEvent) {
        let running = self.running.get_mut(&slot).expect("the driver tells only of running tries");
        let task = running.task.number;
        match event {
            TryEvent::Short(why) => self.put_back(now, slot, why),
            TryEvent::Began { started, pid } => {
                running.started = Some(started);
                self.shortage.note_start();
                self.news.add(now, TaskNews::Began { task, started, pid });
            }
            TryEvent::Output { stream, bytes } => self.news.add_output(now, task, stream, bytes),
            TryEvent::Leftovers(news) => self.news.add(now, TaskNews::Leftovers { task, news }),
            TryEvent::Settled => self.timeouts.cancel(slot),
            TryEvent::Survivor => self.news.add(now, TaskNews::Survivor(task)),
            TryEvent::Ended { exit_code, consumption } => {
                self.end_try(now, slot, exit_code, consumption)
            }
        }
    }

    fn take_try(&mut self, slot: LocalSlot) -> Try {
        self.timeouts.cancel(slot);
        self.grace_ends.cancel(slot);
        self.running.remove(&slot).expect("the caller has just seen it")
    }

    fn end_try(&mut self, now: Time, slot: LocalSlot, exit_code: u8, consumption: Consumption) {
        let ended = self.take_try(slot);
        let end = TaskEnd {
            exit_code: ended.exit_code(exit_code),
            started: ended.started.expect("a try begins before it ends"),
            time: now - ended.since,
            consumption,
        };
        self.consumption.add(consumption);
        // A task that was told to stop may exit with 0 before its work is done.
        if self.phase != Phase::Stopping {
            self.news.add(now, TaskNews::Ended { task: ended.task.number, end });
        }

        let mut batch = ended.batch;
        if !end.is_success() {
            self.give_back(now, batch.take_all());
        }
        self.continue_batch(now, slot, batch);
    }

    /// For a try that could not start for a shortage.
    fn put_back(&mut self, now: Time, slot: LocalSlot, why: String) {
        let Try { task, mut batch, interruption, is_recalled, .. } = self.take_try(slot);
        self.release(slot);
        self.shortage.note(now, self.running.len());

        if let Some(Interruption::Killed(signal)) = interruption {
            self.fail_unbegun(now, task.number, signal);
            self.give_back(now, batch.take_all());
        } else if is_recalled {
            self.give_back(now, vec![task.number]);
        } else {
            batch.tasks.push_front(task);
            self.waiting.push_front(batch);
        }

        if self.phase != Phase::Open {
            return;
        }
        if self.shortage.is_hopeless(now) {
            let message = format!("cannot start any task: {why}");
            self.fail(now, StartError { exit_code: exit::FAILED, message, is_transient: true });
        } else if !self.has_warned_of_shortage {
            self.has_warned_of_shortage = true;
            self.actions.push_back(ExecutorAction::Warn(format!("fewer tasks run at once: {why}")));
        }
    }

    pub(super) fn kill(&mut self, now: Time, task: TaskNumber, signal: Signal) {
        let mut running = self.running.iter();
        if let Some((&slot, _)) = running.find(|(_, running)| running.task.number == task) {
            self.interrupt(now, slot, Interruption::Killed(signal));
        } else if self.withdraw(task) {
            self.fail_unbegun(now, task, signal);
        }
    }

    /// Ends a try that was killed before it had a process.
    fn fail_unbegun(&mut self, now: Time, task: TaskNumber, signal: Signal) {
        let started = self.wall_clock.at(now);
        let end = TaskEnd {
            exit_code: exit::by_signal(signal),
            started,
            time: Default::default(),
            consumption: Consumption::default(),
        };
        self.news.add(now, TaskNews::Began { task, started, pid: None });
        self.news.add_urgent(now, TaskNews::Ended { task, end });
    }

    pub(super) fn stop_overdue_tries(&mut self, now: Time) {
        while let Some(slot) = self.timeouts.pop_due(now) {
            self.interrupt(now, slot, Interruption::TimedOut);
        }
        while let Some((slot, _)) = self.grace_ends.pop_due(now) {
            self.actions.push_back(ExecutorAction::Stop { slot, signal: Signal::KILL });
        }
    }

    fn interrupt(&mut self, now: Time, slot: LocalSlot, interruption: Interruption) {
        let Some(running) = self.running.get_mut(&slot) else { return };
        running.interruption.get_or_insert(interruption);
        let signal = match interruption {
            Interruption::TimedOut => Signal::TERM,
            Interruption::Killed(signal) => signal,
        };
        self.timeouts.cancel(slot);
        self.grace_ends.set_at_latest(slot, now + self.grace);
        self.actions.push_back(ExecutorAction::Stop { slot, signal });
    }
}
