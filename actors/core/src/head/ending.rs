//! A job's end: stops its ranks, waits for its hosts for as long as it may, and tells its users.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::{Cause, EventKind, JobState, Reply};
use rlaunch_wire::job::{Signal, Stop};
use rlaunch_wire::tree::Order;
use rlaunch_wire::{JobId, PartId, exit};

use super::ledger::{Change, Record, Verdict};
use super::{Head, Timer};
use crate::text::{fold, span};

/// How long past its grace period a job that was called off waits for its hosts. It covers a link
/// timeout and a redial.
pub(super) const CONFIRMATION_WAIT: Duration = Duration::from_secs(5);

impl Head {
    pub(super) fn arm_timeout(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        if let (Some(start), Some(timeout)) = (&job.start, job.request.timeout) {
            self.timers.set(Timer::JobTimeout(id), start.since + timeout);
        }
    }

    pub(super) fn time_out(&mut self, id: JobId) {
        if self.ledger.jobs[id].has_work_left() {
            self.fail_for_time(id);
        } else {
            // Its ranks were in time, and their last output gets a little more.
            self.set_deadline(id, Duration::ZERO);
        }
    }

    fn fail_for_time(&mut self, id: JobId) {
        let limit = span(self.ledger.jobs[id].request.timeout.unwrap_or_default());
        let message = format!("the job ran out of time after {limit} (--timeout)");
        self.call_off(id, Signal::TERM, JobState::Failed, exit::TIMEOUT, message);
    }

    pub(super) fn cancel(&mut self, id: JobId, signal: Signal, exit_code: u8, message: String) {
        self.call_off(id, signal, JobState::Cancelled, exit_code, message);
    }

    /// Ends a job for a reason that is none of its ranks' doing. Unlike a second failure, a second
    /// such order is passed on: it may be SIGKILL.
    pub(super) fn call_off(
        &mut self,
        id: JobId,
        signal: Signal,
        state: JobState,
        exit_code: u8,
        message: String,
    ) {
        let Some(job) = self.ledger.jobs.get(id) else { return };
        self.out.reply(self.attendance[&id].attendant, Reply::Cancelled);
        let stop = Stop { signal, grace: job.request.launch.kill_grace };
        if !job.is_ending {
            let (cause, unstartable) = (Cause::new(message), Vec::new());
            let verdict = Verdict { state, exit_code, cause, culprit: None, unstartable };
            self.ledger.change_job(id, Change::Verdict(verdict));
        }
        self.set_deadline(id, if signal == Signal::KILL { Duration::ZERO } else { stop.grace });
        self.end(id, stop);
    }

    fn set_deadline(&mut self, id: JobId, grace: Duration) {
        let deadline = self.now + grace + CONFIRMATION_WAIT;
        if self.ledger.jobs[id].deadline.is_none_or(|earlier| deadline < earlier) {
            self.ledger.change_job(id, Change::Deadline(deadline));
            self.timers.set(Timer::Deadline(id), deadline);
        }
    }

    /// Ends the job without the hosts that hold it up. A slow reader is still waited for.
    pub(super) fn handle_deadline(&mut self, id: JobId) {
        let (job, attendance) = (&self.ledger.jobs[id], &self.attendance[&id]);
        let late = attendance.preparation.unvacated().filter(|(host, due)| {
            self.now >= *due || self.sessions.get(host).is_some_and(|s| s.unreachable)
        });
        let running = job.parts.keys().map(|part| part.position);
        let hosts = BTreeSet::from_iter(running.chain(late.map(|(host, _)| host)));
        if job.is_abandoned {
            return;
        } else if hosts.is_empty() || attendance.outputs.is_reader_behind() {
            return self.timers.set(Timer::Deadline(id), self.now + self.settings.policy.tick());
        }
        let consequence = if job.parts.is_empty() {
            "so it may still hold the job's files or credentials\nit gives them up when"
        } else {
            "so some output may be missing\nranks that still run there end when"
        };
        let message = format!(
            "{}: did not confirm the job's end in time, {consequence} it hears of this, or when its lease runs out",
            fold(hosts.iter().map(|&host| self.ledger.hosts.name(host)))
        );
        if !job.is_ending && !job.parts.is_empty() {
            self.fail_for_time(id);
        }
        self.tell_notes(id);
        self.announce(id, EventKind::JobAbandoned, None, message);
        self.ledger.change_job(id, Change::Abandoned);
        self.discard_output(id);
        self.ending.insert(id);
    }

    /// The job has its verdict.
    pub(super) fn end(&mut self, id: JobId, stop: Stop) {
        self.ledger.change_job(id, Change::Ending);
        self.stop_all(id, stop);
        self.reconsider();
        self.ending.insert(id);
    }

    pub(super) fn stop_all(&mut self, id: JobId, stop: Stop) {
        self.ledger.change_job(id, Change::Stop(None, stop));
        let parts = Vec::from_iter(self.ledger.jobs[id].parts.keys().copied());
        self.order_parts(&parts, |attempt| Order::Stop(attempt, stop));
    }

    pub(super) fn stop_part(&mut self, part: PartId, stop: Stop) {
        self.ledger.change_job(part.job(), Change::Stop(Some(part), stop));
        self.order([part.position], Order::Stop(part.attempt, stop));
    }

    pub(super) fn end_part(&mut self, part: PartId) {
        let id = part.job();
        self.ledger.change_job(id, Change::PartEnded(part));
        if let Some(session) = self.sessions.get_mut(&part.position) {
            session.parts.remove(&part);
            let unsent = session.large_orders.remove(&Some(part.attempt));
            self.cancel_large_orders(part.position, unsent.unwrap_or_default());
        }
        let attendance = self.attendance_of(id);
        attendance.starting.remove(&part);
        attendance.outputs.close(part);
        self.leave_stdin(part);
        self.stop_awaiting(part);
        self.leave_preload(part);
        self.advance_barrier(id);
        self.leave_exchange(part);
        self.see_debuggers_out(id);
        self.reconsider();
        self.ending.insert(id);
    }

    pub(super) fn is_over(&self, id: JobId) -> bool {
        let job = &self.ledger.jobs[id];
        job.parts.is_empty() && !job.is_restarting() && !self.ledger.jobs.queued.contains(&id)
    }

    /// Only here does a job leave the ledger, so no other code need fear that it has.
    pub(super) fn finish_jobs(&mut self) {
        while let Some(id) = self.ending.pop_first() {
            let is_gone = self.is_over(id) && self.is_vacated(id);
            if (is_gone || self.ledger.jobs[id].is_abandoned) && self.is_recorded(id) {
                self.finish(id, is_gone);
            }
        }
    }

    /// Unless the job `is_gone` from its hosts, it stays in the ledger until it is.
    pub(super) fn finish(&mut self, id: JobId, is_gone: bool) {
        use Timer::{Attendant, Deadline, JobTimeout, Restart, Unfinalized};
        for timer in [JobTimeout, Deadline, Unfinalized, Restart, Attendant] {
            self.timers.cancel(timer(id));
        }
        self.tell_notes(id);
        let (status, is_news) = (self.job_status(id), !self.ledger.jobs[id].is_closed);
        if is_gone {
            self.ending.remove(&id);
            self.ledger.commit(Record::Ended(status.clone()));
            self.reconsider();
        } else if is_news {
            self.ledger.change_job(id, Change::Closed);
        }
        if is_news {
            let summary = match &status.cause {
                Some(cause) => format!("{}: {}", status.state, cause.message),
                None => status.state.to_string(),
            };
            self.event(EventKind::JobEnded, None, Some(id), summary);
            self.dismiss_audience(&status);
        }
        if is_gone {
            self.attendance.remove(&id);
        }
        if !self.settings.standing && id == JobId(1) {
            self.wind_down("the job that this DVM was made for has ended");
        }
    }
}
