//! `rlaunch ctl wait` and `kill --all`, which take more than one request.

use rlaunch_core::leftovers;
use rlaunch_core::text::name_jobs;
use rlaunch_wire::JobId;
use rlaunch_wire::client::{JobState, JobStatus, Outcome, Reply, Request};
use rlaunch_wire::job::Signal;

use crate::connection::HeadConnection;
use crate::failure::{Failure, say};
use crate::outcomes;
use crate::queries::status_of;
use crate::transcript::left_files;

/// Each kill that is under way takes two descriptors, of the usual 1,024.
const MAX_KILLS_AT_ONCE: usize = 256;

pub(super) fn wait(dvm: Option<&str>, job: JobId) -> Result<(), Failure> {
    let mut announcer = left_files::Announcer::default();
    for reply in outcomes::wait(dvm, job)? {
        match reply {
            Reply::Done(outcome) => Failure::check(outcome)?,
            Reply::Leftovers(notice) => say(&leftovers::describe(&notice)),
            Reply::Note(note) => say(&note),
            Reply::Job(status) => announcer.hear(&status),
            _ => {}
        }
    }
    Ok(())
}

/// Also waits for jobs that come meanwhile. It fails as the first job that has, among all that the DVM remembers.
pub(super) fn wait_for_all(dvm: Option<&str>) -> Result<(), Failure> {
    let mut jobs = users_jobs(dvm)?;
    while let Some(last) = jobs.iter_mut().rfind(|job| job.exit_code.is_none()) {
        for reply in outcomes::wait(dvm, last.id)? {
            match reply {
                Reply::Job(status) => *last = *status,
                Reply::Done(outcome) if last.exit_code.is_none() => return Err(Failure(outcome)),
                _ => {}
            }
        }
        // A DVM that was made for one job ends with it.
        if let Ok(newer) = users_jobs(dvm) {
            jobs = newer;
        }
    }
    for places in jobs.iter().filter_map(left_files::render) {
        say(&places);
    }

    jobs.retain(|job| job.exit_code != Some(0));
    let Some(first) = jobs.first() else { return Ok(()) };
    let names = name_jobs(jobs.iter().map(|job| job.id));
    let message = format!("{names} did not succeed; `rlaunch ctl jobs` says why");
    Err(Failure(Outcome::failure(first.outcome().exit_code, message)))
}

/// All jobs but the commands of `ctl exec`.
fn users_jobs(dvm: Option<&str>) -> Result<Vec<JobStatus>, Failure> {
    let mut jobs = status_of(dvm)?.jobs;
    jobs.retain(|job| !job.is_exec);
    Ok(jobs)
}

/// The queue's last job goes first, so that none starts in the place of another.
pub(super) fn kill_all(dvm: Option<&str>, signal: Signal) -> Result<(), Failure> {
    let mut jobs = status_of(dvm)?.jobs;
    jobs.retain(|job| job.exit_code.is_none());
    // Grace periods pass side by side, as far as there are descriptors.
    let mut under_way = Vec::new();
    for job in jobs.iter().rev() {
        let mut connection = HeadConnection::open(dvm, &Request::Kill { job: job.id, signal })?;
        if job.state == JobState::Queued || under_way.len() == MAX_KILLS_AT_ONCE {
            connection.finish(|_| Ok(()))?;
        } else {
            under_way.push(connection);
        }
    }
    for mut connection in under_way {
        connection.finish(|_| Ok(()))?;
    }
    Ok(())
}
