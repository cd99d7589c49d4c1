//! Kills the daemon's orphans when their time has come, and spares what others may own. A process
//! that does not die holds up only its own job, and only for so long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::text::span;
use rlaunch_os as os;
use rlaunch_os::children::{self, DEATH_WAIT, SECOND_DEATH_WAIT};
use rlaunch_os::process::Process;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{ExitStatus, Signal};
use rlaunch_wire::{AttemptId, Rank};

use super::job::{JobProcesses, Jobs};
use super::lingering::Found;
use super::messages::{NO_RANK, ProcessEvent, Scope};
use super::orphans::{Origin, Orphans};

/// After this long, the user hears which process the job is waiting for.
const NAMED_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Sweeper {
    orphans: Orphans,
    /// The children that were sent SIGKILL, and have not been reaped.
    dying: BTreeMap<Pid, Dying>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dying {
    /// It was killed at this time.
    Since(Time),
    /// The same, and the user has been told of it.
    Named(Time),
    /// No job waits for it any more.
    GivenUp,
}

struct TracedOrphan {
    pid: Pid,
    origin: Origin,
}

impl Sweeper {
    /// Kills those of the orphans that are due, and answers the sweeps that are done. An orphan's own
    /// children become orphans when it dies, so this must be called again after each reaping.
    pub fn sweep(&mut self, jobs: &mut Jobs, orphans: Vec<Pid>) {
        let mut traced = Vec::new();
        for pid in orphans {
            if self.dying.get(&pid) != Some(&Dying::GivenUp) {
                traced.push(TracedOrphan { pid, origin: self.orphans.origin_of(pid, jobs) });
            }
        }
        let due = advance_lingering(jobs, &traced);

        // An orphan that cannot be traced is spared while any rank runs that may own it.
        let all_over = jobs.values().all(JobProcesses::is_over);
        traced.retain(|orphan| !self.dying.contains_key(&orphan.pid));
        for TracedOrphan { pid, origin } in traced {
            match origin {
                Origin::Rank(id, rank) if due.contains(&(id, rank)) => {
                    self.kill(pid, rank, &[id], jobs)
                }
                Origin::Server(id) if jobs[&id].is_over() => self.kill(pid, NO_RANK, &[id], jobs),
                Origin::Helper | Origin::Unknown if all_over => {
                    let all_jobs: Vec<AttemptId> = jobs.keys().copied().collect();
                    self.kill(pid, NO_RANK, &all_jobs, jobs);
                }
                _ => {}
            }
        }

        jobs.retain(|_, job| {
            let is_over = job.finish_sweeps();
            !is_over
        });
    }

    /// Kills the first processes of these ranks.
    pub fn kill_ranks(&mut self, jobs: &mut Jobs, id: AttemptId, scope: Scope) {
        let Some(job) = jobs.get(&id) else { return };
        let running: Vec<(Rank, Pid)> = job.running(scope).collect();
        for (rank, pid) in running {
            if !self.dying.contains_key(&pid) {
                self.kill(pid, rank, &[id], jobs);
            }
        }
    }

    /// Kills a child, for which the `waiting` jobs then wait.
    fn kill(&mut self, pid: Pid, rank: Rank, waiting: &[AttemptId], jobs: &mut Jobs) {
        self.dying.insert(pid, Dying::Since(os::now()));
        for id in waiting {
            if let Some(job) = jobs.get_mut(id) {
                job.awaited.insert(pid, rank);
            }
        }

        let was_killed = children::end(pid);
        if !was_killed && Process::read(pid).is_ok_and(|process| !process.is_zombie()) {
            report_survivor(pid, jobs);
            self.give_up_on(pid, jobs);
        }
    }

    pub fn note_reaped(&mut self, pid: Pid, jobs: &mut Jobs) {
        self.dying.remove(&pid);
        self.orphans.note_reaped(pid);
        for job in jobs.values_mut() {
            job.awaited.remove(&pid);
        }
    }

    /// Whether [`Self::check_dying`] may yet have something to do.
    pub fn is_waiting(&self) -> bool {
        self.dying.values().any(|&dying| dying != Dying::GivenUp)
    }

    /// Names the processes that are slow to die, and in the end gives up on them.
    pub fn check_dying(&mut self, jobs: &mut Jobs) {
        for (pid, dying) in self.dying.clone() {
            match dying {
                Dying::Since(since) if since + NAMED_AFTER <= os::now() => {
                    self.dying.insert(pid, Dying::Named(since));
                    tell_of(pid, jobs, |process| {
                        let obstacle = obstacle(process);
                        let limit = span(DEATH_WAIT);
                        format!("was killed, but {obstacle}; the job waits up to {limit} for it")
                    });
                }
                Dying::Named(since) if since + DEATH_WAIT <= os::now() => {
                    self.give_up_on(pid, jobs)
                }
                _ => {}
            }
        }
    }

    /// The jobs that wait for the process go on as if it had died.
    fn give_up_on(&mut self, pid: Pid, jobs: &mut Jobs) {
        self.dying.insert(pid, Dying::GivenUp);
        children::end_descendants_of(pid);
        for job in jobs.values_mut() {
            if job.awaited.remove(&pid).is_some() {
                job.end_rank(pid, ExitStatus::Signal(Signal::KILL), Consumption::default());
            }
        }
    }

    /// How long the daemon's exit should wait for its children to die.
    pub fn patience_at_exit(&self) -> Duration {
        let has_given_up = self.dying.values().any(|&dying| dying == Dying::GivenUp);
        if has_given_up { SECOND_DEATH_WAIT } else { DEATH_WAIT }
    }
}

/// Returns the ranks whose orphans are to be killed.
fn advance_lingering(jobs: &mut Jobs, traced: &[TracedOrphan]) -> BTreeSet<(AttemptId, Rank)> {
    let now = os::now();
    let unknown = traced.iter().filter(|orphan| orphan.origin == Origin::Unknown);
    let is_any_unknown = unknown.clone().next().is_some();
    let unknown: Vec<Process> =
        unknown.filter_map(|orphan| Process::read(orphan.pid).ok()).collect();

    let mut due = BTreeSet::new();
    for (&id, job) in jobs {
        let mut found = Found { orphans: BTreeMap::new(), is_any_unknown, strays: Vec::new() };
        for orphan in traced {
            if let Origin::Rank(owner, rank) = orphan.origin
                && owner == id
            {
                found.orphans.entry(rank).or_default().push(orphan.pid);
                job.watch_if_exited(now, rank);
            }
        }
        if !job.has_ranks_to_end() {
            let strays = unknown.iter().filter(|orphan| job.may_have_started(orphan));
            found.strays = strays.map(|orphan| orphan.pid).collect();
        }
        for rank in job.lingering.advance(now, &found) {
            due.insert((id, rank));
        }
    }
    due
}

/// Tells the jobs that wait for a process that it cannot be killed, so its rank may still be at work.
fn report_survivor(pid: Pid, jobs: &Jobs) {
    tell_of(pid, jobs, |_| "runs on: it has become another user's, and cannot be killed".into());
    for job in jobs.values() {
        if let Some(&rank) = job.awaited.get(&pid)
            && rank != NO_RANK
        {
            job.tell(ProcessEvent::Report(JobInput::Survivor(rank)));
        }
    }
}

/// Names a process to the jobs that wait for it.
fn tell_of(pid: Pid, jobs: &Jobs, what: impl Fn(&Process) -> String) {
    let Ok(process) = Process::read(pid) else { return };
    for job in jobs.values() {
        let of_rank = match job.awaited.get(&pid) {
            None => continue,
            Some(&NO_RANK) => String::new(),
            Some(rank) => format!(" of rank {rank}"),
        };
        let name = process.name.escape_debug();
        let note = format!("process {pid} ({name}){of_rank} {}", what(&process));
        job.tell(ProcessEvent::Report(JobInput::Notes(vec![note])));
    }
}

fn obstacle(process: &Process) -> &'static str {
    match process.state {
        'Z' | 't' => "a tracer or a stuck thread holds it",
        'D' => "it is stuck in the kernel, as on a file server that does not answer",
        _ => "it has not gone yet",
    }
}
