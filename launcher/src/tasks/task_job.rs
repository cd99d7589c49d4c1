//! Follows the job of one task of an ensemble, as a front end would, on a thread of its own.

use std::sync::mpsc::{self, SyncSender};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use rlaunch_core::output_client::Written;
use rlaunch_core::text::format_message;
use rlaunch_wire::client::{JobStatus, Outcome, Reply};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::leftovers::LeftoverNotice;
use rlaunch_wire::output::{Chunk, OutputItem, Stream};
use rlaunch_wire::results::Fetched;
use rlaunch_wire::tasks::{TaskEnd, TaskNumber};
use rlaunch_wire::{JobId, PartId};

use crate::connection::HeadConnection;
use crate::failure::Failure;
use crate::front_end::sink::Waker;
use crate::transcript::left_files;
use crate::verbosity;

pub(super) enum JobNews {
    /// An attempt of the job has begun. This comes before any output, even if the job never starts.
    Began {
        first_host: String,
        /// `None` if the job never starts.
        job: Option<JobId>,
    },
    Output {
        stream: Stream,
        bytes: Bytes,
    },
    Leftovers(LeftoverNotice),
    Fetched {
        part: PartId,
        host: String,
        fetched: Box<Fetched>,
        /// Set if the sender waits to hear that all so far is on the disk.
        stored: Option<SyncSender<()>>,
    },
    /// The job has been stopped with its DVM. The list's own line may be slower to say so.
    DvmEnds,
    Ended {
        /// The host of rank 0. It is empty if the job never started.
        first_host: String,
        end: TaskEnd,
    },
}

/// Each method returns `None` once nobody takes its news.
pub(super) struct TaskJob {
    task: TaskNumber,
    news: SyncSender<(TaskNumber, JobNews)>,
    waker: Waker,
    /// The last that the head has sent.
    status: Option<JobStatus>,
    /// When the current attempt began, by the date and by the monotonic clock.
    started: SystemTime,
    began: Instant,
    /// rlaunch's messages wait here until [`JobNews::Began`] has been told, and then it is `None`.
    early_messages: Option<String>,
}

impl TaskJob {
    pub fn new(task: TaskNumber, news: SyncSender<(TaskNumber, JobNews)>, waker: Waker) -> Self {
        Self {
            task,
            news,
            waker,
            status: None,
            started: SystemTime::now(),
            began: Instant::now(),
            early_messages: Some(String::new()),
        }
    }

    pub fn follow(mut self, mut connection: HeadConnection) -> Option<()> {
        let control = connection.control();
        let mut written = Written::default();
        let mut host = String::new();
        loop {
            match connection.receive() {
                Ok(Reply::Host(name)) => host = name,
                Ok(Reply::Output { part, number, item }) => {
                    if written.admit(part, number) {
                        self.pass_on(part, &host, item)?;
                    }
                    if let Some(news) = written.news() {
                        control.send(news);
                    }
                }
                Ok(Reply::Note(note)) if !verbosity::is_quiet() => self.say(&note)?,
                Ok(Reply::Leftovers(notice)) => self.tell(JobNews::Leftovers(notice))?,
                Ok(Reply::Job(status)) => self.handle_status(*status)?,
                Ok(Reply::Done(outcome)) | Err(Failure(outcome)) => return self.end(outcome),
                Ok(_) => {}
            }
        }
    }

    fn pass_on(&self, part: PartId, host: &str, item: OutputItem) -> Option<()> {
        let fetched = match item {
            OutputItem::Printed(Chunk { stream, bytes, .. }) => {
                return self.tell(JobNews::Output { stream, bytes });
            }
            OutputItem::Fetched(fetched) => fetched,
            OutputItem::Tasks(_) => return Some(()),
        };
        let host = host.to_owned();
        if *fetched != Fetched::End {
            return self.tell(JobNews::Fetched { part, host, fetched, stored: None });
        }
        // The host removes its copies once this is acknowledged.
        let (stored, on_stored) = mpsc::sync_channel(1);
        self.tell(JobNews::Fetched { part, host, fetched, stored: Some(stored) })?;
        on_stored.recv().ok()
    }

    fn handle_status(&mut self, status: JobStatus) -> Option<()> {
        let last_attempt = self.status.as_ref().and_then(|last| last.attempt);
        if status.attempt > last_attempt {
            self.started = SystemTime::now();
            self.began = Instant::now();
            self.begin(status.first_host.clone().unwrap_or_default(), Some(status.id))?;
        }
        self.status = Some(status);
        Some(())
    }

    fn begin(&mut self, first_host: String, job: Option<JobId>) -> Option<()> {
        self.tell(JobNews::Began { first_host, job })?;
        match self.early_messages.take() {
            Some(text) if !text.is_empty() => {
                self.tell(JobNews::Output { stream: Stream::Stderr, bytes: text.into() })
            }
            _ => Some(()),
        }
    }

    fn end(&mut self, outcome: Outcome) -> Option<()> {
        if self.early_messages.is_some() {
            self.begin(String::new(), None)?;
        }
        let mut why = outcome.message;
        let mut first_host = String::new();
        let mut consumption = Consumption::default();
        if let Some(status) = self.status.take() {
            consumption = status.history.consumption;
            if let Some(places) = left_files::render(&status) {
                self.say(&places)?;
            }
            if let Some(cause) = status.cause {
                if cause.is_dvms_end {
                    self.tell(JobNews::DvmEnds)?;
                }
                why = Some(cause.message);
            }
            first_host = status.first_host.unwrap_or_default();
        }
        if let Some(why) = why {
            self.say(&why)?;
        }

        let time = self.began.elapsed();
        let end =
            TaskEnd { exit_code: outcome.exit_code, started: self.started, time, consumption };
        self.tell(JobNews::Ended { first_host, end })
    }

    /// rlaunch's messages about the job go into the task's stderr.
    fn say(&mut self, message: &str) -> Option<()> {
        if let Some(early_messages) = &mut self.early_messages {
            *early_messages += &format_message(message);
            return Some(());
        }
        self.tell(JobNews::Output { stream: Stream::Stderr, bytes: format_message(message).into() })
    }

    fn tell(&self, news: JobNews) -> Option<()> {
        self.news.send((self.task, news)).ok()?;
        self.waker.wake()
    }
}
