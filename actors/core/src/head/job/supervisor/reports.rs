//! Follows what the daemons say of a job's ranks.

use std::time::Duration;

use rlaunch_wire::inspection::Autopsy;
use rlaunch_wire::job::{ExitStatus, Stdin};
use rlaunch_wire::output::Chunk;
use rlaunch_wire::tree::{Ack, JobReport, RankExit, Segment};
use rlaunch_wire::{PartId, Position, Rank, exit};

use super::Supervisor;
use crate::head::context::Context;
use crate::head::events::JobEvent;
use crate::head::job::restart::{FailureKind, RankFailure};
use crate::head::ledger::{Change, Culprit, Fate};
use crate::head::timer::{HeadTimer, JobTimer};

/// How long the other ranks may outlive one that began PMI and left without finalizing. If they
/// need it they will hang, but a program that skips `MPI_Finalize` everywhere has done no harm.
const UNFINALIZED_WAIT: Duration = Duration::from_secs(3);

impl Supervisor {
    /// For a part that the ledger has.
    pub fn handle_report(&mut self, cx: &mut Context, part: PartId, report: JobReport) {
        if let JobReport::Exited(exit) = &report {
            self.close_inquest_on(cx, exit.rank);
        }
        if matches!(report, JobReport::Alive | JobReport::Started { .. } | JobReport::Exited(_)) {
            self.last_life = cx.now;
        }
        let (id, job) = (self.id, &cx.ledger.jobs[self.id]);
        let has = |rank| job.parts[&part].share.contains(rank);
        let runs = |rank| has(rank) && !job.parts[&part].fates.contains_key(&rank);
        match report {
            // A new head may hear it again.
            JobReport::Started { warnings, pids } if !job.parts[&part].has_started => {
                self.handle_started(cx, part, warnings, pids);
            }
            JobReport::Prepared(rendezvous) => {
                self.preparation.handle_prepared(cx, part, rendezvous)
            }
            JobReport::Unfit(reason) => self.handle_unfit(cx, part, &reason),
            JobReport::Notes(notes) => self.audience.tell_notes_soon(cx, part.position, notes),
            JobReport::Leftovers(rank, news) => {
                self.audience.leftovers.add(cx, part.position, rank, news)
            }
            JobReport::Aborted { rank, code } if runs(rank) => {
                // Only the low byte can be returned, and an error must not turn into success.
                let exit_code = if code == 0 { 0 } else { (code as u8).max(1) };
                let how = format!("aborted the job with code {code}");
                self.blame(cx, Culprit { part, rank }, FailureKind::Abort, exit_code, &how);
            }
            JobReport::Exited(exit) if runs(exit.rank) => self.handle_exit(cx, part, exit),
            JobReport::Hung(rank) if runs(rank) => self.handle_hang(cx, Culprit { part, rank }),
            JobReport::HeldUp => self.excuse(cx),
            JobReport::OutputDelivered(rank) if has(rank) => {
                cx.ledger.change_job(id, Change::OutputDelivered(Culprit { part, rank }));
            }
            JobReport::WaitsForStdin => self.fail_for_lost_input(cx),
            JobReport::Results(report) => self.handle_results(cx, part, report),
            JobReport::Cleared(rank) if has(rank) => {
                cx.ledger.change_job(id, Change::Fate(part, vec![rank], Fate::Cleared));
                self.reconsider(cx, [rank]);
            }
            JobReport::Survivor(rank) => {
                cx.ledger.change_job(id, Change::Survivor(Culprit { part, rank }));
                self.due.restart = true;
            }
            JobReport::LastWords(rank, tail) => {
                let verdict =
                    job.verdict.as_ref().filter(|v| v.culprit == Some(Culprit { part, rank }));
                if let Some(mut verdict) = verdict.cloned() {
                    verdict.cause.stderr = Some(tail);
                    cx.ledger.change_job(id, Change::Verdict(verdict));
                }
            }
            JobReport::Finished(consumption) => {
                cx.ledger.change_job(id, Change::Consumed(consumption));
                self.end_part(cx, part);
            }
            // Repeats, and what is PMI's.
            _ => {}
        }
    }

    pub fn handle_output(&mut self, cx: &mut Context, part: PartId, segment: Segment<Chunk>) {
        self.note_fetch_progress(cx, &segment);
        self.output.receive(cx, self.audience.output_client(), part, segment);
    }

    /// The daemon waits for an acknowledgement: for all of it, up to `end`, or with ranks that
    /// are blocked until there is room for more.
    pub fn handle_waiting_output(&mut self, cx: &mut Context, part: PartId, end: Option<u64>) {
        let job = &cx.ledger.jobs[self.id];
        // A writer process is always waited for, and fetched files are safe only on the disk.
        let is_receipt_enough = !job.detached && !job.request.launch.needs.fetches();
        match end {
            Some(end) => {
                if is_receipt_enough && let Some(front_end) = self.audience.output_client() {
                    self.output.handle_last_chunk(cx, front_end, part, end);
                }
            }
            None if cx.ledger.jobs.part(part).is_some() => self.excuse(cx),
            None => {}
        }
    }

    pub fn handle_stdin_ack(&mut self, cx: &mut Context, part: PartId, ack: Ack) {
        self.stdin.handle_ack(cx, part, ack);
    }

    pub fn handle_preload_ack(&mut self, cx: &mut Context, host: Position, ack: Ack) {
        self.preloader.handle_ack(cx, &self.audience, host, ack);
    }

    pub fn handle_cleaned_up(&mut self, cx: &mut Context, host: Position, warnings: Vec<String>) {
        if self.preparation.handle_cleaned_up(host) {
            self.due.finish = !self.preparation.has_holders();
            self.audience.tell_notes_soon(cx, host, warnings);
        }
    }

    /// Repeats what the part's daemon has not answered.
    pub(in crate::head::job) fn follow_up(&mut self, cx: &mut Context, part: PartId) {
        // Its ranks may be waiting for input.
        if self.is_front_end_away(cx) {
            self.excuse(cx);
        }
        self.stdin.follow_up(cx, part);
        self.preloader.follow_up(cx, part.position);
    }

    /// Its ranks may be waiting for rlaunch just now, which is no hang of theirs.
    pub fn excuse(&mut self, cx: &Context) {
        self.held_up = Some(cx.now);
    }

    fn handle_started(
        &mut self,
        cx: &mut Context,
        part: PartId,
        warnings: Vec<String>,
        pids: Vec<u32>,
    ) {
        cx.ledger.change_job(self.id, Change::PartStarted(part));
        cx.ledger.change_job(self.id, Change::Pids(part, pids));
        self.emit(cx, JobEvent::PartStarted(part));
        if cx.ledger.jobs[self.id].attempt == 0 {
            self.audience.hold_notes(part.position, warnings);
        }
        if self.starting.remove(&part) && self.starting.is_empty() {
            self.tell_places(cx);
            self.audience.tell_notes(cx);
        }
    }

    fn handle_exit(&mut self, cx: &mut Context, part: PartId, exit: RankExit) {
        let RankExit { rank, status, barriers, unfinalized, has_joined_pmix, autopsy } = exit;
        let (id, culprit) = (self.id, Culprit { part, rank });
        cx.ledger.change_job(id, Change::Fate(part, vec![rank], Fate::Settled));
        self.stop_feeding(cx, part, rank);
        let job = &cx.ledger.jobs[id];
        let has_peers = !job.is_debugger(part.attempt);
        let is_first_absentee =
            job.worlds.get(&part.attempt).is_some_and(|world| world.absentee.is_none());
        if has_peers && !has_joined_pmix && is_first_absentee {
            cx.ledger.change_job(id, Change::Absent(culprit));
            self.arm_unfinalized(cx);
        }
        match status {
            ExitStatus::Code(0) if unfinalized && has_peers => {
                self.tell_survivors(cx, part, &[rank]);
                if cx.ledger.jobs[id].unfinalized.is_none() {
                    cx.ledger.change_job(id, Change::Unfinalized(culprit));
                    self.arm_unfinalized(cx);
                }
            }
            ExitStatus::Code(0) => {}
            ExitStatus::NotStarted(error) => self.handle_start_failure(cx, culprit, error),
            _ => {
                let was_stopped = autopsy.was_stopped && cx.ledger.jobs[id].is_stopping();
                let failure = RankFailure::of_exit(
                    &cx.ledger,
                    culprit,
                    &status,
                    Autopsy { was_stopped, ..autopsy },
                );
                failure.into_iter().for_each(|failure| self.handle_failure(cx, failure));
            }
        }
        self.due.finish |= cx.ledger.jobs[id].awaits_cause;
        self.tell_of_departure(cx, culprit, barriers);
    }

    /// For a rank that is gone.
    pub(super) fn stop_feeding(&mut self, cx: &mut Context, part: PartId, rank: Rank) {
        if cx.ledger.jobs[self.id].request.launch.stdin == Stdin::Rank(rank) {
            self.stdin.remove_reader(cx, part);
        }
    }

    /// Nobody need wait for this rank any more. It has entered this many PMI `barriers`.
    pub(super) fn tell_of_departure(&self, cx: &mut Context, culprit: Culprit, barriers: u32) {
        let (part, job) = (culprit.part, &cx.ledger.jobs[self.id]);
        let (is_own, is_idle) =
            (job.added_world(part.attempt).is_none(), !job.parts[&part].is_busy());
        if is_own {
            self.emit(cx, JobEvent::RankLeft(culprit, barriers));
        }
        if is_idle {
            self.emit(cx, JobEvent::PartIdle(part));
        }
    }

    pub(super) fn arm_unfinalized(&self, cx: &mut Context) {
        let job = &cx.ledger.jobs[self.id];
        if job.unfinalized.or(job.absentee()).is_some() {
            cx.timers.set_at_latest(
                HeadTimer::Job(self.id, JobTimer::Unfinalized),
                cx.now + UNFINALIZED_WAIT,
            );
        }
    }

    pub(super) fn fail_unfinalized(&mut self, cx: &mut Context) {
        // The others may have exited too, on a host that is not heard for now.
        if self.held_up.is_some_and(|at| cx.now < at + UNFINALIZED_WAIT) {
            return self.arm_unfinalized(cx);
        }
        let job = &cx.ledger.jobs[self.id];
        let (culprit, call) = match (job.absentee(), job.unfinalized) {
            (Some(culprit), _) => (culprit, "MPI_Init"),
            (None, Some(culprit)) if job.fails_as_one() && job.has_work_left() => {
                (culprit, "MPI_Finalize")
            }
            _ => return,
        };
        let how = format!("exited without calling {call}, while other ranks ran on");
        self.blame(cx, culprit, FailureKind::Collective, exit::FAILED, &how);
    }
}
