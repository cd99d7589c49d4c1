//! A job from its start to its end, and who is to blame if it fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rlaunch_wire::client::{Cause, EventKind, JobControl, JobState, JobStatus, Outcome, Reply};
use rlaunch_wire::job::{ExitStatus, JobRequest, Share, Signal, StartError, Stdin};
use rlaunch_wire::tree::{JobReport, Order, RankExit};
use rlaunch_wire::{JobId, Position, Rank, exit};

use super::barrier::Barrier;
use super::streams::{JobStreams, PartStreams};
use super::{ClientId, Head, Timer};
use crate::text::{count, fold_messages, seconds};

/// How long the other ranks may outlive one that began PMI and left without finalizing. If they
/// need it they will hang, but a program that skips `MPI_Finalize` everywhere has done no harm.
const UNFINALIZED_WAIT: Duration = Duration::from_secs(3);
/// Enough of a command line to know it by.
const COMMAND_CHARS_KEPT: usize = 500;

#[derive(Debug)]
pub(super) struct Job {
    pub id: JobId,
    pub client: Option<ClientId>,
    pub request: JobRequest,
    pub wait_announced: bool,
    /// `None` while it is queued.
    size: Option<u32>,
    /// The hosts that have yet to finish.
    pub parts: BTreeMap<Position, Part>,
    pub starting: BTreeSet<Position>,
    warnings: Vec<(Position, String)>,
    pub streams: JobStreams,
    pub barrier: Barrier,
    unfinalized: Option<Culprit>,
    verdict: Option<Verdict>,
    /// The hosts that could not start a rank for the same reason as the first.
    start_failure: Option<(StartError, Vec<Position>)>,
}

#[derive(Debug)]
pub(super) struct Part {
    slots: u32,
    first_rank: Option<Rank>,
    ranks_running: u32,
    pub streams: PartStreams,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Culprit {
    pub position: Position,
    pub rank: Option<Rank>,
}

/// The first reason for which a job was stopped. What its ranks do after that does not count.
#[derive(Debug)]
struct Verdict {
    state: JobState,
    exit_code: u8,
    cause: Cause,
}

impl Part {
    pub fn new(share: &Share, stdin: Stdin) -> Self {
        Self {
            slots: share.size(),
            first_rank: share.ranks().next().map(|(rank, _)| rank),
            ranks_running: share.size(),
            streams: PartStreams::new(share, stdin),
        }
    }
}

impl Job {
    pub fn new(id: JobId, client: ClientId, request: JobRequest) -> Self {
        Self {
            id,
            client: Some(client),
            request,
            wait_announced: false,
            size: None,
            parts: BTreeMap::new(),
            starting: BTreeSet::new(),
            warnings: Vec::new(),
            streams: JobStreams::default(),
            barrier: Barrier::default(),
            unfinalized: None,
            verdict: None,
            start_failure: None,
        }
    }

    pub fn begin(&mut self, size: u32, parts: impl Iterator<Item = (Position, Part)>) {
        self.size = Some(size);
        self.parts = parts.collect();
        self.starting = self.parts.keys().copied().collect();
        self.streams.expect_readers(&self.parts);
    }

    pub fn is_stopping(&self) -> bool {
        self.verdict.is_some()
    }

    pub fn positions(&self) -> Vec<Position> {
        self.parts.keys().copied().collect()
    }

    pub fn status(&self) -> JobStatus {
        let programs = self.request.launch.programs.iter();
        let commands = Vec::from_iter(programs.map(|program| program.argv.join(" ".as_ref())));
        let command = commands.join(" : ".as_ref());
        let asked = self.request.layout.demands.iter().filter_map(|demand| demand.ranks);
        JobStatus {
            id: self.id,
            state: if self.size.is_some() { JobState::Running } else { JobState::Queued },
            command: command.to_string_lossy().chars().take(COMMAND_CHARS_KEPT).collect(),
            size: self.size.unwrap_or_else(|| asked.fold(0, u32::saturating_add)),
            exit_code: None,
            cause: None,
        }
    }
}

impl Head {
    pub(super) fn control_job(&mut self, id: JobId, control: JobControl) {
        let Some(job) = self.jobs.get(id) else { return };
        match control {
            JobControl::Signal(signal) => self.order(job.positions(), Order::Signal(id, signal)),
            JobControl::Stop(signal) => {
                self.cancel(id, signal, exit::by_signal(signal), format!("stopped by {signal}"));
            }
            JobControl::Stdin(bytes) => self.send_stdin(id, bytes),
            JobControl::OutputWritten(chunks) => self.consume_output(id, chunks as usize),
            JobControl::DiscardOutput => self.discard_output(id),
        }
    }

    pub(super) fn handle_job_report(&mut self, position: Position, id: JobId, report: JobReport) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        let Some(part) = job.parts.get_mut(&position) else { return };
        match report {
            JobReport::Started { warnings } => {
                job.warnings.extend(warnings.into_iter().map(|warning| (position, warning)));
                self.handle_started(id, position);
            }
            JobReport::Put(entries) => job.barrier.put(entries),
            JobReport::Barrier(ordinal) => self.enter_barrier(id, position, ordinal),
            JobReport::Aborted { rank, code } => {
                // Only the low byte can be returned, and an error must not turn into success.
                let exit_code = if code == 0 { 0 } else { (code as u8).max(1) };
                let how = format!("aborted the job with code {code}");
                self.blame(id, Signal::KILL, exit_code, position, rank, &how);
            }
            JobReport::Exited(exit) => {
                part.ranks_running = part.ranks_running.saturating_sub(1);
                self.handle_exit(id, position, exit);
            }
            JobReport::Finished { chunks } => {
                part.streams.output_end = Some(chunks);
                self.end_part_once_complete(id, position);
            }
        }
    }

    fn handle_started(&mut self, id: JobId, position: Position) {
        let job = &mut self.jobs[id];
        if job.starting.remove(&position) && job.starting.is_empty() {
            let warnings = job.warnings.iter().map(|(at, text)| (self.hosts.name(*at), &**text));
            for warning in fold_messages(warnings) {
                self.out.reply(job.client, Reply::Note(warning));
            }
            self.request_stdin(id);
        }
    }

    fn handle_exit(&mut self, id: JobId, position: Position, exit: RankExit) {
        let RankExit { rank, status, barriers, unfinalized } = exit;
        let culprit = Culprit { position, rank: Some(rank) };
        let job = &mut self.jobs[id];
        if job.request.launch.stdin == Stdin::Rank(rank) {
            job.streams.close_stdin();
        }
        let exit_code = match status {
            ExitStatus::Code(0) => {
                if unfinalized && job.unfinalized.is_none() {
                    job.unfinalized = Some(culprit);
                    self.timers.set(Timer::Unfinalized(id), self.now + UNFINALIZED_WAIT);
                }
                return self.leave_barriers(id, culprit, barriers);
            }
            ExitStatus::Code(code) => code,
            ExitStatus::Signal(signal) => exit::by_signal(signal),
            ExitStatus::NotStarted(error) => return self.handle_start_failure(id, culprit, error),
        };
        self.blame(id, Signal::TERM, exit_code, position, rank, &status.to_string());
    }

    fn handle_start_failure(&mut self, id: JobId, culprit: Culprit, error: StartError) {
        let job = &mut self.jobs[id];
        if !job.is_stopping() {
            job.start_failure = Some((error.clone(), vec![culprit.position]));
            self.fail(id, Signal::TERM, error.exit_code, error.message, Some(culprit));
        } else if let Some((first, hosts)) = &mut job.start_failure
            && *first == error
            && hosts.last() != Some(&culprit.position)
        {
            hosts.push(culprit.position);
        }
    }

    pub(super) fn blame(
        &mut self,
        id: JobId,
        signal: Signal,
        exit_code: u8,
        position: Position,
        rank: Rank,
        how: &str,
    ) {
        let message = format!("rank {rank} on {} {how}", self.hosts.name(position));
        self.fail(id, signal, exit_code, message, Some(Culprit { position, rank: Some(rank) }));
    }

    pub(super) fn fail_unfinalized(&mut self, id: JobId) {
        let job = &self.jobs[id];
        if let Some(Culprit { position, rank: Some(rank) }) = job.unfinalized
            && job.parts.values().any(|part| part.ranks_running > 0)
        {
            let how = "exited without calling MPI_Finalize, while other ranks ran on";
            self.blame(id, Signal::TERM, exit::FAILED, position, rank, how);
        }
    }

    pub(super) fn time_out(&mut self, id: JobId) {
        let job = &self.jobs[id];
        let limit = seconds(job.request.timeout.unwrap_or_default());
        self.out.reply(job.client, Reply::Cancelled);
        let message = format!("the job ran out of time after {limit} (--timeout)");
        self.fail(id, Signal::TERM, exit::TIMEOUT, message, None);
    }

    /// The host is going away, in good order.
    pub(super) fn interrupt(&mut self, id: JobId, position: Position) {
        let Some(part) = self.jobs.get(id).and_then(|job| job.parts.get(&position)) else { return };
        if part.ranks_running > 0 {
            let culprit = Culprit { position, rank: part.first_rank };
            let message =
                format!("{} was drained: its daemon got SIGTERM", self.hosts.name(position));
            self.fail(id, Signal::TERM, exit::FAILED, message, Some(culprit));
        }
    }

    pub(super) fn lose_part(&mut self, id: JobId, position: Position, reason: &str) {
        let Some(part) = self.jobs.get(id).and_then(|job| job.parts.get(&position)) else { return };
        let culprit = Culprit { position, rank: part.first_rank };
        let message = format!(
            "{} was lost: {reason}\nthe job had {} there, whose output may be cut short",
            self.hosts.name(position),
            count(part.slots, "rank"),
        );
        self.fail(id, Signal::TERM, exit::FAILED, message, Some(culprit));
        self.end_part(id, position);
    }

    pub(super) fn fail(
        &mut self,
        id: JobId,
        signal: Signal,
        exit_code: u8,
        message: String,
        culprit: Option<Culprit>,
    ) {
        if !self.jobs[id].is_stopping() {
            let host = culprit.map(|culprit| self.hosts.name(culprit.position).to_owned());
            let cause = Cause { message, rank: culprit.and_then(|culprit| culprit.rank), host };
            self.stop(id, signal, Verdict { state: JobState::Failed, exit_code, cause });
        }
    }

    /// Unlike a second failure, a second request to stop is passed on: it may be SIGKILL.
    pub(super) fn cancel(&mut self, id: JobId, signal: Signal, exit_code: u8, message: String) {
        let Some(job) = self.jobs.get(id) else { return };
        self.out.reply(job.client, Reply::Cancelled);
        let cause = Cause { message, rank: None, host: None };
        self.stop(id, signal, Verdict { state: JobState::Cancelled, exit_code, cause });
    }

    fn stop(&mut self, id: JobId, signal: Signal, verdict: Verdict) {
        let job = &mut self.jobs[id];
        job.verdict.get_or_insert(verdict);
        match job.positions() {
            queued if queued.is_empty() => self.finish(id),
            positions => self.order(positions, Order::Stop(id, signal)),
        }
    }

    pub(super) fn end_part_once_complete(&mut self, id: JobId, position: Position) {
        if self.jobs[id].parts.get(&position).is_some_and(|part| part.streams.is_complete()) {
            self.end_part(id, position);
        }
    }

    fn end_part(&mut self, id: JobId, position: Position) {
        self.release_slots(id, position);
        if self.jobs[id].parts.is_empty() {
            self.finish(id);
        } else {
            self.request_stdin(id);
            self.advance_barrier(id);
        }
    }

    fn release_slots(&mut self, id: JobId, position: Position) {
        let job = &mut self.jobs[id];
        let Some(part) = job.parts.remove(&position) else { return };
        job.streams.forget_reader(position);
        let host = &mut self.hosts[position];
        host.used_slots -= part.slots;
        if let Some(session) = &mut host.session {
            session.jobs.remove(&id);
        }
        self.jobs.reconsider();
    }

    pub(super) fn finish(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(id) else { return };
        job.positions().into_iter().for_each(|position| self.release_slots(id, position));
        self.timers.cancel(Timer::JobTimeout(id));
        self.timers.cancel(Timer::Unfinalized(id));

        let job = &mut self.jobs[id];
        let mut status =
            JobStatus { state: JobState::Succeeded, exit_code: Some(0), ..job.status() };
        if let Some(Verdict { state, exit_code, mut cause }) = job.verdict.take() {
            if let Some((error, hosts)) = &job.start_failure {
                let failures = hosts.iter().map(|&at| (self.hosts.name(at), &*error.message));
                cause.message = fold_messages(failures).concat();
            }
            (status.state, status.exit_code, status.cause) = (state, Some(exit_code), Some(cause));
        }
        let message = status.cause.as_ref().map(|cause| cause.message.clone());
        let summary = match &message {
            Some(message) => format!("{}: {message}", status.state),
            None => status.state.to_string(),
        };
        let (client, exit_code) = (job.client, status.exit_code.unwrap_or_default());
        self.jobs.retire(status);
        self.event(EventKind::JobEnded, None, Some(id), summary);
        if let Some(client) = client {
            self.conclude(client, Outcome { exit_code, message });
        }
    }
}
