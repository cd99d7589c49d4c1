//! Puts what goes wrong to the restart rules, and carries out what they say.

use std::time::Duration;

use rlaunch_wire::client::{EventKind, Eviction};
use rlaunch_wire::job::{JobKind, Signal, StartError, Stop};
use rlaunch_wire::pmix::WorldRank;
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::Order;
use rlaunch_wire::{PartId, Position, Rank};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::restart::rules::{self, Response, Ruling};
use crate::head::job::restart::{FailureKind, RankFailure, sick_hosts};
use crate::head::ledger::{Change, Culprit, Fate, Retry, SuspicionStep};
use crate::text::count;

impl Supervisor {
    pub(super) fn blame(
        &mut self,
        cx: &mut Context,
        culprit: Culprit,
        kind: FailureKind,
        exit_code: u8,
        how: &str,
    ) {
        self.handle_failure(cx, RankFailure::of_rank(&cx.ledger, culprit, kind, exit_code, how));
    }

    pub(super) fn handle_start_failure(
        &mut self,
        cx: &mut Context,
        culprit: Culprit,
        error: StartError,
    ) {
        if self.fail_spawn_at_start(cx, culprit.part, &error) {
            return;
        }
        let (Culprit { part, rank }, StartError { exit_code, message, is_transient }) =
            (culprit, error);
        let job = &cx.ledger.jobs[self.id];
        match &job.verdict {
            _ if is_transient && rules::restarts_ranks_of(job, part.attempt) => {
                self.blame(
                    cx,
                    culprit,
                    FailureKind::Exit,
                    exit_code,
                    &format!("did not start: {message}"),
                );
            }
            // `ctl exec` folds the failures itself, whichever came first.
            Some(first) if first.cause.message == message && job.kind() != JobKind::Exec => {
                if first.unstartable.last() != Some(&part.position) {
                    cx.ledger.change_job(self.id, Change::AlsoUnstartable(part.position));
                }
            }
            _ => {
                let kind = FailureKind::Unstartable;
                self.handle_failure(
                    cx,
                    RankFailure::new(part, vec![rank], kind, exit_code, message),
                );
            }
        }
    }

    /// Unless this moves them to another host, the ranks fail as any that cannot start.
    pub(super) fn handle_unfit(&mut self, cx: &mut Context, part: PartId, reason: &str) {
        let (host, job) = (part.position, &cx.ledger.jobs[self.id]);
        let restarts = rules::restarts(job);
        let layout = &job.request.layout;
        if job.is_ending || !(restarts || layout.spares > 0 || layout.host_count.is_some()) {
            return;
        }
        let headline = reason.lines().next().unwrap_or_default();
        self.audience.tell_notes_soon(cx, host, vec![format!("cordoned, since {headline}")]);
        if cx.is_up(host) {
            sick_hosts::record(cx, self.id, SuspicionStep::Unfit(host));
        }
        self.emit(cx, JobEvent::HostUnfit(host, headline.to_owned()));
        let message = format!("{}: {reason}", cx.ledger.hosts.name(host));
        let failure = RankFailure::of_part(&cx.ledger, part, FailureKind::UnfitHost, message);
        if let Some(retry) = rules::false_start(&cx.ledger, cx.now, &failure) {
            cx.ledger.change_job(self.id, Change::Failure(failure.entry(&cx.ledger)));
            // What is typed from here on is for the ranks' real start.
            self.stdin.close(cx);
            self.restart_job(cx, retry, Stop { signal: Signal::KILL, grace: Duration::ZERO });
        } else if restarts {
            self.handle_failure(cx, failure);
        }
    }

    /// The part's host is being drained. `why` goes at the end of the message.
    pub(in crate::head::job) fn evict(
        &mut self,
        cx: &mut Context,
        part: PartId,
        how: Eviction,
        why: &str,
    ) {
        let (id, job) = (self.id, &cx.ledger.jobs[self.id]);
        let stop =
            Stop { signal: how.signal, grace: how.grace.unwrap_or(job.request.launch.kill_grace) };
        match job.parts[&part].stop {
            Some(earlier) if stop.grace < earlier.grace => self.stop_part(cx, part, stop),
            // Its policy has been changed since the drain was allowed.
            None if !how.force && job.policy() == OnFailure::Abort => {
                let note = format!(
                    "the drain waits for job {id}, which would now end if its ranks were stopped"
                );
                cx.log_host(EventKind::Drain, part.position, note);
            }
            None if job.parts[&part].is_busy() => {
                let message = format!("{} was drained{why}", cx.ledger.hosts.name(part.position));
                self.handle_failure(
                    cx,
                    RankFailure::of_part(&cx.ledger, part, FailureKind::Drain(stop), message),
                );
            }
            _ => {}
        }
    }

    pub(in crate::head::job) fn lose_part(
        &mut self,
        cx: &mut Context,
        part: PartId,
        reason: &str,
        is_crash: bool,
    ) {
        self.fail_if_output_is_lost(cx, part);
        let (job, host) = (&cx.ledger.jobs[self.id], &cx.ledger.hosts[part.position]);
        let (name, lost) = (&host.spec.name, count(job.parts[&part].share.size(), "rank"));
        let mut message = format!(
            "{name} was lost: {reason}\nthe job had {lost} there, whose output may be cut short"
        );
        message.extend(host.log.iter().map(|path| format!("\nits daemon's log is {path} there")));
        if job.parts[&part].is_busy() || job.policy() != OnFailure::RestartRank {
            let failure =
                RankFailure::of_part(&cx.ledger, part, FailureKind::HostLost { is_crash }, message);
            self.handle_failure(cx, RankFailure { age: cx.settings.policy.lease, ..failure });
        } else if !job.is_stopping() {
            self.audience.announce(cx, EventKind::RankFailed, Some(part.position), message);
        }
        self.end_part(cx, part);
        self.stop_asking(cx, part.position);
    }

    /// Under ULFM, the other ranks must hear of each that fails.
    pub(super) fn tell_survivors(&self, cx: &mut Context, part: PartId, ranks: &[Rank]) {
        let (world, job) = (part.attempt, &cx.ledger.jobs[self.id]);
        if job.request.launch.pmix.ulfm && !ranks.is_empty() {
            let failed = ranks
                .iter()
                .map(|rank| WorldRank { world, rank: Some(rank - job.first_rank_of(world)) });
            self.emit(cx, JobEvent::RanksFailed(failed.collect()));
        }
    }

    /// These ranks may have become able to start again.
    pub(super) fn reconsider(&mut self, cx: &Context, ranks: impl IntoIterator<Item = Rank>) {
        let reruns = &cx.ledger.jobs[self.id].reruns;
        self.restarts.consider(ranks.into_iter().filter(|rank| reruns.contains_key(rank)));
        self.due.restart = true;
    }

    /// This comes by way of an event, after PMI has had the chance to find the other ranks stuck.
    pub(in crate::head::job) fn announce_write_off(
        &self,
        cx: &mut Context,
        host: Position,
        headline: &str,
        is_verdict: bool,
    ) {
        let job = &cx.ledger.jobs[self.id];
        let message = match job.has_work_left() {
            _ if job.is_stopping() => return,
            true => format!("{headline}; the other ranks run on"),
            // The job's end is about to say it.
            false if is_verdict => return,
            false => headline.to_owned(),
        };
        self.audience.announce(cx, EventKind::RankFailed, Some(host), message);
    }

    pub(super) fn respond_to(&mut self, cx: &mut Context, failure: RankFailure) {
        let Some(Ruling { response, stop, is_budget_spent }) =
            rules::rule_on(&cx.ledger, cx.now, &failure)
        else {
            return;
        };
        if is_budget_spent {
            let message = format!("{}; no restart is left (--max-restarts)", failure.headline());
            cx.log(EventKind::RankFailed, Some(failure.part.position), Some(self.id), message);
        }
        match response {
            Response::RestartJob(retry) => {
                self.announce_restart(cx, &failure, &retry, true);
                self.restart_job(cx, retry, stop);
            }
            Response::RestartRanks(retry) => {
                self.announce_restart(cx, &failure, &retry, false);
                for &rank in &failure.ranks {
                    let culprit = Culprit { part: failure.part, rank };
                    cx.ledger.change_job(self.id, Change::Rerun(culprit, retry.clone()));
                }
                self.due.restart = true;
                self.write_off(cx, &failure);
            }
            Response::GoOn => self.go_on_without(cx, &failure),
            Response::EndJob => {
                self.pass_verdict(cx, &failure);
                self.end(cx, stop);
            }
        }
    }

    pub(super) fn restart_job(&mut self, cx: &mut Context, retry: Retry, stop: Stop) {
        cx.ledger.change_job(self.id, Change::Restart(retry));
        self.stop_all(cx, stop);
        self.due.restart = true;
    }

    fn announce_restart(
        &mut self,
        cx: &mut Context,
        failure: &RankFailure,
        retry: &Retry,
        is_whole: bool,
    ) {
        let message =
            rules::describe_restart(&cx.ledger.jobs[self.id], cx.now, failure, retry, is_whole);
        self.is_wait_announced = false;
        let host = retry.cause.host.as_ref().map(|_| failure.part.position);
        self.audience.announce(cx, EventKind::Restart, host, message);
        self.weigh_against_host(cx, failure);
    }

    fn go_on_without(&mut self, cx: &mut Context, failure: &RankFailure) {
        let job = &cx.ledger.jobs[self.id];
        let is_host_lost = matches!(failure.kind, FailureKind::HostLost { .. });
        let part = &job.parts[&failure.part];
        // ULFM makes up for ranks that die, and not for the output of ranks that have finished.
        let has_lost_results = is_host_lost
            && !part.is_busy()
            && part.stop.is_none()
            && part.fates.values().any(|&fate| fate == Fate::Settled);
        let mut headline = failure.headline().to_owned();
        let is_verdict = match rules::casualties(job, failure).filter(|_| !has_lost_results) {
            Some(ranks) => {
                cx.ledger.change_job(self.id, Change::Casualties(ranks));
                if is_host_lost {
                    headline += "; its output may be cut short";
                }
                false
            }
            None => self.pass_verdict(cx, failure),
        };
        self.tell_survivors(cx, failure.part, &failure.ranks);
        self.write_off(cx, failure);
        if failure.kind != FailureKind::Unstartable {
            let host = failure.part.position;
            self.emit(cx, JobEvent::RanksWrittenOff { host, headline, is_verdict });
        }
    }

    /// Ends the failure's ranks, and no others.
    fn write_off(
        &mut self,
        cx: &mut Context,
        &RankFailure { part, ref ranks, kind, .. }: &RankFailure,
    ) {
        let is_alone = matches!(kind, FailureKind::Exit | FailureKind::Hang);
        let fate = if is_alone { Fate::Clearing } else { Fate::Settled };
        cx.ledger.change_job(self.id, Change::Fate(part, ranks.clone(), fate));
        if let FailureKind::Drain(stop) = kind {
            self.stop_part(cx, part, stop);
        }
        let Some(&rank) = ranks.first() else { return };
        if is_alone {
            self.stop_feeding(cx, part, rank);
            cx.links.order([part.position], Order::Clear(part.attempt, rank));
        }
        self.tell_of_departure(cx, Culprit { part, rank }, cx.ledger.jobs[self.id].barrier.ordinal);
    }
}
