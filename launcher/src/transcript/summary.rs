//! `--summary`: a few lines on how a job went.

use std::time::{Duration, SystemTime};

use rlaunch_core::text::{count, rough_span, size};
use rlaunch_wire::client::{JobHistory, JobState, JobStatus};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::tasks::{Tally, TaskEnd, TaskNumber};

const FAILURES_SHOWN: usize = 10;

/// What a list's tasks have used in one run. Only its front end knows that.
#[derive(Clone, Copy, Default)]
pub struct TaskUsage {
    pub tally: Tally,
    /// The most slots that the list has had on each host, added up.
    pub slots: u64,
    /// How many tries have begun. The other fields know only of those that ran to their ends.
    pub tries: u64,
    /// The tries' times, added up.
    pub time: Duration,
    pub consumption: Consumption,
    /// The task that took `consumption.max_rss_bytes`.
    pub largest_task: Option<TaskNumber>,
    pub slowest_task: Option<TaskNumber>,
    pub slowest_time: Duration,
}

impl TaskUsage {
    pub fn add_try(&mut self, task: TaskNumber, end: TaskEnd) {
        if end.consumption.max_rss_bytes > self.consumption.max_rss_bytes {
            self.largest_task = Some(task);
        }
        if end.time > self.slowest_time {
            self.slowest_task = Some(task);
            self.slowest_time = end.time;
        }
        self.time += end.time;
        self.consumption.add(end.consumption);
    }

    /// A list that has ended holds no slots, and the head may not have heard of its last tasks. Nor does the
    /// head know what an ensemble's jobs have used, though only it knows that of interrupted tries.
    pub fn complete(&self, status: &mut JobStatus) {
        status.tasks = Some(self.tally);
        status.size = self.slots.try_into().unwrap_or(u32::MAX);
        let known = &mut status.history.consumption;
        known.cpu_time = known.cpu_time.max(self.consumption.cpu_time);
        known.max_rss_bytes = known.max_rss_bytes.max(self.consumption.max_rss_bytes);
    }
}

/// The job must have ended. A list whose output was given up has no `task_usage`.
pub fn render(status: &JobStatus, task_usage: Option<&TaskUsage>) -> String {
    let mut lines = vec![headline(status)];
    if let Some(tally) = status.tasks {
        lines.push(task_counts(tally, task_usage));
        if let Some(usage) = task_usage {
            lines.extend(use_by_tasks(usage, &status.history));
        }
    } else if let Some(last_attempt) = status.attempt {
        lines.push(usage(status, last_attempt + 1));
        lines.extend(failures(&status.history));
    }
    lines.join("\n")
}

/// `job 3 (train) failed with exit code 1 after 2m, having waited 5s to start`.
fn headline(status: &JobStatus) -> String {
    let JobHistory { submitted, started, ended, .. } = status.history;
    let mut line = format!("job {}", status.id);
    if let Some(name) = &status.name {
        line += &format!(" ({name})");
    }
    if status.state == JobState::Cancelled {
        line += " was";
    }
    line += &format!(" {}", status.state);
    if let Some(code @ 1..) = status.exit_code {
        line += &format!(" with exit code {code}");
    }
    if let Some(time) = time_between(started, ended) {
        line += &format!(" after {}", rough_span(time));
    }
    if let Some(time) = time_between(submitted, started)
        && time.as_secs() > 0
    {
        line += &format!(", having waited {} to start", rough_span(time));
    }
    line
}

fn usage(status: &JobStatus, attempts: u32) -> String {
    let mut line = format!("{}, {}", count(status.size, "rank"), count(attempts, "attempt"));
    let consumption = status.history.consumption;
    if consumption.max_rss_bytes > 0 {
        let time = rough_span(consumption.cpu_time);
        let memory = size(consumption.max_rss_bytes);
        line += &format!(", {time} of CPU time, and {memory} in the largest rank");
    }
    line
}

/// `8 tasks: 5 succeeded, 1 failed, 2 did not finish; 9 tries`.
fn task_counts(tally: Tally, usage: Option<&TaskUsage>) -> String {
    let total = tally.total.unwrap_or(tally.done());
    let mut line = format!("{}: {} succeeded", count(total, "task"), tally.succeeded);
    let others = [
        (tally.failed, "failed"),
        (tally.skipped, "had succeeded before"),
        (total.saturating_sub(tally.done()), "did not finish"),
    ];
    for (tasks, how) in others {
        if tasks > 0 {
            line += &format!(", {tasks} {how}");
        }
    }
    match usage.map(|usage| usage.tries) {
        None | Some(0) => line,
        Some(1) => format!("{line}; 1 try"),
        Some(tries) => format!("{line}; {tries} tries"),
    }
}

fn use_by_tasks(usage: &TaskUsage, history: &JobHistory) -> Vec<String> {
    let Some(slowest) = usage.slowest_task else { return Vec::new() };
    let mut totals = format!(
        "tasks ran for {} in all and used {} of CPU time",
        rough_span(usage.time),
        rough_span(usage.consumption.cpu_time)
    );
    if let Some(time) = time_between(history.started, history.ended)
        && !time.is_zero()
    {
        let at_once = usage.time.div_duration_f64(time);
        totals +=
            &format!("; on average {at_once:.1} ran at once, in {}", count(usage.slots, "slot"));
    }

    let mut extremes =
        format!("task {slowest} was the slowest, at {}", rough_span(usage.slowest_time));
    if let Some(largest) = usage.largest_task {
        let memory = size(usage.consumption.max_rss_bytes);
        extremes += &format!(", and task {largest} took the most memory, {memory}");
    }
    vec![totals, extremes]
}

/// An echo is shown only if no cause of its attempt's failure is known.
fn failures(history: &JobHistory) -> Vec<String> {
    let all = &history.failures;
    let has_cause = |attempt| all.iter().any(|other| other.attempt == attempt && !other.is_echo);
    let worth_showing =
        all.iter().filter(|failure| !failure.is_echo || !has_cause(failure.attempt));

    let mut lines = Vec::new();
    for failure in worth_showing.take(FAILURES_SHOWN) {
        lines.push(format!("attempt {}: {}", failure.attempt, failure.message));
    }
    let others = history.failure_count - lines.len() as u64;
    if others > 0 {
        lines.push(format!("{} not shown, such as echoes of these", count(others, "failure")));
    }
    lines
}

fn time_between(from: Option<SystemTime>, to: Option<SystemTime>) -> Option<Duration> {
    to?.duration_since(from?).ok()
}
