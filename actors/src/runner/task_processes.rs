//! The processes of the one task that a runner has: its first, and those that it leaves running.
//!
//! The runner is a subreaper and runs one task at a time, so every child that it has is that task's.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::linger::{Linger, Step};
use rlaunch_os::leftovers::Leftovers;
use rlaunch_os::{self as os, children};
use rlaunch_wire::exit;
use rlaunch_wire::job::Signal;
use rlaunch_wire::leftovers::LeftoverNews;
use rlaunch_wire::tasks::TaskRules;

use super::signals::Request;

pub(super) struct TaskProcesses {
    rules: TaskRules,
    /// The process that the runner has started. It leads a group of its own.
    first: Pid,
    /// When the task times out, unless it is being stopped by then.
    deadline: Time,
    has_timed_out: bool,
    is_output_closed: bool,
    stage: Stage,
}

enum Stage {
    Running,
    /// The first process's group has had this signal.
    Stopping {
        signal: Signal,
        kill_at: Time,
    },
    /// The first process has been reaped.
    Exited {
        exit_code: u8,
        leftovers: Leftovers,
    },
}

pub(super) enum Progress {
    /// Call again at `alarm`, or sooner after a signal or once the output has closed.
    Waits {
        alarm: Time,
    },
    Ended {
        exit_code: u8,
    },
}

impl TaskProcesses {
    pub fn new(first: Pid, rules: TaskRules) -> Self {
        let deadline = rules.timeout.map_or(Time::NEVER, |timeout| os::now() + timeout);
        Self {
            rules,
            first,
            deadline,
            has_timed_out: false,
            is_output_closed: false,
            stage: Stage::Running,
        }
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    pub fn extend_deadline(&mut self, by: Duration) {
        self.deadline = self.deadline + by;
    }

    pub fn note_output_closed(&mut self) {
        self.is_output_closed = true;
    }

    /// Passes on a signal that the runner has got, unless the task has had it too.
    pub fn handle(&mut self, request: &Request) {
        if !request.has_reached_task {
            self.signal(request.signal);
        } else if request.is_stop {
            self.note_signalled(request.signal);
        }
        if request.is_stop {
            // The daemon kills at the end of the job's grace period, which only it knows for sure.
            self.begin_grace(request.signal, Time::NEVER);
        }
    }

    pub fn signal(&self, signal: Signal) {
        // Once the first process is reaped, its group's number may become a stranger's.
        if !self.has_exited() {
            os::signal_group(self.first, signal);
        }
    }

    fn has_exited(&self) -> bool {
        matches!(self.stage, Stage::Exited { .. })
    }

    /// The task has had this signal. SIGKILL follows at `kill_at`, unless it is planned for earlier.
    fn begin_grace(&mut self, signal: Signal, kill_at: Time) {
        match &mut self.stage {
            Stage::Running => self.stage = Stage::Stopping { signal, kill_at },
            Stage::Stopping { kill_at: planned, .. } => *planned = kill_at.min(*planned),
            Stage::Exited { leftovers, .. } => leftovers.linger.stop(kill_at),
        }
    }

    /// Slurm has sent the whole task this signal, of which its first process may have died already.
    fn note_signalled(&mut self, signal: Signal) {
        if let Stage::Exited { leftovers, .. } = &mut self.stage {
            leftovers.note_signalled(self.first, signal);
            // That death was taken for a failure, whose grace period is shorter than Slurm's.
            leftovers.linger = Linger::after_failure(os::now(), Time::NEVER);
        }
    }

    /// Reaps, and sends the signals that are due. Also returns what the user is to hear of leftovers.
    /// `unkillable` has the children that earlier tasks left and SIGKILL did not end.
    pub fn advance(&mut self, unkillable: &mut BTreeSet<Pid>) -> (Progress, Option<LeftoverNews>) {
        let now = os::now();
        self.reap(now, unkillable);
        let orphans = if self.has_exited() { list_orphans(unkillable) } else { Vec::new() };
        if self.deadline <= now && self.is_at_work(&orphans) {
            self.has_timed_out = true;
            self.signal(Signal::TERM);
            self.begin_grace(Signal::TERM, now + self.rules.grace);
        }

        let (exit_code, leftovers) = match &mut self.stage {
            Stage::Running => return (Progress::Waits { alarm: self.deadline }, None),
            Stage::Stopping { kill_at, .. } if *kill_at <= now => {
                os::signal_group(self.first, Signal::KILL);
                return (Progress::Waits { alarm: Time::NEVER }, None);
            }
            Stage::Stopping { kill_at, .. } => return (Progress::Waits { alarm: *kill_at }, None),
            Stage::Exited { exit_code, leftovers } => (*exit_code, leftovers),
        };
        let exit_code = if self.has_timed_out { exit::TIMEOUT } else { exit_code };
        if orphans.is_empty() {
            return (Progress::Ended { exit_code }, None);
        }

        if self.is_output_closed {
            leftovers.linger.note_output_closed(now);
        }
        let (step, news) = leftovers.advance(now, &orphans);
        if step == Step::Kill {
            children::end_all(children::DEATH_WAIT);
            unkillable.extend(children::all());
            return (Progress::Ended { exit_code }, news);
        }
        let mut alarm = leftovers.linger.alarm(now);
        if leftovers.linger.is_waiting() {
            alarm = alarm.min(self.deadline);
        }
        (Progress::Waits { alarm }, news)
    }

    /// Whether anything of the task runs that has not been told to stop.
    fn is_at_work(&self, orphans: &[Pid]) -> bool {
        match &self.stage {
            Stage::Running => true,
            Stage::Stopping { .. } => false,
            Stage::Exited { leftovers, .. } => leftovers.linger.is_waiting() && !orphans.is_empty(),
        }
    }

    fn reap(&mut self, now: Time, unkillable: &mut BTreeSet<Pid>) {
        while let Some((pid, status)) = children::reap_raw() {
            unkillable.remove(&pid);
            if pid == self.first && !self.has_exited() {
                let exit_code = shell_code(status);
                self.stage = Stage::Exited { exit_code, leftovers: self.leftovers(now, exit_code) };
            }
        }
    }

    /// How to treat what the first process leaves behind, now that it has exited.
    fn leftovers(&self, now: Time, exit_code: u8) -> Leftovers {
        let TaskRules { linger, grace, .. } = self.rules;
        match self.stage {
            Stage::Stopping { signal, kill_at } => {
                let mut leftovers = Leftovers::new(Linger::after_failure(now, kill_at));
                leftovers.note_signalled(self.first, signal);
                leftovers
            }
            _ if exit_code == 0 => Leftovers::new(Linger::after_success(now, linger, grace)),
            _ => Leftovers::new(Linger::after_failure(now, now + grace)),
        }
    }
}

/// The exit code as a shell gives it.
fn shell_code(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => (128 + signal) as u8,
        None => status.code().unwrap_or_default() as u8,
    }
}

fn list_orphans(unkillable: &BTreeSet<Pid>) -> Vec<Pid> {
    // Most tasks leave nothing, and cost only this one call.
    if !children::any() {
        return Vec::new();
    }
    let mut orphans = children::orphans().unwrap_or_else(|| children::all().collect());
    orphans.retain(|pid| !unkillable.contains(pid));
    orphans
}
