//! Runs a task list in the front end: joins the list, the farm, the output and the log.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rlaunch_core::farm::{Farm, FarmEvent, Finished};
use rlaunch_os as os;
use rlaunch_wire::client::{JobControl, Outcome, Reply};
use rlaunch_wire::exit;
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::tasks::{ListNews, ListQuestion, Tally, TaskNumber};

use super::ensemble::Ensemble;
use super::feed::Feed;
use super::fetching::Fetching;
use super::list::{List, Step};
use super::log;
use super::plan::TaskList;
use super::report::{Report, describe_failure};
use super::results::Results;
use super::steering::{Steered, Steering};
use crate::connection::Control;
use crate::failure::{Failure, start_thread};
use crate::front_end::sink::{Sink, Waker};
use crate::transcript::Output;
use crate::transcript::summary::TaskUsage;

/// How often the terminal and the head hear of progress.
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);

const BARRIER_IN_FOLDERS: &str = "under --preload, the tasks below a barrier find only the files \
    that were written on their own host, in this run\n\
    if they need all, run them as a second list that preloads the fetched files, or use a shared directory";

pub struct ListRun {
    farm: Farm,
    list: Arc<List>,
    feed: Feed,
    /// What the log is to know each unfinished task by, where that is not its command.
    patterns: HashMap<TaskNumber, String>,
    /// Whether the head has ever given the list a slot.
    has_had_slots: bool,
    /// Until the first barrier has been read.
    barrier_warning: Option<&'static str>,
    ensemble: Option<Ensemble>,
    report: Report,
    results: Results,
    steering: Steering,
    fetching: Option<Fetching>,
    /// Where the next item of output is from. The head says so only if the transcript needs it.
    sending_host: String,
    control: Control,
    /// What the head last heard of the list's progress.
    told_tally: Tally,
    progress_shown_at: Instant,
    /// What the head was told once all tasks had finished.
    outcome: Option<Outcome>,
}

impl ListRun {
    pub fn start(
        plan: TaskList,
        dvm: String,
        mut output: Output,
        control: Control,
        waker: Waker,
    ) -> Result<Self, Failure> {
        output.printer.expect_tasks(plan.total);
        if plan.is_resumed {
            output.printer.keep_earlier_output();
        }
        let mut farm = Farm::new(plan.rules);
        farm.tally.total = plan.total;

        let results = Results::start(output, plan.log, plan.keeps_order, waker.clone())?;
        let feed = Feed::start(plan.steps, waker.clone())?;
        wake_for_progress(waker.clone())?;

        Ok(Self {
            farm,
            list: plan.list,
            feed,
            patterns: HashMap::new(),
            has_had_slots: false,
            barrier_warning: plan.runs_in_folders.then_some(BARRIER_IN_FOLDERS),
            ensemble: plan.template.map(|template| Ensemble::new(dvm, template, waker)),
            report: Report::new(),
            results,
            steering: Steering::new(plan.index),
            fetching: plan.fetching,
            sending_host: String::new(),
            control,
            told_tally: Tally::default(),
            progress_shown_at: Instant::now(),
            outcome: None,
        })
    }

    fn read_list(&mut self) -> io::Result<()> {
        if self.feed.has_ended() {
            return Ok(());
        }
        while self.farm.wants_tasks()
            && let Some(step) = self.feed.take()
        {
            match step {
                Step::Skip => self.farm.tally.skipped += 1,
                Step::Run { task, pattern } => {
                    if let Some(pattern) = pattern {
                        self.patterns.insert(task.number, pattern);
                    }
                    self.results.expect(task.number);
                    if let Some(fetching) = &mut self.fetching {
                        fetching.expect(&task);
                    }
                    self.farm.add(task);
                }
                Step::Barrier => {
                    if let Some(warning) = self.barrier_warning.take() {
                        self.results.output.show(&Reply::Note(warning.into()))?;
                    }
                    self.farm.add_barrier();
                }
            }
        }
        if let Some(total) = self.feed.total() {
            self.farm.tally.total = Some(total);
        }
        Ok(())
    }

    fn handle_news(&mut self, news: &ListNews) -> io::Result<()> {
        self.report.note_slots(news);
        let has_no_host = matches!(news, ListNews::All(executors) if executors.is_empty());
        if !has_no_host {
            self.has_had_slots = true;
        }
        match (news, &mut self.fetching) {
            (ListNews::All(executors) | ListNews::Granted(executors), Some(fetching)) => {
                for executor in executors {
                    fetching.expect_host(&executor.host)?;
                }
            }
            (ListNews::Left(part), Some(fetching)) => fetching.forget_sender(*part),
            _ => {}
        }
        match (news, &mut self.ensemble) {
            (ListNews::Slots(slots), Some(ensemble)) => ensemble.set_slots(*slots),
            _ => self.farm.handle_news(news.clone()),
        }
        Ok(())
    }

    fn carry_out_events(&mut self) -> io::Result<()> {
        if let Some(ensemble) = &mut self.ensemble {
            for start in ensemble.starts.drain(..) {
                self.steering.note_start(start);
            }
        }
        while let Some(event) = self.farm.poll_event() {
            self.steering.follow(&event);
            match event {
                FarmEvent::Tell(control) => self.control.send(control),
                FarmEvent::Began { task, host } => self.results.begin_try(task, &host)?,
                FarmEvent::Output { task, stream, bytes } => {
                    self.results.append(task, stream, &bytes)?
                }
                FarmEvent::TryDiscarded { task, needs, end } => {
                    if let Some(end) = end {
                        self.report.add_try(task, end);
                    }
                    if let Some(fetching) = &mut self.fetching {
                        fetching.discard_try(task)?;
                    }
                    self.results.discard_try(task, end.map(|end| describe_failure(end, needs)))?;
                }
                FarmEvent::Leftovers(notice) => {
                    self.results.output.show(&Reply::Leftovers(notice))?
                }
                FarmEvent::Finished(finished) => self.record(finished)?,
                FarmEvent::LeftOut(task) => {
                    self.patterns.remove(&task);
                    self.results.leave_out(task)?;
                }
            }
        }
        if let Some(fetching) = &mut self.fetching {
            self.results.set_log_hold(fetching.doubts_patterns())?;
            if let Some(warning) = fetching.early_warning() {
                self.results.output.show(&Reply::Note(warning))?;
            }
        }
        self.results.commit()?;
        self.steering.flush_index()
    }

    fn answer(&mut self, ticket: u64, question: ListQuestion) -> io::Result<()> {
        self.carry_out_events()?;
        let run = Steered {
            list: &self.list,
            farm: &mut self.farm,
            ensemble: self.ensemble.as_ref(),
            results: &self.results,
        };
        let answer = self.steering.answer(ticket, question, run);
        self.control.send(JobControl::ListAnswer { ticket, answer });
        Ok(())
    }

    fn record(&mut self, finished: Finished) -> io::Result<()> {
        let number = finished.task.number;
        if let Some(fetching) = &mut self.fetching {
            fetching.finish(number, finished.end.is_success())?;
            self.results.set_log_hold(fetching.doubts_patterns())?;
        }
        let command = self.list.command(&finished.task.arguments);
        self.report.add_try(number, finished.end);
        if !finished.end.is_success() {
            self.report.add_failure(&finished, &command, self.results.stderr_file(number));
        }
        let pattern = self.patterns.remove(&number);
        let line = match self.results.log_path() {
            Some(_) => log::line(&finished, command, pattern),
            None => Vec::new(),
        };
        self.results.finish(number, &line)
    }

    fn show_progress(&mut self) -> io::Result<()> {
        // Half the period, so that no wake-up of the clock's thread comes too soon to count.
        if self.progress_shown_at.elapsed() < PROGRESS_PERIOD / 2 {
            return Ok(());
        }
        self.progress_shown_at = Instant::now();
        self.tell_tally();
        let progress = self.report.progress(self.farm.tally);
        self.results.output.show(&Reply::Progress(Some(progress)))
    }

    fn tell_tally(&mut self) {
        if self.told_tally != self.farm.tally {
            self.told_tally = self.farm.tally;
            self.control.send(JobControl::Tally(self.farm.tally));
        }
    }

    fn summary(&self) -> String {
        let unfinished = self.results.unfinished();
        self.report.summary(self.farm.tally, unfinished, self.farm.halt(), self.results.log_path())
    }

    /// Tells the head that all tasks have finished, and how the job is to end.
    fn finish(&mut self) -> io::Result<()> {
        self.results.close()?;
        self.tell_tally();
        self.results.output.show(&Reply::Progress(None))?;

        let outcome = if let Some(failure) = self.feed.bad_line.take() {
            let Failure(outcome) = failure.followed_by(&self.summary());
            outcome
        } else if let Some(lack) = self.farm.lack_of_hosts.clone() {
            let Failure(outcome) = Failure(lack).followed_by(&self.summary());
            outcome
        } else if self.farm.tally.failed > 0 {
            Outcome::failure(exit::TASKS_FAILED, self.summary())
        } else if let Some(failure) = self.fetching.as_ref().and_then(Fetching::failure) {
            let Failure(outcome) = Failure::internal(failure).followed_by(&self.summary());
            outcome
        } else {
            Outcome::default()
        };
        self.control.send_for_good(JobControl::Finish(outcome.clone()));
        self.outcome = Some(outcome);
        Ok(())
    }

    /// Writes down all that has finished, now that the job has ended with this outcome.
    fn close(&mut self, outcome: &Outcome) -> io::Result<()> {
        self.carry_out_events()?;
        // A second Ctrl-C during the jobs' grace period must not cost the tasks that have finished.
        self.results.close()?;
        if let Some(ensemble) = &mut self.ensemble {
            ensemble.await_jobs(&mut self.farm, &mut self.results, &mut self.fetching)?;
        }
        self.carry_out_events()?;
        self.results.close()?;
        self.results.tell_of_last_failures()?;

        let has_begun = self.outcome.is_some() || self.has_had_slots;
        let has_summary = outcome.message.is_some() && self.outcome.as_ref() == Some(outcome);
        if has_begun && !has_summary {
            self.results.output.show(&Reply::Note(self.summary()))?;
        }
        self.close_fetching()
    }

    fn close_fetching(&mut self) -> io::Result<()> {
        let Some(fetching) = &mut self.fetching else { return Ok(()) };
        let exit_code = self.outcome.as_ref().map(|outcome| outcome.exit_code);
        let mut notes = fetching.close(exit_code == Some(0))?;
        if exit_code != Some(exit::FAILED) {
            notes.extend(fetching.failure());
        }
        notes.into_iter().try_for_each(|note| self.results.output.show(&Reply::Note(note)))
    }
}

impl Sink for ListRun {
    fn show(&mut self, reply: &Reply) -> io::Result<()> {
        match reply {
            Reply::Output { part, number, item: OutputItem::Tasks(report) } => {
                let is_new = self.results.output.admit(*part, *number);
                if is_new {
                    self.farm.handle_report(*part, report.clone());
                }
            }
            Reply::Output { part, number, item: OutputItem::Fetched(fetched) } => {
                if self.results.output.admit(*part, *number)
                    && let Some(fetching) = &mut self.fetching
                {
                    fetching.receive(*part, &self.sending_host, fetched)?;
                }
            }
            Reply::Host(host) => self.sending_host.clone_from(host),
            Reply::List(news) => self.handle_news(news)?,
            Reply::ListQuestion { ticket, question } => self.answer(*ticket, *question)?,
            Reply::Cancelled if let Some(ensemble) = &mut self.ensemble => ensemble.stop(),
            // The job has no ranks to make files for.
            Reply::Job(status) => self.results.output.narrate(status.id),
            Reply::Done(outcome) => {
                self.close(outcome)?;
                self.results.output.show(reply)?;
            }
            _ => self.results.output.show(reply)?,
        }
        Ok(())
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if let Some(ensemble) = &mut self.ensemble {
            ensemble.advance(&mut self.farm, &mut self.results, &mut self.fetching)?;
        }
        self.read_list()?;
        if self.ensemble.is_none() {
            self.farm.dispatch(os::now());
        }
        self.carry_out_events()?;
        if let Some(ensemble) = &mut self.ensemble {
            let submitted = ensemble.submit_jobs(&mut self.farm);
            submitted.map_err(|failure| io::Error::other(failure.into_message()))?;
        }

        if self.outcome.is_none() {
            let takes_no_more = self.feed.has_ended() || self.farm.halt().is_some();
            if takes_no_more && !self.farm.has_unfinished() {
                self.finish()?;
            } else {
                self.show_progress()?;
            }
        }
        self.results.output.catch_up()
    }

    fn may_wait_for_disk(&self) -> bool {
        let is_ensemble = self.ensemble.is_some();
        let may_sync_fetched =
            self.fetching.as_ref().is_some_and(|fetching| is_ensemble || fetching.has_unsynced());
        may_sync_fetched || self.results.commits_to_disk()
    }

    fn awaits_jobs_at_end(&self) -> bool {
        self.ensemble.is_some()
    }

    fn task_usage(&self) -> Option<TaskUsage> {
        Some(self.report.usage(self.farm.tally, self.results.tries_begun()))
    }
}

/// The progress line has a rate and a time left, which change though no task ends. The farm's own
/// times, for giving slots back, need no finer clock than this.
fn wake_for_progress(waker: Waker) -> Result<(), Failure> {
    start_thread(move || {
        while waker.wake().is_some() {
            std::thread::sleep(PROGRESS_PERIOD);
        }
    })
}
