//! A job from its start to its end.

use std::sync::Arc;
use std::time::Duration;

use rlaunch_wire::client::{Cause, EventKind, JobState, Reply};
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{Debugging, ExitStatus, JobSpec, Launch, Signal, Stdin, Stop};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::{JobReport, Order, RankExit};
use rlaunch_wire::{JobId, PartId, exit};

use super::failure::Kind;
use super::ledger::{Change, Culprit, Fate, Record, Verdict};
use super::{Head, Timer};
use crate::text::span;

/// How long the other ranks may outlive one that began PMI and left without finalizing. If they
/// need it they will hang, but a program that skips `MPI_Finalize` everywhere has done no harm.
const UNFINALIZED_WAIT: Duration = Duration::from_secs(3);

/// The output that one job may have on its way is shared among its parts, within these bounds.
/// One host needs about a megabyte to keep a fast link busy.
const JOB_WINDOW_BYTES: u32 = 16 << 20;
const PART_WINDOW_BYTES: (u32, u32) = (4 << 10, 1 << 20);

impl Head {
    /// Sends out these parts of one attempt, which the ledger already has.
    pub(super) fn launch(&mut self, parts: &[PartId]) {
        let Some(spec) = self.spec_of(parts[0]) else { return };
        let stdin = spec.launch.stdin;
        self.order(parts.iter().map(|part| part.position), Order::Define(Arc::new(spec)));
        for &id in parts {
            self.open_streams(id, stdin);
            self.await_preparation(id);
            if let Some(session) = self.sessions.get_mut(&id.position) {
                session.parts.insert(id);
            }
            let share = self.ledger.jobs[id.job()].parts[&id].share.clone();
            self.order([id.position], Order::Run(id.attempt, share));
        }
    }

    fn spec_of(&self, part: PartId) -> Option<JobSpec> {
        let (id, job) = (part.attempt, &self.ledger.jobs[part.job()]);
        let (start, homes) = (job.start.as_ref()?, job.homes_of(id));
        let host_count = homes.len() as u32;
        let sharers = if job.worlds.contains_key(&id) { host_count } else { start.size };
        Some(JobSpec {
            id,
            attempt: job.parts[&part].attempt,
            dvm_identity: self.ledger.head.identity,
            launch: self.launch_of(part),
            binding: match job.role_of(id) {
                Role::Main => job.request.layout.binding,
                Role::Spawned { .. } => job.request.layout.binding.map(Binding::for_any_number),
                Role::Debugger { .. } => None,
            },
            first_rank: job.first_rank_of(id),
            size: homes.iter().map(|(_, share)| share.size()).sum(),
            universe_size: start.universe_size,
            host_count,
            process_mapping: start
                .process_mapping
                .clone()
                .filter(|_| job.added_world(id).is_none()),
            output_window_bytes: (JOB_WINDOW_BYTES / sharers)
                .clamp(PART_WINDOW_BYTES.0, PART_WINDOW_BYTES.1),
        })
    }

    /// The job's own, less what does not apply to this part.
    fn launch_of(&self, part: PartId) -> Launch {
        let (id, job) = (part.attempt, &self.ledger.jobs[part.job()]);
        let mut launch =
            Launch { programs: job.programs_of(id).to_vec(), ..job.request.launch.clone() };
        let role = job.role_of(id);
        // A new attempt could only be given the input from some arbitrary point on.
        if job.parts[&part].attempt > 0 || job.detached || role != Role::Main {
            launch.stdin = Stdin::None;
        }
        if job.is_let_go || role != Role::Main {
            launch.debugging = Debugging::default();
        }
        launch.pmix.setup = self.setup_of(id);
        launch.needs = job.needs_of(id).into_owned();
        launch.hang_timeout.take_if(|_| matches!(role, Role::Debugger { .. }));
        launch
    }

    pub(super) fn handle_job_report(&mut self, part: PartId, report: JobReport) {
        let id = part.job();
        let Some(job) = self.ledger.jobs.get(id).filter(|job| job.parts.contains_key(&part)) else {
            return;
        };
        let fate = |rank| job.parts[&part].fates.get(&rank).copied();
        match report {
            JobReport::Started { warnings, pids } => {
                self.ledger.change_job(id, Change::PartStarted(part));
                self.record_pids(part, pids);
                self.handle_started(part, warnings);
            }
            JobReport::Prepared(rendezvous) => self.handle_prepared(part, rendezvous),
            JobReport::Unfit(reason) => self.handle_unfit(part, reason),
            JobReport::Notes(notes) => self.note(id, part.position, notes),
            JobReport::Pmix(report) => self.handle_pmix_report(part, report),
            JobReport::Put(ordinal, entries) => self.put(part, ordinal, entries),
            JobReport::Barrier(ordinal) => self.enter_barrier(part, ordinal),
            JobReport::Aborted { rank, code } if fate(rank).is_none() => {
                // Only the low byte can be returned, and an error must not turn into success.
                let exit_code = if code == 0 { 0 } else { (code as u8).max(1) };
                let how = format!("aborted the job with code {code}");
                self.blame(Culprit { part, rank }, Kind::Abort, exit_code, &how);
            }
            JobReport::Exited(exit) if fate(exit.rank).is_none() => self.handle_exit(part, exit),
            JobReport::Hung(rank) if fate(rank).is_none() => {
                self.handle_hang(Culprit { part, rank })
            }
            JobReport::Aborted { .. } | JobReport::Exited(_) | JobReport::Hung(_) => {}
            JobReport::Cleared(rank) => {
                self.ledger.change_job(id, Change::Fate(part, vec![rank], Fate::Cleared));
                self.reconsider();
            }
            JobReport::LastWords(rank, words) => {
                let is_culprit =
                    |verdict: &&Verdict| verdict.culprit == Some(Culprit { part, rank });
                if let Some(mut verdict) = job.verdict.as_ref().filter(is_culprit).cloned() {
                    verdict.cause.stderr = Some(words);
                    self.ledger.change_job(id, Change::Verdict(verdict));
                }
            }
            JobReport::Finished => self.end_part(part),
        }
    }

    fn handle_exit(&mut self, part: PartId, exit: RankExit) {
        let RankExit { rank, status, barriers, unfinalized, has_joined_pmix } = exit;
        let (id, culprit) = (part.job(), Culprit { part, rank });
        self.ledger.change_job(id, Change::Fate(part, vec![rank], Fate::Settled));
        self.handle_readers_exit(id, rank);
        let (how, job) = (status.to_string(), &self.ledger.jobs[id]);
        let has_peers = !matches!(job.role_of(part.attempt), Role::Debugger { .. });
        let is_first_absentee =
            job.worlds.get(&part.attempt).is_some_and(|world| world.absentee.is_none());
        if has_peers && !has_joined_pmix && is_first_absentee {
            self.ledger.change_job(id, Change::Absent(culprit));
            self.arm_unfinalized(id);
        }
        match status {
            ExitStatus::Code(0) if unfinalized && has_peers => {
                self.report_losses(part, &[rank]);
                if self.ledger.jobs[id].unfinalized.is_none() {
                    self.ledger.change_job(id, Change::Unfinalized(culprit));
                    self.arm_unfinalized(id);
                }
            }
            ExitStatus::Code(0) => {}
            ExitStatus::Code(code) => self.blame(culprit, Kind::Exit, code, &how),
            ExitStatus::Signal(signal) => {
                self.blame(culprit, Kind::Exit, exit::by_signal(signal), &how)
            }
            ExitStatus::NotStarted(error) => self.handle_start_failure(culprit, error),
        }
        self.leave_barriers(culprit, barriers);
        self.leave_gatherings_if_done(part);
    }

    pub(super) fn arm_unfinalized(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        if job.unfinalized.or(job.absentee()).is_some() {
            self.timers.set_at_latest(Timer::Unfinalized(id), self.now + UNFINALIZED_WAIT);
        }
    }

    pub(super) fn fail_unfinalized(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        let depends_on_all = matches!(job.policy(), OnFailure::Abort | OnFailure::RestartJob);
        let (culprit, call) = match (job.absentee(), job.unfinalized) {
            (Some(culprit), _) => (culprit, "MPI_Init"),
            (None, Some(culprit)) if depends_on_all && job.has_work_left() => {
                (culprit, "MPI_Finalize")
            }
            _ => return,
        };
        let how = format!("exited without calling {call}, while other ranks ran on");
        self.blame(culprit, Kind::Collective, exit::FAILED, &how);
    }

    pub(super) fn arm_timeout(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        if let (Some(start), Some(timeout)) = (&job.start, job.request.timeout) {
            self.timers.set(Timer::JobTimeout(id), start.since + timeout);
        }
    }

    pub(super) fn time_out(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        if job.has_work_left() {
            let limit = span(job.request.timeout.unwrap_or_default());
            let message = format!("the job ran out of time after {limit} (--timeout)");
            self.call_off(id, Signal::TERM, JobState::Failed, exit::TIMEOUT, message);
        }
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
        self.end(id, stop);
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
        }
        self.close_streams(part);
        self.stop_awaiting(part);
        self.leave_transfer(part);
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
            if self.is_over(id) && self.is_vacated(id) && self.is_recorded(id) {
                self.finish(id);
            }
        }
    }

    pub(super) fn finish(&mut self, id: JobId) {
        for timer in [Timer::JobTimeout, Timer::Unfinalized, Timer::Restart, Timer::Attendant] {
            self.timers.cancel(timer(id));
        }
        self.tell_notes(id);
        let status = self.job_status(id);
        let summary = match &status.cause {
            Some(cause) => format!("{}: {}", status.state, cause.message),
            None => status.state.to_string(),
        };
        self.ending.remove(&id);
        self.ledger.commit(Record::Ended(status.clone()));
        self.event(EventKind::JobEnded, None, Some(id), summary);
        self.reconsider();
        self.dismiss_audience(&status);
        if !self.settings.standing && id == JobId(1) {
            self.wind_down("the job that this DVM was made for has ended");
        }
    }

    fn handle_started(&mut self, part: PartId, warnings: Vec<String>) {
        let id = part.job();
        let Some(attendance) = self.attendance.get_mut(&id) else { return };
        if self.ledger.jobs[id].attempt == 0 {
            attendance.notes.extend(warnings.into_iter().map(|warning| (part.position, warning)));
        }
        if attendance.starting.remove(&part) && attendance.starting.is_empty() {
            self.tell_notes(id);
            self.request_stdin(id);
        }
    }
}
