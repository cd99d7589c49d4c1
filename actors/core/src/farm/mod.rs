//! A task list, as its front end sees it: which runner has which task, and what follows a failure.
//!
//! A task goes to another runner only when its last one has given it back, or the head has said that
//! nothing of that runner is left. So no task runs twice at once.

mod backlog;
mod hosts;
mod runners;
mod task;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::Bytes;
use rlaunch_wire::client::JobControl;
use rlaunch_wire::leftovers::{LeftoverNews, LeftoverNotice, Owner};
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{
    RunnerGroup, RunnerGroupNews, RunnerNews, RunnerReport, Tally, Task, TaskEnd, TaskNumber,
    TaskRules,
};
use rlaunch_wire::{PartId, Position, Rank};

use self::backlog::Backlog;
pub use self::backlog::Try;
use self::hosts::{Finding, HostHealth};
use self::runners::{RunnerId, Runners};
pub use self::task::{ArgumentPlace, ListedTask};

/// What the farm's caller is to do.
#[derive(Debug, PartialEq)]
pub enum FarmEvent {
    /// Send this to the head.
    Tell(JobControl),
    Output {
        task: TaskNumber,
        stream: Stream,
        bytes: Bytes,
    },
    /// The task will run again, so its output so far counts for nothing.
    DiscardOutput(TaskNumber),
    /// Show this to the user at once.
    Leftovers(LeftoverNotice),
    Finished(Finished),
}

/// A task that has succeeded, or has failed in its last try.
#[derive(Debug, PartialEq)]
pub struct Finished {
    pub task: Task,
    pub host: String,
    pub tries: u32,
    pub end: TaskEnd,
}

/// After any inputs, call [`Self::dispatch`], and then [`Self::poll_event`] until it has no more.
#[derive(Debug)]
pub struct Farm {
    retries: u32,
    backlog: Backlog,
    runners: Runners,
    hosts: HostHealth,
    /// How many tasks have been added and have not finished.
    unfinished: usize,
    /// How many of those an ensemble has.
    lent: usize,
    pub tally: Tally,
    events: VecDeque<FarmEvent>,
}

impl Farm {
    pub fn new(rules: TaskRules, retries: u32) -> Self {
        Self {
            retries,
            backlog: Backlog::default(),
            runners: Runners::new(rules),
            hosts: HostHealth::default(),
            unfinished: 0,
            lent: 0,
            tally: Tally::default(),
            events: VecDeque::new(),
        }
    }

    /// The farm holds only a small part of a long list.
    pub fn wants_tasks(&self) -> bool {
        self.backlog.has_room(self.runners.count())
    }

    pub fn add(&mut self, task: Task) {
        self.unfinished += 1;
        self.backlog.push_back(Try::first(task));
    }

    pub fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    pub fn poll_event(&mut self) -> Option<FarmEvent> {
        self.events.pop_front()
    }

    pub fn handle_runner_groups(&mut self, news: RunnerGroupNews) {
        match news {
            RunnerGroupNews::All(groups) => {
                for part in self.runners.parts_other_than(&groups) {
                    self.remove_group(part);
                }
                self.repeat_to_new_head();
                self.add_groups(groups);
            }
            RunnerGroupNews::Joined(groups) => self.add_groups(groups),
            RunnerGroupNews::Left(part) => self.remove_group(part),
            RunnerGroupNews::Slots(_) => {}
        }
    }

    /// Each report must come once, and in its order. News of a task that the runner no longer has
    /// is dropped.
    pub fn handle_report(&mut self, part: PartId, rank: Rank, report: RunnerReport) {
        let id = RunnerId { part, rank };
        let RunnerReport { news, mut output } = report;
        self.runners.note_answer(id);
        for news in news {
            match news {
                RunnerNews::Output { task, stream, length } => {
                    let bytes = output.split_to(length);
                    if self.runners.has(id, task) {
                        self.events.push_back(FarmEvent::Output { task, stream, bytes });
                    }
                }
                RunnerNews::Leftovers { task, news } => {
                    if self.runners.has(id, task) {
                        self.tell_of_leftovers(task, self.hosts.name(id.host()).into(), news);
                    }
                }
                RunnerNews::Ended { task, end } => {
                    if let Some(ended) = self.runners.end(id, task, end) {
                        self.hosts.record_end(id.host(), ended, end);
                        self.act_on_findings();
                    }
                }
                RunnerNews::GivesBack(tasks) => {
                    let tries = self.runners.take_back(id, &tasks);
                    self.backlog.push_front(tries);
                }
                RunnerNews::Leaves => self.remove_runner(id),
            }
        }
    }

    /// Gives each idle runner a batch, as far as there are tasks.
    pub fn dispatch(&mut self) {
        loop {
            self.assign_batches();
            self.hosts.give_up_waiting(self.runners.busy());
            if !self.hosts.has_findings() {
                return;
            }
            self.act_on_findings();
        }
    }

    /// The next task for an ensemble, which runs it as a job. [`Self::settle`] must follow.
    pub fn lend(&mut self) -> Option<Try> {
        let next = self.backlog.take(None, 1).pop()?;
        self.lent += 1;
        Some(next)
    }

    /// Takes back a task from [`Self::lend`], with how its job has ended.
    pub fn settle(&mut self, ended: Try, host: String, end: TaskEnd) {
        self.lent -= 1;
        self.count_try(ended, None, host, end);
    }

    pub fn tell_of_leftovers(&mut self, task: TaskNumber, hosts: String, news: LeftoverNews) {
        let notice = LeftoverNotice { owner: Owner::Task(task), hosts, news };
        self.events.push_back(FarmEvent::Leftovers(notice));
    }

    /// Panics unless every task is in one place, and every index agrees with what it is kept for.
    pub fn check_invariants(&self) {
        self.backlog.check_invariants();
        self.runners.check_invariants();
        self.hosts.check_invariants(&self.runners);
        let found = self.backlog.len() + self.runners.tasks() + self.hosts.held() + self.lent;
        assert_eq!(found, self.unfinished, "farm: a task is lost, or is in two places");
    }

    /// Says again what an earlier head may have taken with it.
    fn repeat_to_new_head(&mut self) {
        for control in self.runners.unanswered_batches().chain(self.hosts.set_aside()) {
            self.events.push_back(FarmEvent::Tell(control));
        }
    }

    fn add_groups(&mut self, groups: Vec<RunnerGroup>) {
        for group in self.runners.add_groups(groups) {
            self.hosts.add_runners(group.part.position, group.host, group.ranks.len());
        }
    }

    fn remove_group(&mut self, part: PartId) {
        for id in self.runners.close_group(part) {
            self.remove_runner(id);
        }
    }

    /// The runner's tasks go back to the backlog, and lose no try.
    fn remove_runner(&mut self, id: RunnerId) {
        let Some(tries) = self.runners.remove(id) else { return };
        if let Some(running) = tries.first() {
            self.events.push_back(FarmEvent::DiscardOutput(running.task.number));
        }
        self.backlog.push_front(tries);
        self.hosts.remove_runner(id.host());
        self.act_on_findings();
    }

    fn assign_batches(&mut self) {
        let mut passed_over = Vec::new();
        while !self.backlog.is_empty()
            && let Some(id) = self.runners.pop_idle()
        {
            let host = id.host();
            if !self.hosts.is_serving(host) {
                self.runners.park(id);
                continue;
            }

            // A retry goes to another host, if there is one.
            let not_failed_on = self.hosts.has_other_than(host).then_some(host);
            let fair_share = self.backlog.len().div_ceil(self.runners.count());
            let most = self.runners.batch_size(id).min(fair_share);
            let tries = self.backlog.take(not_failed_on, most);
            if tries.is_empty() {
                passed_over.push(id);
            } else {
                let batch = self.runners.assign(id, tries);
                self.events.push_back(FarmEvent::Tell(batch));
            }
        }
        self.runners.put_back_idle(passed_over);
    }

    fn act_on_findings(&mut self) {
        while let Some(finding) = self.hosts.poll_finding() {
            match finding {
                Finding::Counts { ended, host, host_name, end } => {
                    self.count_try(ended, Some(host), host_name, end);
                }
                Finding::FreeRetry { ended, host } => self.retry(ended, Some(host)),
                Finding::ServesAgain(host) => self.runners.unpark(host),
                Finding::Sick(control) => self.events.push_back(FarmEvent::Tell(control)),
            }
        }
    }

    /// `position` is `None` for an ensemble's task, which the head places.
    fn count_try(
        &mut self,
        mut ended: Try,
        position: Option<Position>,
        host: String,
        end: TaskEnd,
    ) {
        ended.tries += 1;
        if end.is_success() {
            self.tally.succeeded += 1;
        } else if ended.tries <= self.retries {
            self.retry(ended, position);
            return;
        } else {
            self.tally.failed += 1;
        }
        self.unfinished -= 1;
        let Try { task, tries, .. } = ended;
        self.events.push_back(FarmEvent::Finished(Finished { task, host, tries, end }));
    }

    fn retry(&mut self, mut failed: Try, failed_on: Option<Position>) {
        self.events.push_back(FarmEvent::DiscardOutput(failed.task.number));
        failed.failed_on = failed_on;
        self.backlog.push_front(vec![failed]);
    }
}
