//! Finds each rank's processes in /proc.

use std::collections::BTreeMap;
use std::fs;

use nix::unistd::Pid;
use rlaunch_core::daemon::Subject;
use rlaunch_wire::inspection::Vitals;

use crate::os::process::{self, Process};

/// Where the kernel has a process that waits for a child. The last is how `timeout` and some shells do.
const WAITS_FOR_CHILD: [&str; 3] = ["do_wait", "kernel_wait4", "sigsuspend"];

/// The host's processes, by session. Each rank leads one.
pub(super) struct Sessions(BTreeMap<Pid, Vec<Process>>);

impl Sessions {
    pub fn read() -> Self {
        let mut sessions = BTreeMap::<_, Vec<_>>::new();
        for process in process::all().flat_map(Process::read) {
            sessions.entry(process.session).or_default().push(process);
        }
        Self(sessions)
    }

    /// The process that does the rank's work: its first, unless that is a script waiting for another.
    pub fn worker_of(&self, subject: &Subject) -> Option<&Process> {
        let all = self.of(subject);
        // The pid may have been reaped and used again.
        let first = all.iter().find(|one| one.pid == one.session && one.parent == Pid::this())?;
        let newest_child = |parent: &&Process| {
            let channel = wait_channel(parent)?;
            WAITS_FOR_CHILD.iter().find(|name| channel.contains(*name))?;
            let children =
                all.iter().filter(|child| child.parent == parent.pid && !child.is_zombie());
            // Of a pipeline, the program is the largest.
            children.max_by_key(|child| (child.rss_bytes, child.started))
        };
        std::iter::successors(Some(first), newest_child).take(all.len()).last()
    }

    pub fn vitals_of(&self, subject: &Subject) -> Option<Vitals> {
        let (&Subject { job, rank, since_output, .. }, all) = (subject, self.of(subject));
        Some(Vitals {
            job,
            rank,
            state: state_of(self.worker_of(subject)?).into(),
            cpu_time: all.iter().map(|process| process.cpu_time).sum(),
            rss_bytes: all.iter().map(|process| process.rss_bytes).sum(),
            since_output,
        })
    }

    fn of(&self, subject: &Subject) -> &[Process] {
        let session = subject.pid.and_then(|pid| self.0.get(&Pid::from_raw(pid.cast_signed())));
        session.map_or(&[], Vec::as_slice)
    }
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

/// The function in which it sleeps in the kernel.
pub(super) fn wait_channel(process: &Process) -> Option<String> {
    let channel = fs::read_to_string(format!("/proc/{}/wchan", process.pid)).ok()?;
    // A compiler may have added such as `.isra.0`.
    channel.split('.').next().filter(|name| !matches!(*name, "" | "0")).map(String::from)
}
