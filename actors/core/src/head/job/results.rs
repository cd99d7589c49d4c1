//! How a job's fetch stands, and what users are told of the files that it has not brought back.

use rlaunch_wire::JobId;
use rlaunch_wire::client::Reply;
use rlaunch_wire::results::LeftFiles;

use crate::Time;
use crate::head::ledger::{Job, Ledger};
use crate::text::fold_messages;

#[derive(Debug, Default)]
pub(super) struct FetchProgress {
    /// When the last piece came, or word that a host's files are stored.
    pub last: Option<Time>,
    /// The user knows that the job's end waits for it.
    pub is_announced: bool,
}

pub(super) fn left_files(ledger: &Ledger, id: JobId) -> Vec<LeftFiles> {
    let mut left = Vec::new();
    for ((host, directory), files) in ledger.jobs[id].results.places() {
        left.push(LeftFiles {
            host: ledger.hosts.name(host).to_owned(),
            directory: directory.clone(),
            files: files.cloned(),
        });
    }
    left
}

/// For a job that has ended: why something that `--fetch` asked for has not come, if so.
pub(super) fn fetch_failure(ledger: &Ledger, id: JobId) -> Option<String> {
    let job = &ledger.jobs[id];
    let mut reasons = Vec::new();
    for (&host, problems) in job.results.missing() {
        let host = ledger.hosts.name(host);
        if problems.is_empty() {
            reasons.push((host, "its files were not all fetched".to_owned()));
        }
        reasons.extend(problems.iter().map(|problem| (host, format!("cannot fetch {problem}"))));
    }
    // A part that the job has given up waiting for.
    for part in job.parts.keys().filter(|&&part| job.results.awaits_fetch(part)) {
        reasons.push((ledger.hosts.name(part.position), "its files were not all fetched".into()));
    }
    if reasons.is_empty() {
        return unmatched_patterns(job);
    }
    let messages = fold_messages(reasons.iter().map(|(host, reason)| (*host, &**reason)));
    Some(messages.join("\n\n"))
}

/// For a job that has ended. A task list logs its tasks only when it hears this.
pub(super) fn fetch_receipt(ledger: &Ledger, id: JobId) -> Option<Reply> {
    let job = &ledger.jobs[id];
    if !job.request.launch.needs.fetches() || unmatched_patterns(job).is_some() {
        return None;
    }
    let missing_hosts =
        job.results.unfetched_hosts().map(|host| ledger.hosts.name(host).to_owned());
    Some(Reply::FilesFetched { missing_hosts: missing_hosts.collect() })
}

fn unmatched_patterns(job: &Job) -> Option<String> {
    // The tasks that a resumed list has skipped may be those that make the files.
    if job.kind().is_task_list() && (job.tally.skipped > 0 || job.tally.succeeded == 0) {
        return None;
    }
    let mut unmatched = Vec::new();
    for (pattern, index) in job.request.launch.needs.fetch.iter().zip(0..) {
        if !job.results.has_matched(index) {
            unmatched.push(format!("--fetch {pattern}"));
        }
    }
    if unmatched.is_empty() {
        return None;
    }
    Some(format!(
        "no host has a file for {}\na pattern is relative to the directory where the program starts",
        unmatched.join(", or for ")
    ))
}
