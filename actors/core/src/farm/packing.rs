//! Which task goes to which host next, and how many go together.
//!
//! Tasks start in the list's order, as far as they fit. One that does not is passed over for later
//! ones, within what `reservations.rs` allows.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::Position;
use rlaunch_wire::tasks::{Batch, Resources, TaskNeeds};

use super::backlog::{Backlog, Candidate, Kind};
use super::executor::{ExecutorState, SentBatch};
use super::executors::Executors;
use super::health::HostHealth;
use super::reservations::{Overtaking, Reservations};
use super::task::Try;
use super::wants::IDLE_TIME;
use crate::Time;

const MAX_BATCH_TASKS: usize = 64;
/// A batch is at most this many times as large as the last of its kind.
const MAX_BATCH_GROWTH: f32 = 2.0;
/// A list with more kinds of task than this learns their pace anew now and then.
const MAX_PACES: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Packer {
    reservations: Reservations,
    /// How many tasks with these needs get done in half of [`Batch::PATIENCE`].
    paces: BTreeMap<TaskNeeds, usize>,
    first_size: Option<Resources>,
    has_several_sizes: bool,
}

/// The hosts that tasks can go to.
#[derive(Clone, Copy)]
pub(super) struct Hosts<'a> {
    pub executors: &'a Executors,
    pub health: &'a HostHealth,
}

/// What has been found not to fit. It stays so for as long as room is only taken.
#[derive(Default)]
pub(super) struct PassedOver {
    kinds: BTreeSet<Kind>,
    /// The first of them that would fit on some host if that were empty.
    blocked: Option<Candidate>,
}

impl Packer {
    pub fn note_size(&mut self, size: Resources) {
        self.has_several_sizes |= *self.first_size.get_or_insert(size) != size;
    }

    /// For a batch that has no task left.
    pub fn note_pace(&mut self, batch: &SentBatch) {
        if self.paces.len() >= MAX_PACES {
            self.paces.clear();
        }
        let growth = (Batch::PATIENCE / 2).div_duration_f32(batch.time_taken);
        let size = batch.ended as f32 * growth.min(MAX_BATCH_GROWTH);
        self.paces.insert(batch.needs, (size as usize).clamp(1, MAX_BATCH_TASKS));
    }

    /// Takes the tasks of the next batch, and returns them with their host.
    pub fn next_batch(
        &mut self,
        now: Time,
        backlog: &mut Backlog,
        hosts: Hosts,
        passed_over: &mut PassedOver,
    ) -> Option<(Position, Vec<Try>)> {
        hosts.executors.with_free_slots(1).next()?;
        loop {
            let next = backlog.oldest(now, &passed_over.kinds)?;
            if let Some(host) = self.choose_host(now, &next, hosts, passed_over.blocked.as_ref()) {
                if passed_over.blocked.is_none() {
                    self.reservations.note_served(host);
                }
                // The end of a list is shared out evenly.
                let at_once = hosts.executors.slots() / next.size().slots as usize;
                let most = self.pace_of(&next).min(next.like_it.div_ceil(at_once));
                return Some((host, backlog.take(next.kind, most)));
            }

            passed_over.kinds.insert(next.kind);
            if passed_over.blocked.is_none() && hosts.serving().any(|it| it.could_take(next.size()))
            {
                passed_over.blocked = Some(next);
            }
        }
    }

    fn pace_of(&self, task: &Candidate) -> usize {
        self.paces.get(&task.kind.needs).copied().unwrap_or(1)
    }

    /// Tasks of one size go to the emptiest host, which spreads a short list. With several sizes they
    /// go to the fullest, which leaves whole hosts for the wide ones.
    fn choose_host(
        &mut self,
        now: Time,
        task: &Candidate,
        hosts: Hosts,
        blocked: Option<&Candidate>,
    ) -> Option<Position> {
        let round = (hosts.executors.slots() * self.pace_of(task)) as u64;
        let overtaking = blocked.map(|blocked| Overtaking { blocked, small: task, round });
        let is_barred = |host: &ExecutorState, reservations: &mut Reservations| {
            overtaking.as_ref().is_some_and(|it| reservations.bars(host, it, hosts.executors))
        };
        let suits = |host: &&ExecutorState| {
            task.size().fits_in(host.free())
                && hosts.health.is_serving(host.part.position)
                && !hosts.should_retry_elsewhere(now, task, host.part.position)
                && !is_barred(host, &mut self.reservations)
        };

        let mut vacant = hosts.executors.with_free_slots(task.size().slots);
        let host = if self.has_several_sizes { vacant.find(suits) } else { vacant.rfind(suits) };
        Some(host?.part.position)
    }
}

impl<'a> Hosts<'a> {
    fn serving(self) -> impl Iterator<Item = &'a ExecutorState> {
        let all = self.executors.values();
        all.filter(move |host| host.takes_tasks() && self.health.is_serving(host.part.position))
    }

    /// A retry goes to another host, if there is one. The list may have given the others' slots back,
    /// so the head gets a moment to grant them again.
    fn should_retry_elsewhere(self, now: Time, task: &Candidate, host: Position) -> bool {
        if task.kind.failed_on != Some(host) {
            return false;
        }
        let may_be_granted = now < task.waits_since + IDLE_TIME;
        let mut others = self.serving().filter(|other| other.part.position != host);
        others.any(|other| may_be_granted || other.could_take(task.size()))
    }
}
