//! What `--json` prints. Scripts depend on these fields, so they are kept apart from the wire's.

use std::ffi::OsString;
use std::time::SystemTime;

use rlaunch_wire::JobId;
use rlaunch_wire::client::{Cause, Event, FailureEntry, HostStatus, JobStatus, Status};
use rlaunch_wire::inspection::StackGroup;
use rlaunch_wire::results::LeftFiles;
use rlaunch_wire::tasks::{Tally, TaskNumber, TaskStatus};
use serde_json::{Value, json};

use super::ps::ProcessRow;

pub fn status(status: &Status) -> Value {
    json!({
        "dvm": status.dvm,
        "version": status.version,
        "head": { "host": status.head_host, "pid": status.head_pid },
        "heads": status.heads,
        "hosts": Value::from_iter(status.hosts.iter().map(host)),
        "jobs": jobs(&status.jobs),
    })
}

fn host(host: &HostStatus) -> Value {
    json!({
        "name": host.name,
        "state": host.state.to_string(),
        "parent": host.parent,
        "slots": host.slots,
        "used": host.used,
        "pid": host.pid,
        "incarnation": host.incarnation,
        "reason": host.reason,
        "log": host.log,
        "transport": host.transport.map(|transport| transport.to_string()),
        "link_drops": host.link_drops,
    })
}

pub fn jobs(jobs: &[JobStatus]) -> Value {
    jobs.iter().map(job).collect()
}

pub fn job(job: &JobStatus) -> Value {
    let history = &job.history;
    let mut object = json!({
        "id": job.id.0,
        "state": job.state.to_string(),
        "command": job.command,
        "size": job.size,
        "attempt": job.attempt.unwrap_or_default(),
        "exit_code": job.exit_code,
        "cause": job.cause.as_ref().map(cause),
        "on_failure": job.on_failure.to_string(),
        "detached": job.detached,
        "output_dir": job.output_dir.as_ref().map(|path| path.to_string_lossy()),
        "output_places": Value::from_iter(job.output_places.iter().map(place)),
        "tasks": job.tasks.map(tally),
        "name": job.name,
        "submitted": history.submitted.map(date),
        "started": history.started.map(date),
        "ended": history.ended.map(date),
        "cpu_seconds": history.consumption.cpu_time.as_secs_f64(),
        "max_rss_bytes": history.consumption.max_rss_bytes,
        "failures": Value::from_iter(history.failures.iter().map(failure)),
        "failure_count": history.failure_count,
    });
    if !job.left_files.is_empty() {
        object["left_files"] = job.left_files.iter().map(left_files).collect();
    }
    object
}

fn tally(tally: Tally) -> Value {
    json!({
        "total": tally.total,
        "succeeded": tally.succeeded,
        "failed": tally.failed,
        "skipped": tally.skipped,
    })
}

fn left_files(place: &LeftFiles) -> Value {
    json!({ "host": place.host, "directory": place.directory.to_string_lossy() })
}

fn place((host, directory): &(String, OsString)) -> Value {
    json!({ "host": host, "directory": directory.to_string_lossy() })
}

fn cause(cause: &Cause) -> Value {
    json!({
        "message": cause.message,
        "rank": cause.rank,
        "host": cause.host,
        "stderr": cause.stderr,
        "stacks": stacks(&cause.stacks),
    })
}

fn failure(failure: &FailureEntry) -> Value {
    json!({
        "rank": failure.rank,
        "host": failure.host,
        "attempt": failure.attempt,
        "message": failure.message,
        "echo": failure.is_echo,
    })
}

pub fn stacks(groups: &[StackGroup]) -> Value {
    groups.iter().map(stack_group).collect()
}

fn stack_group(group: &StackGroup) -> Value {
    json!({
        "ranks": group.ranks,
        "hosts": group.hosts,
        "state": group.place.state,
        "function": group.place.function,
        "frames": group.place.frames,
    })
}

/// For a list's tasks, whose numbers the group has in place of ranks.
pub(super) fn group_of_tasks(group: &StackGroup) -> Value {
    let mut object = stack_group(group);
    object["tasks"] = std::mem::replace(&mut object["ranks"], json!([]));
    object
}

/// For the ranks of one task of an ensemble.
pub(super) fn group_in_task(task: TaskNumber, group: &StackGroup) -> Value {
    let mut object = stack_group(group);
    object["tasks"] = json!([task]);
    object
}

fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

pub fn event(event: &Event) -> Value {
    json!({
        "time": date(event.time),
        "kind": event.kind.to_string(),
        "message": event.message,
        "host": event.host,
        "job": event.job.map(|job| job.0),
    })
}

pub(super) fn process(row: &ProcessRow) -> Value {
    let ProcessRow { rank, vitals, .. } = *row;
    let server = rank.and_then(|process| process.server.as_ref());
    json!({
        "job": row.job.0,
        "task": row.task,
        "rank": rank.map(|process| process.rank),
        "host": row.host,
        "pid": row.pid,
        "program": rank.map(|process| &process.program).or(row.program.as_ref()),
        "state": vitals.map(|vitals| &vitals.state),
        "cpu_seconds": vitals.map(|vitals| vitals.cpu_time.as_secs_f64()),
        "rss_bytes": vitals.map(|vitals| vitals.rss_bytes),
        "silent_seconds": vitals.map(|vitals| vitals.since_output.as_secs_f64()),
        "namespace": rank.map(|process| &process.namespace),
        "pmix_server": server.map(|server| json!({ "pid": server.pid, "directory": server.directory })),
    })
}

pub(super) fn task(list: JobId, task: &TaskStatus) -> Value {
    json!({
        "job": list.0,
        "task": task.number,
        "host": task.host,
        "seconds": task.time.as_secs_f64(),
        "try": task.try_number,
        "slots": task.size.slots,
        "gpus": task.size.gpus,
        "memory_bytes": task.size.memory_bytes,
        "command": task.command,
        "task_job": task.job.map(|job| job.0),
    })
}
