//! `--summary`: a few lines on how a job went.

use std::time::{Duration, SystemTime};

use rlaunch_core::text::{count, rough_span, size};
use rlaunch_wire::client::{JobHistory, JobState, JobStatus};

const FAILURES_SHOWN: usize = 10;

/// The job must have ended.
pub fn render(status: &JobStatus) -> String {
    let mut lines = vec![headline(status)];
    if let Some(last_attempt) = status.attempt {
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
