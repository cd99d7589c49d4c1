//! The jobs that wait, run and have ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Index;

use rlaunch_wire::client::JobStatus;
use rlaunch_wire::tasks::Holding;
use rlaunch_wire::{AttemptId, JobId, PartId, Position};
use serde::{Deserialize, Serialize};

use super::job::{Change, Job, Part, Phase};

const FINISHED_JOBS_KEPT: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobTable {
    unfinished: BTreeMap<JobId, Job>,
    /// Oldest first.
    finished: VecDeque<FinishedJob>,
    submitted: u64,
    /// The serial number of the newest attempt of any job.
    attempts: u64,
    #[serde(skip)]
    pub queued: BTreeSet<JobId>,
    /// The unfinished jobs that have had a start.
    #[serde(skip)]
    pub started: BTreeSet<JobId>,
    #[serde(skip)]
    by_ticket: BTreeMap<u64, JobId>,
    #[serde(skip)]
    parts_by_host: BTreeSet<HostedPart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FinishedJob {
    ticket: u64,
    status: JobStatus,
}

/// A part's id, in an order that keeps each host's parts together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct HostedPart {
    host: Position,
    job: JobId,
    serial: u64,
}

impl From<PartId> for HostedPart {
    fn from(part: PartId) -> Self {
        Self { host: part.position, job: part.job(), serial: part.attempt.serial }
    }
}

impl HostedPart {
    fn id(&self) -> PartId {
        PartId { attempt: AttemptId { serial: self.serial, job: self.job }, position: self.host }
    }
}

impl JobTable {
    pub(super) fn insert(&mut self, job: Job) {
        self.submitted += 1;
        self.restore(self.newest(), job);
    }

    pub(super) fn apply(&mut self, id: JobId, change: Change) {
        let Some(job) = self.unfinished.get_mut(&id) else { return };
        let new_attempt = change.new_attempt();
        if let Change::PartEnded(part) = change {
            self.parts_by_host.remove(&part.into());
        }

        let was_queued = job.phase == Phase::Queued;
        job.apply(change);
        if was_queued && job.phase != Phase::Queued {
            self.queued.remove(&id);
        }
        if let Some(attempt) = new_attempt {
            self.attempts = attempt.serial;
            self.started.insert(id);
            self.parts_by_host
                .extend(job.parts_of(attempt).map(|(part, _)| HostedPart::from(part)));
        }
    }

    pub(super) fn retire(&mut self, status: JobStatus) {
        let Some(job) = self.unfinished.remove(&status.id) else { return };
        self.started.remove(&status.id);
        if self.finished.len() == FINISHED_JOBS_KEPT
            && let Some(oldest) = self.finished.pop_front()
        {
            self.by_ticket.remove(&oldest.ticket);
        }
        self.finished.push_back(FinishedJob { ticket: job.request.ticket, status });
    }

    /// Takes the unfinished jobs out, for a snapshot that carries each in a record of its own.
    pub(super) fn take_unfinished(&mut self) -> BTreeMap<JobId, Job> {
        mem::take(&mut self.unfinished)
    }

    /// Puts in a job that has no indexes yet, as one that a snapshot has carried.
    pub(super) fn restore(&mut self, id: JobId, mut job: Job) {
        job.reindex();
        if job.phase == Phase::Queued {
            self.queued.insert(id);
        }
        if job.start.is_some() {
            self.started.insert(id);
        }
        self.by_ticket.insert(job.request.ticket, id);
        self.parts_by_host.extend(job.parts.keys().map(|&part| HostedPart::from(part)));
        self.unfinished.insert(id, job);
    }

    /// For a table that comes from a snapshot.
    pub(super) fn reindex(&mut self) {
        self.queued.clear();
        self.started.clear();
        self.parts_by_host.clear();
        self.by_ticket = self.finished.iter().map(|job| (job.ticket, job.status.id)).collect();
        for (id, job) in self.take_unfinished() {
            self.restore(id, job);
        }
    }

    pub fn newest(&self) -> JobId {
        JobId(self.submitted)
    }

    /// A list has at most one executor on each host.
    pub fn executor_on(&self, list: JobId, host: Position) -> Option<(PartId, Holding)> {
        let id = self.parts_of_job_on(list, host).next()?;
        Some((id, self.part(id)?.holding()?))
    }

    pub fn next_attempt(&self, job: JobId) -> AttemptId {
        AttemptId { serial: self.attempts + 1, job }
    }

    pub fn unfinished(&self) -> impl ExactSizeIterator<Item = (JobId, &Job)> {
        self.unfinished.iter().map(|(&id, job)| (id, job))
    }

    /// Of the unfinished jobs.
    pub fn ids(&self) -> Vec<JobId> {
        self.unfinished.keys().copied().collect()
    }

    pub fn finished(&self) -> impl Iterator<Item = &JobStatus> {
        self.finished.iter().map(|job| &job.status)
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.unfinished.get(&id)
    }

    /// `None` once users have been told that the job has ended.
    pub fn open(&self, id: JobId) -> Option<&Job> {
        self.get(id).filter(|job| !job.phase.is_closed())
    }

    pub fn all_open(&self) -> impl Iterator<Item = &Job> {
        self.unfinished.values().filter(|job| !job.phase.is_closed())
    }

    pub fn with_ticket(&self, ticket: u64) -> Option<JobId> {
        self.by_ticket.get(&ticket).copied()
    }

    pub fn part(&self, id: PartId) -> Option<&Part> {
        self.get(id.job())?.parts.get(&id)
    }

    pub fn parts_on(&self, host: Position) -> impl Iterator<Item = PartId> {
        self.parts_between(host, JobId(0), JobId(u64::MAX))
    }

    pub fn parts_of_job_on(&self, job: JobId, host: Position) -> impl Iterator<Item = PartId> {
        self.parts_between(host, job, job)
    }

    fn parts_between(
        &self,
        host: Position,
        first_job: JobId,
        last_job: JobId,
    ) -> impl Iterator<Item = PartId> {
        let first = HostedPart { host, job: first_job, serial: 0 };
        let last = HostedPart { host, job: last_job, serial: u64::MAX };
        self.parts_by_host.range(first..=last).map(HostedPart::id)
    }

    pub fn check_invariants(&self) {
        let mut parts = 0;
        for (id, job) in self.unfinished() {
            job.check_invariants();
            let is_queued = job.phase == Phase::Queued;
            assert_eq!(self.queued.contains(&id), is_queued, "invariant: job {id} in the queue");
            let has_started = job.start.is_some();
            assert_eq!(self.started.contains(&id), has_started, "invariant: job {id} as started");
            let by_ticket = self.with_ticket(job.request.ticket);
            assert_eq!(by_ticket, Some(id), "invariant: job {id} by its ticket");

            for &part in job.parts.keys() {
                let is_indexed = self.parts_by_host.contains(&part.into());
                assert!(is_indexed, "invariant: {part:?} is missing from its host's parts");
                assert!(part.attempt.serial <= self.attempts, "invariant: {part:?} is too new");
            }
            parts += job.parts.len();
        }
        assert_eq!(self.parts_by_host.len(), parts, "invariant: a host has a part that has ended");
        for id in self.queued.iter().chain(&self.started) {
            assert!(self.unfinished.contains_key(id), "invariant: job {id} is still indexed");
        }
    }
}

impl Index<JobId> for JobTable {
    type Output = Job;

    fn index(&self, id: JobId) -> &Job {
        &self.unfinished[&id]
    }
}
