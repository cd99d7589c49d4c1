//! A task list, as its front end sees it: which task runs where and when, and what follows a failure.
//!
//! A task goes to another host only when its last one has given it back, or the head has said that
//! nothing of that host's executor is left. So no task runs twice at once.
//!
//! | File | Has |
//! |---|---|
//! | `backlog` | The tasks that wait |
//! | `executors`, `executor` | What the list holds of each host, and which tasks are there |
//! | `news` | What the head and the executors tell |
//! | `packing`, `reservations` | Which task goes where next |
//! | `wants` | The sizes that the head is asked to find room for |
//! | `health` | Whether a task or its host is to blame for a failure |

mod backlog;
mod executor;
mod executors;
mod health;
mod job_slots;
mod news;
mod packing;
mod reservations;
mod task;
#[cfg(test)]
mod tests;
mod wants;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::SystemTime;

use bytes::Bytes;
use rlaunch_wire::Position;
use rlaunch_wire::client::{JobControl, Outcome};
use rlaunch_wire::job::Signal;
use rlaunch_wire::leftovers::{LeftoverNews, LeftoverNotice, Owner};
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{ExecutorOrder, Resources, Tally, Task, TaskEnd, TaskNeeds, TaskNumber};

use self::backlog::Backlog;
use self::executors::Executors;
use self::health::{Finding, HostHealth};
use self::job_slots::JobSlots;
use self::packing::{Hosts, Packer, PassedOver};
use self::task::Try;
pub use self::task::{ArgumentPlace, ListedTask};
use self::wants::Wants;
use crate::Time;

/// What the options say of the whole list.
#[derive(Clone, Copy, Debug, Default)]
pub struct FarmRules {
    pub retries: u32,
    pub halt_after: Option<u32>,
    /// The most tasks that may run at once.
    pub at_once: Option<u32>,
    /// A try at an executor counts only once its files have come.
    pub awaits_files: bool,
}

/// What the farm's caller is to do.
#[derive(Debug, PartialEq)]
pub enum FarmEvent {
    /// Send this to the head.
    Tell(JobControl),
    /// A try has begun at an executor.
    Began {
        task: TaskNumber,
        host: String,
    },
    Output {
        task: TaskNumber,
        stream: Stream,
        bytes: Bytes,
    },
    /// The task's try is over, and does not finish it. Any later output is another try's.
    TryDiscarded {
        task: TaskNumber,
        needs: TaskNeeds,
        /// How it has failed. `None` if it was stopped, or lost with its host.
        end: Option<TaskEnd>,
    },
    /// Show this to the user at once.
    Leftovers(LeftoverNotice),
    Finished(Finished),
    /// The task will not finish in this run, and stays for a resume.
    LeftOut(TaskNumber),
}

/// A task that has succeeded, or has failed in its last try.
#[derive(Debug, PartialEq)]
pub struct Finished {
    pub task: Task,
    pub needs: TaskNeeds,
    pub host: String,
    pub tries: u32,
    pub end: TaskEnd,
}

/// A try that has begun at an executor, and has not ended.
#[derive(Debug, PartialEq)]
pub struct RunningTask<'a> {
    pub task: Task,
    pub host: &'a str,
    /// By its host's clock.
    pub started: SystemTime,
    /// Counts from 1.
    pub try_number: u32,
    pub size: Resources,
}

/// Why a list starts no more tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Halt {
    /// As many have failed as `--halt-after` allows.
    Failures,
    /// Some task above a barrier has not succeeded.
    Barrier,
}

/// After any inputs, and at [`Self::poll_timeout`], call [`Self::dispatch`], and then [`Self::poll_event`]
/// until it has no more. An ensemble calls [`Self::lend`] in place of `dispatch`.
#[derive(Debug, Default)]
pub struct Farm {
    rules: FarmRules,
    backlog: Backlog,
    executors: Executors,
    health: HostHealth,
    packer: Packer,
    wants: Wants,
    job_slots: JobSlots,
    /// The tasks that an ensemble has.
    lent: BTreeMap<TaskNumber, Try>,
    /// How many tasks have been added.
    added: u64,
    /// How many of those wait or run.
    unfinished: usize,
    /// Nothing has been added since the last barrier.
    is_at_barrier: bool,
    /// The sizes that no host can take. Such tasks are left out.
    homeless_sizes: BTreeSet<Resources>,
    /// What the head has said of the first of those.
    pub lack_of_hosts: Option<Outcome>,
    pub tally: Tally,
    events: VecDeque<FarmEvent>,
}

impl Farm {
    pub fn new(rules: FarmRules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// The farm holds only a small part of a long list.
    pub fn wants_tasks(&self) -> bool {
        let waits_at_barrier = self.is_at_barrier && self.has_unfinished();
        !waits_at_barrier && self.halt().is_none() && self.backlog.has_room(self.executors.slots())
    }

    pub fn add(&mut self, task: ListedTask) {
        self.is_at_barrier = false;
        self.packer.note_size(task.needs.size);
        self.unfinished += 1;
        self.added += 1;
        self.enqueue(Try::first(task, self.added));
    }

    /// The farm wants no more tasks until all so far have succeeded.
    pub fn add_barrier(&mut self) {
        self.is_at_barrier = true;
    }

    /// Whether any task waits or runs.
    pub fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    pub fn halt(&self) -> Option<Halt> {
        if self.is_failure_limit(self.tally.failed) {
            return Some(Halt::Failures);
        }
        let have_all_succeeded = self.tally.succeeded == self.added;
        let is_stuck = self.is_at_barrier && !self.has_unfinished() && !have_all_succeeded;
        is_stuck.then_some(Halt::Barrier)
    }

    /// Fills the room that the list holds, asks for more, and gives back what it cannot use.
    pub fn dispatch(&mut self, now: Time) {
        loop {
            self.update_wants(now);
            self.assign_batches(now);
            self.health.give_up_waiting(now, self.executors.busy());
            if !self.health.has_findings() {
                break;
            }
            self.act_on_findings();
        }
        self.give_back_spare_room();
    }

    pub fn poll_timeout(&self) -> Time {
        self.wants.alarm().min(self.health.alarm())
    }

    pub fn poll_event(&mut self) -> Option<FarmEvent> {
        self.events.pop_front()
    }

    /// The next task for an ensemble, which runs it as a job. [`Self::settle`] must follow.
    pub fn lend(&mut self, now: Time) -> Option<(Task, TaskNeeds)> {
        let kind = self.backlog.oldest(now, &BTreeSet::new())?.kind;
        let mut next = self.backlog.take(kind, 1).pop()?;
        next.job_slot = self.job_slots.take();
        let task = next.as_run();
        self.lent.insert(task.number, next);
        Some((task, kind.needs))
    }

    /// Takes back a task from [`Self::lend`], with how its job has ended.
    pub fn settle(&mut self, task: TaskNumber, host: String, end: TaskEnd) {
        if let Some(ended) = self.lent.remove(&task) {
            self.job_slots.release(ended.job_slot);
            self.count_try(ended, None, host, end);
        }
    }

    pub fn tell_of_leftovers(&mut self, task: TaskNumber, hosts: String, news: LeftoverNews) {
        let notice = LeftoverNotice { owner: Owner::Task(task), hosts, news };
        self.events.push_back(FarmEvent::Leftovers(notice));
    }

    /// In no order.
    pub fn running(&self) -> impl Iterator<Item = RunningTask<'_>> {
        self.executors.values().flat_map(|executor| {
            executor.batches().filter_map(|batch| {
                let running = batch.tries.front()?;
                Some(RunningTask {
                    started: batch.began?,
                    task: running.as_run(),
                    host: &executor.host,
                    try_number: running.tries + 1,
                    size: batch.needs.size,
                })
            })
        })
    }

    /// The tasks that an ensemble has, each with the number of its try.
    pub fn lent(&self) -> impl Iterator<Item = (Task, u32)> {
        self.lent.values().map(|lent| (lent.as_run(), lent.tries + 1))
    }

    /// Ends a task for good. Returns false unless it is running. An ensemble must stop its job itself.
    pub fn kill(&mut self, task: TaskNumber, signal: Signal) -> bool {
        if let Some(lent) = self.lent.get_mut(&task) {
            lent.killed_by = Some(signal);
            return true;
        }
        let found = self.executors.iter().find(|(_, executor)| executor.has(task));
        let Some((&host, _)) = found else { return false };
        let order = self.executors.change(host, |executor| {
            executor.running_mut(task)?.killed_by = Some(signal);
            Some(executor.order(ExecutorOrder::Kill { task, signal }))
        });
        order.map(|order| self.tell(order)).is_some()
    }

    /// Panics unless every task is in one place, no host is overfilled, and every index is right.
    pub fn check_invariants(&self) {
        self.backlog.check_invariants();
        self.executors.check_invariants();
        self.health.check_invariants(self.executors.keys().copied());

        let sent: usize = self.executors.values().map(|executor| executor.tasks()).sum();
        let found = self.backlog.len() + sent + self.health.held() + self.lent.len();
        assert_eq!(found, self.unfinished, "farm: a task is lost, or is in two places");

        let batches: usize = self.executors.values().map(|it| it.batches().len()).sum();
        let job_slots = self.job_slots.in_use();
        assert_eq!(job_slots as usize, batches + self.lent.len(), "farm: a job slot is lost");
        assert!(job_slots <= self.at_once(), "farm: more tasks run than -n allows");
    }

    fn at_once(&self) -> u32 {
        self.rules.at_once.unwrap_or(u32::MAX)
    }

    fn is_failure_limit(&self, failures: u64) -> bool {
        self.rules.halt_after.is_some_and(|limit| failures >= limit.into())
    }

    fn tell(&mut self, control: JobControl) {
        self.events.push_back(FarmEvent::Tell(control));
    }

    /// A task that may not start any more is left out, and stays for a resume.
    fn enqueue(&mut self, task: Try) {
        let is_homeless = self.homeless_sizes.contains(&task.task.needs.size);
        if is_homeless || self.is_failure_limit(self.tally.failed) {
            self.unfinished -= 1;
            self.events.push_back(FarmEvent::LeftOut(task.task.number));
        } else {
            self.backlog.push(task);
        }
    }

    /// For when [`Self::enqueue`] would no longer take some of the tasks that wait.
    fn sift_backlog(&mut self) {
        for task in self.backlog.take_all() {
            self.enqueue(task);
        }
    }

    fn update_wants(&mut self, now: Time) {
        if self.wants.update(now, self.backlog.sizes()) {
            self.tell(JobControl::Wants(self.wants.sizes().to_vec()));
            self.executors.changed = self.executors.keys().copied().collect();
        }
    }

    fn assign_batches(&mut self, now: Time) {
        let mut passed_over = PassedOver::default();
        while self.job_slots.in_use() < self.at_once() {
            let hosts = Hosts { executors: &self.executors, health: &self.health };
            let next = self.packer.next_batch(now, &mut self.backlog, hosts, &mut passed_over);
            let Some((host, tries)) = next else { return };

            let job_slot = self.job_slots.take();
            let batch = self.executors.change(host, |executor| executor.assign(tries, job_slot));
            self.tell(batch);
        }
    }

    fn give_back_spare_room(&mut self) {
        let at_once = self.at_once();
        while let Some(host) = self.executors.changed.pop_first() {
            let wanted = self.wants.sizes();
            if let Some(keeps) = self.executors.change(host, |it| it.trim(wanted, at_once)) {
                self.tell(keeps);
            }
        }
    }

    fn act_on_findings(&mut self) {
        // A failure that is held back must not let tasks start that `--halt-after` would keep from it.
        if self.rules.halt_after.is_some()
            && self.is_failure_limit(self.tally.failed + self.health.held() as u64)
        {
            self.health.trust_all();
        }
        while let Some(finding) = self.health.poll_finding() {
            match finding {
                Finding::Counts { ended, host, host_name, end } => {
                    self.count_try(ended, Some(host), host_name, end);
                }
                Finding::FreeRetry { ended, host, end } => self.retry(ended, Some(host), end),
                Finding::Sick(control) => self.tell(control),
                // The next look for room finds it.
                Finding::ServesAgain => {}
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
        let was_halted = self.is_failure_limit(self.tally.failed);
        if end.is_success() {
            self.tally.succeeded += 1;
        } else if ended.tries <= self.rules.retries && ended.may_run_again() && !was_halted {
            self.retry(ended, position, end);
            return;
        } else {
            self.tally.failed += 1;
        }
        self.unfinished -= 1;
        let needs = ended.task.needs;
        let finished = Finished { task: ended.as_run(), needs, host, tries: ended.tries, end };
        self.events.push_back(FarmEvent::Finished(finished));

        if !was_halted && self.is_failure_limit(self.tally.failed) {
            self.start_no_more();
        }
    }

    fn retry(&mut self, mut failed: Try, failed_on: Option<Position>, end: TaskEnd) {
        self.events.push_back(failed.discarded(Some(end)));
        failed.failed_on = failed_on;
        self.enqueue(failed);
    }

    fn start_no_more(&mut self) {
        self.sift_backlog();
        for host in self.executors.busy().clone() {
            let order = self.executors.change(host, |it| it.order(ExecutorOrder::GiveBack));
            self.tell(order);
        }
    }
}
