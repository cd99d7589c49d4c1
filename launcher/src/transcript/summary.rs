//! `--summary`.

use std::time::SystemTime;

use rlaunch_core::text::{count, rough_span, size};
use rlaunch_wire::client::{JobHistory, JobState, JobStatus};

const FAILURES_SHOWN: usize = 10;

/// For a job that has ended.
pub fn render(status: &JobStatus) -> String {
    let JobHistory { submitted, started, ended, consumption, failures, failure_count } =
        &status.history;
    let between = |from: Option<SystemTime>, to: Option<SystemTime>| to?.duration_since(from?).ok();
    let name = status.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let was = if status.state == JobState::Cancelled { "was " } else { "" };
    let mut text = format!("job {}{name} {was}{}", status.id, status.state);
    text.extend(
        status.exit_code.filter(|&code| code != 0).map(|code| format!(" with exit code {code}")),
    );
    text.extend(between(*started, *ended).map(|time| format!(" after {}", rough_span(time))));
    let queued = between(*submitted, *started).filter(|time| time.as_secs() > 0);
    text.extend(queued.map(|time| format!(", having waited {} to start", rough_span(time))));
    let Some(attempt) = status.attempt else { return text };
    text += &format!("\n{}, {}", count(status.size, "rank"), count(attempt + 1, "attempt"));
    if consumption.max_rss_bytes > 0 {
        let (time, memory) = (rough_span(consumption.cpu_time), size(consumption.max_rss_bytes));
        text += &format!(", {time} of CPU time, and {memory} in the largest rank");
    }
    let has_cause =
        |attempt| failures.iter().any(|other| other.attempt == attempt && !other.is_echo);
    let causes = failures.iter().filter(|failure| !failure.is_echo || !has_cause(failure.attempt));
    let causes = Vec::from_iter(causes.take(FAILURES_SHOWN));
    text.extend(
        causes.iter().map(|cause| format!("\nattempt {}: {}", cause.attempt, cause.message)),
    );
    match failure_count - causes.len() as u64 {
        0 => text,
        more => format!("{text}\n{} not shown, such as echoes of these", count(more, "failure")),
    }
}
