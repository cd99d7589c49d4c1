//! A task list, as its front end sees it: which runner has which task, and what follows a failure.
//!
//! A task goes to another runner only when its last one has given it back, or the head has said that
//! nothing of that runner is left. So no task runs twice at once.

mod backlog;
mod hosts;
mod runners;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use rlaunch_wire::client::JobControl;
use rlaunch_wire::leftovers::{LeftoverNews, LeftoverNotice, Owner};
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{CrewNews, RunnerNews, Tally, Task, TaskEnd, TaskRules};
use rlaunch_wire::{PartId, Position, Rank};

use self::backlog::Backlog;
pub use self::backlog::Try;
use self::hosts::{Finding, HostHealth};
use self::runners::{RunnerId, Runners};

#[derive(Debug, PartialEq)]
pub enum FarmEvent {
    /// For the head.
    Tell(JobControl),
    /// Of the task with this number.
    Output(u32, Stream, Bytes),
    /// The task will run again, so its output so far counts for nothing.
    Void(u32),
    /// For the user, at once.
    Leftovers(LeftoverNotice),
    Finished(Finished),
}

#[derive(Debug, PartialEq)]
pub struct Finished {
    pub task: Task,
    pub host: String,
    pub tries: u32,
    pub end: TaskEnd,
}

#[derive(Debug)]
pub struct Farm {
    retries: u32,
    backlog: Backlog,
    runners: Runners,
    hosts: HostHealth,
    /// How many tasks it has been given and has not finished.
    unfinished: usize,
    pub tally: Tally,
    events: VecDeque<FarmEvent>,
}

impl Farm {
    pub fn new(rules: TaskRules, retries: u32) -> Self {
        let (backlog, hosts, unfinished, tally, events) = Default::default();
        Self { retries, backlog, runners: Runners::new(rules), hosts, unfinished, tally, events }
    }

    /// It holds only a small part of a long list.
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

    pub fn handle_crews(&mut self, news: CrewNews) {
        let is_from_new_head = matches!(news, CrewNews::All(_));
        let (joined, left) = match news {
            CrewNews::All(crews) => {
                let left = self.runners.parts_other_than(&crews);
                (crews, left)
            }
            CrewNews::Joined(crews) => (crews, Vec::new()),
            CrewNews::Left(part) => (Vec::new(), vec![part]),
            CrewNews::Slots(_) => return,
        };
        for part in left {
            self.runners.disband(part).into_iter().for_each(|id| self.dismiss(id));
        }
        if is_from_new_head {
            let batches = self.runners.unanswered().map(|(to, it)| JobControl::Batch(to, it));
            self.events.extend(batches.chain(self.hosts.verdicts()).map(FarmEvent::Tell));
        }
        for crew in self.runners.enrol(joined) {
            self.hosts.add_runners(crew.part.position, crew.host, crew.ranks.len());
        }
    }

    /// For the next bytes of a runner's standard output.
    pub fn handle_output(&mut self, part: PartId, rank: Rank, bytes: &[u8]) -> io::Result<()> {
        let id = (part, rank);
        for news in self.runners.read(id, bytes)? {
            match news {
                RunnerNews::Output(stream, bytes) => {
                    let task = self.runners.current(id);
                    self.events.extend(task.map(|task| FarmEvent::Output(task, stream, bytes)));
                }
                RunnerNews::Leftovers(news) => {
                    let Some(task) = self.runners.current(id) else { continue };
                    self.tell_of_leftovers(task, self.hosts.name(part.position).into(), news);
                }
                RunnerNews::Ended(end) => {
                    let Some(ended) = self.runners.end_current(id, end) else { continue };
                    for finding in self.hosts.weigh(part.position, ended, end) {
                        self.act_on(finding);
                    }
                }
                RunnerNews::GivesBack => self.backlog.push_front(self.runners.take_unbegun(id)),
                RunnerNews::Leaves => self.dismiss(id),
            }
        }
        Ok(())
    }

    /// Gives each idle runner a batch, as far as there are tasks. Call it after any other input.
    pub fn dispatch(&mut self) {
        loop {
            self.feed_idle_runners();
            let runners = &self.runners;
            let findings =
                self.hosts.give_up_waiting(|host| runners.is_busy_on(host), runners.is_any_busy());
            if findings.is_empty() {
                return;
            }
            findings.into_iter().for_each(|finding| self.act_on(finding));
        }
    }

    /// For an ensemble, whose tasks are jobs. [`Self::settle`] must follow.
    pub fn lend(&mut self) -> Option<Try> {
        self.backlog.take(None, 1).pop()
    }

    pub fn settle(&mut self, ended: Try, host: String, end: TaskEnd) {
        self.conclude(ended, None, host, end);
    }

    pub fn tell_of_leftovers(&mut self, task: u32, hosts: String, news: LeftoverNews) {
        let notice = LeftoverNotice { owner: Owner::Task(task), hosts, news };
        self.events.push_back(FarmEvent::Leftovers(notice));
    }

    fn feed_idle_runners(&mut self) {
        let mut unfed = Vec::new();
        while !self.backlog.is_empty()
            && let Some((id @ (part, _), appetite)) = self.runners.next_idle()
        {
            let host = part.position;
            if !self.hosts.serves(host) {
                self.runners.bench(id);
                continue;
            }
            let shunning = self.hosts.has_other_than(host).then_some(host);
            let share = self.backlog.len().div_ceil(self.runners.count());
            match self.backlog.take(shunning, appetite.min(share)) {
                tries if tries.is_empty() => unfed.push(id),
                tries => self.events.push_back(FarmEvent::Tell(JobControl::Batch(
                    part,
                    self.runners.feed(id, tries),
                ))),
            }
        }
        self.runners.keep_idle(unfed);
    }

    /// Its tasks go back at no cost.
    fn dismiss(&mut self, id: RunnerId) {
        let Some(tries) = self.runners.remove(id) else { return };
        self.events.extend(tries.first().map(|first| FarmEvent::Void(first.task.number)));
        self.backlog.push_front(tries);
        for finding in self.hosts.remove_runner(id.0.position) {
            self.act_on(finding);
        }
    }

    fn act_on(&mut self, finding: Finding) {
        match finding {
            Finding::Counts(ended, host, name, end) => self.conclude(ended, Some(host), name, end),
            Finding::Pardoned(ended, host) => {
                self.events.push_back(FarmEvent::Void(ended.task.number));
                self.backlog.push_retry(ended, Some(host));
            }
            Finding::ServesAgain(host) => self.runners.recall_benched(host),
            Finding::Sick(verdict) => self.events.push_back(FarmEvent::Tell(verdict)),
        }
    }

    fn conclude(&mut self, mut ended: Try, at: Option<Position>, host: String, end: TaskEnd) {
        ended.tries += 1;
        if end.exit_code != 0 && ended.tries <= self.retries {
            self.events.push_back(FarmEvent::Void(ended.task.number));
            return self.backlog.push_retry(ended, at);
        }
        *if end.exit_code == 0 { &mut self.tally.succeeded } else { &mut self.tally.failed } += 1;
        self.unfinished -= 1;
        let Try { task, tries, .. } = ended;
        self.events.push_back(FarmEvent::Finished(Finished { task, host, tries, end }));
    }
}
