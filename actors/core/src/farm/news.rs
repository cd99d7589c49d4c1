//! Follows what the head tells of the list's executors, and what those tell of their tasks.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::JobControl;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::tasks::{Executor, ListNews, TaskEnd, TaskNews, TaskNumber, TaskReport};
use rlaunch_wire::{PartId, Position, exit};

use super::executor::{ExecutorState, SentBatch, Taken};
use super::task::Try;
use super::{Farm, FarmEvent};

impl Farm {
    pub fn handle_news(&mut self, news: ListNews) {
        match news {
            ListNews::All(executors) => {
                let listed = BTreeSet::from_iter(executors.iter().map(|executor| executor.part));
                let known = self.executors.values().map(|executor| executor.part);
                for part in Vec::from_iter(known.filter(|part| !listed.contains(part))) {
                    self.remove_executor(part);
                }
                self.repeat_to_new_head();
                self.hear_holdings(executors);
            }
            ListNews::Granted(executors) => self.hear_holdings(executors),
            ListNews::Left(part) => self.remove_executor(part),
            ListNews::NoHostFor { size, outcome } => {
                self.lack_of_hosts.get_or_insert(outcome);
                self.homeless_sizes.insert(size);
                self.sift_backlog();
            }
            ListNews::Slots(_) => {}
        }
    }

    /// Each report must come once, and in its order. That of an executor which has left is dropped.
    pub fn handle_report(&mut self, part: PartId, report: TaskReport) {
        if !self.executors.has(part) {
            return;
        }
        let host = part.position;
        let TaskReport { news, mut output } = report;
        for news in news {
            match news {
                TaskNews::Began { task, started, .. } => {
                    self.executors.change(host, |executor| executor.note_began(task, started));
                    self.events.push_back(FarmEvent::Began { task, host: self.name_of(host) });
                }
                TaskNews::Output { task, stream, length } => {
                    let bytes = output.split_to(length);
                    self.events.push_back(FarmEvent::Output { task, stream, bytes });
                }
                TaskNews::Leftovers { task, news } => {
                    self.tell_of_leftovers(task, self.name_of(host), news);
                }
                TaskNews::Survivor(task) => self.executors.change(host, |executor| {
                    if let Some(running) = executor.running_mut(task) {
                        running.has_survivor = true;
                    }
                }),
                TaskNews::Ended { task, end } => self.handle_end(host, task, end),
                TaskNews::FilesSent { tasks, summary } => {
                    for task in tasks {
                        self.handle_files(host, task, summary.problems.is_empty());
                    }
                }
                TaskNews::GivesBack(tasks) => {
                    for task in tasks {
                        if let Some(unbegun) = self.take_from_batch(host, task, None) {
                            self.enqueue(unbegun);
                        }
                    }
                }
                TaskNews::Retires => self.executors.change(host, |it| it.is_retiring = true),
            }
        }
    }

    fn name_of(&self, host: Position) -> String {
        self.executors[&host].host.clone()
    }

    /// Says again what an earlier head may have taken with it.
    fn repeat_to_new_head(&mut self) {
        let mut controls = vec![JobControl::Wants(self.wants.sizes().to_vec())];
        controls.extend(self.executors.values().flat_map(ExecutorState::unconfirmed));
        controls.extend(self.health.set_aside());
        self.events.extend(controls.into_iter().map(FarmEvent::Tell));
    }

    fn hear_holdings(&mut self, executors: Vec<Executor>) {
        for executor in executors {
            let host = executor.part.position;
            if !self.executors.has(executor.part) {
                self.health.add(host, executor.host.clone());
                self.executors.insert(ExecutorState::new(executor));
                continue;
            }
            let keeps = self.executors.change(host, |known| known.hear_holding(executor.holding));
            if let Some(keeps) = keeps {
                self.tell(keeps);
            }
            self.executors.changed.insert(host);
        }
    }

    /// The executor's tasks go back to the backlog, and lose no try.
    fn remove_executor(&mut self, part: PartId) {
        if !self.executors.has(part) {
            return;
        }
        let Some(mut executor) = self.executors.remove(part.position) else { return };
        let host = executor.host.clone();
        for (unsaved, end) in std::mem::take(&mut executor.awaiting_files).into_values() {
            self.interrupt(unsaved, &host, end);
        }
        for SentBatch { job_slot, mut tries, began, .. } in executor.into_batches() {
            self.job_slots.release(job_slot);
            if let Some(started) = began
                && let Some(running) = tries.pop_front()
            {
                let consumption = Consumption::default();
                let end = TaskEnd { exit_code: 0, started, time: Duration::ZERO, consumption };
                self.interrupt(running, &host, end);
            }
            for unbegun in tries {
                self.enqueue(unbegun);
            }
        }
        self.health.remove(part.position);
        self.act_on_findings();
    }

    /// For a try whose result will never be known, or be whole. `end` has what is known of it.
    fn interrupt(&mut self, task: Try, host: &str, end: TaskEnd) {
        if task.may_run_again() {
            self.events.push_back(task.discarded(None));
            self.enqueue(task);
        } else {
            let exit_code = task.killed_by.map_or(exit::FAILED, exit::by_signal);
            self.count_try(task, None, host.to_owned(), TaskEnd { exit_code, ..end });
        }
    }

    fn take_from_batch(
        &mut self,
        host: Position,
        task: TaskNumber,
        end: Option<TaskEnd>,
    ) -> Option<Try> {
        let Taken { task, emptied } = self.executors.change(host, |it| it.take(task, end))?;
        if let Some(batch) = emptied {
            self.job_slots.release(batch.job_slot);
            self.packer.note_pace(&batch);
        }
        Some(task)
    }

    fn handle_end(&mut self, host: Position, task: TaskNumber, end: TaskEnd) {
        let Some(ended) = self.take_from_batch(host, task, Some(end)) else { return };
        if self.rules.awaits_files {
            self.executors.change(host, |it| it.awaiting_files.insert(task, (ended, end)));
        } else {
            self.judge(host, ended, end);
        }
    }

    /// A try that may have written a file which could not be sent has failed.
    fn handle_files(&mut self, host: Position, task: TaskNumber, have_all_come: bool) {
        let awaited = self.executors.change(host, |it| it.awaiting_files.remove(&task));
        let Some((ended, mut end)) = awaited else { return };
        if end.is_success() && !have_all_come {
            end.exit_code = exit::FAILED;
        }
        self.judge(host, ended, end);
    }

    fn judge(&mut self, host: Position, ended: Try, end: TaskEnd) {
        self.health.record_end(host, ended, end);
        self.act_on_findings();
    }
}
