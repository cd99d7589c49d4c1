//! All about restarts: `rules` says whether a failure leads to one, `budget` whether it is still
//! allowed, `places` where it runs, and `schedule` when. `sick_hosts` says which hosts to leave, and
//! `elastic` how many to take. This file orders restarts, and launches them when they are due.

mod budget;
pub mod elastic;
mod places;
pub mod rules;
mod schedule;
mod sick_hosts;
#[cfg(test)]
mod tests;

use rlaunch_wire::Rank;
use rlaunch_wire::client::EventKind;
use rlaunch_wire::job::{Signal, Stop};

use self::schedule::{Pending, Progress, Restarted, Schedule};
use self::sick_hosts::Suspects;
use super::launch;
use crate::cause::{Clearance, Grounds};
use crate::head::context::Context;
use crate::head::job::common::Common;
use crate::head::job::incident::Incident;
use crate::head::job::stop;
use crate::head::job::work::RoomWait;
use crate::head::ledger::{Change, Culprit, Growths, RestartChange, Retry, Transition};
use crate::head::scheduler::Usage;
use crate::head::timer::JobTimer;
use crate::wording;
use crate::wording::jobs::Size;
use crate::wording::restarts::Scope;

/// Sees one job's restarts through.
#[derive(Debug, Default)]
pub(super) struct Restarter {
    schedule: Schedule,
    suspects: Suspects,
}

impl Restarter {
    pub fn restart_job(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        incident: &Incident,
        retry: Retry,
        stop: Stop,
    ) {
        announce(common, cx, incident, &retry, Scope::Job);
        self.suspects.weigh(common, cx, incident);
        order(common, cx, retry, stop);
    }

    /// The caller must see that nothing is left of the incident's ranks.
    pub fn restart_ranks(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        incident: &Incident,
        retry: &Retry,
    ) {
        announce(common, cx, incident, retry, Scope::Ranks(&incident.ranks));
        self.suspects.weigh(common, cx, incident);
        for &rank in &incident.ranks {
            let culprit = Culprit { part: incident.part, rank };
            common.record(cx, Change::RerunOrdered { culprit, retry: retry.clone() });
        }
        common.due.restart = true;
    }

    /// These ranks may have become able to start again.
    pub fn reconsider(
        &mut self,
        common: &mut Common,
        cx: &Context,
        ranks: impl IntoIterator<Item = Rank>,
    ) {
        let reruns = &common.job(cx).restarts.reruns;
        self.schedule.consider(ranks.into_iter().filter(|rank| reruns.contains_key(rank)));
        common.due.restart = true;
    }

    /// Starts whatever can start again. Returns what the rest waits for, if that is room.
    pub fn advance(
        &mut self,
        common: &mut Common,
        cx: &mut Context,
        usage: &Usage,
    ) -> Option<RoomWait> {
        // The cluster must act on a cordon before ranks are placed.
        if self.suspects.cordon_next(common, cx, usage) {
            common.due.restart = true;
            return None;
        }
        let Progress { restarted, pending } = self.schedule.advance(cx, usage, common.id);
        match restarted {
            Restarted::Job { size_before } => {
                announce_new_size(common, cx, size_before);
                launch::launch_job(common, cx);
            }
            Restarted::Ranks(parts) => {
                for part in parts {
                    common.parts.launch(cx, &[part]);
                }
            }
        }

        let pending = pending?;
        // A host that is suspect is better than none.
        if !common.job(cx).restarts.suspicion.sick.is_empty() {
            self.suspects.release(common, cx, Clearance::NoRoomElsewhere);
            common.due.restart = true;
            return None;
        }
        match pending {
            Pending::Hopeless(reason) => {
                stop::give_up(common, cx, reason);
                None
            }
            Pending::Waiting { wait, message } => {
                if common.audience.begin_wait() {
                    common.audience.announce(cx, EventKind::RestartWaiting, None, message);
                }
                Some(wait)
            }
        }
    }
}

/// Stops all the job's ranks, to start them again.
pub(super) fn order(common: &mut Common, cx: &mut Context, retry: Retry, stop: Stop) {
    common.advance(cx, Transition::RestartOrdered(retry));
    stop::stop_parts(common, cx, stop);
}

/// Restarts an elastic job, if that gives it more hosts and does no harm.
pub(super) fn grow(common: &mut Common, cx: &mut Context, usage: &Usage) {
    let job = common.job(cx);
    if job.start.is_none() || job.is_stopping() {
        return;
    }
    let hosts = places::hosts_at_hand(cx, usage, common.id);
    if hosts <= job.homes().len() {
        return;
    }
    if !elastic::can_be_interrupted(cx, job) {
        let delay = job.recovery.grow_delay.max(cx.settings.policy.tick());
        cx.timers.set(common.timer(JobTimer::Growth), cx.now + delay);
        return;
    }

    let retry = rules::free_restart(job, cx.now, Grounds::Growth { hosts });
    let message = wording::restarts::growing(&retry.grounds, job.attempt + 1);
    let stop = job.stop_with(Signal::TERM);
    let growths = Growths { in_a_row: elastic::recent_growths(job, cx.now) + 1, last: cx.now };
    common.record(cx, Change::Restarts(RestartChange::Grew(growths)));
    common.audience.announce(cx, EventKind::Restart, None, message);
    order(common, cx, retry, stop);
}

/// For a restart that is about to be recorded.
fn announce(
    common: &mut Common,
    cx: &mut Context,
    incident: &Incident,
    retry: &Retry,
    scope: Scope,
) {
    let job = common.job(cx);
    let failure = &incident.failure;
    let last_attempt = match scope {
        Scope::Job => job.attempt,
        Scope::Ranks(_) => incident.attempt(job),
    };
    let delay = retry.due - cx.now;
    let cost = rules::cost_to_tell(job, incident, retry);
    let message = wording::restarts::restarting(failure, scope, last_attempt + 1, delay, cost);

    let host = failure.host_at_fault().map(|_| incident.part.position);
    common.audience.announce(cx, EventKind::Restart, host, message);
    common.audience.end_wait();
}

/// For a job that has just restarted.
fn announce_new_size(common: &Common, cx: &mut Context, before: Size) {
    let job = common.job(cx);
    let Some(size) = job.start.as_ref().map(launch::size_of) else { return };
    if job.request.layout.is_elastic() && size != before {
        let message = wording::restarts::resized(before, size);
        common.audience.announce(cx, EventKind::JobResized, None, message);
    }
}
