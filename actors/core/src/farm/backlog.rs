//! The tasks that wait for a runner.

use std::collections::{BTreeMap, VecDeque};

use rlaunch_wire::Position;
use rlaunch_wire::tasks::Task;

/// How far the list is read ahead: two full batches for each runner, within the bounds below.
const TASKS_AHEAD_PER_RUNNER: usize = 128;
const MIN_TASKS_AHEAD: usize = 1024;
const MAX_TASKS_AHEAD: usize = 100_000;
const MAX_BYTES_AHEAD: usize = 16 << 20;
/// A batch takes no further task once its arguments are this large.
const BATCH_BYTES: usize = 32 << 10;

/// A task that is to run, or is running.
#[derive(Debug, PartialEq)]
pub struct Try {
    pub task: Task,
    /// How many earlier tries have counted against `--retries`.
    pub(super) tries: u32,
    /// Where the last try has failed.
    pub(super) failed_on: Option<Position>,
    /// A task gets one retry that does not count, if its host may have been at fault.
    pub(super) has_had_free_retry: bool,
    /// A host under suspicion for failing this task. The result of this try is evidence about it.
    pub(super) suspect: Option<Position>,
}

impl Try {
    pub(super) fn first(task: Task) -> Self {
        Self { task, tries: 0, failed_on: None, has_had_free_retry: false, suspect: None }
    }

    fn bytes(&self) -> usize {
        self.task.arguments.iter().map(|argument| argument.len()).sum()
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// By [`Try::failed_on`], so new tasks are under `None`, in the list's order. No queue is empty.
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
        let most = (runners * TASKS_AHEAD_PER_RUNNER).clamp(MIN_TASKS_AHEAD, MAX_TASKS_AHEAD);
        self.count < most && self.bytes < MAX_BYTES_AHEAD
    }

    pub fn push_back(&mut self, task: Try) {
        self.make_room_for(&task).push_back(task);
    }

    /// The tasks keep their order.
    pub fn push_front(&mut self, tasks: Vec<Try>) {
        for task in tasks.into_iter().rev() {
            self.make_room_for(&task).push_front(task);
        }
    }

    /// Takes up to `most` tasks for one batch. Retries go first, except those that have last failed
    /// on the host `not_failed_on`.
    pub fn take(&mut self, not_failed_on: Option<Position>, most: usize) -> Vec<Try> {
        let may_take =
            |failed_on: Option<Position>| failed_on.is_none() || failed_on != not_failed_on;
        let found = self.queues.iter_mut().rev().find(|(failed_on, _)| may_take(**failed_on));
        let Some((&failed_on, queue)) = found else { return Vec::new() };

        let mut tasks = Vec::new();
        let mut bytes = 0;
        while tasks.len() < most
            && bytes < BATCH_BYTES
            && let Some(task) = queue.pop_front()
        {
            bytes += task.bytes();
            tasks.push(task);
        }
        if queue.is_empty() {
            self.queues.remove(&failed_on);
        }
        self.count -= tasks.len();
        self.bytes -= bytes;
        tasks
    }

    pub fn check_invariants(&self) {
        let mut count = 0;
        let mut bytes = 0;
        for (&failed_on, queue) in &self.queues {
            assert!(!queue.is_empty(), "farm: an empty queue would hide the others");
            for task in queue {
                assert_eq!(task.failed_on, failed_on, "farm: a task is in the wrong queue");
                count += 1;
                bytes += task.bytes();
            }
        }
        assert_eq!(count, self.count, "farm: the backlog's count is wrong");
        assert_eq!(bytes, self.bytes, "farm: the backlog's size is wrong");
    }

    /// Counts the task, and returns the queue that it must be put in.
    fn make_room_for(&mut self, task: &Try) -> &mut VecDeque<Try> {
        self.count += 1;
        self.bytes += task.bytes();
        self.queues.entry(task.failed_on).or_default()
    }
}
