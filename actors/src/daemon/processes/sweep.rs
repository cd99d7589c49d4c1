//! Kills the daemon's orphans when their time has come, and spares what others may own. A process
//! that does not die holds up only its own job, and only for so long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::unistd::Pid;
use rlaunch_core::daemon::JobInput;
use rlaunch_os as os;
use rlaunch_os::children::{DEATH_WAIT, SECOND_DEATH_WAIT};
use rlaunch_os::process::Process;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{ExitStatus, Signal};
use rlaunch_wire::{AttemptId, Rank};

use super::dying::{Dying, Trouble};
use super::job::{JobProcesses, Jobs};
use super::lingering::Found;
use super::messages::{NO_RANK, ProcessEvent, Scope};
use super::orphans::{Origin, Orphans};

#[derive(Default)]
pub(super) struct Sweeper {
    orphans: Orphans,
    dying: Dying,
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
            if !self.dying.is_given_up(pid) {
                traced.push(TracedOrphan { pid, origin: self.orphans.origin_of(pid, jobs) });
            }
        }
        let due = advance_lingering(jobs, &traced);

        // An orphan that cannot be traced is spared while any rank runs that may own it.
        let all_over = jobs.values().all(JobProcesses::is_over);
        traced.retain(|orphan| !self.dying.contains(orphan.pid));
        for TracedOrphan { pid, origin } in traced {
            match origin {
                Origin::Rank(id, rank) if due.contains(&(id, rank)) => {
                    self.kill(pid, rank, &[id], jobs)
                }
                Origin::Job(id) if jobs[&id].is_over() => self.kill(pid, NO_RANK, &[id], jobs),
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
            if !self.dying.contains(pid) {
                self.kill(pid, rank, &[id], jobs);
            }
        }
    }

    /// Kills a child, for which the `waiting` jobs then wait.
    fn kill(&mut self, pid: Pid, rank: Rank, waiting: &[AttemptId], jobs: &mut Jobs) {
        for id in waiting {
            if let Some(job) = jobs.get_mut(id) {
                job.awaited.insert(pid, rank);
            }
        }
        if let Some(trouble) = self.dying.kill(pid) {
            deal_with(trouble, pid, jobs);
        }
    }

    pub fn note_reaped(&mut self, pid: Pid, jobs: &mut Jobs) {
        self.dying.forget(pid);
        self.orphans.note_reaped(pid);
        for job in jobs.values_mut() {
            job.awaited.remove(&pid);
        }
    }

    /// Whether [`Self::check_dying`] may yet have something to do.
    pub fn is_waiting(&self) -> bool {
        self.dying.is_waiting()
    }

    /// Names the processes that are slow to die, and in the end gives up on them.
    pub fn check_dying(&mut self, jobs: &mut Jobs) {
        for (pid, trouble) in self.dying.check() {
            deal_with(trouble, pid, jobs);
        }
    }

    /// How long the daemon's exit should wait for its children to die.
    pub fn patience_at_exit(&self) -> Duration {
        if self.dying.has_given_up() { SECOND_DEATH_WAIT } else { DEATH_WAIT }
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

/// Tells the jobs that wait for the process. Unless it is merely slow, they go on as if it had died.
fn deal_with(trouble: Trouble, pid: Pid, jobs: &mut Jobs) {
    for job in jobs.values_mut() {
        let Some(&rank) = job.awaited.get(&pid) else { continue };
        let owner = (rank != NO_RANK).then(|| format!("rank {rank}"));
        if let Some(note) = trouble.describe(pid, owner) {
            job.tell(ProcessEvent::Report(JobInput::Notes(vec![note])));
        }
        // Its rank may still be at work.
        if trouble == Trouble::Survives && rank != NO_RANK {
            job.tell(ProcessEvent::Report(JobInput::Survivor(rank)));
        }
        if trouble != Trouble::IsSlow {
            job.awaited.remove(&pid);
            job.end_rank(pid, ExitStatus::Signal(Signal::KILL), Consumption::default());
        }
    }
}
