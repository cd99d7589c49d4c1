//! `--summary`.

use std::time::SystemTime;

use rlaunch_core::text::{count, rough_span, size};
use rlaunch_wire::client::{JobHistory, JobStatus};

const FAILURES_SHOWN: usize = 10;

/// For a job that has ended.
pub fn render(status: &JobStatus) -> String {
    let JobHistory { submitted, started, ended, consumption, failures, failure_count } =
        &status.history;
    let between = |from: Option<SystemTime>, to: Option<SystemTime>| to?.duration_since(from?).ok();
    let name = status.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let mut text = format!("job {}{name} {}", status.id, status.state);
    text.extend(
        status.exit_code.filter(|&code| code != 0).map(|code| format!(" with exit code {code}")),
    );
    text.extend(between(*started, *ended).map(|time| format!(" after {}", rough_span(time))));
    let queued = between(*submitted, *started).filter(|time| time.as_secs() > 0);
    text.extend(queued.map(|time| format!(", having waited {} to start", rough_span(time))));
    let Some(attempt) = status.attempt else { return text };
    text += &format!(
        "\n{}, {}, {} of CPU time, and {} in the largest rank",
        count(status.size, "rank"),
        count(attempt + 1, "attempt"),
        rough_span(consumption.cpu_time),
        size(consumption.max_rss_bytes),
    );
    let causes =
        Vec::from_iter(failures.iter().filter(|failure| !failure.is_echo).take(FAILURES_SHOWN));
    text.extend(
        causes.iter().map(|cause| format!("\nattempt {}: {}", cause.attempt, cause.message)),
    );
    match failure_count - causes.len() as u64 {
        0 => text,
        more => format!("{text}\n{} not shown, such as echoes of these", count(more, "failure")),
    }
}
