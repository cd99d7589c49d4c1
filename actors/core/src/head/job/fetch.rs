//! Judges whether the files that `--fetch` asks for have come back.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::job::{JobKind, Purpose};
use rlaunch_wire::{JobId, Position};

use crate::Time;
use crate::cause::{FetchFailure, MissingFiles, Reason};
use crate::head::ledger::{Job, JobResult, Ledger};

/// How long a fetch may bring nothing before a job that was called off stops waiting for it. In
/// this time a link of 70 kbit/s carries one piece of a file.
pub(super) const STALL_TIME: Duration = Duration::from_secs(30);
/// How long a slow disk may take to remove what one task has written.
const REMOVAL_TIME_PER_TASK: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct FetchProgress {
    /// When the last piece came, or word that a host's files are stored.
    pub last_piece: Option<Time>,
    /// The user knows that the job's end waits for the fetch.
    pub is_announced: bool,
}

/// The hosts where ranks have ended whose files have not all come.
pub(super) fn sending_hosts(job: &Job) -> BTreeSet<Position> {
    let mut hosts = BTreeSet::new();
    for (&id, part) in job.parts.iter() {
        if !part.is_busy() && job.results.awaits_fetch(id) {
            hosts.insert(id.position);
        }
    }
    hosts
}

/// How long a host may take to remove a list's folder of preloaded files, with all that was fetched from it.
pub(super) fn removal_time(job: &Job) -> Duration {
    if job.request.launch.needs.preload.is_none() {
        return Duration::ZERO;
    }
    let tasks = job.tally.succeeded + job.tally.failed;
    REMOVAL_TIME_PER_TASK * u32::try_from(tasks).unwrap_or(u32::MAX)
}

/// For a job that waits for no more files.
#[expect(clippy::result_large_err, reason = "it is called once, at a job's end")]
pub(super) fn result(ledger: &Ledger, id: JobId) -> JobResult {
    // A task counts only once its files have come, which the list's front end sees to.
    if ledger.jobs[id].kind().is_task_list() {
        return Ok(());
    }
    let missing = missing_files(ledger, id);
    let unmatched = unmatched_patterns(&ledger.jobs[id]);
    let failure = if !missing.is_empty() {
        FetchFailure::Incomplete(missing)
    } else if !unmatched.is_empty() {
        FetchFailure::Unmatched(unmatched)
    } else {
        return Ok(());
    };
    Err(Reason::FetchFailed(failure).into())
}

/// Those of parts that have ended, and then those of parts that the job has given up waiting for.
fn missing_files(ledger: &Ledger, id: JobId) -> Vec<MissingFiles> {
    let job = &ledger.jobs[id];
    let name = |host| ledger.hosts.name(host).to_owned();
    let mut missing = Vec::new();
    for (&host, unreadable) in job.results.missing() {
        missing.push(MissingFiles { host: name(host), unreadable: unreadable.clone() });
    }
    for part in job.parts.keys().filter(|&&part| job.results.awaits_fetch(part)) {
        missing.push(MissingFiles { host: name(part.position), unreadable: Vec::new() });
    }
    missing
}

fn unmatched_patterns(job: &Job) -> Vec<String> {
    // Another task of the ensemble may be the one that makes the files.
    if job.kind() == JobKind::Ranks(Purpose::Task) {
        return Vec::new();
    }
    let mut unmatched = Vec::new();
    for (pattern, index) in job.request.launch.needs.fetch.iter().zip(0..) {
        if !job.results.has_matched(index) {
            unmatched.push(pattern.to_string());
        }
    }
    unmatched
}
