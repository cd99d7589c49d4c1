//! What users are told of a task list: a line of progress, and a summary.

use std::path::Path;
use std::time::Instant;

use rlaunch_core::farm::Finished;
use rlaunch_core::text::{count, rough_span};
use rlaunch_wire::exit;
use rlaunch_wire::tasks::{Tally, TaskNumber};

use crate::failure::quote;

const FAILURES_SHOWN: usize = 5;

pub(super) struct Report {
    began: Instant,
    /// The failures that come first in the list.
    failures: Vec<FailedTask>,
}

struct FailedTask {
    number: TaskNumber,
    line: String,
}

impl Report {
    pub fn new() -> Self {
        Self { began: Instant::now(), failures: Vec::new() }
    }

    pub fn add_failure(&mut self, finished: &Finished, command: &str) {
        let Finished { task, needs, host, tries, end } = finished;
        let number = task.number;
        let mut how = match end.exit_code {
            exit::TIMEOUT if needs.timeout.is_some_and(|limit| end.time >= limit) => {
                "timed out".into()
            }
            code => format!("exited with code {code}"),
        };
        if *tries > 1 {
            how += &format!(", in try {tries}");
        }
        let line = format!("task {number} on {host} {how}: {}", quote(command));

        self.failures.push(FailedTask { number, line });
        self.failures.sort_by_key(|failure| failure.number);
        self.failures.truncate(FAILURES_SHOWN);
    }

    /// `120 of 500 tasks done, 12 a second, 32s left`.
    pub fn progress(&self, tally: Tally) -> String {
        let mut line = tally.to_string();
        let finished = (tally.succeeded + tally.failed) as f64;
        if finished == 0.0 {
            return line;
        }

        let elapsed = self.began.elapsed();
        let rate = finished / elapsed.as_secs_f64();
        if rate >= 1.0 {
            line += &format!(", {rate:.0} a second");
        } else {
            line += &format!(", {:.1} a minute", rate * 60.0);
        }
        if let Some(unfinished) = unfinished(tally) {
            let time_left = elapsed.mul_f64(unfinished as f64 / finished);
            line += &format!(", {} left", rough_span(time_left));
        }
        line
    }

    pub fn summary(&self, tally: Tally, log: Option<&Path>) -> String {
        let mut lines = Vec::new();
        if tally.total == Some(0) {
            lines.push("the list has no task, so nothing was run".into());
        }
        lines.push(self.counts(tally));
        lines.extend(self.failures.iter().map(|failure| failure.line.clone()));

        let is_whole = tally.failed == 0 && unfinished(tally) == Some(0);
        if let Some(log) = log
            && !is_whole
        {
            let log = log.display();
            lines.push(format!(
                "{log} has each result, and the same command with --resume does what is left"
            ));
        }
        lines.join("\n")
    }

    /// `7 tasks succeeded in 3s, 1 failed, 2 did not finish`.
    fn counts(&self, tally: Tally) -> String {
        let time = rough_span(self.began.elapsed());
        let mut line = format!("{} succeeded in {time}", count(tally.succeeded, "task"));
        let others = [
            (tally.failed, "failed"),
            (tally.skipped, "had succeeded before"),
            (unfinished(tally).unwrap_or(0), "did not finish"),
        ];
        for (tasks, how) in others {
            if tasks > 0 {
                line += &format!(", {tasks} {how}");
            }
        }
        line
    }
}

/// `None` while the list's length is not known.
fn unfinished(tally: Tally) -> Option<u64> {
    Some(tally.total?.saturating_sub(tally.done()))
}
