//! Tells whose each process is that the daemon has inherited.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Pid, getsid};
use rlaunch_os::children::HOLDER_NAME;
use rlaunch_os::process::{self, Process};
use rlaunch_wire::{AttemptId, Rank};

use super::job::{FileId, JobProcesses, Jobs};
use crate::daemon::environment::{NAMESPACE, RANK};

/// Whose an orphan is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Rank(AttemptId, Rank),
    /// The job's, and no rank's: its PMIx server or a child of that, or what a list's executor has left.
    Job(AttemptId),
    /// What a health check or another helper of the daemon's has left.
    Helper,
    /// A process that holds what an earlier `ctl exec` has left.
    Holder,
    /// The orphan shows no mark of a rank, at least for now: in mid-exec a process has no variables.
    Unknown,
}

/// Remembers the ranks that it has found, since a process may drop its marks later.
#[derive(Default)]
pub(super) struct Orphans {
    ranks: BTreeMap<Pid, (AttemptId, Rank)>,
}

impl Orphans {
    pub fn origin_of(&mut self, pid: Pid, jobs: &Jobs) -> Origin {
        if let Some(&(id, rank)) = self.ranks.get(&pid)
            && jobs.contains_key(&id)
        {
            return Origin::Rank(id, rank);
        }
        let origin = Process::read(pid).map_or(Origin::Unknown, |orphan| trace(&orphan, jobs));
        if let Origin::Rank(id, rank) = origin {
            self.ranks.insert(pid, (id, rank));
        }
        origin
    }

    pub fn note_reaped(&mut self, pid: Pid) {
        self.ranks.remove(&pid);
    }
}

/// Tries the surest marks first.
fn trace(orphan: &Process, jobs: &Jobs) -> Origin {
    if let Some(origin) = find_rank(jobs, |job| job.rank_of_session(orphan.session)) {
        return origin;
    }
    if orphan.name == HOLDER_NAME {
        return Origin::Holder;
    }
    // Only servers and helpers stay in the daemon's own session.
    if getsid(None) == Ok(orphan.session) {
        return match job_by_variable(orphan, jobs) {
            Some(job) => Origin::Job(job.spec.id),
            None => Origin::Helper,
        };
    }
    by_variables(orphan, jobs)
        .or_else(|| by_output(orphan, jobs))
        .or_else(|| by_elimination(orphan, jobs))
        .unwrap_or(Origin::Unknown)
}

fn find_rank(jobs: &Jobs, rank_in: impl Fn(&JobProcesses) -> Option<Rank>) -> Option<Origin> {
    jobs.iter().find_map(|(&id, job)| Some(Origin::Rank(id, rank_in(job)?)))
}

fn job_by_variable<'a>(orphan: &Process, jobs: &'a Jobs) -> Option<&'a JobProcesses> {
    let namespace = process::variable(orphan.pid, NAMESPACE)?;
    jobs.values().find(|job| job.spec.namespace() == namespace)
}

fn by_variables(orphan: &Process, jobs: &Jobs) -> Option<Origin> {
    let job = job_by_variable(orphan, jobs)?;
    if job.spec.launch.kind.has_executors() {
        return Some(Origin::Job(job.spec.id));
    }
    let in_world = process::variable(orphan.pid, RANK)?.parse().ok()?;
    let rank = job.spec.first_rank.checked_add(in_world)?;
    job.has_started(rank).then_some(Origin::Rank(job.spec.id, rank))
}

fn by_output(orphan: &Process, jobs: &Jobs) -> Option<Origin> {
    for fd in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        let Ok(file) = fs::metadata(format!("/proc/{}/fd/{fd}", orphan.pid)) else { continue };
        let file = FileId { device: file.dev(), inode: file.ino() };
        if let Some(origin) = find_rank(jobs, |job| job.rank_of_output(file)) {
            return Some(origin);
        }
    }
    None
}

/// Succeeds once only one job is left that may have started the orphan, and all its ranks have exited.
fn by_elimination(orphan: &Process, jobs: &Jobs) -> Option<Origin> {
    let suspects: Vec<_> = jobs.values().filter(|job| job.may_have_started(orphan)).collect();
    let unfinished: Vec<_> = suspects.iter().filter(|job| !job.is_over()).collect();
    let job = match unfinished[..] {
        [] => suspects.last()?,
        [job] if !job.has_ranks_to_end() => job,
        _ => return None,
    };
    let rank = job.lingering.first_awaited().or(job.last_exited)?;
    Some(Origin::Rank(job.spec.id, rank))
}
