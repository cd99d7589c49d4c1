//! Follows what the driver tells of a part, and the part's timers.

use rlaunch_wire::Rank;
use rlaunch_wire::inspection::ExitDetails;
use rlaunch_wire::job::{ExitStatus, Signal, Stop};
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::pmix::PmixReport;
use rlaunch_wire::results::ResultsReport;
use rlaunch_wire::tasks::TaskNews;
use rlaunch_wire::tree::JobReport;

use super::{Clearing, Part, Stage};
use crate::Time;
use crate::daemon::calls::Asker;
use crate::daemon::channel::Channel;
use crate::daemon::timer::PartTimer;
use crate::daemon::{JobAction, JobInput};
use crate::text::span;

impl Part {
    pub fn handle(&mut self, now: Time, input: JobInput, channel: &mut Channel) {
        match input {
            JobInput::Prepared(rendezvous) => {
                let report = JobReport::Prepared(rendezvous);
                self.prepared = Some(report.clone());
                self.report(report, channel);
            }
            JobInput::Unfit(reason) => self.report(JobReport::Unfit(reason), channel),
            JobInput::Notes(notes) => self.report(JobReport::Notes(notes), channel),
            JobInput::Directories(directories) => {
                self.report(JobReport::Results(ResultsReport::Directories(directories)), channel);
            }
            JobInput::Started { warnings, pids } => {
                self.observations.note_start(&pids);
                self.report(JobReport::Started { warnings, pids }, channel);
                self.signals.handle_start(channel);
                self.input.handle_start(channel);
                self.plan_pulse(now, channel);
            }

            JobInput::Output(chunk) => {
                self.observations.note_output(now, &chunk);
                self.output.send(OutputItem::Printed(chunk), channel);
            }
            JobInput::Fetched(fetched) => {
                self.output.send(OutputItem::Fetched(fetched.into()), channel);
            }
            JobInput::Tasks(report) => {
                self.tasks.follow(now, &report);
                if report.news.contains(&TaskNews::Retires) {
                    self.report(JobReport::ExecutorRetires, channel);
                }
                self.output.send(OutputItem::Tasks(report), channel);
            }
            JobInput::ExecutorEnded(error) => self.report(JobReport::ExecutorEnded(error), channel),
            JobInput::OutputEnded(rank) => {
                if self.spec.confirms_output {
                    self.output.note_end_of(rank);
                }
            }
            JobInput::StdinConsumed => self.input.consume_stdin(channel),
            JobInput::WaitsForStdin => self.report(JobReport::WaitsForStdin, channel),

            JobInput::Pmi { rank, request } => self.pmi.serve(rank, request, channel),
            JobInput::PmixPresence { rank, is_connected } => self.pmi.note_pmix(rank, is_connected),
            JobInput::Pmix(PmixReport::Request { number, request }) => {
                self.pmi.calls.make(Asker::PmixServer(number), request, channel);
            }
            JobInput::Pmix(report) => self.report(JobReport::Pmix(report), channel),
            JobInput::Pulse(alive) => self.handle_pulse(now, &alive, channel),

            JobInput::Lingers(rank) => {
                // Other ranks may hang on one that has not finalized, so the head must hear at once.
                if self.pmi.is_unfinalized(rank) {
                    self.handle_exit(rank, ExitStatus::Code(0), channel);
                }
            }
            JobInput::Leftovers { rank, news } => {
                self.report(JobReport::Leftovers { rank, news }, channel);
            }
            JobInput::ExitDetails { rank, details } => {
                self.observations.note_exit_details(rank, details)
            }
            JobInput::Exited { rank, status } => self.handle_exit(rank, status, channel),
            JobInput::Survivor(rank) => self.report(JobReport::Survivor(rank), channel),
            JobInput::Swept(rank) => {
                channel.timers.cancel(self.timer(PartTimer::RankGrace(rank)));
                let output_end = self.output.items_sent();
                self.clearing.insert(rank, Clearing::Swept { output_end });
            }

            JobInput::FilesSent(summary) => self.files_sent = Some(summary),
            JobInput::FolderSurveyed(survey) => {
                self.report(JobReport::Results(ResultsReport::Surveyed(survey)), channel);
            }
            JobInput::Consumed(consumption) => self.observations.consumption = consumption,
            JobInput::Finished => self.stage = Stage::Finished,
        }
    }

    pub fn handle_timer(&self, timer: PartTimer, channel: &mut Channel) {
        match timer {
            PartTimer::Grace => {
                if let Some(stop) = self.signals.last_stop() {
                    self.tell_of_grace_end(stop, channel);
                }
                self.act(JobAction::Stop(Signal::KILL), channel);
            }
            PartTimer::RankGrace(rank) => {
                let stop = Stop { signal: Signal::TERM, grace: self.spec.launch.kill_grace };
                self.tell_of_grace_end(stop, channel);
                self.act(JobAction::StopRank { rank, signal: Signal::KILL }, channel);
            }
            PartTimer::Pulse => self.act(JobAction::TakePulse, channel),
        }
    }

    fn tell_of_grace_end(&self, Stop { signal, grace }: Stop, channel: &mut Channel) {
        let had_time_to_save = !grace.is_zero() && !matches!(signal, Signal::KILL | Signal::CONT);
        if self.is_running() && had_time_to_save {
            let what = if self.spec.launch.kind.has_executors() { "tasks" } else { "ranks" };
            let note = format!(
                "the grace period of {} after {signal} ran out, so {what} were killed; --grace gives them longer",
                span(grace)
            );
            self.report(JobReport::Notes(vec![note]), channel);
        }
    }

    fn handle_exit(&mut self, rank: Rank, status: ExitStatus, channel: &mut Channel) {
        let is_clearing = self.clearing.contains_key(&rank);
        let mut details = ExitDetails::default();
        if status != ExitStatus::Code(0) {
            channel.log(format!("job {}: rank {rank} {status}", self.spec.id.job));
            details = self.observations.explain_failure(rank);
            details.was_stopped = is_clearing || self.signals.last_stop().is_some();
        }
        if is_clearing {
            self.act(JobAction::Sweep(rank), channel);
        }
        self.pmi.handle_exit(rank, status, details, channel);
    }
}
