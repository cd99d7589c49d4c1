//! One attempt of a job on one host: its streams, its end, and what the head hears of its ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::inspection::Autopsy;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal, Stop, TerminalSize};
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::output::Chunk;
use rlaunch_wire::pmix::{self, PmixMessage};
use rlaunch_wire::results::{FetchSummary, ResultsReport};
use rlaunch_wire::tasks::Delivery;
use rlaunch_wire::tree::{Ack, JobReport, Segment, ToHead};
use rlaunch_wire::{PartId, Rank};

use super::calls::Asker;
use super::channel::Channel;
use super::observations::Observations;
use super::pmi::PmiServer;
use super::timer::{DaemonTimer, PartTimer};
use super::watchdog::Watchdog;
use super::{DaemonAction, JobAction, JobInput, ResourceAction, Subject};
use crate::Time;
use crate::delivery::{Arrival, Inbox, Outbox};
use crate::text::{count, span};

#[derive(Debug)]
pub(super) struct RunningPart {
    pub spec: Arc<JobSpec>,
    stage: PartStage,
    /// What it has said of being prepared.
    prepared: Option<JobReport>,
    has_started: bool,
    reads_stdin: bool,
    is_stdin_closed: bool,
    output: Outbox<Chunk>,
    /// Where each rank's output ends, until the head has been told that it was read.
    output_ends: BTreeMap<Rank, u64>,
    flow: Flow,
    stdin: Inbox,
    /// The number of each runner's last batch.
    batches: BTreeMap<Rank, u64>,
    /// These wait for the last runner to start.
    held_batches: Vec<Delivery>,
    /// The head has said that nobody takes its output.
    is_discarded: bool,
    /// Set once all the files that the job fetches are in `output`.
    files_sent: Option<FetchSummary>,
    pub pmi: PmiServer,
    last_signal: u32,
    /// Each with its number. They wait for the last rank to start, so that all get them.
    held_signals: Vec<(u32, Signal)>,
    /// How many of the job's signals came while its hosts were being prepared. No rank gets those.
    early_signals: u32,
    last_pmix_message: u64,
    suspended: bool,
    /// The last order to stop.
    stop: Option<Stop>,
    /// The ranks that the head wants cleared. Once one is swept, where its output ends.
    clearing: BTreeMap<Rank, Option<u64>>,
    watchdog: Option<Watchdog>,
    /// For how long stacks have been taken here, as far as the watchdog has noticed.
    traced_for: Duration,
    observations: Observations,
}

#[derive(Debug, PartialEq, Eq)]
enum PartStage {
    Defined,
    Running,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flow {
    Open,
    /// A fast writer's window fills and empties all the time, which holds nobody up for long.
    Full {
        since_pulse: bool,
        since_tick: bool,
    },
}

impl RunningPart {
    pub fn new(spec: Arc<JobSpec>) -> Self {
        Self {
            pmi: PmiServer::new(spec.clone()),
            watchdog: Watchdog::new(&spec.launch),
            spec,
            stage: PartStage::Defined,
            prepared: None,
            has_started: false,
            reads_stdin: false,
            is_stdin_closed: false,
            output: Outbox::default(),
            output_ends: BTreeMap::new(),
            flow: Flow::Open,
            stdin: Inbox::default(),
            batches: BTreeMap::new(),
            held_batches: Vec::new(),
            is_discarded: false,
            files_sent: None,
            last_signal: 0,
            held_signals: Vec::new(),
            early_signals: 0,
            last_pmix_message: 0,
            suspended: false,
            traced_for: Duration::ZERO,
            stop: None,
            clearing: BTreeMap::new(),
            observations: Observations::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.stage == PartStage::Running
    }

    pub fn grace_if_running(&self) -> Option<Duration> {
        self.is_running().then_some(self.spec.launch.kill_grace)
    }

    pub fn kept_bytes(&self) -> usize {
        self.output.kept_bytes()
    }

    pub fn subjects(&self, now: Time) -> impl Iterator<Item = Subject> {
        self.pmi.standings().map(move |(rank, has_joined, is_in_barrier)| Subject {
            job: self.spec.id.job,
            rank,
            pid: self.observations.pid(rank),
            has_joined,
            is_in_barrier,
            is_silent: self.watchdog.as_ref().is_some_and(|watchdog| watchdog.is_silent(rank)),
            since_output: now - self.observations.last_output(rank),
        })
    }

    fn act(&self, action: JobAction, channel: &mut Channel) {
        channel.act(DaemonAction::Job(self.spec.id, action));
    }

    fn set_timer(&self, timer: PartTimer, deadline: Time, channel: &mut Channel) {
        channel.timers.set_at_latest(DaemonTimer::Job(self.spec.id, timer), deadline);
    }

    pub fn run(&mut self, now: Time, share: Share, channel: &mut Channel) {
        if self.stage == PartStage::Defined {
            self.stage = PartStage::Running;
            self.pmi.expect(&share);
            self.observations = Observations::new(now, &self.spec, &share);
            self.reads_stdin = share.ranks().any(|(rank, _)| self.spec.launch.stdin.reaches(rank));
            let (ranks, JobSpec { id, attempt, .. }) = (count(share.size(), "rank"), &*self.spec);
            channel.log(format!("job {}: starting {ranks} of attempt {attempt}", id.job));
            self.act(JobAction::Spawn(self.spec.clone(), share), channel);
        } else if let Some(report) = self.prepared.clone() {
            // Only a new head asks again, and it does not know.
            channel.report_job(self.spec.id, report);
        }
    }

    pub fn go(&mut self, at: Option<Rendezvous>, early_signals: u32, channel: &mut Channel) {
        self.early_signals = early_signals;
        self.act(JobAction::Go(at), channel);
    }

    pub fn signal(&mut self, number: u32, signal: Signal, channel: &mut Channel) {
        if number <= self.last_signal {
            return;
        }
        self.last_signal = number;
        if matches!(signal, Signal::STOP | Signal::CONT) {
            self.suspended = signal == Signal::STOP;
            self.act(JobAction::Signal(signal), channel);
        } else {
            self.held_signals.push((number, signal));
            self.pass_signals_on(channel);
        }
    }

    /// The ranks have had the head's signal with this number from Slurm.
    pub fn skip_signal(&mut self, number: u32) {
        self.last_signal = self.last_signal.max(number);
    }

    /// Ranks that are still starting have nothing to save, and no handler yet.
    pub fn signal_now(&self, signal: Signal, channel: &mut Channel) {
        if self.has_started {
            self.act(JobAction::Signal(signal), channel);
        }
    }

    fn pass_signals_on(&mut self, channel: &mut Channel) {
        if self.has_started {
            let held = std::mem::take(&mut self.held_signals).into_iter();
            for (_, signal) in held.filter(|&(number, _)| number > self.early_signals) {
                self.act(JobAction::Signal(signal), channel);
            }
        }
    }

    pub fn stop(&mut self, now: Time, stop: Stop, channel: &mut Channel) {
        if self.stop.replace(stop).is_none_or(|last| last.signal != stop.signal) {
            self.act(JobAction::Stop(stop.signal), channel);
        }
        self.set_timer(PartTimer::Grace, now + stop.grace, channel);
    }

    /// As [`Self::stop`], for ranks that have had the signal already.
    pub fn begin_grace(&mut self, now: Time, stop: Stop, channel: &mut Channel) {
        self.stop = Some(stop);
        self.act(JobAction::BeginGrace(stop.signal), channel);
        self.set_timer(PartTimer::Grace, now + stop.grace, channel);
    }

    pub fn clear(&mut self, now: Time, rank: Rank, channel: &mut Channel) {
        if self.clearing.contains_key(&rank) {
            return;
        }
        self.clearing.insert(rank, None);
        self.set_timer(PartTimer::RankGrace(rank), now + self.spec.launch.kill_grace, channel);
        if !self.pmi.is_running(rank) {
            self.act(JobAction::Sweep(rank), channel);
        // Where the others run on, MPICH 5 returns from MPI_Abort, and may yet send to them.
        } else if !self.pmi.has_aborted(rank) {
            self.act(JobAction::StopRank(rank, Signal::TERM), channel);
        }
    }

    /// Ranks that have waited for a slow link have had no chance to show life.
    pub fn release_barrier(&mut self, ordinal: u32, channel: &mut Channel) {
        self.pmi.release(ordinal, channel);
        if self.spec.launch.silence_timeout.is_some() {
            channel.report_job(self.spec.id, JobReport::Alive);
        }
    }

    /// Stacks have been taken on this host, for a user or before a timeout.
    pub fn end_tracing(&mut self, is_for_user: bool, channel: &mut Channel) {
        let time = std::mem::take(&mut self.traced_for);
        if is_for_user && self.spec.launch.patience().is_some_and(|patience| time >= patience / 4) {
            channel.report_job(self.spec.id, JobReport::HeldUp);
        }
        // That may have ended with a SIGCONT.
        if self.suspended && self.stop.is_none() {
            self.act(JobAction::Signal(Signal::STOP), channel);
        }
    }

    pub fn receive_pmix_message(
        &mut self,
        number: u64,
        message: Arc<PmixMessage>,
        channel: &mut Channel,
    ) {
        channel.report_job(self.spec.id, JobReport::Pmix(pmix::PmixReport::Received(number)));
        if number > self.last_pmix_message {
            self.last_pmix_message = number;
            let mut message = Arc::unwrap_or_clone(message);
            let own = PartId { attempt: self.spec.id, position: channel.origin.daemon.position };
            match &mut message {
                PmixMessage::Release(ranks) => self.pmi.let_go(ranks.as_deref(), channel),
                PmixMessage::Answer(callers, answer) => {
                    callers.retain_mut(|caller| {
                        caller.part == own && self.pmi.route_answer(caller, answer, channel)
                    });
                    if callers.is_empty() {
                        return;
                    }
                }
                _ => {}
            }
            self.act(JobAction::Pmix(message), channel);
        }
    }

    pub fn handle_timer(&self, timer: PartTimer, channel: &mut Channel) {
        let (action, stop) = match timer {
            PartTimer::Grace => (JobAction::Stop(Signal::KILL), self.stop),
            PartTimer::RankGrace(rank) => {
                let stop = Stop { signal: Signal::TERM, grace: self.spec.launch.kill_grace };
                (JobAction::StopRank(rank, Signal::KILL), Some(stop))
            }
            PartTimer::Pulse => (JobAction::TakePulse, None),
        };
        if let Some(Stop { signal, grace }) = stop.filter(|_| self.is_running())
            && !grace.is_zero()
            && !matches!(signal, Signal::KILL | Signal::CONT)
        {
            let note = format!(
                "the grace period of {} after {signal} ran out, so ranks were killed; --grace gives them longer",
                span(grace)
            );
            channel.report_job(self.spec.id, JobReport::Notes(vec![note]));
        }
        self.act(action, channel);
    }

    pub fn handle(&mut self, now: Time, input: JobInput, channel: &mut Channel) {
        let id = self.spec.id;
        match input {
            JobInput::Prepared(rendezvous) => channel
                .report_job(id, self.prepared.insert(JobReport::Prepared(rendezvous)).clone()),
            JobInput::Unfit(reason) => channel.report_job(id, JobReport::Unfit(reason)),
            JobInput::Notes(notes) => channel.report_job(id, JobReport::Notes(notes)),
            JobInput::Started { warnings, pids } => {
                self.observations.note_start(&pids);
                channel.report_job(id, JobReport::Started { warnings, pids });
                self.has_started = true;
                self.pass_signals_on(channel);
                self.pass_batches_on(channel);
                if self.is_stdin_closed {
                    self.close_stdin(channel);
                } else if self.reads_stdin {
                    channel.send(ToHead::StdinAck(id, self.stdin.ack()));
                }
                self.plan_pulse(now, channel);
            }
            JobInput::Output(chunk) => {
                self.observations.note_output(now, &chunk);
                let number = self.output.push(chunk.clone(), chunk.bytes.len());
                channel.send(ToHead::Output(id, Segment::Item(number, chunk)));
                self.update_throttle(channel);
            }
            JobInput::Pmi(rank, request) => self.pmi.serve(rank, request, channel),
            JobInput::PmixPresence(rank, is_present) => self.pmi.note_pmix(rank, is_present),
            JobInput::Pmix(pmix::PmixReport::Request(number, request)) => {
                self.pmi.calls.make(Asker::PmixServer(number), request, channel)
            }
            JobInput::Pmix(report) => channel.report_job(id, JobReport::Pmix(report)),
            // Other ranks may hang on one that has not finalized, so the head must hear at once.
            JobInput::Lingers(rank) if self.pmi.is_unfinalized(rank) => {
                self.handle_exit(rank, ExitStatus::Code(0), channel)
            }
            JobInput::Lingers(_) => {}
            JobInput::Leftovers(rank, news) => {
                channel.report_job(id, JobReport::Leftovers(rank, news))
            }
            JobInput::Exited(rank, status) => self.handle_exit(rank, status, channel),
            JobInput::Autopsy(rank, autopsy) => self.observations.note_autopsy(rank, autopsy),
            JobInput::Consumed(consumption) => self.observations.consumption = consumption,
            JobInput::OutputEnded(rank) => {
                if self.spec.confirms_output {
                    self.output_ends.insert(rank, self.output.sent());
                }
            }
            JobInput::WaitsForStdin => channel.report_job(id, JobReport::WaitsForStdin),
            JobInput::StdinConsumed => {
                self.stdin.consume();
                channel.send(ToHead::StdinAck(id, self.stdin.ack()));
            }
            JobInput::Pulse(alive) => {
                self.report_pulse(&alive, channel);
                self.plan_pulse(now, channel);
            }
            JobInput::Survivor(rank) => channel.report_job(id, JobReport::Survivor(rank)),
            JobInput::Swept(rank) => {
                channel.timers.cancel(DaemonTimer::Job(id, PartTimer::RankGrace(rank)));
                self.clearing.insert(rank, Some(self.output.sent()));
            }
            JobInput::Directories(directories) => {
                channel.report_job(id, JobReport::Results(ResultsReport::Directories(directories)))
            }
            JobInput::FilesSent(summary) => self.files_sent = Some(summary),
            JobInput::FolderSurveyed(survey) => {
                channel.report_job(id, JobReport::Results(ResultsReport::Surveyed(survey)))
            }
            JobInput::Finished => self.stage = PartStage::Finished,
        }
    }

    fn handle_exit(&mut self, rank: Rank, status: ExitStatus, channel: &mut Channel) {
        let (is_clearing, mut autopsy) = (self.clearing.contains_key(&rank), Autopsy::default());
        if status != ExitStatus::Code(0) {
            channel.log(format!("job {}: rank {rank} {status}", self.spec.id.job));
            autopsy = self.observations.examine(rank, is_clearing || self.stop.is_some());
        }
        if is_clearing {
            self.act(JobAction::Sweep(rank), channel);
        }
        self.pmi.handle_exit(rank, status, autopsy, channel);
    }

    fn plan_pulse(&self, now: Time, channel: &mut Channel) {
        if let Some(watchdog) = self.watchdog.as_ref().filter(|_| self.stop.is_none()) {
            self.set_timer(PartTimer::Pulse, now + watchdog.period(), channel);
        }
    }

    fn report_pulse(&mut self, alive: &BTreeSet<Rank>, channel: &mut Channel) {
        let Some(watchdog) = &mut self.watchdog else { return };
        let stalled = match &mut self.flow {
            Flow::Full { since_pulse, .. } => std::mem::replace(since_pulse, true),
            Flow::Open => false,
        };
        self.traced_for += watchdog.period() * u32::from(channel.tracings > 0);
        let is_held_up = stalled || self.suspended;
        if watchdog.is_life_news(!alive.is_empty() || is_held_up || self.pmi.holds_any()) {
            channel.report_job(self.spec.id, JobReport::Alive);
        }
        let watched = self.pmi.unhindered().filter(|_| !is_held_up && channel.tracings == 0);
        for rank in watchdog.count(watched, alive) {
            self.observations.note_hang(rank);
            channel.report_job(self.spec.id, JobReport::Hung(rank));
        }
    }

    /// An end is reported only when the output before it has been read, since this daemon has the
    /// only copy that outlives a head. Returns whether that was the end of the whole.
    pub fn report_deliveries(&mut self, channel: &mut Channel) -> bool {
        let (id, consumed) = (self.spec.id, self.output.consumed());
        for (rank, _) in self.output_ends.extract_if(.., |_, end| *end <= consumed) {
            channel.report_job(id, JobReport::OutputDelivered(rank));
        }
        let is_read = |_: &_, end: &mut Option<u64>| end.is_some_and(|end| end <= consumed);
        for (rank, _) in self.clearing.extract_if(.., is_read) {
            channel.report_job(id, JobReport::Cleared(rank));
        }
        let is_over = self.stage == PartStage::Finished && self.output.is_empty();
        if is_over {
            if let Some(summary) = self.files_sent.take().filter(|_| !self.is_discarded) {
                channel.report_job(id, JobReport::Results(ResultsReport::Fetched(summary)));
                channel.act(DaemonAction::Resources(id.job, ResourceAction::Fetched(id)));
            }
            for (rank, tail) in self.observations.last_words() {
                channel.report_job(id, JobReport::LastWords(rank, tail));
            }
            channel.report_job(id, JobReport::Finished(self.observations.consumption));
            channel.timers.cancel(DaemonTimer::Job(id, PartTimer::Grace));
        }
        is_over
    }

    /// The head sends none until it has had an answer, so no rank starts too late for some.
    pub fn receive_stdin(&mut self, segment: Segment<Bytes>, channel: &mut Channel) {
        if !self.has_started {
            return;
        }
        match self.stdin.accept(segment) {
            Arrival::Next(bytes) => self.act(JobAction::Stdin(bytes), channel),
            Arrival::Probed(ack) => channel.send(ToHead::StdinAck(self.spec.id, ack)),
            Arrival::OutOfTurn => {}
        }
    }

    pub fn receive_batch(&mut self, delivery: Delivery, channel: &mut Channel) {
        let last = self.batches.entry(delivery.rank).or_default();
        if delivery.number > *last && !self.is_stdin_closed {
            *last = delivery.number;
            self.held_batches.push(delivery);
            self.pass_batches_on(channel);
        }
    }

    fn pass_batches_on(&mut self, channel: &mut Channel) {
        if self.has_started {
            for Delivery { rank, frame, .. } in std::mem::take(&mut self.held_batches) {
                self.act(JobAction::Batch(rank, frame), channel);
            }
        }
    }

    pub fn watch_stdin(&self, channel: &mut Channel) {
        self.act(JobAction::WatchStdin, channel);
    }

    pub fn resize(&self, size: TerminalSize, channel: &mut Channel) {
        self.act(JobAction::Resize(size), channel);
    }

    /// Ranks that are still to start must see the end too, so it waits for the last of them.
    pub fn close_stdin(&mut self, channel: &mut Channel) {
        self.is_stdin_closed = true;
        if self.has_started {
            self.act(JobAction::Stdin(Bytes::new()), channel);
        }
    }

    pub fn handle_output_ack(&mut self, ack: Ack, channel: &mut Channel) {
        if ack == Inbox::ACK_ALL && self.spec.launch.needs.fetches() {
            self.is_discarded = true;
            self.act(JobAction::GiveUpFetch, channel);
        }
        let missing = self.output.handle_ack(ack);
        channel.send_all(missing, |segment| ToHead::Output(self.spec.id, segment));
        self.update_throttle(channel);
    }

    /// For when nobody is left to read it, and ranks must not wait in a write.
    pub fn discard_output_if_full(&mut self, channel: &mut Channel) {
        if self.flow != Flow::Open {
            self.handle_output_ack(Inbox::ACK_ALL, channel);
        }
    }

    pub fn follow_up(&mut self, rerouted: bool, channel: &mut Channel) {
        let segments = self.output.follow_up(rerouted);
        channel.send_all(segments, |segment| ToHead::Output(self.spec.id, segment));
    }

    pub fn tick(&mut self, channel: &mut Channel) {
        let stalled = match &mut self.flow {
            Flow::Full { since_tick, .. } => std::mem::replace(since_tick, true),
            Flow::Open => false,
        };
        let end = (self.stage == PartStage::Finished).then_some(self.output.sent());
        if stalled || end.is_some() {
            channel.send(ToHead::OutputWaits { attempt: self.spec.id, end });
        }
    }

    fn update_throttle(&mut self, channel: &mut Channel) {
        let full = self.output.kept_bytes() >= self.spec.output_window_bytes as usize;
        if full == (self.flow == Flow::Open) {
            self.flow = if full {
                Flow::Full { since_pulse: false, since_tick: false }
            } else {
                Flow::Open
            };
            self.act(JobAction::Throttle(full), channel);
        }
    }
}
