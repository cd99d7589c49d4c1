//! Finds each rank's or task's processes in /proc.

use std::collections::BTreeMap;
use std::fs;

use nix::unistd::Pid;
use rlaunch_core::daemon::Subject;
use rlaunch_os::process::{self, Process};
use rlaunch_wire::inspection::Vitals;

/// Where the kernel has a process that waits for a child. The last is how `timeout` and some shells do.
const WAITS_FOR_CHILD: [&str; 3] = ["do_wait", "kernel_wait4", "sigsuspend"];

/// The vitals of those subjects that still run.
pub(super) fn measure(subjects: &[Subject]) -> Vec<Vitals> {
    let sessions = Sessions::read();
    subjects.iter().filter_map(|subject| sessions.vitals_of(subject)).collect()
}

/// The host's processes, by session. Each rank or task leads one.
pub(super) struct Sessions {
    by_leader: BTreeMap<Pid, Vec<Process>>,
}

impl Sessions {
    pub fn read() -> Self {
        let mut by_leader = BTreeMap::<Pid, Vec<Process>>::new();
        for process in process::read_all() {
            by_leader.entry(process.session).or_default().push(process);
        }
        Self { by_leader }
    }

    /// The process that does the rank's work: its first, unless that is a script waiting for another.
    pub fn worker_of(&self, subject: &Subject) -> Option<&Process> {
        let all = self.of(subject);
        // The pid may have been reaped and used again.
        let mut worker =
            all.iter().find(|one| one.pid == one.session && is_started_here(one, subject))?;
        // The bound holds even if pids that were used again make a circle.
        for _ in 1..all.len() {
            let Some(child) = awaited_child(worker, all) else { break };
            worker = child;
        }
        Some(worker)
    }

    fn vitals_of(&self, subject: &Subject) -> Option<Vitals> {
        let &Subject { job, rank, since_output, .. } = subject;
        let all = self.of(subject);
        Some(Vitals {
            job,
            rank,
            pid: subject.pid?,
            state: state_of(self.worker_of(subject)?).into(),
            cpu_time: all.iter().map(|process| process.cpu_time).sum(),
            rss_bytes: all.iter().map(|process| process.rss_bytes).sum(),
            since_output,
        })
    }

    fn of(&self, subject: &Subject) -> &[Process] {
        let Some(pid) = subject.pid else { return &[] };
        let leader = Pid::from_raw(pid.cast_signed());
        self.by_leader.get(&leader).map_or(&[], Vec::as_slice)
    }
}

/// A rank is this daemon's child. Between the daemon and a task are a fork server and a starter.
fn is_started_here(leader: &Process, subject: &Subject) -> bool {
    let generations = if subject.is_task { 3 } else { 1 };
    let parent_of = |&pid: &Pid| Some(Process::read(pid).ok()?.parent);
    let ancestors = std::iter::successors(Some(leader.parent), parent_of);
    ancestors.take(generations).any(|ancestor| ancestor == Pid::this())
}

/// `None` unless the parent sleeps until a child ends.
fn awaited_child<'a>(parent: &Process, all: &'a [Process]) -> Option<&'a Process> {
    let channel = wait_channel(parent)?;
    if !WAITS_FOR_CHILD.iter().any(|name| channel.contains(name)) {
        return None;
    }
    let children = all.iter().filter(|child| child.parent == parent.pid && !child.is_zombie());
    // Of a pipeline, the program is the largest.
    children.max_by_key(|child| (child.rss_bytes, child.started))
}

pub(super) fn state_of(process: &Process) -> &'static str {
    match process.state {
        'R' => "running",
        'D' => "blocked",
        'T' => "stopped",
        't' => "traced",
        'Z' | 'X' => "exiting",
        _ => "sleeping",
    }
}

/// The function in which the process sleeps in the kernel.
pub(super) fn wait_channel(process: &Process) -> Option<String> {
    let channel = fs::read_to_string(format!("/proc/{}/wchan", process.pid)).ok()?;
    // A compiler may have added a suffix such as `.isra.0`.
    match channel.split('.').next()? {
        "" | "0" => None,
        name => Some(name.to_owned()),
    }
}
