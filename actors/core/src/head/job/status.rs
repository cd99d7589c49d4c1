//! How a job stands, as users are told.

use rlaunch_wire::client::{Cause, JobState, JobStatus};
use rlaunch_wire::job::JobKind;
use rlaunch_wire::{JobId, exit};

use super::results;
use crate::head::ledger::{Ledger, Verdict};
use crate::text::{fold, fold_messages};

/// Enough of a command line to know it by.
const COMMAND_CHARS_KEPT: usize = 500;

/// Also for a job that has ended.
pub fn find_status(ledger: &Ledger, id: JobId) -> Result<JobStatus, String> {
    let jobs = &ledger.jobs;
    let unfinished = jobs.get(id).map(|_| status_of(ledger, id));
    unfinished.or_else(|| jobs.finished().find(|status| status.id == id).cloned()).ok_or_else(
        || match (JobId(1)..=jobs.newest()).contains(&id) {
            true => format!("job {id} ended too long ago to be remembered"),
            false => format!("this DVM has no job {id}; `rlaunch ctl jobs` lists them"),
        },
    )
}

/// A job's result is held back until it is closed, since its files may not be complete before.
pub fn all_statuses(ledger: &Ledger) -> Vec<JobStatus> {
    let mut all = Vec::from_iter(ledger.jobs.finished().cloned());
    all.extend(ledger.jobs.unfinished().map(|(id, job)| match job.is_closed {
        true => status_of(ledger, id),
        false => status_without_result(ledger, id),
    }));
    all.sort_by_key(|job| job.id);
    all
}

pub fn status_of(ledger: &Ledger, id: JobId) -> JobStatus {
    let status = status_without_result(ledger, id);
    match ledger.jobs[id].verdict.clone() {
        _ if !ledger.jobs.is_over(id) && !ledger.jobs[id].is_abandoned => status,
        None => match results::fetch_failure(ledger, id) {
            None => JobStatus { state: JobState::Succeeded, exit_code: Some(0), ..status },
            Some(message) => JobStatus {
                state: JobState::Failed,
                exit_code: Some(exit::FAILED),
                cause: Some(Cause::new(message)),
                ..status
            },
        },
        Some(Verdict { state, exit_code, mut cause, unstartable, .. }) => {
            if !unstartable.is_empty() {
                let failures =
                    unstartable.iter().map(|&at| (ledger.hosts.name(at), &*cause.message));
                cause.message = fold_messages(failures).concat();
            }
            JobStatus { state, exit_code: Some(exit_code), cause: Some(cause), ..status }
        }
    }
}

/// Whoever cuts a `ctl exec` short needs to know which hosts it has not dealt with.
pub(super) fn with_unfinished_hosts(ledger: &Ledger, id: JobId, reason: String) -> String {
    let job = &ledger.jobs[id];
    if job.kind() != JobKind::Exec || !job.has_work_left() {
        return reason;
    }
    let busy = job.parts.iter().filter(|(_, part)| part.is_busy());
    let hosts = fold(busy.map(|(part, _)| ledger.hosts.name(part.position)));
    format!("{hosts}: had not finished: {reason}")
}

fn status_without_result(ledger: &Ledger, id: JobId) -> JobStatus {
    let job = &ledger.jobs[id];
    let programs = job.request.launch.programs.iter();
    let commands = Vec::from_iter(programs.map(|program| program.argv.join(" ".as_ref())));
    let command = commands.join(" : ".as_ref());
    let asked = job.request.layout.demands.iter().filter_map(|demand| demand.ranks);
    let first_home =
        job.start.iter().flat_map(|start| &start.homes).find(|(_, share)| share.host_index == 0);
    JobStatus {
        id,
        state: match job.start {
            None => JobState::Queued,
            Some(_) if job.is_restarting() => JobState::Restarting,
            Some(_) => JobState::Running,
        },
        command: command.to_string_lossy().chars().take(COMMAND_CHARS_KEPT).collect(),
        size: match &job.start {
            _ if job.kind().is_task_list() => job.runners(),
            Some(start) => start.size,
            None => asked.fold(0, u32::saturating_add),
        },
        added_ranks: job.added_ranks,
        attempt: job.start.as_ref().map(|_| job.attempt),
        on_failure: job.recovery.on_failure,
        detached: job.detached,
        output_dir: job.output_dir.clone(),
        exit_code: None,
        cause: None,
        name: job.request.name.clone(),
        history: job.history.clone(),
        output_places: job.output_places.clone(),
        tasks: job.kind().is_task_list().then_some(job.tally),
        left_files: results::left_files(ledger, id),
        is_exec: job.kind() == JobKind::Exec,
        first_host: first_home.map(|(host, _)| ledger.hosts.name(*host).to_owned()),
    }
}
