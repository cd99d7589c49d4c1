//! What follows a failure, by the job's policy and within its budget. These only read the ledger.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rlaunch_wire::client::Cause;
use rlaunch_wire::job::{JobKind, Signal, Stdin, Stop};
use rlaunch_wire::policy::{OnFailure, Tries};
use rlaunch_wire::{AttemptId, JobId, Position};

use super::budget::charge;
use super::failure::{FailureKind, RankFailure};
use crate::Time;
use crate::head::ledger::{Culprit, Grounds, Job, Ledger, Omen, Retry};
use crate::text::{count, span};

pub const INPUT_IS_GONE: &str = "its standard input went with its front end";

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
}

#[derive(Debug)]
pub struct Ruling {
    pub response: Response,
    /// How to stop the other ranks, if the response calls for that.
    pub stop: Stop,
    /// There would have been a restart if the budget had allowed one.
    pub is_budget_spent: bool,
}

/// `None` if the job's ranks are being stopped anyway.
pub fn rule_on(ledger: &Ledger, now: Time, failure: &RankFailure) -> Option<Ruling> {
    let job = &ledger.jobs[failure.part.job()];
    let start = job.start.as_ref().filter(|_| !job.is_stopping())?;
    let (policy, grace, kind) = (job.policy(), job.request.launch.kill_grace, failure.kind);
    // Nothing can start an added world's rank again alone, and somebody waits for it to start.
    let is_added = job.added_world(failure.part.attempt).is_some();
    let concerns_all = matches!(kind, FailureKind::Collective | FailureKind::Abort)
        || (is_added && matches!(kind, FailureKind::Unstartable | FailureKind::UnfitHost));
    let budget = match policy {
        _ if kind == FailureKind::Unstartable || failure.exit_code == 0 => None,
        OnFailure::RestartJob => Some((&start.charges, start.omen)),
        OnFailure::RestartRank if !concerns_all && !is_added => {
            Some((&job.parts[&failure.part].charges, job.parts[&failure.part].omen))
        }
        _ => None,
    };
    let retry = budget.and_then(|(earlier, omen)| {
        let is_lost_task =
            job.kind() == JobKind::Task && matches!(kind, FailureKind::HostLost { .. });
        let is_free = kind.is_free()
            || is_lost_task
            || omen.is_some_and(|omen| was_foretold(failure, omen, now));
        let ((due, earlier_charges), charges) = match is_free {
            true => ((now, earlier.len()), VecDeque::new()),
            false => (charge(now, &job.recovery, earlier)?, [now].into()),
        };
        let grounds =
            if kind == FailureKind::UnfitHost { Grounds::UnfitHost } else { Grounds::Failure };
        let host = (!failure.is_termination()).then_some(failure.part.position);
        let omen = match kind {
            // One event may take several hosts, one after another.
            _ if is_free => omen,
            FailureKind::HostLost { .. } => None,
            _ => Some(Omen { at: now, host }),
        };
        Some(Retry { due, charges, earlier_charges, cause: failure.cause(ledger), grounds, omen })
    });
    let is_budget_spent = budget.is_some() && retry.is_none();
    let response = match (policy, retry) {
        (OnFailure::RestartJob, Some(retry)) => Response::RestartJob(retry),
        (_, Some(retry)) => Response::RestartRanks(retry),
        (OnFailure::Continue | OnFailure::RestartRank, None) if !concerns_all => Response::GoOn,
        (_, None) => Response::EndJob,
    };
    let stop = match kind {
        FailureKind::Drain(stop) => stop,
        FailureKind::Abort => Stop { signal: Signal::KILL, grace },
        _ => Stop { signal: Signal::TERM, grace },
    };
    Some(Ruling { response, stop, is_budget_spent })
}

/// A host that is shut down signals its ranks first, and dies later. That is one event.
fn was_foretold(failure: &RankFailure, omen: Omen, now: Time) -> bool {
    let FailureKind::HostLost { is_crash } = failure.kind else { return false };
    // A rank may answer SIGTERM with any exit code, so its host's end is the only evidence then.
    let is_linked = omen.host.is_none_or(|host| host == failure.part.position && !is_crash);
    is_linked && now < omen.at + PREEMPTION_TIME + failure.age
}

/// Whether to let the other ranks run on for a moment, since one of them may be about to show the cause.
pub fn may_await_cause(job: &Job, failure: &RankFailure) -> bool {
    failure.is_echo && job.fails_as_one() && job.has_work_left() && !job.is_stopping()
}

/// A restart of all ranks, at once and at no cost.
pub fn free_restart(job: &Job, now: Time, cause: Cause, grounds: Grounds) -> Retry {
    let earlier_charges = job.start.as_ref().map_or(0, |start| start.charges.len());
    let omen = job.start.as_ref().and_then(|start| start.omen);
    Retry { due: now, charges: VecDeque::new(), earlier_charges, cause, grounds, omen }
}

/// Whether the job's policy restarts ranks at all.
pub fn restarts(job: &Job) -> bool {
    matches!(job.policy(), OnFailure::RestartJob | OnFailure::RestartRank)
}

/// Whether the failure of one of this attempt's ranks can lead to a restart.
pub fn restarts_ranks_of(job: &Job, attempt: AttemptId) -> bool {
    job.policy() == OnFailure::RestartJob || (restarts(job) && job.added_world(attempt).is_none())
}

/// A job whose host is unfit before any of its ranks has run starts over, whatever its policy.
pub fn false_start(ledger: &Ledger, now: Time, failure: &RankFailure) -> Option<Retry> {
    let (part, job) = (failure.part, &ledger.jobs[failure.part.job()]);
    job.start.as_ref().filter(|start| start.attempt == part.attempt)?;
    let has_rerun = !job.reruns.is_empty() || job.attempt != job.parts[&part].attempt;
    (!has_rerun && job.verdict.is_none() && !job.is_stopping())
        .then(|| free_restart(job, now, failure.cause(ledger), Grounds::FalseStart))
}

/// Under ULFM only the survivors decide the result, so long as there are any. If that excuses this
/// failure, returns how many of the job's own ranks it cost.
pub fn casualties(job: &Job, failure: &RankFailure) -> Option<u32> {
    let was_killed = match failure.kind {
        // A shell turns its child's death by a signal into an exit code above 128.
        FailureKind::Exit => failure.exit_code > 128,
        kind => kind != FailureKind::Unstartable,
    };
    let is_added = job.added_world(failure.part.attempt).is_some();
    let own = if is_added { 0 } else { failure.ranks.len() as u32 };
    let has_survivors = job.start.as_ref().is_some_and(|start| job.casualties + own < start.size);
    (job.request.launch.pmix.ulfm && was_killed && has_survivors).then_some(own)
}

/// Why a restart that is due would run beside the last attempt, or with less than that had.
pub(super) fn obstacle(ledger: &Ledger, job: &Job) -> Option<Cause> {
    let retry_of = |rank| job.restart.as_ref().or(job.reruns.get(&rank).map(|rerun| &rerun.retry));
    let lacks_input = job.detached && job.has_had_input;
    let reader = match job.request.launch.stdin {
        Stdin::Rank(rank) if lacks_input => retry_of(rank),
        Stdin::All if lacks_input => retry_of(job.reruns.keys().next().map_or(0, |&rank| rank)),
        _ => None,
    };
    let survivor = job.survivor.and_then(|Culprit { part, rank }| {
        let host = ledger.hosts.name(part.position);
        Some((retry_of(rank)?, format!("a process of rank {rank} on {host} cannot be killed")))
    });
    let (Retry { cause, .. }, why) = survivor.or(reader.zip(Some(INPUT_IS_GONE.into())))?;
    let message = format!("{}\nthe job cannot restart, since {why}", cause.message);
    Some(Cause { message, ..cause.clone() })
}

/// The jobs that would end if their ranks on these hosts were stopped.
pub fn doomed_by_eviction(ledger: &Ledger, hosts: &[Position]) -> Vec<JobId> {
    let hosts = BTreeSet::from_iter(hosts.iter().copied());
    let there = hosts.iter().flat_map(|&host| ledger.jobs.parts_on(host));
    let hit = there.filter(|&id| ledger.jobs.part(id).is_some_and(|part| part.is_busy()));
    let doomed = BTreeSet::from_iter(hit.map(|part| part.job())).into_iter().filter(|&id| {
        let job = &ledger.jobs[id];
        let is_spared =
            || job.parts.iter().any(|(id, part)| part.is_busy() && !hosts.contains(&id.position));
        let would_end = match job.policy() {
            OnFailure::Abort => true,
            OnFailure::Continue => !is_spared(),
            OnFailure::RestartRank | OnFailure::RestartJob => false,
        };
        would_end && !job.is_stopping()
    });
    doomed.collect()
}

/// What users are told of a restart that is about to be recorded. `is_whole` if it is of all ranks.
pub fn describe_restart(
    job: &Job,
    now: Time,
    failure: &RankFailure,
    retry: &Retry,
    is_whole: bool,
) -> String {
    let (whom, last) = match failure.ranks[..] {
        _ if is_whole => ("the job".into(), job.attempt),
        [rank] => (format!("rank {rank}"), job.parts[&failure.part].attempt),
        _ => (count(failure.ranks.len(), "rank"), job.parts[&failure.part].attempt),
    };
    let mut message = format!("{}; restarting {whom} as attempt {}", failure.headline(), last + 1);
    if retry.due - now >= Duration::from_secs(1) {
        message += &format!(" in {}", span(retry.due - now));
    }
    if let Tries::Limited(budget) = job.recovery.max_restarts
        && !retry.charges.is_empty()
    {
        message += &format!(" (restart {} of {budget})", retry.earlier_charges + 1);
    } else if retry.charges.is_empty() && !failure.kind.is_free() && job.kind() != JobKind::Task {
        message += " (not counted, since the last restart was for the same event)";
    }
    message
}
