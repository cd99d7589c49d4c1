//! Which batch starts when, and which tasks are given back.

use std::collections::VecDeque;

use rlaunch_wire::tasks::{Batch, Task, TaskNeeds, TaskNews, TaskNumber};

use super::{Executor, ExecutorAction, LocalSlot, Phase};
use crate::Time;

/// The tasks of a batch that have not been begun.
#[derive(Debug)]
pub(super) struct OpenBatch {
    pub needs: TaskNeeds,
    pub tasks: VecDeque<Task>,
    pub give_back_at: Time,
}

impl OpenBatch {
    pub fn take_all(&mut self) -> Vec<TaskNumber> {
        self.take_after(0)
    }

    fn take_after(&mut self, kept: usize) -> Vec<TaskNumber> {
        self.tasks.drain(kept..).map(|task| task.number).collect()
    }
}

impl Executor {
    pub(super) fn accept(&mut self, now: Time, Batch { needs, tasks }: Batch) {
        let give_back_at = now + Batch::PATIENCE;
        let mut batch = OpenBatch { needs, tasks: tasks.into(), give_back_at };
        if self.phase != Phase::Open {
            self.give_back(now, batch.take_all());
        } else if !batch.tasks.is_empty() {
            self.next_give_back = self.next_give_back.min(give_back_at);
            self.waiting.push_back(batch);
        }
    }

    /// Whether tasks could run, as far as the part is concerned. With a full window they would only
    /// add to the news that waits.
    pub(super) fn may_start(&self) -> bool {
        self.is_prepared && !self.is_suspended && !self.is_throttled
    }

    pub(super) fn start_waiting_batches(&mut self, now: Time) {
        while self.may_start()
            && !self.waiting.is_empty()
            && self.shortage.make_room(now, self.running.len())
            && let Some(batch) = self.waiting.pop_front()
        {
            let slot = self.free_slots.pop_first().unwrap_or(self.running.len() as LocalSlot);
            self.continue_batch(now, slot, batch);
        }
    }

    /// For a slot in which no try runs.
    pub(super) fn continue_batch(&mut self, now: Time, slot: LocalSlot, mut batch: OpenBatch) {
        if self.may_start()
            && let Some(task) = batch.tasks.pop_front()
        {
            return self.start_try(now, slot, task, batch);
        }

        self.release(slot);
        if batch.tasks.is_empty() {
            // The front end fills the room as soon as it hears.
            self.news.hurry(now);
        } else {
            self.waiting.push_front(batch);
        }
    }

    pub(super) fn release(&mut self, slot: LocalSlot) {
        self.free_slots.insert(slot);
        self.actions.push_back(ExecutorAction::Release(slot));
    }

    pub(super) fn give_back(&mut self, now: Time, tasks: Vec<TaskNumber>) {
        if !tasks.is_empty() {
            self.news.add_urgent(now, TaskNews::GivesBack(tasks));
        }
    }

    pub(super) fn give_back_all(&mut self, now: Time) {
        let mut tasks = Vec::new();
        for running in self.running.values_mut() {
            running.is_recalled = true;
            tasks.extend(running.batch.take_all());
        }
        for mut batch in self.waiting.drain(..) {
            tasks.extend(batch.take_all());
        }
        self.give_back(now, tasks);
    }

    /// A batch that waits keeps its first task, since the front end would only send that again.
    pub(super) fn give_back_overdue(&mut self, now: Time) {
        if now < self.next_give_back {
            return;
        }
        let running = self.running.values_mut().map(|running| (&mut running.batch, 0));
        let waiting = self.waiting.iter_mut().map(|batch| (batch, 1));

        let mut tasks = Vec::new();
        let mut next = Time::NEVER;
        for (batch, kept) in running.chain(waiting) {
            if batch.give_back_at <= now {
                tasks.extend(batch.take_after(kept));
            } else if !batch.tasks.is_empty() {
                next = next.min(batch.give_back_at);
            }
        }
        self.next_give_back = next;
        self.give_back(now, tasks);
    }

    /// Takes a task that has not been begun out of its batch. Returns whether there was one.
    pub(super) fn withdraw(&mut self, task: TaskNumber) -> bool {
        let running = self.running.values_mut().map(|running| &mut running.batch);
        let mut was_found = false;
        for batch in running.chain(&mut self.waiting) {
            if let Some(index) = batch.tasks.iter().position(|open| open.number == task) {
                batch.tasks.remove(index);
                was_found = true;
            }
        }
        self.waiting.retain(|batch| !batch.tasks.is_empty());
        was_found
    }
}
