//! What users are told of a task list: a line of progress, and a summary.

use std::path::Path;
use std::time::Instant;

use rlaunch_core::farm::Finished;
use rlaunch_core::text::{count, rough_span};
use rlaunch_wire::exit;
use rlaunch_wire::tasks::Tally;

use crate::failure::quote;

const FAILURES_SHOWN: usize = 5;

pub(super) struct Report {
    began: Instant,
    has_timeout: bool,
    /// The earliest in the list.
    failures: Vec<(u32, String)>,
}

impl Report {
    pub fn new(has_timeout: bool) -> Self {
        Self { began: Instant::now(), has_timeout, failures: Vec::new() }
    }

    pub fn add_failure(&mut self, Finished { task, host, tries, end }: &Finished, command: &str) {
        let how = match end.exit_code {
            exit::TIMEOUT if self.has_timeout => "timed out".into(),
            code => format!("exited with code {code}"),
        };
        let tries = if *tries > 1 { format!(", in try {tries}") } else { String::new() };
        self.failures.push((
            task.number,
            format!("task {} on {host} {how}{tries}: {}", task.number, quote(command)),
        ));
        self.failures.sort_unstable();
        self.failures.truncate(FAILURES_SHOWN);
    }

    pub fn progress(&self, tally: Tally) -> String {
        let (run, elapsed) = (tally.succeeded + tally.failed, self.began.elapsed());
        let rate = match run as f64 / elapsed.as_secs_f64() {
            0.0 => return tally.to_string(),
            rate @ 1.0.. => format!("{rate:.0} a second"),
            rate => format!("{:.1} a minute", rate * 60.0),
        };
        let left = tally
            .total
            .map(|total| elapsed.mul_f64(total.saturating_sub(tally.done()) as f64 / run as f64));
        let left = left.map(|left| format!(", {} left", rough_span(left)));
        format!("{tally}, {rate}{}", left.unwrap_or_default())
    }

    pub fn summary(&self, tally: Tally, log: Option<&Path>) -> String {
        let undone = tally.total.map(|total| total.saturating_sub(tally.done()));
        let others = [
            (tally.failed, "failed"),
            (tally.skipped, "had succeeded before"),
            (undone.unwrap_or(0), "did not finish"),
        ];
        let others = others
            .into_iter()
            .filter(|&(tasks, _)| tasks > 0)
            .map(|(tasks, how)| format!(", {tasks} {how}"));
        let mut lines = vec![format!(
            "{} succeeded in {}{}",
            count(tally.succeeded, "task"),
            rough_span(self.began.elapsed()),
            String::from_iter(others)
        )];
        if tally.total == Some(0) {
            lines.insert(0, "the list has no task, so nothing was run".into());
        }
        lines.extend(self.failures.iter().map(|(_, line)| line.clone()));
        let is_whole = tally.failed == 0 && undone == Some(0);
        lines.extend(log.filter(|_| !is_whole).map(|log| {
            format!(
                "{} has each result, and the same command with --resume does what is left",
                log.display()
            )
        }));
        lines.join("\n")
    }
}
