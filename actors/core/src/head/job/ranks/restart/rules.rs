//! What follows a failure, by the job's policy and within its budget. A new rule goes here.
//!
//! These functions only read the ledger. [`rule_on`] asks three questions: can a restart mend this
//! ([`track_for`]), what does it cost ([`is_free`]), and what happens if there is none.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::job::{Signal, Stdin, Stop};
use rlaunch_wire::policy::{OnFailure, Tries};
use rlaunch_wire::{AttemptId, JobId, Position, Rank};

use super::budget;
use crate::Time;
use crate::cause::{Fault, Grounds, Obstacle, Reason};
use crate::head::job::incident::Incident;
use crate::head::ledger::{Job, Ledger, Phase, Precursor, Retry, Survivor, Track};
use crate::wording::restarts::Cost;

/// How long after a rank's failure its host may go down in the same event. The longest notice that
/// a cloud gives of a preemption is two minutes.
const PREEMPTION_TIME: Duration = Duration::from_secs(150);

#[derive(Debug, PartialEq)]
pub enum Response {
    /// Once all its ranks have been stopped.
    RestartJob(Retry),
    RestartRanks(Retry),
    /// Without the ranks that failed.
    GoOn,
    EndJob,
    /// There would be a restart, but `--timeout` has passed.
    TimeOut,
}

#[derive(Debug)]
pub struct Ruling {
    pub response: Response,
    /// How to stop the other ranks, if the response calls for that.
    pub stop: Stop,
    /// There would have been a restart if the budget had allowed one.
    pub is_budget_spent: bool,
}

/// For a job whose ranks are not being stopped anyway.
pub fn rule_on(job: &Job, now: Time, incident: &Incident) -> Ruling {
    let track = track_for(job, incident);
    let retry = track.and_then(|track| plan_retry(job, now, incident, track));
    let is_budget_spent = track.is_some() && retry.is_none();

    let response = match retry {
        Some(_) if matches!(job.phase, Phase::Overtime { .. }) => Response::TimeOut,
        Some(retry) if job.restarts_as_one() => Response::RestartJob(retry),
        Some(retry) => Response::RestartRanks(retry),
        None if job.fails_as_one() || concerns_all(job, incident) => Response::EndJob,
        None => Response::GoOn,
    };
    let stop = match *incident.fault() {
        Fault::Drain { stop, .. } => stop,
        Fault::Abort { .. } => job.stop_with(Signal::KILL),
        _ => job.stop_with(Signal::TERM),
    };
    Ruling { response, stop, is_budget_spent }
}

/// The earlier restarts of whatever would start again. `None` if this failure leads to no restart.
fn track_for<'a>(job: &'a Job, incident: &Incident) -> Option<&'a Track> {
    let fault = incident.fault();
    // Another try would end the same way, or the program has asked to end.
    if matches!(fault, Fault::Unstartable(_)) || fault.exit_code() == 0 {
        return None;
    }
    if job.restarts_as_one() {
        return Some(&job.restarts.track);
    }
    let can_restart_alone =
        restarts_ranks_of(job, incident.part.attempt) && !concerns_all(job, incident);
    can_restart_alone.then(|| &job.parts[&incident.part].track)
}

/// Whether the other ranks cannot go on, whatever the policy.
fn concerns_all(job: &Job, incident: &Incident) -> bool {
    match incident.fault() {
        Fault::Stuck(_) | Fault::Abort { .. } => true,
        // Somebody waits for an added world to start.
        Fault::Unstartable(_) | Fault::UnfitHost { .. } => {
            job.added_world(incident.part.attempt).is_some()
        }
        _ => false,
    }
}

/// `None` if the budget is spent.
fn plan_retry(job: &Job, now: Time, incident: &Incident, track: &Track) -> Option<Retry> {
    let grounds = Grounds::Failure(incident.failure.clone().into());
    if is_free(job, incident.fault()) || was_foretold(incident, track, now) {
        // The precursor stays, since one event may take several hosts, one after another.
        return Some(Retry { due: now, grounds, charge: None, precursor: track.precursor });
    }

    let charge = budget::charge(now, &job.recovery, &track.charges)?;
    let precursor = match incident.fault() {
        Fault::HostLost { .. } => None,
        _ if incident.is_termination() => Some(Precursor { at: now, host: None }),
        _ => Some(Precursor { at: now, host: Some(incident.part.position) }),
    };
    let due = now + budget::delay(&job.recovery, charge);
    Some(Retry { due, grounds, charge: Some(charge), precursor })
}

/// Whether the job is not at fault, so that a restart is at once and costs nothing.
fn is_free(job: &Job, fault: &Fault) -> bool {
    match fault {
        Fault::Drain { .. } | Fault::UnfitHost { .. } => true,
        Fault::HostLost { .. } => job.kind().is_host_loss_free(),
        _ => false,
    }
}

/// A host that is shut down signals its ranks first, and dies later. That is one event.
fn was_foretold(incident: &Incident, track: &Track, now: Time) -> bool {
    let Fault::HostLost { loss, .. } = incident.fault() else { return false };
    let Some(precursor) = track.precursor else { return false };
    // A rank may answer SIGTERM with any exit code, so its host's end is the only evidence then.
    let is_linked =
        precursor.host.is_none_or(|host| host == incident.part.position && !loss.is_crash());
    is_linked && now < precursor.at + PREEMPTION_TIME + incident.age
}

/// What users should hear of the cost of this restart.
pub(super) fn cost_to_tell(job: &Job, incident: &Incident, retry: &Retry) -> Option<Cost> {
    match (retry.charge, job.recovery.max_restarts) {
        (Some(charge), Tries::Limited(budget)) => {
            Some(Cost::Charged { number: charge.earlier + 1, budget })
        }
        (None, _) if !is_free(job, incident.fault()) => Some(Cost::SameEventAsLast),
        _ => None,
    }
}

/// Whether to let the other ranks run on for a moment, since one of them may be about to show the cause.
pub fn may_await_cause(job: &Job, incident: &Incident) -> bool {
    incident.is_echo && job.fails_as_one() && job.has_work_left()
}

/// A restart of all ranks, at once and at no cost.
pub(super) fn free_restart(job: &Job, now: Time, grounds: Grounds) -> Retry {
    Retry { due: now, grounds, charge: None, precursor: job.restarts.track.precursor }
}

/// Whether the job's policy restarts ranks at all.
pub fn restarts(job: &Job) -> bool {
    job.restarts_as_one() || job.restarts_ranks_alone()
}

/// Whether the failure of one of this attempt's ranks can lead to a restart. Nothing can start an
/// added world's rank again alone.
pub fn restarts_ranks_of(job: &Job, attempt: AttemptId) -> bool {
    job.restarts_as_one() || (job.restarts_ranks_alone() && job.added_world(attempt).is_none())
}

/// Whether the job could run elsewhere if a host lacks what it needs.
pub fn may_leave_unfit_host(job: &Job) -> bool {
    let layout = &job.request.layout;
    let is_movable = restarts(job) || layout.spares > 0 || layout.host_count.is_some();
    is_movable && !job.phase.is_ending()
}

/// A job whose host is unfit before any of its ranks has run starts over, whatever its policy.
pub fn false_start(job: &Job, now: Time, incident: &Incident) -> Option<Retry> {
    let is_of_last_start = job.start.as_ref()?.attempt == incident.part.attempt;
    let has_rerun = job.is_restarting() || job.attempt != incident.attempt(job);
    let is_untouched = job.phase == Phase::Running { verdict: None };
    if !is_of_last_start || has_rerun || !is_untouched {
        return None;
    }
    Some(free_restart(job, now, Grounds::FalseStart(incident.failure.clone().into())))
}

/// Under ULFM only the survivors decide the result, so long as there are any. If that covers this
/// failure, returns how many of the job's own ranks it cost.
pub fn tolerated_loss(job: &Job, incident: &Incident) -> Option<u32> {
    let was_killed = match incident.fault() {
        // A shell turns its child's death by a signal into an exit code above 128.
        fault @ Fault::Exit(_) => fault.exit_code() > 128,
        Fault::Unstartable(_) => false,
        _ => true,
    };
    let is_added = job.added_world(incident.part.attempt).is_some();
    let own = if is_added { 0 } else { incident.ranks.len() as u32 };
    let has_survivors = job.worlds.lost_ranks + own < job.start.as_ref()?.size;
    (job.request.launch.pmix.ulfm && was_killed && has_survivors).then_some(own)
}

/// Why a restart that is due would run beside the last attempt, or with less than that had.
pub(super) fn obstacle(ledger: &Ledger, job: &Job) -> Option<Reason> {
    let blocked = |retry: &Retry, obstacle| {
        Some(Reason::CannotRestart { grounds: retry.grounds.clone(), obstacle })
    };
    if let Some(Survivor { host, rank }) = job.restarts.survivor
        && let Some(retry) = retry_of(job, rank)
    {
        let host = ledger.hosts.name(host).to_owned();
        return blocked(retry, Obstacle::Survivor { rank, host });
    }
    if !job.lacks_input_for_restart() {
        return None;
    }
    let reader = match job.request.launch.stdin {
        Stdin::None => return None,
        Stdin::Rank(rank) => rank,
        Stdin::All => job.restarts.reruns.keys().next().copied().unwrap_or(0),
    };
    blocked(retry_of(job, reader)?, Obstacle::InputIsGone)
}

/// The restart that the rank waits for, be it its own or the whole job's.
pub(super) fn retry_of(job: &Job, rank: Rank) -> Option<&Retry> {
    job.phase.retry().or_else(|| Some(&job.restarts.reruns.get(&rank)?.retry))
}

/// Whether a restart on these grounds waits for a host to come. One that leaves an unfit host moves
/// at once, or not at all.
pub(super) fn waits_for_hosts(grounds: &Grounds) -> bool {
    !grounds.failure().is_some_and(|failure| matches!(failure.fault, Fault::UnfitHost { .. }))
}

/// The jobs that would end if their ranks on these hosts were stopped.
pub fn doomed_by_eviction(ledger: &Ledger, hosts: &[Position]) -> Vec<JobId> {
    let hosts = BTreeSet::from_iter(hosts.iter().copied());
    let parts = hosts.iter().flat_map(|&host| ledger.jobs.parts_on(host));
    let busy = parts.filter(|&id| ledger.jobs.part(id).is_some_and(|part| part.is_busy()));
    let affected = BTreeSet::from_iter(busy.map(|part| part.job()));
    affected.into_iter().filter(|&id| would_end_without(&ledger.jobs[id], &hosts)).collect()
}

fn would_end_without(job: &Job, hosts: &BTreeSet<Position>) -> bool {
    if job.is_stopping() {
        return false;
    }
    match job.policy() {
        Some(OnFailure::Abort) => true,
        Some(OnFailure::Continue) => {
            let mut busy = job.parts.iter().filter(|(_, part)| part.is_busy());
            busy.all(|(id, _)| hosts.contains(&id.position))
        }
        Some(OnFailure::RestartRank | OnFailure::RestartJob) | None => false,
    }
}
