//! Starts, signals and reaps the ranks' processes.
//!
//! It has a thread to itself: an exec from a slow file system must not hold up leases, and with
//! one thread that both spawns and reaps, no exit can overtake its spawn.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use actix::prelude::*;
use nix::unistd::Pid;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal};
use rlaunch_wire::{AttemptId, Rank};
use tokio::signal::unix::{SignalKind, signal};

use super::environment::{NAMESPACE, RANK};
use super::job::{Job, JobMessage};
use super::spawn::Spawner;
use crate::os::{self, offspring};

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum Command {
    Spawn(Arc<JobSpec>, Share, Addr<Job>),
    SpawnNext(AttemptId),
    Signal(AttemptId, Signal),
    Stop(AttemptId, Signal),
    StopRank(AttemptId, Rank, Signal),
    /// End whatever these ranks have left behind.
    Sweep(AttemptId, Scope),
    SweepNow,
    Reap,
    EndEverything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Rank(Rank),
    Job,
}

impl Scope {
    pub fn ranks(self) -> RangeInclusive<Rank> {
        match self {
            Self::Rank(rank) => rank..=rank,
            Self::Job => 0..=Rank::MAX,
        }
    }
}

pub(super) struct Processes {
    host: String,
    jobs: BTreeMap<AttemptId, Family>,
    ranks: BTreeMap<Pid, (AttemptId, Rank)>,
    /// A sweep reads all of /proc, so the many that are asked for together are done as one.
    sweep_planned: bool,
}

/// One job's processes.
struct Family {
    actor: Addr<Job>,
    namespace: String,
    spawner: Option<Spawner>,
    /// Each rank leads a session, which its descendants stay in unless they leave.
    sessions: BTreeMap<Pid, Rank>,
    sweeping: BTreeSet<Scope>,
}

impl Actor for Processes {
    type Context = Context<Self>;
}

impl Processes {
    pub fn launch(host: String) -> io::Result<Addr<Self>> {
        let mut exits = signal(SignalKind::child())?;
        let new = |_: &mut _| Self {
            host,
            jobs: BTreeMap::new(),
            ranks: BTreeMap::new(),
            sweep_planned: false,
        };
        let processes = Self::start_in_arbiter(&Arbiter::new().handle(), new);
        let reaper = processes.clone();
        actix::spawn(async move {
            while exits.recv().await.is_some() && reaper.send(Command::Reap).await.is_ok() {}
        });
        Ok(processes)
    }

    /// One rank for each message, so that an order to stop need not wait for thousands.
    fn spawn_next(&mut self, id: AttemptId, ctx: &mut Context<Self>) {
        let Some(family) = self.jobs.get_mut(&id) else { return };
        let Some(spawner) = &mut family.spawner else { return };
        match spawner.spawn_next(&self.host) {
            Some((rank, Ok((pid, pipes)))) => {
                self.ranks.insert(pid, (id, rank));
                family.sessions.insert(pid, rank);
                family.actor.do_send(JobMessage::Spawned(rank, pipes));
                ctx.address().do_send(Command::SpawnNext(id));
            }
            Some((rank, Err(error))) => {
                let status = ExitStatus::NotStarted(error);
                family.actor.do_send(JobMessage::Reaped(rank, status.clone()));
                family.stop_spawning(&status);
            }
            None => family.stop_spawning(&ExitStatus::Code(0)),
        }
    }

    fn signal(&self, id: AttemptId, scope: Scope, signal: Signal) {
        for (&pid, _) in
            self.ranks.iter().filter(|(_, (job, rank))| *job == id && scope.ranks().contains(rank))
        {
            os::signal_group(pid, signal);
        }
    }

    fn stop(&self, id: AttemptId, scope: Scope, signal: Signal) {
        self.signal(id, scope, signal);
        // A rank that was suspended could not act on it.
        self.signal(id, scope, Signal::CONT);
    }

    fn reap(&mut self) {
        while let Some((pid, status)) = offspring::reap() {
            if let Some((id, rank)) = self.ranks.remove(&pid)
                && let Some(family) = self.jobs.get(&id)
            {
                family.actor.do_send(JobMessage::Reaped(rank, status));
            }
        }
    }

    fn plan_sweep(&mut self, ctx: &mut Context<Self>) {
        let is_wanted = self.jobs.values().any(|family| !family.sweeping.is_empty());
        if is_wanted && !std::mem::replace(&mut self.sweep_planned, true) {
            ctx.address().do_send(Command::SweepNow);
        }
    }

    /// Each orphan that dies raises SIGCHLD, which brings us back here for its own children.
    fn sweep(&mut self) {
        self.sweep_planned = false;
        // An orphan that has shed its marks is spared while any rank runs that may own it.
        let all_over = self.jobs.values().all(|family| family.sweeping.contains(&Scope::Job));
        let orphans =
            offspring::children().into_iter().filter(|c| !self.ranks.contains_key(&c.pid));
        let doomed = orphans.filter(|&orphan| all_over || self.is_doomed(orphan));
        if doomed.filter(|orphan| orphan.kill()).count() == 0 {
            self.jobs.retain(|_, family| {
                let swept = std::mem::take(&mut family.sweeping);
                swept.iter().for_each(|&scope| family.actor.do_send(JobMessage::Swept(scope)));
                !swept.contains(&Scope::Job)
            });
        }
    }

    fn is_doomed(&self, orphan: offspring::Child) -> bool {
        let by_session = |family: &Family| {
            Some(family.is_sweeping(family.sessions.get(&orphan.session).copied()?))
        };
        self.jobs.values().find_map(by_session).unwrap_or_else(|| {
            let namespace = orphan.variable(NAMESPACE);
            let rank =
                orphan.variable(RANK).and_then(|rank| rank.parse().ok()).unwrap_or(Rank::MAX);
            let is_its = |family: &&Family| Some(&family.namespace) == namespace.as_ref();
            // Ranks that start again alone can share a namespace, and each has its own family.
            let mut families = self.jobs.values().filter(is_its);
            let own =
                families.clone().find(|family| family.sessions.values().any(|&own| own == rank));
            own.or_else(|| families.next()).is_some_and(|family| family.is_sweeping(rank))
        })
    }
}

impl Family {
    fn is_sweeping(&self, rank: Rank) -> bool {
        self.sweeping.contains(&Scope::Job) || self.sweeping.contains(&Scope::Rank(rank))
    }

    /// The ranks that have not been started end with this status.
    fn stop_spawning(&mut self, status: &ExitStatus) {
        let Some(spawner) = self.spawner.take() else { return };
        let (warnings, unstarted) = spawner.finish();
        self.actor.do_send(JobMessage::AllSpawned { warnings });
        unstarted.for_each(|rank| self.actor.do_send(JobMessage::Reaped(rank, status.clone())));
    }
}

impl Handler<Command> for Processes {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Spawn(spec, share, actor) => {
                let (id, namespace) = (spec.id, spec.namespace.clone());
                let spawner = Some(Spawner::new(spec, share));
                let (sessions, sweeping) = Default::default();
                self.jobs.insert(id, Family { actor, namespace, spawner, sessions, sweeping });
                self.spawn_next(id, ctx);
            }
            Command::SpawnNext(id) => self.spawn_next(id, ctx),
            Command::Signal(id, signal) => self.signal(id, Scope::Job, signal),
            Command::Stop(id, signal) => {
                if let Some(family) = self.jobs.get_mut(&id) {
                    family.stop_spawning(&ExitStatus::Signal(signal));
                }
                self.stop(id, Scope::Job, signal);
            }
            Command::StopRank(id, rank, signal) => self.stop(id, Scope::Rank(rank), signal),
            Command::Sweep(id, scope) => {
                self.jobs.get_mut(&id).map(|family| family.sweeping.insert(scope));
                self.plan_sweep(ctx);
            }
            Command::SweepNow => self.sweep(),
            Command::Reap => {
                self.reap();
                self.plan_sweep(ctx);
            }
            Command::EndEverything => {
                self.jobs.clear();
                offspring::end_all();
            }
        }
    }
}
