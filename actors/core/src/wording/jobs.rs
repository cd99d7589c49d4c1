//! What users are told in the course of any job, from its submission to its end.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;

use rlaunch_wire::client::JobStatus;
use rlaunch_wire::inspection::Stacks;
use rlaunch_wire::job::{Signal, StartError};
use rlaunch_wire::policy::{OnFailure, Tries};
use rlaunch_wire::{JobId, Rank};

use super::failures::first_line;
use crate::cause::Awaited;
use crate::stacks;
use crate::text::{count, fold, listed};

pub const NOTHING_TO_RUN: &str = "the job does not say what to run";
pub const JOURNAL_RESTORED: &str = "the journal can be written again";
pub const DETACHED: &str = "its front end is gone, so its output goes to files from here on";
pub const SPAWN_TIMED_OUT: &str = "its ranks did not start in time";
/// Follows "is", in place of a stack.
pub const OUT_OF_REACH: &str = "out of reach";

/// How large one attempt of a job is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub ranks: u32,
    pub hosts: usize,
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", count(self.ranks, "rank"), count(self.hosts, "host"))
    }
}

pub fn too_many_jobs(limit: usize) -> String {
    format!("this DVM is at its limit of {limit} unfinished jobs; wait for some to end")
}

pub fn not_taken(journal_error: &str) -> String {
    format!("the job was not taken: {journal_error}")
}

pub fn forgotten(job: JobId) -> String {
    format!("job {job} ended too long ago to be remembered")
}

pub fn unknown(job: JobId) -> String {
    format!("this DVM has no job {job}; `rlaunch ctl jobs` lists them")
}

pub fn waiting(job: JobId, awaited: Awaited) -> String {
    let awaited = match awaited {
        Awaited::JobsAhead(jobs) => &format!("{} ahead of it", count(jobs, "job")),
        Awaited::EarlierRestart => "an earlier job to restart",
        Awaited::Slots => "free slots on hosts that are up",
        Awaited::AnySlot => "a free slot",
        Awaited::EarlierRun(job) => &format!("job {job} to end, which has run with the same log"),
    };
    format!("job {job} is waiting for {awaited}")
}

pub fn started(size: Size, attempt: u32) -> String {
    match attempt {
        0 => size.to_string(),
        _ => format!("{size}, as attempt {attempt}"),
    }
}

/// A paragraph for each host, such as `n1: ranks 0-3`.
pub fn map<'a>(hosts: impl Iterator<Item = (&'a str, BTreeSet<Rank>)>) -> String {
    let paragraphs = hosts.map(|(host, ranks)| format!("{host}: {}", listed("rank", &ranks)));
    Vec::from_iter(paragraphs).join("\n\n")
}

pub fn policy_changed(on_failure: OnFailure, max_restarts: Tries) -> String {
    format!("on_failure is {on_failure}, and max_restarts {max_restarts}")
}

pub fn signalled(signal: Signal) -> String {
    format!("`rlaunch ctl signal` sent it {signal}")
}

pub fn no_rank_to_signal(job: JobId) -> String {
    format!("job {job} has no rank that runs just now")
}

pub fn no_task_to_signal(job: JobId) -> String {
    format!("job {job} has no task that runs just now")
}

/// Each place is a host and a directory there.
pub fn output_moved(job: JobId, from: (&str, &OsStr), to: (&str, &OsStr)) -> String {
    let (old_host, old_directory) = from;
    let (host, directory) = to;
    format!(
        "the output of job {job} goes on in {host}:{}, since {host} cannot see its files\n\
         what came before is in {old_host}:{}",
        directory.display(),
        old_directory.display()
    )
}

pub fn drain_waits(job: JobId) -> String {
    format!("the drain waits for job {job}, which would now end if its ranks were stopped")
}

/// The error's hints are left out: they are about rlaunch's options, which a spawn does not take.
pub fn spawn_start_error(host: &str, error: &StartError) -> String {
    format!("{host}: {}", first_line(&error.message))
}

pub fn where_ranks_are(stacks: &Stacks) -> String {
    format!("where the ranks are: {}", stacks::render(stacks))
}

pub fn still_fetching<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    format!(
        "still fetching files from {}; Ctrl-C twice, or `rlaunch ctl kill --signal KILL`, \
         leaves them there",
        fold(hosts)
    )
}

/// For hosts that have not said that the job's ranks are gone.
pub fn end_unconfirmed<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    format!(
        "{}: did not confirm the job's end in time, so some output may be missing\n\
         ranks that still run there end when it hears of this, or when its lease runs out",
        fold(hosts)
    )
}

/// For hosts that have not said that they have cleaned up after the job.
pub fn cleanup_unconfirmed<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    format!(
        "{}: did not confirm the job's end in time, so it may still hold the job's files or \
         credentials\n\
         it gives them up when it hears of this, or when its lease runs out",
        fold(hosts)
    )
}

pub fn ended(status: &JobStatus) -> String {
    match &status.cause {
        Some(cause) => format!("{}: {}", status.state, cause.message),
        None => status.state.to_string(),
    }
}
