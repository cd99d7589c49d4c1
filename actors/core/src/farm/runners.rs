//! What each runner has been given, and how much it can take.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use rlaunch_wire::tasks::{Batch, Crew, Delivery, RunnerNews, TaskEnd, TaskRules};
use rlaunch_wire::{PartId, Position, Rank, frame};

use super::backlog::Try;

const MAX_BATCH_TASKS: usize = 64;

pub(super) type RunnerId = (PartId, Rank);

#[derive(Debug, Default)]
pub(super) struct Runners {
    rules: TaskRules,
    all: BTreeMap<RunnerId, Runner>,
    /// A runner that has left must not come back with the next head's list of crews.
    crews: BTreeSet<PartId>,
    /// Longest idle first. Some may have left.
    idle: VecDeque<RunnerId>,
    /// Those that are idle on a host which takes no tasks.
    benched: BTreeMap<Position, Vec<RunnerId>>,
    /// How many have tasks, on each host where any has.
    busy: BTreeMap<Position, u32>,
}

#[derive(Debug, Default)]
struct Runner {
    tasks: VecDeque<Try>,
    batches: u64,
    /// Its batch, until it has said anything of it.
    unanswered: Option<Delivery>,
    /// How many tasks of its batch have ended, and how long they took.
    progress: (usize, Duration),
    unread: BytesMut,
}

impl Runners {
    pub fn new(rules: TaskRules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Returns the crews that are new. Their runners take turns, so that a short list is spread.
    pub fn enrol(&mut self, mut crews: Vec<Crew>) -> Vec<Crew> {
        crews.retain(|crew| self.crews.insert(crew.part));
        let turns =
            crews.iter().flat_map(|it| (0..).zip(it.ranks.clone().map(|rank| (it.part, rank))));
        for (_, id) in BTreeSet::<(u32, RunnerId)>::from_iter(turns) {
            self.all.insert(id, Runner::default());
            self.idle.push_back(id);
        }
        crews
    }

    pub fn parts_other_than(&self, crews: &[Crew]) -> Vec<PartId> {
        self.crews.difference(&crews.iter().map(|crew| crew.part).collect()).copied().collect()
    }

    /// Returns its runners, each of which is yet to be removed.
    pub fn disband(&mut self, part: PartId) -> Vec<RunnerId> {
        self.crews.remove(&part);
        self.all.range((part, 0)..=(part, Rank::MAX)).map(|(&id, _)| id).collect()
    }

    /// Returns its tasks.
    pub fn remove(&mut self, id: RunnerId) -> Option<Vec<Try>> {
        let tasks = self.all.remove(&id)?.tasks;
        if !tasks.is_empty() {
            self.note_idle(id);
        }
        Some(tasks.into())
    }

    /// With as many tasks as it would get through in half a batch's time, at most twice the last number.
    pub fn next_idle(&mut self) -> Option<(RunnerId, usize)> {
        let (id, runner) = std::iter::from_fn(|| self.idle.pop_front())
            .find_map(|id| Some((id, self.all.get(&id)?)))?;
        let (ended, time) = runner.progress;
        let growth = (Batch::PATIENCE / 2).div_duration_f32(time).min(2.0);
        Some((id, ((ended as f32 * growth) as usize).clamp(1, MAX_BATCH_TASKS)))
    }

    pub fn keep_idle(&mut self, ids: Vec<RunnerId>) {
        ids.into_iter().rev().for_each(|id| self.idle.push_front(id));
    }

    pub fn bench(&mut self, id: RunnerId) {
        self.benched.entry(id.0.position).or_default().push(id);
    }

    pub fn recall_benched(&mut self, host: Position) {
        self.idle.extend(self.benched.remove(&host).unwrap_or_default());
    }

    /// For one that [`Self::next_idle`] has just returned.
    pub fn feed(&mut self, id @ (part, rank): RunnerId, tries: Vec<Try>) -> Delivery {
        let runner = self.all.entry(id).or_default();
        let batch =
            Batch { rules: self.rules, tasks: tries.iter().map(|it| it.task.clone()).collect() };
        (runner.tasks, runner.progress) = (tries.into(), Default::default());
        runner.batches += 1;
        *self.busy.entry(part.position).or_default() += 1;
        let delivery =
            Delivery { rank, number: runner.batches, frame: frame::encode(&batch).into() };
        runner.unanswered.insert(delivery).clone()
    }

    pub fn unanswered(&self) -> impl Iterator<Item = (PartId, Delivery)> {
        self.all.iter().filter_map(|(&(part, _), runner)| Some((part, runner.unanswered.clone()?)))
    }

    pub fn read(&mut self, id: RunnerId, bytes: &[u8]) -> io::Result<Vec<RunnerNews>> {
        let (Some(runner), mut all) = (self.all.get_mut(&id), Vec::new()) else {
            return Ok(Vec::new());
        };
        runner.unanswered = None;
        runner.unread.extend_from_slice(bytes);
        while let Some(news) = RunnerNews::take(&mut runner.unread)? {
            all.extend(news);
        }
        if runner.unread.is_empty() {
            runner.unread = BytesMut::new();
        }
        Ok(all)
    }

    /// The number of the task that it is running.
    pub fn current(&self, id: RunnerId) -> Option<u32> {
        Some(self.all.get(&id)?.tasks.front()?.task.number)
    }

    pub fn end_current(&mut self, id: RunnerId, end: TaskEnd) -> Option<Try> {
        let runner = self.all.get_mut(&id)?;
        let ended = runner.tasks.pop_front()?;
        runner.progress = (runner.progress.0 + 1, runner.progress.1 + end.time);
        if runner.tasks.is_empty() {
            self.note_idle(id);
            self.idle.push_back(id);
        }
        Some(ended)
    }

    pub fn take_unbegun(&mut self, id: RunnerId) -> Vec<Try> {
        let tasks = self.all.get_mut(&id).map(|it| it.tasks.split_off(it.tasks.len().min(1)));
        tasks.unwrap_or_default().into()
    }

    pub fn is_any_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    pub fn is_busy_on(&self, host: Position) -> bool {
        self.busy.contains_key(&host)
    }

    fn note_idle(&mut self, (part, _): RunnerId) {
        match self.busy.get_mut(&part.position) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.busy.remove(&part.position),
        }
    }
}
