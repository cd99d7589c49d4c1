//! Runs a task list in the front end: joins the list, the farm, the output and the log.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use rlaunch_core::farm::{Farm, FarmEvent, Finished};
use rlaunch_wire::client::{JobControl, Outcome, Reply};
use rlaunch_wire::exit;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{CrewNews, Tally};

use super::ensemble::Ensemble;
use super::list::{List, Step};
use super::log::{self, TaskLog};
use super::plan::TaskList;
use super::report::Report;
use super::results::Results;
use super::spools::Spools;
use crate::connection::Control;
use crate::failure::{Failure, start_thread};
use crate::front_end::sink::{Sink, Waker};
use crate::transcript::Output;

/// How often the terminal and the head hear of progress.
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
const TASKS_IN_TRANSIT: usize = 256;

pub struct ListRun {
    farm: Farm,
    list: Arc<List>,
    /// `None` after the list's end.
    incoming: Option<Receiver<Result<Step, Failure>>>,
    /// What the log is to know each unfinished task by, where that is not its command.
    patterns: HashMap<u32, String>,
    read: u64,
    /// Whether the head has ever given it any.
    has_slots: bool,
    /// Why the list has ended early.
    bad_line: Option<Failure>,
    ensemble: Option<Ensemble>,
    spools: Spools,
    report: Report,
    results: Results,
    /// Set when the head has said that all other hosts' files have been fetched.
    hosts_missing_files: Option<Vec<String>>,
    control: Control,
    /// What the head last heard, and when the terminal last did.
    told: (Tally, Instant),
    /// What it has told the head once all tasks had finished.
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
        let TaskList {
            list,
            steps,
            total,
            mut log,
            is_resumed,
            fetches,
            rules,
            retries,
            keeps_order,
            template,
        } = plan;
        output.is_resumed = is_resumed;
        output.job_size = total.and_then(|total| total.try_into().ok()).unwrap_or(0);
        let ((sender, incoming), mut farm) =
            (mpsc::sync_channel(TASKS_IN_TRANSIT), Farm::new(rules, retries));
        farm.tally.total = total;
        log.iter_mut().try_for_each(TaskLog::start_syncing)?;
        let (reader, clock) = (waker.clone(), waker.clone());
        start_thread(move || {
            for step in steps {
                let is_last = step.is_err();
                if sender.send(step).is_err() || reader.wake().is_none() || is_last {
                    break;
                }
            }
            drop(sender);
            reader.wake()
        })?;
        start_thread(move || {
            while clock.wake().is_some() {
                std::thread::sleep(PROGRESS_PERIOD)
            }
        })?;
        Ok(Self {
            farm,
            list,
            incoming: Some(incoming),
            patterns: HashMap::new(),
            read: 0,
            has_slots: false,
            bad_line: None,
            ensemble: template.map(|template| Ensemble::new(dvm, template, waker)),
            spools: Spools::new(keeps_order),
            report: Report::new(rules.timeout.is_some()),
            results: Results::new(output, log, fetches)?,
            hosts_missing_files: None,
            control,
            told: (Tally::default(), Instant::now()),
            outcome: None,
        })
    }

    fn read_list(&mut self) {
        while self.farm.wants_tasks()
            && let Some(incoming) = &self.incoming
        {
            match incoming.try_recv() {
                Ok(Ok(Step::Skip)) => self.farm.tally.skipped += 1,
                Ok(Ok(Step::Run { task, pattern })) => {
                    self.patterns.extend(pattern.map(|pattern| (task.number, pattern)));
                    self.read += 1;
                    self.spools.expect(task.number);
                    self.farm.add(task);
                }
                Ok(Err(failure)) => (self.bad_line, self.incoming) = (Some(failure), None),
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => {
                    self.farm.tally.total = Some(self.read + self.farm.tally.skipped);
                    self.incoming = None;
                }
            }
        }
    }

    fn carry_out_events(&mut self) -> io::Result<()> {
        while let Some(event) = self.farm.poll_event() {
            match event {
                FarmEvent::Tell(control) => self.control.say(|_| control),
                FarmEvent::Output(task, stream, bytes) => {
                    self.spools.append(task, stream, &bytes)?
                }
                FarmEvent::Void(task) => self.spools.void(task),
                FarmEvent::Leftovers(notice) => {
                    self.results.output.show(&Reply::Leftovers(notice))?
                }
                FarmEvent::Finished(finished) => self.record(finished)?,
            }
        }
        self.results.commit()
    }

    fn record(&mut self, finished: Finished) -> io::Result<()> {
        let (task, host) = (finished.task.number, finished.host.clone());
        let command = self.list.command(&finished.task.arguments);
        if finished.end.exit_code != 0 {
            self.report.add_failure(&finished, &command);
        }
        let pattern = self.patterns.remove(&task);
        let line = self.results.log.is_some().then(|| log::line(finished, command, pattern));
        self.spools.finish(task, &host, &line.unwrap_or_default(), &mut self.results)
    }

    fn tell_progress(&mut self, is_over: bool) -> io::Result<()> {
        let tally = self.farm.tally;
        if !is_over && self.told.1.elapsed() < PROGRESS_PERIOD / 2 {
            return Ok(());
        } else if std::mem::replace(&mut self.told, (tally, Instant::now())).0 != tally {
            self.control.say(|_| JobControl::Tally(tally));
        }
        self.results.output.show(&Reply::Progress((!is_over).then(|| self.report.progress(tally))))
    }

    fn summary(&self) -> String {
        self.report.summary(self.farm.tally, self.results.log.as_ref().map(|log| &*log.path))
    }

    fn finish(&mut self) {
        let outcome = match self.bad_line.take() {
            Some(failure) => failure.followed_by(&self.summary()).0,
            None if self.farm.tally.failed > 0 => {
                Outcome::failure(exit::TASKS_FAILED, self.summary())
            }
            None => Outcome::default(),
        };
        self.control.say(|replay| replay.for_good(JobControl::Finish(outcome.clone())));
        self.outcome = Some(outcome);
    }

    fn close(&mut self, outcome: &Outcome) -> io::Result<()> {
        if let Some(ensemble) = &mut self.ensemble {
            ensemble.await_jobs(&mut self.farm, &mut self.spools)?;
        }
        self.carry_out_events()?;
        self.spools.release_all(&mut self.results)?;
        if let Some(missing_hosts) = &self.hosts_missing_files {
            self.results.log_fetched_tasks(missing_hosts)?;
        }
        self.results.commit()?;
        self.results.log.iter().try_for_each(TaskLog::sync)?;
        let has_begun = self.outcome.is_some() || self.has_slots;
        let is_in_outcome = outcome.message.is_some() && self.outcome.as_ref() == Some(outcome);
        if has_begun && !is_in_outcome {
            self.results.output.show(&Reply::Note(self.summary()))?;
        }
        Ok(())
    }
}

impl Sink for ListRun {
    fn show(&mut self, reply: &Reply) -> io::Result<()> {
        self.has_slots |= matches!(reply, Reply::Crews(news) if *news != CrewNews::All(Vec::new()));
        match (reply, &mut self.ensemble) {
            (Reply::Output(part, number, chunk), _) if chunk.stream == Stream::Stdout => {
                if self.results.output.admit(*part, *number) {
                    self.farm.handle_output(*part, chunk.rank, &chunk.bytes)?;
                }
            }
            (Reply::Crews(CrewNews::Slots(slots)), Some(ensemble)) => ensemble.set_slots(*slots),
            (Reply::Crews(news), _) => self.farm.handle_crews(news.clone()),
            (Reply::FilesFetched { missing_hosts }, _) => {
                self.hosts_missing_files = Some(missing_hosts.clone())
            }
            (Reply::Cancelled, Some(ensemble)) => ensemble.stop(),
            // Its ranks are runners, which need no files.
            (Reply::Job(status), _) => self.results.output.narrate(status.id),
            (Reply::Done(outcome), _) => {
                self.close(outcome).and_then(|()| self.results.output.show(reply))?
            }
            _ => self.results.output.show(reply)?,
        }
        Ok(())
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if let Some(ensemble) = &mut self.ensemble {
            ensemble.advance(&mut self.farm, &mut self.spools)?;
        }
        self.read_list();
        self.farm.dispatch();
        self.carry_out_events()?;
        while let Some(ensemble) = &mut self.ensemble
            && ensemble
                .submit_next(&mut self.farm)
                .map_err(|it| io::Error::other(it.into_message()))?
        {}
        if self.outcome.is_none() {
            let is_over = self.incoming.is_none() && !self.farm.has_unfinished();
            self.tell_progress(is_over)?;
            is_over.then(|| self.finish());
        }
        self.results.output.catch_up()
    }
}
