//! What users are told of a task list: a line of progress, and a summary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rlaunch_core::farm::{Finished, Halt};
use rlaunch_core::text::{count, rough_span, size};
use rlaunch_wire::exit;
use rlaunch_wire::job::Signal;
use rlaunch_wire::tasks::{ListNews, Tally, TaskEnd, TaskNeeds, TaskNumber};

use crate::failure::quote;
use crate::transcript::summary::TaskUsage;

const FAILURES_SHOWN: usize = 5;
/// A shell's exit codes for a command that one of the signals with names has killed.
const SIGNAL_CODES: std::ops::RangeInclusive<u8> = 129..=159;

pub(super) struct Report {
    began: Instant,
    /// The failures that come first in the list.
    failures: Vec<FailedTask>,
    usage: TaskUsage,
    /// The most slots that the list has held of each host.
    slots: BTreeMap<String, u32>,
}

struct FailedTask {
    number: TaskNumber,
    line: String,
}

/// The tasks that have begun in this run, and have not finished.
#[derive(Clone, Copy, Default)]
pub(super) struct Unfinished {
    pub interrupted: u64,
    /// How much those have printed that no file has.
    pub dropped_bytes: u64,
    /// The tasks that have failed, and whose retry has not begun.
    pub not_retried: u64,
}

impl Report {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            failures: Vec::new(),
            usage: TaskUsage::default(),
            slots: BTreeMap::new(),
        }
    }

    pub fn note_slots(&mut self, news: &ListNews) {
        match news {
            ListNews::All(executors) | ListNews::Granted(executors) => {
                for executor in executors {
                    let most = self.slots.entry(executor.host.clone()).or_default();
                    let gained = executor.holding.resources.slots.saturating_sub(*most);
                    *most += gained;
                    self.usage.slots += u64::from(gained);
                }
            }
            ListNews::Slots(slots) => self.usage.slots = self.usage.slots.max(*slots),
            _ => {}
        }
    }

    /// Call it for each try whose end is known.
    pub fn add_try(&mut self, task: TaskNumber, end: TaskEnd) {
        self.usage.add_try(task, end);
    }

    pub fn usage(&self, tally: Tally, tries: u64) -> TaskUsage {
        TaskUsage { tally, tries, ..self.usage }
    }

    pub fn add_failure(&mut self, finished: &Finished, command: &str, stderr: Option<PathBuf>) {
        let Finished { task, needs, host, tries, end } = finished;
        let number = task.number;
        let mut line = format!("task {number}");
        // An ensemble's job may never have had a host.
        if !host.is_empty() {
            line += &format!(" on {host}");
        }
        line += &format!(" {}", describe_failure(*end, *needs));
        if *tries > 1 {
            line += &format!(", in try {tries}");
        }
        line += &format!(": {}", quote(command));
        if let Some(path) = stderr {
            let here = std::env::current_dir().unwrap_or_default();
            let path = path.strip_prefix(here).unwrap_or(&path);
            line += &format!("; its stderr is in {}", path.display());
        }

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

    pub fn summary(
        &self,
        tally: Tally,
        begun: Unfinished,
        halt: Option<Halt>,
        log: Option<&Path>,
    ) -> String {
        let mut lines = Vec::new();
        if tally.total == Some(0) {
            lines.push("the list has no task, so nothing was run".into());
        }
        lines.push(self.counts(tally, begun, halt.is_some()));
        lines.extend(self.failures.iter().map(|failure| failure.line.clone()));
        let other_failures = tally.failed.saturating_sub(self.failures.len() as u64);
        if other_failures > 0 {
            lines.push(format!("and {other_failures} more"));
        }

        let is_cut_short = unfinished(tally) != Some(0);
        if is_cut_short && let Some(halt) = halt {
            lines.push(describe_halt(halt).into());
        }
        if begun.dropped_bytes > 0 {
            lines.push(format!(
                "the {} of output of interrupted tasks is not shown; --output-dir would keep it",
                size(begun.dropped_bytes)
            ));
        }
        if let Some(log) = log
            && (is_cut_short || tally.failed > 0)
        {
            let log = log.display();
            lines.push(format!(
                "{log} has each result, and the same command with --resume does what is left"
            ));
        }
        lines.join("\n")
    }

    /// `7 tasks succeeded in 3s, 1 failed, 6 did not finish (2 interrupted, 4 not started)`.
    fn counts(&self, tally: Tally, begun: Unfinished, is_halted: bool) -> String {
        let time = rough_span(self.began.elapsed());
        let mut parts = vec![format!("{} succeeded in {time}", count(tally.succeeded, "task"))];
        parts.extend(list_counts([
            (tally.failed, "failed"),
            (tally.skipped, "had succeeded before"),
        ]));

        // Of a list that was not read to its end, only the tasks that have begun can be counted.
        let begun_tasks = begun.interrupted + begun.not_retried;
        let all = unfinished(tally).unwrap_or(begun_tasks);
        let kinds = list_counts([
            (begun.interrupted, "interrupted"),
            (begun.not_retried, "not tried again"),
            (all.saturating_sub(begun_tasks), "not started"),
        ]);
        if is_halted && begun_tasks == 0 {
            parts.extend(kinds);
        } else if all > 0 {
            parts.push(format!("{all} did not finish ({})", kinds.join(", ")));
        }
        parts.join(", ")
    }
}

/// How a try has failed, as in `exited with code 1`.
pub(super) fn describe_failure(end: TaskEnd, needs: TaskNeeds) -> String {
    match end.exit_code {
        exit::TIMEOUT if needs.timeout.is_some_and(|limit| end.time >= limit) => "timed out".into(),
        code if SIGNAL_CODES.contains(&code) => {
            format!("was killed by {} (exit code {code})", Signal(code - 128))
        }
        code => format!("exited with code {code}"),
    }
}

fn describe_halt(halt: Halt) -> &'static str {
    match halt {
        Halt::Failures => {
            "no more tasks were started, since as many had failed as --halt-after allows"
        }
        Halt::Barrier => {
            "the tasks below a barrier were not started, since one above it has not succeeded"
        }
    }
}

/// Leaves out the counts that are 0.
fn list_counts(counts: impl IntoIterator<Item = (u64, &'static str)>) -> Vec<String> {
    let counts = counts.into_iter().filter(|(tasks, _)| *tasks > 0);
    counts.map(|(tasks, how)| format!("{tasks} {how}")).collect()
}

/// `None` while the list's length is not known.
fn unfinished(tally: Tally) -> Option<u64> {
    Some(tally.total?.saturating_sub(tally.done()))
}
