//! What each runner has been given, and how much it can take.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rlaunch_wire::client::JobControl;
use rlaunch_wire::tasks::{Batch, Delivery, RunnerGroup, TaskEnd, TaskNumber, TaskRules};
use rlaunch_wire::{PartId, Position, Rank};

use super::backlog::Try;

const MAX_BATCH_TASKS: usize = 64;
/// A batch is at most this many times as large as the runner's last.
const MAX_BATCH_GROWTH: f32 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunnerId {
    pub part: PartId,
    pub rank: Rank,
}

impl RunnerId {
    pub fn host(self) -> Position {
        self.part.position
    }
}

/// How many runners have tasks, on each host where any has.
pub(super) type BusyRunners = BTreeMap<Position, usize>;

#[derive(Debug, Default)]
pub(super) struct Runners {
    rules: TaskRules,
    all: BTreeMap<RunnerId, Runner>,
    /// The groups that have joined and not left. A runner that has left one of them must not come
    /// back when the next head lists it.
    groups: BTreeSet<PartId>,
    /// The runners without a task, longest idle first. Some may have left.
    idle: VecDeque<RunnerId>,
    /// The idle runners of hosts that take no tasks. Some may have left.
    parked: BTreeMap<Position, Vec<RunnerId>>,
    busy: BusyRunners,
}

#[derive(Debug, Default)]
struct Runner {
    /// What is left of its batch, in order.
    tasks: VecDeque<Try>,
    /// How many batches it has been given.
    batches: u64,
    /// It has sent no report since its last batch, which may therefore be lost.
    is_unanswered: bool,
    /// How many tasks of its last batch have ended, and how long they took in all.
    ended: usize,
    time_taken: Duration,
}

impl Runner {
    fn batch(&self, id: RunnerId, rules: TaskRules) -> JobControl {
        let tasks = self.tasks.iter().map(|held| held.task.clone()).collect();
        let delivery =
            Delivery { rank: id.rank, number: self.batches, batch: Batch { rules, tasks } };
        JobControl::Batch { part: id.part, delivery }
    }

    fn index_of(&self, task: TaskNumber) -> Option<usize> {
        self.tasks.iter().position(|held| held.task.number == task)
    }
}

impl Runners {
    pub fn new(rules: TaskRules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn count_on(&self, host: Position) -> usize {
        self.all.keys().filter(|id| id.host() == host).count()
    }

    /// How many tasks all runners have.
    pub fn tasks(&self) -> usize {
        self.all.values().map(|runner| runner.tasks.len()).sum()
    }

    pub fn busy(&self) -> &BusyRunners {
        &self.busy
    }

    /// Returns the groups that are new.
    pub fn add_groups(&mut self, mut groups: Vec<RunnerGroup>) -> Vec<RunnerGroup> {
        groups.retain(|group| self.groups.insert(group.part));

        // The groups take turns in the queue, so that a short list is spread over the hosts.
        let mut by_turn = BTreeSet::new();
        for group in &groups {
            for (turn, rank) in group.ranks.clone().enumerate() {
                by_turn.insert((turn, RunnerId { part: group.part, rank }));
            }
        }
        for (_, id) in by_turn {
            self.all.insert(id, Runner::default());
            self.idle.push_back(id);
        }
        groups
    }

    pub fn parts_other_than(&self, groups: &[RunnerGroup]) -> Vec<PartId> {
        let listed = groups.iter().map(|group| group.part).collect();
        self.groups.difference(&listed).copied().collect()
    }

    /// Forgets a group, and returns its runners for [`Self::remove`].
    pub fn close_group(&mut self, part: PartId) -> Vec<RunnerId> {
        self.groups.remove(&part);
        let ids = RunnerId { part, rank: 0 }..=RunnerId { part, rank: Rank::MAX };
        self.all.range(ids).map(|(&id, _)| id).collect()
    }

    /// Returns the runner's tasks, or `None` if it had left already.
    pub fn remove(&mut self, id: RunnerId) -> Option<Vec<Try>> {
        let tasks = self.all.remove(&id)?.tasks;
        if !tasks.is_empty() {
            self.count_one_less_busy(id.host());
        }
        Some(tasks.into())
    }

    /// The caller must assign the runner a batch, park it, or put it back.
    pub fn pop_idle(&mut self) -> Option<RunnerId> {
        loop {
            let id = self.idle.pop_front()?;
            if self.all.contains_key(&id) {
                return Some(id);
            }
        }
    }

    /// The runners keep their places at the front of the queue.
    pub fn put_back_idle(&mut self, ids: Vec<RunnerId>) {
        for id in ids.into_iter().rev() {
            self.idle.push_front(id);
        }
    }

    /// The runner gets no batch until [`Self::unpark`].
    pub fn park(&mut self, id: RunnerId) {
        self.parked.entry(id.host()).or_default().push(id);
    }

    pub fn unpark(&mut self, host: Position) {
        if let Some(ids) = self.parked.remove(&host) {
            self.idle.extend(ids);
        }
    }

    /// As many tasks as the runner would get through in half of [`Batch::PATIENCE`].
    pub fn batch_size(&self, id: RunnerId) -> usize {
        let runner = &self.all[&id];
        let growth = (Batch::PATIENCE / 2).div_duration_f32(runner.time_taken);
        let size = runner.ended as f32 * growth.min(MAX_BATCH_GROWTH);
        (size as usize).clamp(1, MAX_BATCH_TASKS)
    }

    /// Returns the message that carries the batch.
    pub fn assign(&mut self, id: RunnerId, tries: Vec<Try>) -> JobControl {
        let runner = self.all.get_mut(&id).expect("it has just been found idle");
        *runner = Runner {
            tasks: tries.into(),
            batches: runner.batches + 1,
            is_unanswered: true,
            ended: 0,
            time_taken: Duration::ZERO,
        };
        *self.busy.entry(id.host()).or_default() += 1;
        runner.batch(id, self.rules)
    }

    pub fn note_answer(&mut self, id: RunnerId) {
        if let Some(runner) = self.all.get_mut(&id) {
            runner.is_unanswered = false;
        }
    }

    pub fn unanswered_batches(&self) -> impl Iterator<Item = JobControl> {
        let unanswered = self.all.iter().filter(|(_, runner)| runner.is_unanswered);
        unanswered.map(|(&id, runner)| runner.batch(id, self.rules))
    }

    pub fn has(&self, id: RunnerId, task: TaskNumber) -> bool {
        self.all.get(&id).is_some_and(|runner| runner.index_of(task).is_some())
    }

    /// Takes a task that has ended from its runner.
    pub fn end(&mut self, id: RunnerId, task: TaskNumber, end: TaskEnd) -> Option<Try> {
        let ended = self.take(id, task)?;
        let runner = self.all.get_mut(&id)?;
        runner.ended += 1;
        runner.time_taken += end.time;
        Some(ended)
    }

    /// Takes tasks that their runner will not begin.
    pub fn take_back(&mut self, id: RunnerId, tasks: &[TaskNumber]) -> Vec<Try> {
        tasks.iter().filter_map(|&task| self.take(id, task)).collect()
    }

    pub fn check_invariants(&self) {
        let mut busy = 0;
        for (id, runner) in &self.all {
            assert!(self.groups.contains(&id.part), "farm: a runner has outlived its group");
            assert!(runner.tasks.len() <= MAX_BATCH_TASKS, "farm: a batch is too large");
            if runner.tasks.is_empty() {
                assert!(!runner.is_unanswered, "farm: an empty batch would be sent again");
            } else {
                busy += 1;
            }
        }

        assert_eq!(self.busy.values().sum::<usize>(), busy, "farm: busy runners are miscounted");
        for (&host, &count) in &self.busy {
            let on_host = self.all.iter().filter(|(id, _)| id.host() == host);
            let found = on_host.filter(|(_, runner)| !runner.tasks.is_empty()).count();
            assert!(count > 0 && count == found, "farm: a host's busy runners are miscounted");
        }

        let mut queued = 0;
        for id in self.idle.iter().chain(self.parked.values().flatten()) {
            if let Some(runner) = self.all.get(id) {
                assert!(runner.tasks.is_empty(), "farm: a busy runner could get a second batch");
                queued += 1;
            }
        }
        assert_eq!(queued + busy, self.all.len(), "farm: an idle runner is not queued once");
    }

    fn take(&mut self, id: RunnerId, task: TaskNumber) -> Option<Try> {
        let runner = self.all.get_mut(&id)?;
        let taken = runner.tasks.remove(runner.index_of(task)?)?;
        if runner.tasks.is_empty() {
            self.count_one_less_busy(id.host());
            self.idle.push_back(id);
        }
        Some(taken)
    }

    fn count_one_less_busy(&mut self, host: Position) {
        let count = self.busy.get_mut(&host).expect("a runner with tasks is counted");
        *count -= 1;
        if *count == 0 {
            self.busy.remove(&host);
        }
    }
}
