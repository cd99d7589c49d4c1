//! The jobs that wait, run and have ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Index;

use rlaunch_wire::client::JobStatus;
use rlaunch_wire::{AttemptId, JobId, PartId, Position};
use serde::{Deserialize, Serialize};

use super::job::{Change, Job, Part};

const FINISHED_JOBS_KEPT: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobTable {
    unfinished: BTreeMap<JobId, Job>,
    pub queued: BTreeSet<JobId>,
    pub started: BTreeSet<JobId>,
    /// Each with its ticket.
    finished: VecDeque<(u64, JobStatus)>,
    submitted: u64,
    attempts: u64,
    #[serde(skip)]
    by_ticket: BTreeMap<u64, JobId>,
    #[serde(skip)]
    parts_by_host: BTreeSet<(Position, JobId, u64)>,
}

impl JobTable {
    pub(super) fn insert(&mut self, job: Job) {
        self.submitted += 1;
        self.queued.insert(self.newest());
        self.by_ticket.insert(job.request.ticket, self.newest());
        self.unfinished.insert(self.newest(), job);
    }

    pub(super) fn apply(&mut self, id: JobId, change: Change) {
        let attempts_before = self.attempts;
        match &change {
            Change::Started(start) => {
                self.attempts = start.attempt.serial;
                self.queued.remove(&id);
                self.started.insert(id);
            }
            Change::Reran(part, _) => self.attempts = part.attempt.serial,
            Change::WorldAdded(attempt, _) | Change::Hired(attempt, _) => {
                self.attempts = attempt.serial
            }
            Change::PartEnded(part) => drop(self.parts_by_host.remove(&key_of(*part))),
            Change::Ending => drop(self.queued.remove(&id)),
            _ => {}
        }
        let Some(job) = self.unfinished.get_mut(&id) else { return };
        job.apply(change);
        if self.attempts != attempts_before {
            let new_parts = job.parts_of(AttemptId { serial: self.attempts, job: id });
            self.parts_by_host.extend(new_parts.map(|(part, _)| key_of(part)));
        }
    }

    pub(super) fn reindex(&mut self) {
        self.unfinished.values_mut().for_each(Job::reindex);
        let unfinished = self.unfinished().map(|(id, job)| (job.request.ticket, id));
        let finished = self.finished.iter().map(|(ticket, status)| (*ticket, status.id));
        self.by_ticket = unfinished.chain(finished).collect();
        let parts = self.unfinished.values().flat_map(|job| job.parts.keys().copied());
        self.parts_by_host = parts.map(key_of).collect();
    }

    pub(super) fn retire(&mut self, status: JobStatus) {
        let Some(job) = self.unfinished.remove(&status.id) else { return };
        self.started.remove(&status.id);
        if self.finished.len() == FINISHED_JOBS_KEPT
            && let Some((ticket, _)) = self.finished.pop_front()
        {
            self.by_ticket.remove(&ticket);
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
        self.by_ticket.get(&ticket).copied()
    }

    pub fn part(&self, id: PartId) -> Option<&Part> {
        self.get(id.job())?.parts.get(&id)
    }

    pub fn parts_on(&self, host: Position) -> impl Iterator<Item = PartId> {
        let all = (host, JobId(0), 0)..=(host, JobId(u64::MAX), u64::MAX);
        self.parts_by_host.range(all).map(part_with)
    }

    pub fn parts_of_job_on(&self, job: JobId, host: Position) -> impl Iterator<Item = PartId> {
        self.parts_by_host.range((host, job, 0)..=(host, job, u64::MAX)).map(part_with)
    }

    /// Whether nothing of an unfinished job runs, or is yet to.
    pub fn is_over(&self, id: JobId) -> bool {
        let job = &self[id];
        job.parts.is_empty()
            && !job.is_restarting()
            && !job.takes_tasks()
            && !self.queued.contains(&id)
    }
}

fn key_of(part: PartId) -> (Position, JobId, u64) {
    (part.position, part.job(), part.attempt.serial)
}

fn part_with(&(position, job, serial): &(Position, JobId, u64)) -> PartId {
    PartId { attempt: AttemptId { serial, job }, position }
}

impl Index<JobId> for JobTable {
    type Output = Job;

    fn index(&self, id: JobId) -> &Job {
        &self.unfinished[&id]
    }
}
