//! The tasks that wait for room.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::Position;
use rlaunch_wire::tasks::{Resources, TaskNeeds};

use super::task::Try;
use crate::Time;

/// How far the list is read ahead: two full batches for each slot, within the bounds below.
const TASKS_AHEAD_PER_SLOT: usize = 128;
const MIN_TASKS_AHEAD: usize = 1024;
const MAX_TASKS_AHEAD: usize = 100_000;
const MAX_BYTES_AHEAD: usize = 16 << 20;
/// Each choice of a task looks at every queue, so a list with ever new sizes is read less far.
const MAX_QUEUES_AHEAD: usize = 64;
/// A batch takes no further task once its arguments are this large.
const BATCH_BYTES: usize = 32 << 10;

/// What the tasks of one queue have in common. Any of them can run where the first can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    pub needs: TaskNeeds,
    pub failed_on: Option<Position>,
}

/// The first task of one queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub kind: Kind,
    pub turn: u64,
    /// How many tasks the queue has.
    pub like_it: usize,
    /// Since when the queue has not been empty.
    pub waits_since: Time,
}

impl Candidate {
    pub fn size(&self) -> Resources {
        self.kind.needs.size
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// No queue is empty.
    queues: BTreeMap<Kind, Queue>,
    count: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Queue {
    by_turn: BTreeMap<u64, Try>,
    /// `None` until it is first looked at.
    since: Option<Time>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn has_room(&self, slots: usize) -> bool {
        let most = (slots * TASKS_AHEAD_PER_SLOT).clamp(MIN_TASKS_AHEAD, MAX_TASKS_AHEAD);
        self.count < most && self.bytes < MAX_BYTES_AHEAD && self.queues.len() < MAX_QUEUES_AHEAD
    }

    pub fn sizes(&self) -> impl Iterator<Item = Resources> {
        self.queues.keys().map(|kind| kind.needs.size)
    }

    /// A task that comes back takes its old turn.
    pub fn push(&mut self, task: Try) {
        self.count += 1;
        self.bytes += task.argument_bytes();
        let queue = self.queues.entry(kind_of(&task)).or_default();
        queue.by_turn.insert(task.turn, task);
    }

    /// The task whose turn is first, of all kinds but these.
    pub fn oldest(&mut self, now: Time, except: &BTreeSet<Kind>) -> Option<Candidate> {
        let others = self.queues.iter_mut().filter(|(kind, _)| !except.contains(kind));
        let (&kind, queue) = others.min_by_key(|(_, queue)| queue.first_turn())?;
        let waits_since = *queue.since.get_or_insert(now);
        Some(Candidate {
            kind,
            turn: queue.first_turn(),
            like_it: queue.by_turn.len(),
            waits_since,
        })
    }

    /// Takes the first tasks of this kind, at most `most`, for one batch.
    pub fn take(&mut self, kind: Kind, most: usize) -> Vec<Try> {
        let mut tasks = Vec::new();
        let Some(queue) = self.queues.get_mut(&kind) else { return tasks };
        let mut bytes = 0;
        while tasks.len() < most
            && bytes < BATCH_BYTES
            && let Some((_, task)) = queue.by_turn.pop_first()
        {
            bytes += task.argument_bytes();
            tasks.push(task);
        }
        if queue.by_turn.is_empty() {
            self.queues.remove(&kind);
        }
        self.count -= tasks.len();
        self.bytes -= bytes;
        tasks
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Try> + use<> {
        let queues = std::mem::take(self).queues;
        queues.into_values().flat_map(|queue| queue.by_turn.into_values())
    }

    pub fn check_invariants(&self) {
        let mut count = 0;
        let mut bytes = 0;
        for (&kind, queue) in &self.queues {
            assert!(!queue.by_turn.is_empty(), "farm: an empty queue would hide the others");
            for task in queue.by_turn.values() {
                assert_eq!(kind_of(task), kind, "farm: a task is in the wrong queue");
                count += 1;
                bytes += task.argument_bytes();
            }
        }
        assert_eq!(count, self.count, "farm: the backlog's count is wrong");
        assert_eq!(bytes, self.bytes, "farm: the backlog's size is wrong");
    }
}

impl Queue {
    fn first_turn(&self) -> u64 {
        self.by_turn.keys().next().copied().unwrap_or(u64::MAX)
    }
}

fn kind_of(task: &Try) -> Kind {
    Kind { needs: task.task.needs, failed_on: task.failed_on }
}
