//! The jobs that wait, run and have ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Index;

use rlaunch_wire::client::JobStatus;
use rlaunch_wire::{AttemptId, JobId};
use serde::{Deserialize, Serialize};

use super::{Change, Job};

const FINISHED_JOBS_KEPT: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jobs {
    unfinished: BTreeMap<JobId, Job>,
    pub queued: BTreeSet<JobId>,
    pub started: BTreeSet<JobId>,
    /// Each with its ticket.
    finished: VecDeque<(u64, JobStatus)>,
    submitted: u64,
    attempts: u64,
}

impl Jobs {
    pub(super) fn insert(&mut self, job: Job) {
        self.submitted += 1;
        self.queued.insert(self.newest());
        self.unfinished.insert(self.newest(), job);
    }

    pub(super) fn apply(&mut self, id: JobId, change: Change) {
        match &change {
            Change::Started(start) => {
                self.attempts = start.attempt.serial;
                self.queued.remove(&id);
                self.started.insert(id);
            }
            Change::Reran(part, _) => self.attempts = part.attempt.serial,
            Change::WorldAdded(world, _) => self.attempts = world.serial,
            Change::Ending => drop(self.queued.remove(&id)),
            _ => {}
        }
        if let Some(job) = self.unfinished.get_mut(&id) {
            job.apply(change);
        }
    }

    pub(super) fn retire(&mut self, status: JobStatus) {
        let Some(job) = self.unfinished.remove(&status.id) else { return };
        self.started.remove(&status.id);
        if self.finished.len() == FINISHED_JOBS_KEPT {
            self.finished.pop_front();
        }
        self.finished.push_back((job.request.ticket, status));
    }

    pub fn newest(&self) -> JobId {
        JobId(self.submitted)
    }

    pub fn next_attempt(&self, job: JobId) -> AttemptId {
        AttemptId { serial: self.attempts + 1, job }
    }

    pub fn unfinished(&self) -> impl ExactSizeIterator<Item = (JobId, &Job)> {
        self.unfinished.iter().map(|(&id, job)| (id, job))
    }

    pub fn ids(&self) -> Vec<JobId> {
        self.unfinished.keys().copied().collect()
    }

    pub fn finished(&self) -> impl Iterator<Item = &JobStatus> {
        self.finished.iter().map(|(_, status)| status)
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.unfinished.get(&id)
    }

    /// `None` once users have been told that it has ended.
    pub fn open(&self, id: JobId) -> Option<&Job> {
        self.get(id).filter(|job| !job.is_closed)
    }

    pub fn all_open(&self) -> impl Iterator<Item = &Job> {
        self.unfinished.values().filter(|job| !job.is_closed)
    }

    pub fn with_ticket(&self, ticket: u64) -> Option<JobId> {
        let unfinished = self.unfinished().map(|(id, job)| (job.request.ticket, id));
        let finished = self.finished.iter().map(|(ticket, status)| (*ticket, status.id));
        unfinished.chain(finished).find(|&(known, _)| known == ticket).map(|(_, id)| id)
    }
}

impl Index<JobId> for Jobs {
    type Output = Job;

    fn index(&self, id: JobId) -> &Job {
        &self.unfinished[&id]
    }
}
