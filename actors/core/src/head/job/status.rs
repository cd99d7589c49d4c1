//! How a job stands, as users are told.

use rlaunch_wire::JobId;
use rlaunch_wire::client::{JobState, JobStatus};
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::results::LeftFiles;

use crate::head::ledger::{Job, Ledger};
use crate::wording;

/// Enough of a command line to know it by.
const COMMAND_CHARS_KEPT: usize = 500;

/// Also for a job that has ended. Fails with what the user who asked is to be told.
pub fn find_status(ledger: &Ledger, id: JobId) -> Result<JobStatus, String> {
    let jobs = &ledger.jobs;
    if jobs.get(id).is_some() {
        Ok(status_of(ledger, id))
    } else if let Some(status) = jobs.finished().find(|status| status.id == id) {
        Ok(status.clone())
    } else if (JobId(1)..=jobs.newest()).contains(&id) {
        Err(wording::jobs::forgotten(id))
    } else {
        Err(wording::jobs::unknown(id))
    }
}

/// A job's result is held back until it is closed, since its files may not be complete before.
pub fn all_statuses(ledger: &Ledger) -> Vec<JobStatus> {
    let mut all = Vec::from_iter(ledger.jobs.finished().cloned());
    for (id, job) in ledger.jobs.unfinished() {
        if job.phase.is_closed() {
            all.push(status_of(ledger, id));
        } else {
            all.push(status_without_result(ledger, id));
        }
    }
    all.sort_by_key(|job| job.id);
    all
}

pub(super) fn status_of(ledger: &Ledger, id: JobId) -> JobStatus {
    let mut status = status_without_result(ledger, id);
    match ledger.jobs[id].phase.result() {
        None => {}
        Some(Ok(())) => {
            status.state = JobState::Succeeded;
            status.exit_code = Some(0);
        }
        Some(Err(verdict)) => {
            status.state = verdict.state();
            status.exit_code = Some(verdict.exit_code());
            status.cause = Some(wording::verdicts::cause(verdict));
        }
    }
    status
}

/// A task list has no policy, and is shown with the one that comes closest to what it does.
fn shown_policy(job: &Job) -> OnFailure {
    if job.kind().is_task_list() { OnFailure::RestartRank } else { job.recovery.on_failure }
}

fn status_without_result(ledger: &Ledger, id: JobId) -> JobStatus {
    let job = &ledger.jobs[id];
    let has_started = job.start.is_some();
    let state = if !has_started {
        JobState::Queued
    } else if job.is_restarting() {
        JobState::Restarting
    } else {
        JobState::Running
    };
    let first_home = job.homes().iter().find(|(_, share)| share.host_index == 0);
    JobStatus {
        id,
        state,
        command: command_of(job),
        size: size_of(job),
        added_ranks: job.added_ranks,
        attempt: has_started.then_some(job.attempt),
        on_failure: shown_policy(job),
        detached: job.request.detached || job.output.is_detached,
        output_dir: job.output.directory.clone(),
        exit_code: None,
        cause: None,
        name: job.request.name.clone(),
        history: job.history.clone(),
        output_places: job.output.places.clone(),
        tasks: job.kind().is_task_list().then_some(job.tally),
        left_files: left_files(ledger, job),
        is_exec: job.kind().is_exec(),
        is_task: job.kind().is_task(),
        first_host: first_home.map(|(host, _)| ledger.hosts.name(*host).to_owned()),
    }
}

fn command_of(job: &Job) -> String {
    if let Some(file) = &job.request.commands_file {
        return format!("--tasks {}", file.display());
    }
    let programs = job.request.launch.programs.iter();
    let commands = Vec::from_iter(programs.map(|program| program.argv.join(" ".as_ref())));
    let command = commands.join(" : ".as_ref());
    command.to_string_lossy().chars().take(COMMAND_CHARS_KEPT).collect()
}

/// The slots that a list holds, the ranks that a job has, or else the ranks that it asks for.
fn size_of(job: &Job) -> u32 {
    if job.kind().is_task_list() {
        return job.slots();
    }
    if let Some(start) = &job.start {
        return start.size;
    }
    let asked = job.request.layout.demands.iter().filter_map(|demand| demand.ranks);
    asked.fold(0, u32::saturating_add)
}

fn left_files(ledger: &Ledger, job: &Job) -> Vec<LeftFiles> {
    let mut left = Vec::new();
    for ((host, directory), files) in job.results.places() {
        left.push(LeftFiles {
            host: ledger.hosts.name(host).to_owned(),
            directory: directory.clone(),
            files: files.cloned(),
        });
    }
    left
}
