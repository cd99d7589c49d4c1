//! Starts, signals and reaps the ranks' processes.
//!
//! It has a thread to itself: an exec from a slow file system must not hold up leases, and with
//! one thread that both spawns and reaps, no exit can overtake its spawn.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use actix::prelude::*;
use nix::unistd::Pid;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal};
use rlaunch_wire::{JobId, Rank};
use tokio::signal::unix::{SignalKind, signal};

use super::environment::NAMESPACE;
use super::job::{Job, JobMessage};
use super::spawn::Spawner;
use crate::os::{self, offspring};

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum Command {
    Spawn(Arc<JobSpec>, Share, Addr<Job>),
    SpawnNext(JobId),
    Signal(JobId, Signal),
    Stop(JobId, Signal),
    /// End whatever the job's ranks have left behind.
    Sweep(JobId),
    Reap,
    EndEverything,
}

pub(super) struct Processes {
    host: String,
    jobs: BTreeMap<JobId, Family>,
    ranks: BTreeMap<Pid, (JobId, Rank)>,
}

/// One job's processes.
struct Family {
    actor: Addr<Job>,
    namespace: String,
    spawner: Option<Spawner>,
    /// Each rank leads a session, which its descendants stay in unless they leave.
    sessions: BTreeSet<Pid>,
    sweeping: bool,
}

impl Actor for Processes {
    type Context = Context<Self>;
}

impl Processes {
    pub fn launch(host: String) -> io::Result<Addr<Self>> {
        let mut exits = signal(SignalKind::child())?;
        let new = |_: &mut _| Self { host, jobs: BTreeMap::new(), ranks: BTreeMap::new() };
        let processes = Self::start_in_arbiter(&Arbiter::new().handle(), new);
        let reaper = processes.clone();
        actix::spawn(async move {
            while exits.recv().await.is_some() && reaper.send(Command::Reap).await.is_ok() {}
        });
        Ok(processes)
    }

    /// One rank for each message, so that an order to stop need not wait for thousands.
    fn spawn_next(&mut self, id: JobId, ctx: &mut Context<Self>) {
        let Some(family) = self.jobs.get_mut(&id) else { return };
        let Some(spawner) = &mut family.spawner else { return };
        match spawner.spawn_next(&self.host) {
            Some((rank, Ok((pid, pipes)))) => {
                self.ranks.insert(pid, (id, rank));
                family.sessions.insert(pid);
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

    fn signal(&self, id: JobId, signal: Signal) {
        for (&pid, _) in self.ranks.iter().filter(|(_, (job, _))| *job == id) {
            os::signal_group(pid, signal);
        }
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

    /// Each orphan that dies raises SIGCHLD, which brings us back here for its own children.
    fn sweep(&mut self) {
        if !self.jobs.values().any(|family| family.sweeping) {
            return;
        }
        // An orphan that has shed both its marks is spared while any job runs that may own it.
        let all_over = self.jobs.values().all(|family| family.sweeping);
        let orphans =
            offspring::children().into_iter().filter(|c| !self.ranks.contains_key(&c.pid));
        let doomed =
            orphans.filter(|&orphan| all_over || self.owner(orphan).is_some_and(|f| f.sweeping));
        if doomed.filter(|orphan| orphan.kill()).count() == 0 {
            self.jobs.retain(|_, family| {
                if family.sweeping {
                    family.actor.do_send(JobMessage::Swept);
                }
                !family.sweeping
            });
        }
    }

    fn owner(&self, orphan: offspring::Child) -> Option<&Family> {
        self.jobs.values().find(|family| family.sessions.contains(&orphan.session)).or_else(|| {
            let mark = orphan.variable(NAMESPACE)?;
            self.jobs.values().find(|family| family.namespace.as_bytes() == mark)
        })
    }
}

impl Family {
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
                let sessions = BTreeSet::new();
                self.jobs
                    .insert(id, Family { actor, namespace, spawner, sessions, sweeping: false });
                self.spawn_next(id, ctx);
            }
            Command::SpawnNext(id) => self.spawn_next(id, ctx),
            Command::Signal(id, signal) => self.signal(id, signal),
            Command::Stop(id, signal) => {
                if let Some(family) = self.jobs.get_mut(&id) {
                    family.stop_spawning(&ExitStatus::Signal(signal));
                }
                self.signal(id, signal);
                // A rank that was suspended could not act on it.
                self.signal(id, Signal::CONT);
            }
            Command::Sweep(id) => {
                if let Some(family) = self.jobs.get_mut(&id) {
                    family.sweeping = true;
                }
                self.sweep();
            }
            Command::Reap => {
                self.reap();
                self.sweep();
            }
            Command::EndEverything => {
                self.jobs.clear();
                offspring::end_all();
            }
        }
    }
}
