//! What a job does when a rank fails or a host goes: its policy, within its budget.

use std::time::Duration;

use rlaunch_wire::client::{Cause, EventKind, JobState};
use rlaunch_wire::job::{Signal, StartError, Stop};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::policy::{OnFailure, Recovery, Tries};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{PartId, Position, Rank, exit};

use super::Head;
use super::ledger::{Change, Culprit, Fate, Grounds, Retry, Verdict};
use crate::text::{count, span};
use crate::{Time, backoff};

/// By then a delay that doubles has reached any maximum, so an endless budget need count no more.
const CHARGES_THAT_MATTER: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Exit,
    Hang,
    /// Another try would end the same way.
    Unstartable,
    Loss,
    /// No fault of the job's, so it costs nothing.
    Drain(Stop),
    /// Nor is this. The ranks never started, since their host lacks something.
    Unfit,
    /// The other ranks cannot go on.
    Collective,
    /// The same, and `MPI_Abort` does not wait.
    Abort,
}

struct Failure {
    part: PartId,
    ranks: Vec<Rank>,
    kind: Kind,
    exit_code: u8,
    message: String,
}

impl Head {
    pub(super) fn blame(
        &mut self,
        Culprit { part, rank }: Culprit,
        kind: Kind,
        exit_code: u8,
        how: &str,
    ) {
        let who = match self.ledger.jobs[part.job()].role_of(part.attempt) {
            Role::Main => format!("rank {rank}"),
            Role::Spawned { .. } => format!("spawned rank {rank}"),
            Role::Debugger { .. } => "the debugger".to_owned(),
        };
        let message = format!("{who} on {} {how}", self.ledger.hosts.name(part.position));
        self.handle_failure(Failure { part, ranks: vec![rank], kind, exit_code, message });
    }

    /// For what concerns all of a part's ranks. The first stands for them.
    pub(super) fn blame_part(&mut self, part: PartId, kind: Kind, exit_code: u8, how: &str) {
        let first = self.ledger.jobs[part.job()].parts[&part].running().next();
        first.inspect(|&rank| self.blame(Culprit { part, rank }, kind, exit_code, how));
    }

    /// The jobs there may be waiting for the host's link, which is no hang of theirs.
    pub(super) fn excuse_ranks_on(&mut self, host: Position) {
        for part in self.sessions.parts_on(host) {
            self.attendance_of(part.job()).held_up = Some(self.now);
        }
    }

    pub(super) fn handle_hang(&mut self, culprit: Culprit) {
        let id = culprit.part.job();
        let timeout = self.ledger.jobs[id].request.launch.hang_timeout.unwrap_or_default();
        // It may have been waiting for a rank that rlaunch held up. If not, it is reported again.
        let excused = timeout.saturating_add(self.settings.policy.tick());
        if self.attendance[&id].held_up.is_none_or(|at| at + excused <= self.now) {
            let how = format!("showed no sign of life for {} (--hang-timeout)", span(timeout));
            self.blame(culprit, Kind::Hang, exit::TIMEOUT, &how);
        }
    }

    pub(super) fn handle_start_failure(
        &mut self,
        Culprit { part, rank }: Culprit,
        error: StartError,
    ) {
        let StartError { exit_code, message, is_transient } = error;
        let job = &self.ledger.jobs[part.job()];
        let can_restart = match job.policy() {
            OnFailure::RestartJob => true,
            OnFailure::RestartRank => job.added_world(part.attempt).is_none(),
            OnFailure::Abort | OnFailure::Continue => false,
        };
        match &job.verdict {
            _ if is_transient && can_restart => {
                let how = format!("did not start: {message}");
                self.blame(Culprit { part, rank }, Kind::Exit, exit_code, &how);
            }
            Some(first) if first.cause.message == message => {
                if first.unstartable.last() != Some(&part.position) {
                    self.ledger.change_job(part.job(), Change::AlsoUnstartable(part.position));
                }
            }
            _ => {
                let (ranks, kind) = (vec![rank], Kind::Unstartable);
                self.handle_failure(Failure { part, ranks, kind, exit_code, message });
            }
        }
    }

    /// The host is going away, in good order.
    pub(super) fn interrupt(&mut self, part: PartId, stop: Stop, why: &str) {
        let ranks = Vec::from_iter(self.ledger.jobs[part.job()].parts[&part].running());
        if !ranks.is_empty() {
            let message = format!("{} was drained{why}", self.ledger.hosts.name(part.position));
            let (kind, exit_code) = (Kind::Drain(stop), exit::FAILED);
            self.handle_failure(Failure { part, ranks, kind, exit_code, message });
        }
    }

    /// Unless this moves them, the ranks fail as any that cannot start.
    pub(super) fn move_off_unfit_host(&mut self, part: PartId, reason: &str) {
        let (id, job) = (part.job(), &self.ledger.jobs[part.job()]);
        let Some(start) = job.start.as_ref().filter(|_| !job.is_stopping()) else { return };
        let ranks = Vec::from_iter(job.parts[&part].running());
        let message = format!("{}: {reason}", self.ledger.hosts.name(part.position));
        let failure = Failure { part, ranks, kind: Kind::Unfit, exit_code: exit::FAILED, message };
        let is_alone = job.reruns.is_empty() && job.attempt == job.parts[&part].attempt;
        if part.attempt == start.attempt && is_alone && job.verdict.is_none() {
            let (charges, cause) = (start.charges.clone(), self.cause_of(&failure));
            let stop = Stop { signal: Signal::KILL, grace: Duration::ZERO };
            let retry = Retry { due: self.now, charges, cause, grounds: Grounds::FalseStart };
            self.ledger.change_job(id, Change::Restart(retry));
            // What is typed from here on is for the ranks' real start.
            self.close_stdin(id);
            self.stop_all(id, stop);
        } else if matches!(job.policy(), OnFailure::RestartJob | OnFailure::RestartRank) {
            self.handle_failure(failure);
        }
    }

    pub(super) fn lose_part(&mut self, id: PartId, reason: &str) {
        let job = &self.ledger.jobs[id.job()];
        let part = &job.parts[&id];
        let (ranks, host) = (Vec::from_iter(part.running()), self.ledger.hosts.name(id.position));
        let lost = count(part.share.size(), "rank");
        let mut message = format!(
            "{host} was lost: {reason}\nthe job had {lost} there, whose output may be cut short"
        );
        let log = self.ledger.hosts[id.position].log.iter();
        message.extend(log.map(|path| format!("\nits daemon's log is {path} there")));
        if !ranks.is_empty() || job.policy() != OnFailure::RestartRank {
            let (kind, exit_code) = (Kind::Loss, exit::FAILED);
            self.handle_failure(Failure { part: id, ranks, kind, exit_code, message });
        } else if !job.is_stopping() {
            self.announce(id.job(), EventKind::RankFailed, Some(id.position), message);
        }
        self.end_part(id);
    }

    fn handle_failure(&mut self, failure: Failure) {
        let id = failure.part.job();
        let job = &self.ledger.jobs[id];
        let Some(start) = job.start.as_ref().filter(|_| !job.is_stopping()) else { return };
        let (policy, grace) = (job.policy(), job.request.launch.kill_grace);
        let stop = match failure.kind {
            Kind::Drain(stop) => stop,
            Kind::Abort => Stop { signal: Signal::KILL, grace },
            _ => Stop { signal: Signal::TERM, grace },
        };
        // Nothing can start an added world's rank again alone, and somebody waits for it to start.
        let is_added = job.added_world(failure.part.attempt).is_some();
        let concerns_all = matches!(failure.kind, Kind::Collective | Kind::Abort)
            || (is_added && matches!(failure.kind, Kind::Unstartable | Kind::Unfit));
        let charges = match policy {
            _ if failure.kind == Kind::Unstartable || failure.exit_code == 0 => None,
            OnFailure::RestartJob => Some(&start.charges),
            OnFailure::RestartRank if !concerns_all && !is_added => {
                Some(&job.parts[&failure.part].charges)
            }
            _ => None,
        };
        let retry = charges.and_then(|charges| {
            let (due, charges) = match failure.kind {
                Kind::Drain(_) | Kind::Unfit => (self.now, charges.clone()),
                _ => charge(self.now, &job.recovery, charges)?,
            };
            let grounds =
                if failure.kind == Kind::Unfit { Grounds::UnfitHost } else { Grounds::Failure };
            Some(Retry { due, charges, cause: self.cause_of(&failure), grounds })
        });
        if charges.is_some() && retry.is_none() {
            let message = format!("{}; no restart is left (--max-restarts)", headline(&failure));
            self.event(EventKind::RankFailed, Some(failure.part.position), Some(id), message);
        }
        match (policy, retry) {
            (OnFailure::RestartJob, Some(retry)) => self.restart_job(&failure, retry, stop),
            (_, Some(retry)) => self.restart_ranks(&failure, &retry),
            (OnFailure::Continue | OnFailure::RestartRank, None) if !concerns_all => {
                self.go_on_without(&failure)
            }
            (_, None) => {
                self.pass_verdict(&failure);
                self.end(id, stop);
            }
        }
    }

    fn restart_job(&mut self, failure: &Failure, retry: Retry, stop: Stop) {
        let id = failure.part.job();
        self.announce_restart(failure, "the job", self.ledger.jobs[id].attempt + 1, &retry);
        self.ledger.change_job(id, Change::Restart(retry));
        self.stop_all(id, stop);
    }

    fn restart_ranks(&mut self, failure: &Failure, retry: &Retry) {
        let part = failure.part;
        let whom = match failure.ranks[..] {
            [rank] => format!("rank {rank}"),
            _ => count(failure.ranks.len(), "rank"),
        };
        self.announce_restart(
            failure,
            &whom,
            self.ledger.jobs[part.job()].parts[&part].attempt + 1,
            retry,
        );
        for &rank in &failure.ranks {
            self.ledger
                .change_job(part.job(), Change::Rerun(Culprit { part, rank }, retry.clone()));
        }
        self.write_off(failure);
    }

    fn go_on_without(&mut self, failure: &Failure) {
        let id = failure.part.job();
        let is_the_verdict =
            !self.count_casualties(failure) && self.ledger.jobs[id].verdict.is_none();
        if is_the_verdict {
            self.pass_verdict(failure);
        }
        self.report_losses(failure.part, &failure.ranks);
        self.write_off(failure);
        let job = &self.ledger.jobs[id];
        let message = match job.has_work_left() {
            _ if job.is_stopping() || failure.kind == Kind::Unstartable => return,
            true => format!("{}; the other ranks run on", headline(failure)),
            // The job's end is about to say it.
            false if is_the_verdict => return,
            false => headline(failure).to_owned(),
        };
        self.announce(id, EventKind::RankFailed, Some(failure.part.position), message);
    }

    /// Under ULFM only the survivors decide the result, so long as there are any. Returns whether
    /// that is so. A shell turns its child's death by a signal into an exit code above 128.
    fn count_casualties(&mut self, failure: &Failure) -> bool {
        let job = &self.ledger.jobs[failure.part.job()];
        let was_killed = match failure.kind {
            Kind::Exit => failure.exit_code > 128,
            kind => kind != Kind::Unstartable,
        };
        let own = if job.added_world(failure.part.attempt).is_some() {
            0
        } else {
            failure.ranks.len() as u32
        };
        let has_survivors =
            job.start.as_ref().is_some_and(|start| job.casualties + own < start.size);
        let is_excused = job.request.launch.pmix.ulfm && was_killed && has_survivors;
        if is_excused {
            self.ledger.change_job(failure.part.job(), Change::Casualties(own));
        }
        is_excused
    }

    /// Ends the failure's ranks, and no others.
    fn write_off(&mut self, Failure { part, ranks, kind, .. }: &Failure) {
        let (id, is_alone) = (part.job(), matches!(kind, Kind::Exit | Kind::Hang));
        let fate = if is_alone { Fate::Clearing } else { Fate::Settled };
        self.ledger.change_job(id, Change::Fate(*part, ranks.clone(), fate));
        if let Kind::Drain(stop) = *kind {
            self.stop_part(*part, stop);
        }
        let Some(&rank) = ranks.first() else { return };
        if is_alone {
            self.handle_readers_exit(*part, rank);
            self.order([part.position], Order::Clear(part.attempt, rank));
        }
        self.leave_barriers(Culprit { part: *part, rank }, self.ledger.jobs[id].barrier.ordinal);
        self.leave_gatherings_if_done(*part);
    }

    /// The first failure for good is the job's. What follows is most likely its echo.
    fn pass_verdict(&mut self, failure: &Failure) {
        let Failure { part, exit_code, kind, .. } = *failure;
        if self.ledger.jobs[part.job()].verdict.is_none() {
            let blameless = matches!(kind, Kind::Loss | Kind::Drain(_));
            let verdict = Verdict {
                state: JobState::Failed,
                exit_code,
                cause: self.cause_of(failure),
                culprit: failure
                    .ranks
                    .first()
                    .filter(|_| !blameless)
                    .map(|&rank| Culprit { part, rank }),
                unstartable: Vec::from_iter((kind == Kind::Unstartable).then_some(part.position)),
            };
            self.ledger.change_job(part.job(), Change::Verdict(verdict));
        }
    }

    fn cause_of(&self, failure: &Failure) -> Cause {
        let host = Some(self.ledger.hosts.name(failure.part.position).to_owned());
        Cause { rank: failure.ranks.first().copied(), host, ..Cause::new(failure.message.clone()) }
    }

    fn announce_restart(&mut self, failure: &Failure, whom: &str, attempt: u32, retry: &Retry) {
        let id = failure.part.job();
        let mut message = format!("{}; restarting {whom} as attempt {attempt}", headline(failure));
        if retry.due - self.now >= Duration::from_secs(1) {
            message += &format!(" in {}", span(retry.due - self.now));
        }
        if let Tries::Limited(budget) = self.ledger.jobs[id].recovery.max_restarts
            && !matches!(failure.kind, Kind::Drain(_) | Kind::Unfit)
        {
            message += &format!(" (restart {} of {budget})", retry.charges.len());
        }
        self.attendance_of(id).wait_announced = false;
        self.announce(id, EventKind::Restart, Some(failure.part.position), message);
        self.reconsider();
    }
}

fn headline(failure: &Failure) -> &str {
    failure.message.lines().next().unwrap_or_default()
}

/// When to restart, and the charges with this one. `None` if the budget is spent.
fn charge(now: Time, recovery: &Recovery, earlier: &[Time]) -> Option<(Time, Vec<Time>)> {
    let mut charges =
        Vec::from_iter(earlier.iter().copied().filter(|&at| now < at + recovery.window));
    match recovery.max_restarts.less(charges.len() as u32) {
        Tries::Limited(0) => return None,
        Tries::Limited(_) => {}
        Tries::Endless => drop(charges.drain(..charges.len().saturating_sub(CHARGES_THAT_MATTER))),
    }
    charges.push(now);
    let delay =
        backoff::steady_delay(recovery.first_delay, recovery.max_delay, charges.len() as u32);
    Some((now + delay, charges))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_until_the_budget_is_spent_and_the_window_gives_it_back() {
        let secs = Duration::from_secs;
        let recovery = Recovery {
            max_restarts: Tries::Limited(3),
            window: secs(100),
            first_delay: secs(1),
            max_delay: secs(3),
            ..Recovery::default()
        };
        let mut charges = Vec::new();
        let delays = [0, 10, 20, 30, 100, 500].map(|at| {
            let now = Time::default() + secs(at);
            let due;
            (due, charges) = charge(now, &recovery, &charges)?;
            Some((due - now).as_secs())
        });
        assert_eq!(delays, [Some(1), Some(2), Some(3), None, Some(3), Some(1)]);
    }
}
