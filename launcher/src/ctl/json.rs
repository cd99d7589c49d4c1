//! What `--json` prints. Scripts depend on these fields, so they are kept apart from the wire's.

use rlaunch_wire::client::{Event, HostStatus, JobStatus, Status};
use rlaunch_wire::pmix::ProcessEntry;
use serde_json::{Value, json};

pub fn status(status: &Status) -> Value {
    json!({
        "dvm": status.dvm,
        "version": status.version,
        "head": { "host": status.head_host, "pid": status.head_pid },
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
        "link_drops": host.link_drops,
    })
}

pub fn jobs(jobs: &[JobStatus]) -> Value {
    jobs.iter().map(job).collect()
}

pub fn job(job: &JobStatus) -> Value {
    let cause = job.cause.as_ref();
    json!({
        "id": job.id.0,
        "state": job.state.to_string(),
        "command": job.command,
        "size": job.size,
        "attempt": job.attempt.unwrap_or_default(),
        "exit_code": job.exit_code,
        "cause": cause.map(|c| json!({ "message": c.message, "rank": c.rank, "host": c.host, "stderr": c.stderr })),
        "on_failure": job.on_failure.to_string(),
        "output_dir": job.output_dir.as_ref().map(|path| path.to_string_lossy()),
    })
}

pub fn event(event: &Event) -> Value {
    json!({
        "time": humantime::format_rfc3339_millis(event.time).to_string(),
        "kind": event.kind.to_string(),
        "message": event.message,
        "host": event.host,
        "job": event.job.map(|job| job.0),
    })
}

pub fn process(process: &ProcessEntry) -> Value {
    let server = process.server.as_ref();
    json!({
        "job": process.world.job.0,
        "rank": process.rank,
        "host": process.host,
        "pid": process.pid,
        "program": process.program,
        "namespace": process.namespace,
        "pmix_server": server.map(|server| json!({ "pid": server.pid, "directory": server.directory })),
    })
}
