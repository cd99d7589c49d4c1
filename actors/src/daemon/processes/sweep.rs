//! Ends what ranks have left behind, and spares what others may own. A process that does not die
//! holds up only its own job, and only for so long.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use actix::prelude::*;
use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::job::{ExitStatus, Signal};
use rlaunch_wire::{AttemptId, Rank};

use super::{Command, Processes};
use crate::daemon::environment::{NAMESPACE, RANK};
use crate::daemon::job::JobMessage;
use crate::os;
use crate::os::offspring::{self, DEATH_WAIT, SECOND_DEATH_WAIT};
use crate::os::process::{self, Process};

/// After this long, the user hears which process the job is waiting for.
const NAMED_AFTER: Duration = Duration::from_secs(2);
const REMINDER_PERIOD: Duration = Duration::from_millis(250);
/// Stands for the rank of a process that cannot be traced to one.
const NO_RANK: Rank = Rank::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::daemon) enum Scope {
    Rank(Rank),
    Job,
}

impl Scope {
    pub fn ranks(self) -> RangeInclusive<Rank> {
        match self {
            Self::Rank(rank) => rank..=rank,
            Self::Job => 0..=NO_RANK,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dying {
    Since(Time),
    Named(Time),
    GivenUp,
}

impl Processes {
    pub(super) fn plan_sweep(&mut self, ctx: &mut Context<Self>) {
        let is_wanted = self.jobs.values().any(|family| !family.sweeping.is_empty());
        if is_wanted && !std::mem::replace(&mut self.sweep_planned, true) {
            ctx.address().do_send(Command::SweepNow);
        }
    }

    /// Each orphan that dies raises SIGCHLD, which brings us back here for its own children.
    pub(super) fn sweep(&mut self, ctx: &mut Context<Self>) {
        self.sweep_planned = false;
        // An orphan that has shed its marks is spared while any rank runs that may own it.
        let all_over = self.jobs.values().all(|family| family.sweeping.contains(&Scope::Job));
        for orphan in offspring::children() {
            let pid = orphan.pid;
            if self.ranks.contains_key(&pid)
                || self.helpers.contains_key(&pid)
                || self.dying.contains_key(&pid)
            {
                continue;
            }
            match self.owner_of(&orphan) {
                Some((id, rank)) if self.jobs[&id].is_sweeping(rank) => {
                    self.kill(pid, &[id], rank, ctx)
                }
                None if all_over => {
                    self.kill(pid, &Vec::from_iter(self.jobs.keys().copied()), NO_RANK, ctx)
                }
                _ => {}
            }
        }
        self.jobs.retain(|_, family| {
            let awaited = BTreeSet::from_iter(family.awaited.values().copied());
            let is_clean = |scope: &Scope| awaited.range(scope.ranks()).next().is_none();
            let swept = Vec::from_iter(family.sweeping.extract_if(.., is_clean));
            let is_over = swept.contains(&Scope::Job);
            if is_over {
                // Its files go before the word that nothing is left.
                family.scratch = Err(std::io::ErrorKind::NotFound.into());
            }
            swept.into_iter().for_each(|scope| family.actor.do_send(JobMessage::Swept(scope)));
            !is_over
        });
    }

    fn owner_of(&self, orphan: &Process) -> Option<(AttemptId, Rank)> {
        let mut jobs = self.jobs.iter();
        jobs.clone()
            .find_map(|(&id, family)| Some((id, *family.sessions.get(&orphan.session)?)))
            .or_else(|| {
                let namespace = process::variable(orphan.pid, NAMESPACE)?;
                let (&id, family) =
                    jobs.find(|(_, family)| family.spec.namespace() == namespace)?;
                let rank = process::variable(orphan.pid, RANK).and_then(|rank| rank.parse().ok());
                Some((id, family.spec.first_rank.saturating_add(rank.unwrap_or(NO_RANK))))
            })
    }

    pub(super) fn await_killed_ranks(
        &mut self,
        id: AttemptId,
        scope: Scope,
        ctx: &mut Context<Self>,
    ) {
        let killed = self.ranks.iter().filter(|(pid, (job, rank))| {
            *job == id && scope.ranks().contains(rank) && !self.dying.contains_key(pid)
        });
        for (pid, rank) in Vec::from_iter(killed.map(|(&pid, &(_, rank))| (pid, rank))) {
            self.kill(pid, &[id], rank, ctx);
        }
    }

    /// Kills a child, for which these jobs then wait.
    fn kill(&mut self, pid: Pid, jobs: &[AttemptId], rank: Rank, ctx: &mut Context<Self>) {
        self.dying.insert(pid, Dying::Since(os::now()));
        for id in jobs {
            self.jobs.entry(*id).and_modify(|family| _ = family.awaited.insert(pid, rank));
        }
        if !offspring::end(pid) && Process::read(pid).is_ok_and(|process| !process.is_zombie()) {
            self.tell_of(pid, |_| {
                "runs on: it has become another user's, and cannot be killed".into()
            });
            self.give_up_on(pid, true, ctx);
        }
        self.set_reminder(ctx);
    }

    fn set_reminder(&mut self, ctx: &mut Context<Self>) {
        self.reminder.get_or_insert_with(|| ctx.run_later(REMINDER_PERIOD, Self::check_dying));
    }

    fn check_dying(&mut self, ctx: &mut Context<Self>) {
        self.reminder = None;
        // Those that have gone meanwhile are nobody's trouble.
        self.reap();
        for (pid, dying) in self.dying.clone() {
            match dying {
                Dying::Since(since) if since + NAMED_AFTER <= os::now() => {
                    self.dying.insert(pid, Dying::Named(since));
                    self.tell_of(pid, |process| {
                        let limit = rlaunch_core::text::span(DEATH_WAIT);
                        format!(
                            "was killed, but {}; the job waits up to {limit} for it",
                            obstacle(process)
                        )
                    });
                }
                Dying::Named(since) if since + DEATH_WAIT <= os::now() => {
                    self.give_up_on(pid, false, ctx)
                }
                _ => {}
            }
        }
        if self.dying.values().any(|&dying| dying != Dying::GivenUp) {
            self.set_reminder(ctx);
        }
        self.plan_sweep(ctx);
    }

    /// Names a process to the jobs that wait for it.
    fn tell_of(&self, pid: Pid, what: impl Fn(&Process) -> String) {
        let Ok(process) = Process::read(pid) else { return };
        for family in self.jobs.values() {
            let of_rank = match family.awaited.get(&pid) {
                None => continue,
                Some(&NO_RANK) => String::new(),
                Some(rank) => format!(" of rank {rank}"),
            };
            let name = process.name.escape_debug();
            let note = format!("process {pid} ({name}){of_rank} {}", what(&process));
            family.actor.do_send(JobMessage::Tell(JobInput::Notes(vec![note])));
        }
    }

    fn give_up_on(&mut self, pid: Pid, runs_on: bool, ctx: &mut Context<Self>) {
        self.dying.insert(pid, Dying::GivenUp);
        offspring::end_descendants_of(pid);
        let is_rank = self.ranks.remove(&pid).is_some();
        for family in self.jobs.values_mut() {
            let Some(rank) = family.awaited.remove(&pid) else { continue };
            if runs_on && rank != NO_RANK {
                family.actor.do_send(JobMessage::Tell(JobInput::Survivor(rank)));
            }
            if is_rank {
                family.actor.do_send(JobMessage::Reaped(rank, ExitStatus::Signal(Signal::KILL)));
            }
        }
        self.plan_sweep(ctx);
    }

    pub(super) fn patience_at_exit(&self) -> Duration {
        let has_given_up = self.dying.values().any(|&dying| dying == Dying::GivenUp);
        if has_given_up { SECOND_DEATH_WAIT } else { DEATH_WAIT }
    }
}

fn obstacle(process: &Process) -> &'static str {
    match process.state {
        'Z' | 't' => "a tracer or a stuck thread holds it",
        'D' => "it is stuck in the kernel, as on a file server that does not answer",
        _ => "it has not gone yet",
    }
}
