//! Starts a job's ranks, and follows what they do.

use std::sync::Arc;
use std::time::Duration;

use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{Debugging, ExitStatus, JobSpec, Launch, Stdin};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::policy::OnFailure;
use rlaunch_wire::tree::{JobReport, Order, RankExit};
use rlaunch_wire::{JobId, PartId, exit};

use super::failure::Kind;
use super::ledger::{Change, Culprit, Fate, Verdict};
use super::{Head, Timer};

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
            let is_starting = !self.ledger.jobs[id.job()].parts[&id].has_started;
            let attendance = self.attendance_of(id.job());
            attendance.starting.extend(is_starting.then_some(id));
            attendance.outputs.open(id);
            self.open_stdin(id, stdin);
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
        if job.detached || role != Role::Main {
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
            // A new head may hear it again.
            JobReport::Started { .. } if job.parts[&part].has_started => {}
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
            JobReport::Survivor(rank) => {
                self.ledger.change_job(id, Change::Survivor(Culprit { part, rank }));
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
        self.handle_readers_exit(part, rank);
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
        // The others may have exited too, on a host that is not heard for now.
        if self.attendance[&id].held_up.is_some_and(|at| self.now < at + UNFINALIZED_WAIT) {
            return self.arm_unfinalized(id);
        }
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

    fn handle_started(&mut self, part: PartId, warnings: Vec<String>) {
        let id = part.job();
        let Some(attendance) = self.attendance.get_mut(&id) else { return };
        if self.ledger.jobs[id].attempt == 0 {
            attendance.notes.extend(warnings.into_iter().map(|warning| (part.position, warning)));
        }
        if attendance.starting.remove(&part) && attendance.starting.is_empty() {
            self.tell_notes(id);
        }
    }
}
