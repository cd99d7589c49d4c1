//! What the farm knows of one host: what the list holds there, and which tasks it has sent there.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Add;
use std::time::{Duration, SystemTime};

use rlaunch_wire::PartId;
use rlaunch_wire::client::JobControl;
use rlaunch_wire::tasks::{
    Batch, Delivery, Executor, ExecutorOrder, Holding, Resources, TaskEnd, TaskNeeds, TaskNumber,
};

use super::task::Try;

#[derive(Debug)]
pub(super) struct ExecutorState {
    pub part: PartId,
    pub host: String,
    pub holding: Holding,
    pub is_retiring: bool,
    /// What its batches take.
    used: Resources,
    /// By the numbers of their deliveries.
    batches: BTreeMap<u64, SentBatch>,
    /// Which of those each task is in.
    batch_of: BTreeMap<TaskNumber, u64>,
    /// Under `--fetch`: the tries that have ended, and whose files have yet to come.
    pub awaiting_files: BTreeMap<TaskNumber, (Try, TaskEnd)>,
    deliveries: u64,
    /// The deliveries that no news has shown to have arrived.
    unconfirmed: VecDeque<Delivery>,
}

#[derive(Debug)]
pub(super) struct SentBatch {
    pub needs: TaskNeeds,
    pub job_slot: u32,
    /// That of its first task.
    turn: u64,
    /// Those that have neither ended nor come back, in order.
    pub tries: VecDeque<Try>,
    /// When the first of those began, if that is known to have.
    pub began: Option<SystemTime>,
    /// How many of its tasks have ended, and how long they took in all.
    pub ended: usize,
    pub time_taken: Duration,
}

/// A task that has left its batch.
pub(super) struct Taken {
    pub task: Try,
    /// The batch, if this was the last of it.
    pub emptied: Option<SentBatch>,
}

impl ExecutorState {
    pub fn new(Executor { part, host, holding }: Executor) -> Self {
        Self {
            part,
            host,
            holding,
            is_retiring: false,
            used: Resources::NONE,
            batches: BTreeMap::new(),
            batch_of: BTreeMap::new(),
            awaiting_files: BTreeMap::new(),
            deliveries: 0,
            unconfirmed: VecDeque::new(),
        }
    }

    pub fn takes_tasks(&self) -> bool {
        !self.is_retiring && self.holding.at_once > 0
    }

    /// The room for more batches.
    pub fn free(&self) -> Resources {
        if !self.takes_tasks() || self.batches.len() >= self.holding.at_once as usize {
            return Resources::NONE;
        }
        self.holding.resources - self.used
    }

    /// Whether a task of this size could run here, once others have ended.
    pub fn could_take(&self, size: Resources) -> bool {
        self.takes_tasks() && size.fits_in(self.holding.resources)
    }

    /// Whether any result is still to come from it.
    pub fn is_busy(&self) -> bool {
        !self.batches.is_empty() || !self.awaiting_files.is_empty()
    }

    pub fn batches(&self) -> impl ExactSizeIterator<Item = &SentBatch> {
        self.batches.values()
    }

    /// What is taken by the batches whose turn was before this one, and by the others.
    pub fn used_around(&self, turn: u64) -> (Resources, Resources) {
        let earlier = self.batches().filter(|batch| batch.turn < turn);
        let by_earlier = earlier.fold(Resources::NONE, |sum, batch| sum + batch.needs.size);
        (by_earlier, self.used - by_earlier)
    }

    /// Returns the message that carries the batch. The tries are of one kind, and there is room.
    pub fn assign(&mut self, mut tries: Vec<Try>, job_slot: u32) -> JobControl {
        let needs = tries[0].task.needs;
        let turn = tries[0].turn;
        for task in &mut tries {
            task.job_slot = job_slot;
        }
        let tasks = tries.iter().map(Try::as_run).collect();
        let control = self.order(ExecutorOrder::Run(Batch { needs, tasks }));

        self.batch_of.extend(tries.iter().map(|task| (task.task.number, self.deliveries)));
        self.used = self.used + needs.size;
        let batch = SentBatch {
            needs,
            job_slot,
            turn,
            tries: tries.into(),
            began: None,
            ended: 0,
            time_taken: Duration::ZERO,
        };
        self.batches.insert(self.deliveries, batch);
        control
    }

    /// Returns the message that carries the order.
    pub fn order(&mut self, order: ExecutorOrder) -> JobControl {
        self.deliveries += 1;
        let delivery = Delivery { number: self.deliveries, order };
        self.unconfirmed.push_back(delivery.clone());
        JobControl::ToExecutor { part: self.part, delivery }
    }

    /// What an earlier head may have taken with it.
    pub fn unconfirmed(&self) -> impl Iterator<Item = JobControl> {
        let deliveries = self.unconfirmed.iter().cloned();
        deliveries.map(|delivery| JobControl::ToExecutor { part: self.part, delivery })
    }

    pub fn has(&self, task: TaskNumber) -> bool {
        self.batch_of.contains_key(&task)
    }

    /// The task's try, if that is known to have begun.
    pub fn running_mut(&mut self, task: TaskNumber) -> Option<&mut Try> {
        let batch = self.batches.get_mut(self.batch_of.get(&task)?)?;
        batch.began?;
        batch.tries.front_mut().filter(|first| first.task.number == task)
    }

    pub fn note_began(&mut self, task: TaskNumber, started: SystemTime) {
        if let Some(batch) = self.hear_of(task) {
            batch.began = Some(started);
        }
    }

    /// Takes a task that has ended like this, or with `None` one that was not begun.
    pub fn take(&mut self, task: TaskNumber, end: Option<TaskEnd>) -> Option<Taken> {
        let batch = self.hear_of(task)?;
        let index = batch.tries.iter().position(|sent| sent.task.number == task)?;
        let taken = batch.tries.remove(index)?;
        if let Some(end) = end {
            batch.began = None;
            batch.ended += 1;
            batch.time_taken += end.time;
        }

        let is_last = batch.tries.is_empty();
        let number = self.batch_of.remove(&task)?;
        let emptied = if is_last { self.batches.remove(&number) } else { None };
        if let Some(batch) = &emptied {
            self.used = self.used - batch.needs.size;
        }
        Some(Taken { task: taken, emptied })
    }

    /// Gives back what tasks of these sizes cannot use. Returns the message that says so, if the
    /// holding has changed.
    pub fn trim(&mut self, wanted: &[Resources], at_once: u32) -> Option<JobControl> {
        let wanted = if self.is_retiring { &[] } else { wanted };
        let at_once = at_once.min(self.holding.at_once);
        let sizes = self.batches().map(|batch| batch.needs.size);
        let finishing = sizes.filter(|size| !wanted.contains(size)).fold(Resources::NONE, Add::add);

        let held = self.holding.resources;
        let useful_now = finishing + (held - finishing).useful_to(wanted, at_once);
        // A wide task may be waiting for those that are finishing.
        let useful_later = held.useful_to(wanted, at_once);
        let resources = useful_now.at_least(useful_later).at_least(self.used);
        let kept = Holding { resources, finishing, ..self.holding };
        if kept == self.holding {
            return None;
        }
        self.holding = kept;
        Some(self.keeps())
    }

    /// Takes the head's word for what the list holds. If the head has yet to hear that some of this
    /// was given back, it returns the message that says so again.
    pub fn hear_holding(&mut self, holding: Holding) -> Option<JobControl> {
        if holding.grant > self.holding.grant {
            self.holding = holding;
        }
        (holding != self.holding).then(|| self.keeps())
    }

    pub fn into_batches(self) -> impl Iterator<Item = SentBatch> {
        self.batches.into_values()
    }

    /// How many tasks it has.
    pub fn tasks(&self) -> usize {
        self.batch_of.len() + self.awaiting_files.len()
    }

    pub fn check_invariants(&self) {
        let mut used = Resources::NONE;
        let mut tasks = 0;
        for (number, batch) in &self.batches {
            assert!(!batch.tries.is_empty(), "farm: an empty batch takes room");
            let is_indexed = |sent: &Try| self.batch_of.get(&sent.task.number) == Some(number);
            assert!(batch.tries.iter().all(is_indexed), "farm: a task is under another batch");
            used = used + batch.needs.size;
            tasks += batch.tries.len();
        }
        assert_eq!(tasks, self.batch_of.len(), "farm: a task has outlived its batch");
        assert_eq!(used, self.used, "farm: the room in use is miscounted");
        assert!(used.fits_in(self.holding.resources), "farm: {} is overfilled", self.host);
    }

    fn keeps(&self) -> JobControl {
        JobControl::Keeps { part: self.part, holding: self.holding }
    }

    /// News of a task shows that its batch has arrived, and so has every earlier order.
    fn hear_of(&mut self, task: TaskNumber) -> Option<&mut SentBatch> {
        let number = *self.batch_of.get(&task)?;
        while self.unconfirmed.pop_front_if(|sent| sent.number <= number).is_some() {}
        self.batches.get_mut(&number)
    }
}
