//! `rlaunch ctl metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;

use rlaunch_wire::client::{EventKind, HostState, HostStatus, JobState, JobStatus, Status};
use rlaunch_wire::survey::Load;
use rlaunch_wire::tasks::Tally;

pub(super) fn render(status: &Status, loads: &BTreeMap<String, Load>) -> String {
    let mut page = Page { dvm: &status.dvm, text: String::new() };
    page.add_counts(status);
    page.add_tasks(&status.jobs);
    page.add_hosts(&status.hosts);
    page.add_loads(loads);
    page.text
}

struct Page<'a> {
    dvm: &'a str,
    text: String,
}

impl Page<'_> {
    fn add_counts(&mut self, status: &Status) {
        self.begin_family("hosts", "Hosts in each state.");
        for &state in HostState::ALL {
            let hosts = status.hosts.iter().filter(|host| host.state == state).count();
            self.add_sample("hosts", "state", state, hosts);
        }

        self.begin_family("jobs", "Jobs that have not ended, in each state.");
        for state in [JobState::Queued, JobState::Running, JobState::Restarting] {
            let jobs = status.jobs.iter().filter(|job| job.state == state).count();
            self.add_sample("jobs", "state", state, jobs);
        }

        self.begin_family("events_total", "Events of each kind since the DVM started.");
        let counts = BTreeMap::from_iter(status.event_counts.iter().copied());
        for kind in EventKind::ALL {
            let events = counts.get(kind).copied().unwrap_or_default();
            self.add_sample("events_total", "kind", kind, events);
        }
    }

    fn add_tasks(&mut self, jobs: &[JobStatus]) {
        let unfinished = jobs.iter().filter(|job| job.exit_code.is_none());
        let lists = Vec::from_iter(unfinished.filter_map(|job| Some((job.id, job.tasks?))));
        let mut add_family = |name, help, value: fn(Tally) -> Option<u64>| {
            self.begin_family(name, help);
            for &(job, tally) in &lists {
                if let Some(tasks) = value(tally) {
                    self.add_sample(name, "job_id", job, tasks);
                }
            }
        };
        add_family("tasks", "The tasks of a list that has not ended.", |tally| tally.total);
        add_family("tasks_succeeded", "Those that have succeeded.", |tally| Some(tally.succeeded));
        add_family("tasks_failed", "Those that have failed for good.", |tally| Some(tally.failed));
        add_family("tasks_skipped", "Those that had succeeded before.", |tally| {
            Some(tally.skipped)
        });
    }

    fn add_hosts(&mut self, hosts: &[HostStatus]) {
        let mut add_family = |name, help, value: fn(&HostStatus) -> u32| {
            self.begin_family(name, help);
            for host in hosts {
                self.add_sample(name, "host", &host.name, value(host));
            }
        };
        let is_up = |host: &HostStatus| u32::from(host.state == HostState::Up);
        add_family("host_up", "Whether the host takes ranks and tasks.", is_up);
        add_family("host_slots", "The host's slots.", |host| host.slots);
        add_family("host_slots_used", "The slots that jobs hold.", |host| host.used);
    }

    fn add_loads(&mut self, loads: &BTreeMap<String, Load>) {
        let mut add_family = |name, help, value: fn(&Load) -> f64| {
            self.begin_family(name, help);
            for (host, load) in loads {
                self.add_sample(name, "host", host, value(load));
            }
        };
        let of_all_cpus = "Summed over the host's CPUs.";
        add_family("host_cpu_busy_seconds_total", of_all_cpus, |load| load.busy_seconds);
        add_family("host_cpu_idle_seconds_total", of_all_cpus, |load| load.idle_seconds);
        add_family("host_memory_bytes", "The host's memory.", |load| load.memory_bytes as f64);
        let available = |load: &Load| load.available_bytes as f64;
        add_family("host_memory_available_bytes", "What is left of it.", available);
    }

    fn begin_family(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.text += &format!("# HELP rlaunch_{name} {help}\n# TYPE rlaunch_{name} {kind}\n");
    }

    /// Names of DVMs and hosts have no character that a label would have to escape.
    fn add_sample(&mut self, name: &str, label: &str, key: impl Display, value: impl Display) {
        let dvm = self.dvm;
        self.text += &format!("rlaunch_{name}{{dvm=\"{dvm}\",{label}=\"{key}\"}} {value}\n");
    }
}
