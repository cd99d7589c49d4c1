//! `rlaunch ctl metrics`, in Prometheus's text format.

use std::collections::BTreeMap;

use rlaunch_wire::client::{EventKind, HostState, HostStatus, JobState, Status};
use rlaunch_wire::survey::Load;

/// Names of DVMs and hosts have no character that a label would have to escape.
pub(super) fn render(status: &Status, loads: &BTreeMap<String, Load>) -> String {
    let Status { dvm, hosts, jobs, event_counts, .. } = status;
    let mut text = String::new();
    let mut family = |name: &str, help: &str, label: &str, samples: Vec<(String, f64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP rlaunch_{name} {help}\n# TYPE rlaunch_{name} {kind}\n");
        text.extend(samples.iter().map(|(key, value)| {
            format!("rlaunch_{name}{{dvm=\"{dvm}\",{label}=\"{key}\"}} {value}\n")
        }));
    };
    let in_state = |state| hosts.iter().filter(|host| host.state == state).count();
    family("hosts", "Hosts in each state.", "state", tally(HostState::ALL, in_state));
    let unfinished = [JobState::Queued, JobState::Running, JobState::Restarting];
    let in_state = |state| jobs.iter().filter(|job| job.state == state).count();
    family(
        "jobs",
        "Jobs that have not ended, in each state.",
        "state",
        tally(&unfinished, in_state),
    );
    let of_kind =
        |kind| event_counts.iter().find(|(k, _)| *k == kind).map_or(0, |&(_, n)| n as usize);
    family(
        "events_total",
        "Events of each kind since the DVM started.",
        "kind",
        tally(EventKind::ALL, of_kind),
    );

    let each_host = |value: fn(&HostStatus) -> u32| {
        hosts.iter().map(|host| (host.name.clone(), value(host).into())).collect()
    };
    family(
        "host_up",
        "Whether the host takes ranks.",
        "host",
        each_host(|host| (host.state == HostState::Up).into()),
    );
    family("host_slots", "The host's slots.", "host", each_host(|host| host.slots));
    family("host_slots_used", "The slots that jobs hold.", "host", each_host(|host| host.used));
    let each_load = |value: fn(&Load) -> f64| {
        loads.iter().map(|(host, load)| (host.clone(), value(load))).collect()
    };
    family(
        "host_cpu_busy_seconds_total",
        "Summed over the host's CPUs.",
        "host",
        each_load(|load| load.busy_seconds),
    );
    family(
        "host_cpu_idle_seconds_total",
        "Summed over the host's CPUs.",
        "host",
        each_load(|load| load.idle_seconds),
    );
    family(
        "host_memory_bytes",
        "The host's memory.",
        "host",
        each_load(|load| load.memory_bytes as f64),
    );
    family(
        "host_memory_available_bytes",
        "What is left of it.",
        "host",
        each_load(|load| load.available_bytes as f64),
    );
    text
}

fn tally<K: Copy + ToString>(keys: &[K], count: impl Fn(K) -> usize) -> Vec<(String, f64)> {
    keys.iter().map(|&key| (key.to_string(), count(key) as f64)).collect()
}
