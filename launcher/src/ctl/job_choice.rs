//! Finds the job that a user means.

use rlaunch_core::text::{likely, name_jobs};
use rlaunch_wire::JobId;
use rlaunch_wire::client::{JobState, JobStatus};

use crate::failure::{Failure, quote};
use crate::outcomes;
use crate::queries::status_of;
use crate::settings::commands::JobChoice;

/// A name means the job that has not ended, or else the newest.
pub(super) fn resolve(dvm: Option<&str>, choice: &JobChoice) -> Result<JobId, Failure> {
    let name = match choice {
        JobChoice::Id(id) => return Ok(*id),
        JobChoice::Name(name) => name,
    };
    let jobs = match status_of(dvm) {
        Ok(status) => status.jobs,
        Err(failure) => return outcomes::find_named(dvm, name)?.ok_or(failure),
    };
    let named = Vec::from_iter(jobs.iter().filter(|job| job.name.as_ref() == Some(name)));
    let unfinished = Vec::from_iter(named.iter().copied().filter(|job| job.exit_code.is_none()));
    if unfinished.len() > 1 {
        let jobs = list(&unfinished);
        return Err(Failure::usage(format!("{jobs} are all named {}; give an id", quote(name))));
    }
    if let Some(job) = unfinished.first().or(named.last()) {
        return Ok(job.id);
    }

    let hint = match likely(name, jobs.iter().filter_map(|job| job.name.as_deref())) {
        Some(known) => format!("did you mean {known}?"),
        None => "`rlaunch ctl jobs` lists them".into(),
    };
    Err(Failure::usage(format!("this DVM has no job named {}; {hint}", quote(name))))
}

/// An ensemble stands for the jobs that are its tasks.
pub(super) fn only_running(dvm: Option<&str>) -> Result<JobId, Failure> {
    only_one(dvm, "job", |job| !job.is_task)
}

pub(super) fn only_list(dvm: Option<&str>) -> Result<JobId, Failure> {
    only_one(dvm, "task list", |job| job.tasks.is_some())
}

/// The task lists that run: all of them, or `only` this job if it is one.
pub(super) fn running_lists(dvm: Option<&str>, only: Option<JobId>) -> Result<Vec<JobId>, Failure> {
    let jobs = status_of(dvm)?.jobs;
    let lists = jobs.iter().filter(|job| is_running(job) && job.tasks.is_some()).map(|job| job.id);
    Ok(lists.filter(|&list| only.is_none_or(|only| only == list)).collect())
}

fn only_one(
    dvm: Option<&str>,
    noun: &str,
    is_meant: fn(&JobStatus) -> bool,
) -> Result<JobId, Failure> {
    let jobs = status_of(dvm)?.jobs;
    match Vec::from_iter(jobs.iter().filter(|job| is_running(job) && is_meant(job)))[..] {
        [] => Err(Failure::usage(format!("no {noun} runs in this DVM"))),
        [job] => Ok(job.id),
        ref several => Err(Failure::usage(format!("{} run; name one", list(several)))),
    }
}

fn is_running(job: &JobStatus) -> bool {
    matches!(job.state, JobState::Running | JobState::Restarting)
}

fn list(jobs: &[&JobStatus]) -> String {
    name_jobs(jobs.iter().map(|job| job.id))
}
