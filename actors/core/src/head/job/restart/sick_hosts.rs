//! Tells a host that keeps failing a job from a program that would fail anywhere.
//!
//! It is settled by experiment: the ranks leave the host, and either the failures end or they do not.

use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::{JobId, Position, Rank, exit};

use super::failure::{FailureKind, RankFailure};
use crate::head::context::Context;
use crate::head::ledger::{Change, Job, SuspicionStep};

#[derive(Debug, PartialEq)]
pub enum Diagnosis {
    /// These ranks should leave the host, if there is room elsewhere.
    SickHost(Position, Vec<Rank>),
    /// With the evidence.
    FaultyProgram(String),
}

/// Records a failure that leads to a restart. Returns what follows from it, if anything does.
pub fn weigh(cx: &mut Context, failure: &RankFailure) -> Option<Diagnosis> {
    let (id, host) = (failure.part.job(), failure.part.position);
    let (job, &rank) = (&cx.ledger.jobs[id], failure.ranks.first()?);
    let is_ranks_own =
        matches!(failure.kind, FailureKind::Exit | FailureKind::Hang | FailureKind::Abort);
    let is_added = job.added_world(failure.part.attempt).is_some();
    if !is_ranks_own || failure.is_echo || is_added || job.recovery.host_failures == 0 {
        return None;
    }
    let attempt = failure.attempt(job);
    if !job.suspicion.strikes.is_empty()
        && job.suspicion.last_failure + job.recovery.window <= cx.now
    {
        record(cx, id, SuspicionStep::Lapsed);
    }
    record(cx, id, SuspicionStep::Strike(host, attempt, cx.now));
    diagnose(&cx.ledger.jobs[id], host, rank)
}

fn diagnose(job: &Job, host: Position, rank: Rank) -> Option<Diagnosis> {
    let (suspicion, homes) = (&job.suspicion, &job.start.as_ref()?.homes);
    let struck = suspicion.strikes.len();
    if suspicion.is_program_at_fault {
        None
    } else if suspicion.moved.contains(&rank) && !suspicion.sick.contains(&host) {
        Some(Diagnosis::FaultyProgram(format!("the failure has followed rank {rank}")))
    } else if struck > 1 && struck * 2 > homes.len() {
        Some(Diagnosis::FaultyProgram("the job fails on other hosts too".into()))
    } else if suspicion.strikes[&host].0 < job.recovery.host_failures {
        None
    } else if job.policy() == OnFailure::RestartJob {
        let (_, share) = homes.iter().find(|(home, _)| *home == host)?;
        Some(Diagnosis::SickHost(host, share.ranks().map(|(rank, _)| rank).collect()))
    } else {
        Some(Diagnosis::SickHost(host, vec![rank]))
    }
}

/// For a job that has ended: the hosts that it has cordoned on evidence which its end undoes.
pub fn wrongly_cordoned(job: &Job) -> Vec<Position> {
    let (suspicion, Some(verdict)) = (&job.suspicion, &job.verdict) else { return Vec::new() };
    let has_failed = verdict.began.is_some();
    let was_none_fit = verdict.exit_code == exit::FAILED && suspicion.unfit.len() > 1;
    let sick = suspicion.sick.iter().filter(|_| has_failed);
    sick.chain(suspicion.unfit.iter().filter(|_| was_none_fit)).copied().collect()
}

pub fn record(cx: &mut Context, id: JobId, step: SuspicionStep) {
    cx.ledger.change_job(id, Change::Suspicion(step));
}
