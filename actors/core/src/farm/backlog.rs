//! The tasks that wait for a runner.

use std::collections::{BTreeMap, VecDeque};

use rlaunch_wire::Position;
use rlaunch_wire::tasks::Task;

/// How far the list is read ahead: two full batches for each runner, within these bounds.
const TASKS_PER_RUNNER: usize = 128;
const TASKS_AHEAD: (usize, usize) = (1024, 100_000);
const MAX_BYTES_AHEAD: usize = 16 << 20;
/// A batch takes no further task once it is this large.
const BATCH_BYTES: usize = 32 << 10;

/// A task that is to run, or is running.
#[derive(Debug, PartialEq)]
pub struct Try {
    pub task: Task,
    /// Those that have ended and counted.
    pub(super) tries: u32,
    pub(super) failed_on: Option<Position>,
    /// It has had its one try that does not count.
    pub(super) is_pardoned: bool,
    /// It has failed there, and how it fares elsewhere will tell whose fault that was.
    pub(super) suspect: Option<Position>,
}

impl Try {
    pub(super) fn first(task: Task) -> Self {
        Self { task, tries: 0, failed_on: None, is_pardoned: false, suspect: None }
    }

    fn bytes(&self) -> usize {
        self.task.arguments.iter().map(|argument| argument.len()).sum()
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// By the host where they have last failed. Those that have not are under `None`, in the list's order.
    queues: BTreeMap<Option<Position>, VecDeque<Try>>,
    count: usize,
    bytes: usize,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn has_room(&self, runners: usize) -> bool {
        self.count < (runners * TASKS_PER_RUNNER).clamp(TASKS_AHEAD.0, TASKS_AHEAD.1)
            && self.bytes < MAX_BYTES_AHEAD
    }

    pub fn push_back(&mut self, task: Try) {
        self.queue_for(&task).push_back(task);
    }

    pub fn push_front(&mut self, tasks: Vec<Try>) {
        tasks.into_iter().rev().for_each(|task| self.queue_for(&task).push_front(task));
    }

    pub fn push_retry(&mut self, mut task: Try, failed_on: Option<Position>) {
        task.failed_on = failed_on;
        self.push_front(vec![task]);
    }

    /// Retries first, but none that has last failed on `host`.
    pub fn take(&mut self, host: Option<Position>, most: usize) -> Vec<Try> {
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        let mut queues = self.queues.iter_mut().rev();
        let Some((&key, queue)) = queues.find(|(key, _)| host.is_none() || **key != host) else {
            return tasks;
        };
        while tasks.len() < most
            && bytes < BATCH_BYTES
            && let Some(task) = queue.pop_front()
        {
            bytes += task.bytes();
            tasks.push(task);
        }
        if queue.is_empty() {
            self.queues.remove(&key);
        }
        (self.count, self.bytes) = (self.count - tasks.len(), self.bytes - bytes);
        tasks
    }

    fn queue_for(&mut self, task: &Try) -> &mut VecDeque<Try> {
        (self.count, self.bytes) = (self.count + 1, self.bytes + task.bytes());
        self.queues.entry(task.failed_on).or_default()
    }
}
