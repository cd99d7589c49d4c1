//! Gathers news, so that a batch of short tasks costs one report.

use std::mem;

use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Batch, TaskNews, TaskNumber, TaskReport};

use crate::Time;

/// A report goes out once it has this much output, which is what a pipe holds.
pub(super) const REPORT_BYTES: usize = 64 << 10;

/// The next report.
#[derive(Debug)]
pub(super) struct GatheredNews {
    news: Vec<TaskNews>,
    output: Vec<u8>,
    /// [`Time::NEVER`] while there is no news.
    due: Time,
}

impl GatheredNews {
    pub fn new() -> Self {
        Self { news: Vec::new(), output: Vec::new(), due: Time::NEVER }
    }

    pub fn due(&self) -> Time {
        self.due
    }

    pub fn add(&mut self, now: Time, news: TaskNews) {
        self.news.push(news);
        self.due = self.due.min(now + Batch::PATIENCE);
    }

    pub fn add_urgent(&mut self, now: Time, news: TaskNews) {
        self.add(now, news);
        self.hurry(now);
    }

    pub fn add_output(&mut self, now: Time, task: TaskNumber, stream: Stream, bytes: Vec<u8>) {
        self.add(now, TaskNews::Output { task, stream, length: bytes.len() });
        // In a flood each read fills a report, and is never copied.
        if self.output.is_empty() {
            self.output = bytes;
        } else {
            self.output.extend_from_slice(&bytes);
        }
        if self.output.len() >= REPORT_BYTES {
            self.hurry(now);
        }
    }

    /// Makes the news that there is due at once.
    pub fn hurry(&mut self, now: Time) {
        if !self.news.is_empty() {
            self.due = now;
        }
    }

    pub fn take_if_due(&mut self, now: Time) -> Option<TaskReport> {
        if now < self.due {
            return None;
        }
        let Self { news, output, .. } = mem::replace(self, Self::new());
        Some(TaskReport { news, output: output.into() })
    }

    pub fn check_invariants(&self) {
        let is_planned = self.due != Time::NEVER;
        assert_eq!(is_planned, !self.news.is_empty(), "invariant: news has no time to be sent");
        assert!(self.output.len() < REPORT_BYTES, "invariant: a full report was held back");
    }
}
