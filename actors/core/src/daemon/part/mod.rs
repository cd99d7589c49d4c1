//! One attempt of a job on one host: its streams, its end, and what the head hears of its ranks.
//!
//! `orders.rs` has what the head tells a part to do, and `events.rs` what the driver tells of it.

mod echo;
mod events;
mod input;
mod liveness;
mod observations;
mod orders;
mod output;
mod running_tasks;
mod signals;
mod stderr_tails;
mod watchdog;

use std::collections::BTreeMap;
use std::sync::Arc;

use rlaunch_wire::Rank;
use rlaunch_wire::job::JobSpec;
use rlaunch_wire::results::{FetchSummary, ResultsReport};
use rlaunch_wire::tree::{JobReport, ToHead};

use self::input::PartInput;
use self::observations::Observations;
use self::output::PartOutput;
use self::running_tasks::RunningTasks;
use self::signals::PartSignals;
use self::watchdog::Watchdog;
use super::channel::Channel;
use super::pmi::PmiServer;
use super::timer::{DaemonTimer, PartTimer};
use super::{DaemonAction, JobAction, ResourceAction};

#[derive(Debug)]
pub(super) struct Part {
    pub spec: Arc<JobSpec>,
    stage: Stage,
    /// What it has said of being prepared, which a new head must hear again.
    prepared: Option<JobReport>,
    pub input: PartInput,
    pub output: PartOutput,
    pub signals: PartSignals,
    pmi: PmiServer,
    last_pmix_message: u64,
    /// The number of the last order that an executor has had from its front end.
    last_delivery: u64,
    /// The ranks that the head wants cleared.
    clearing: BTreeMap<Rank, Clearing>,
    /// Set once all the files that the job fetches are in `output`.
    files_sent: Option<FetchSummary>,
    /// `None` without a hang timeout or a silence timeout.
    watchdog: Option<Watchdog>,
    observations: Observations,
    tasks: RunningTasks,
}

#[derive(Debug, PartialEq, Eq)]
enum Stage {
    /// The part knows its job, and waits for its share of the ranks.
    Defined,
    /// The driver has it, from preparing the host until no process is left.
    Running,
    /// Only output may be left, which waits for its reader.
    Finished,
}

#[derive(Debug)]
enum Clearing {
    /// The rank may still have processes.
    Underway,
    /// It has none. Its output ends after this many of the part's items.
    Swept { output_end: u64 },
}

impl Part {
    pub fn new(spec: Arc<JobSpec>) -> Self {
        Self {
            stage: Stage::Defined,
            prepared: None,
            input: PartInput::new(spec.id),
            output: PartOutput::new(&spec),
            signals: PartSignals::new(spec.id),
            pmi: PmiServer::new(spec.clone()),
            last_pmix_message: 0,
            last_delivery: 0,
            clearing: BTreeMap::new(),
            files_sent: None,
            watchdog: Watchdog::new(&spec.launch),
            observations: Observations::default(),
            tasks: RunningTasks::default(),
            spec,
        }
    }

    pub fn is_running(&self) -> bool {
        self.stage == Stage::Running
    }

    /// An end is reported only when the output before it has been read, since this daemon has the
    /// only copy that outlives a head.
    pub fn is_over(&self) -> bool {
        self.stage == Stage::Finished && self.output.is_all_read()
    }

    /// Reports the ranks whose output has now been read to its end.
    pub fn report_ended_ranks(&mut self, channel: &mut Channel) {
        self.output.report_delivered_ranks(channel);

        let read = self.output.items_read();
        let is_cleared = |_: &Rank, clearing: &mut Clearing| match *clearing {
            Clearing::Underway => false,
            Clearing::Swept { output_end } => output_end <= read,
        };
        for (rank, _) in self.clearing.extract_if(.., is_cleared) {
            channel.report_job(self.spec.id, JobReport::Cleared(rank));
        }
    }

    /// For a part that [`Self::is_over`].
    pub fn report_end(mut self, channel: &mut Channel) {
        let attempt = self.spec.id;
        if let Some(summary) = self.files_sent.take()
            && !self.output.are_files_discarded()
        {
            self.report(JobReport::Results(ResultsReport::Fetched(summary)), channel);
            channel.act(DaemonAction::Resources(attempt.job, ResourceAction::Fetched(attempt)));
        }
        for (rank, stderr) in self.observations.stderr_of_failed_ranks() {
            self.report(JobReport::StderrTail { rank, stderr }, channel);
        }
        self.report(JobReport::Finished(self.observations.consumption), channel);
        channel.timers.cancel(self.timer(PartTimer::Grace));
    }

    /// Tells the head if the reader of the output is holding this part up.
    pub fn tick(&mut self, channel: &mut Channel) {
        let is_stalled = self.output.has_stalled_since_last_tick();
        let end = (self.stage == Stage::Finished).then_some(self.output.items_sent());
        if is_stalled || end.is_some() {
            channel.send(ToHead::OutputWaits { attempt: self.spec.id, end });
        }
    }

    pub fn check_invariants(&self) {
        self.input.check_invariants();
        self.output.check_invariants();
        assert!(!self.is_over(), "invariant: a part that is over has not been reported");
    }

    fn act(&self, action: JobAction, channel: &mut Channel) {
        channel.act_on_part(self.spec.id, action);
    }

    fn report(&self, report: JobReport, channel: &mut Channel) {
        channel.report_job(self.spec.id, report);
    }

    fn timer(&self, timer: PartTimer) -> DaemonTimer {
        DaemonTimer::Part(self.spec.id, timer)
    }
}
