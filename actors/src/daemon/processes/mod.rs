//! Starts, signals and reaps the ranks' processes.
//!
//! It has a thread to itself: an exec from a slow file system must not hold up leases, and with
//! one thread that both spawns and reaps, no exit can overtake its spawn.

mod family;
mod sweep;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use actix::prelude::*;
use nix::unistd::Pid;
use rlaunch_wire::job::{Environment, ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{AttemptId, Rank};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use self::family::Family;
use self::sweep::Dying;
pub(super) use self::sweep::Scope;
use super::gateway::Gateway;
use super::job::{Job, JobMessage};
use super::program::Programs;
use super::provisions::Outfit;
use super::site::Site;
use super::spawn::Spawner;
use crate::driver;
use crate::os::{self, offspring};

type ExitReport = oneshot::Sender<io::Result<ExitStatus>>;

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum Command {
    /// With the port of the job's gateway. It waits for [`Self::Provide`].
    Spawn(Arc<JobSpec>, Share, io::Result<u16>, Addr<Job>),
    /// Or why the host could not be prepared.
    Provide(AttemptId, Result<Box<(Outfit, Programs)>, StartError>),
    /// It must lead a process group.
    StartHelper(Box<std::process::Command>, ExitReport),
    /// Those whose exit nobody waits for any more.
    EndAbandonedHelpers,
    /// A disk can be slow too.
    Log(String),
    /// The fabric has been prepared.
    Proceed(AttemptId, Vec<(Rank, Environment)>),
    SpawnNext(AttemptId),
    /// With its end of the socket to its gateway.
    StartServer(AttemptId, OwnedFd, Addr<Gateway>),
    /// These ranks, or all, are no longer to be stopped for a debugger.
    Release(AttemptId, Option<Vec<Rank>>),
    Signal(AttemptId, Signal),
    Stop(AttemptId, Signal),
    StopRank(AttemptId, Rank, Signal),
    /// End whatever these ranks have left behind.
    Sweep(AttemptId, Scope),
    SweepNow,
    Reap,
    EndEverything,
}

pub(super) struct Processes {
    site: Site,
    jobs: BTreeMap<AttemptId, Family>,
    ranks: BTreeMap<Pid, (AttemptId, Rank)>,
    helpers: BTreeMap<Pid, ExitReport>,
    /// The children that were sent SIGKILL, and have not been reaped.
    dying: BTreeMap<Pid, Dying>,
    /// A sweep reads all of /proc, so the many that are asked for together are done as one.
    sweep_planned: bool,
    /// Set while some job waits for a dying process.
    reminder: Option<SpawnHandle>,
}

impl Actor for Processes {
    type Context = Context<Self>;
}

impl Processes {
    pub fn launch(site: Site) -> io::Result<Addr<Self>> {
        let mut exits = signal(SignalKind::child())?;
        let new = || Self {
            site,
            jobs: BTreeMap::new(),
            ranks: BTreeMap::new(),
            helpers: BTreeMap::new(),
            dying: BTreeMap::new(),
            sweep_planned: false,
            reminder: None,
        };
        // It waits for messages and timers. With I/O, it would be woken for each signal as well.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let processes = driver::start_on_thread("rlaunch-ranks", runtime, new)?;
        let reaper = processes.clone();
        actix::spawn(async move {
            while exits.recv().await.is_some() && reaper.send(Command::Reap).await.is_ok() {}
        });
        Ok(processes)
    }

    fn release(&mut self, id: AttemptId, ranks: Option<Vec<Rank>>) {
        let Some(family) = self.jobs.get_mut(&id).filter(|f| f.spec.launch.debugging.stop_on_exec)
        else {
            return;
        };
        let is_released = |rank: &Rank| ranks.as_ref().is_none_or(|ranks| ranks.contains(rank));
        if let Some(spawner) = &mut family.spawner {
            spawner.stopping.retain(|rank| !is_released(rank));
        }
        for (&pid, _) in
            self.ranks.iter().filter(|(_, (job, rank))| *job == id && is_released(rank))
        {
            os::signal_group(pid, Signal::CONT);
        }
    }

    /// `change` may let it go on.
    fn change_spawner(
        &mut self,
        id: AttemptId,
        ctx: &mut Context<Self>,
        change: impl FnOnce(&mut Spawner),
    ) {
        if let Some(spawner) = self.jobs.get_mut(&id).and_then(|family| family.spawner.as_mut()) {
            change(spawner);
            self.spawn_next(id, ctx);
        }
    }

    /// One rank for each message, so that an order to stop need not wait for thousands.
    fn spawn_next(&mut self, id: AttemptId, ctx: &mut Context<Self>) {
        let Some(family) = self.jobs.get_mut(&id) else { return };
        let Some(spawner) = family.spawner.as_mut().filter(|spawner| spawner.is_ready()) else {
            return;
        };
        match spawner.spawn_next(&self.site) {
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

    fn stop(&mut self, id: AttemptId, scope: Scope, signal: Signal, ctx: &mut Context<Self>) {
        self.signal(id, scope, signal);
        if signal == Signal::KILL {
            return self.await_killed_ranks(id, scope, ctx);
        }
        // A rank that was suspended could not act on it.
        self.signal(id, scope, Signal::CONT);
    }

    fn reap(&mut self) {
        while let Some((pid, status)) = offspring::reap() {
            if self.dying.remove(&pid).is_some() {
                self.jobs.values_mut().for_each(|family| _ = family.awaited.remove(&pid));
            }
            if let Some((id, rank)) = self.ranks.remove(&pid)
                && let Some(family) = self.jobs.get(&id)
            {
                family.actor.do_send(JobMessage::Reaped(rank, status));
            } else if let Some(report) = self.helpers.remove(&pid) {
                let _ = report.send(Ok(status));
            } else {
                self.jobs.values_mut().for_each(|family| family.check_server(pid, &status));
            }
        }
    }
}

impl Handler<Command> for Processes {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Spawn(spec, share, port, actor) => self.found_family(spec, share, port, actor),
            Command::Provide(id, Ok(outfit)) => {
                self.change_spawner(id, ctx, |spawner| spawner.outfit = Some(*outfit))
            }
            Command::Provide(id, Err(why)) => {
                if let Some(family) = self.jobs.get_mut(&id) {
                    family.give_up(why);
                }
            }
            Command::Proceed(id, variables) => self.change_spawner(id, ctx, |spawner| {
                spawner.of_fabric = Some(variables.into_iter().collect());
            }),
            Command::StartHelper(mut command, report) => match command.spawn() {
                Ok(child) => {
                    drop(self.helpers.insert(Pid::from_raw(child.id().cast_signed()), report))
                }
                Err(error) => drop(report.send(Err(error))),
            },
            Command::EndAbandonedHelpers => {
                for (pid, _) in self.helpers.extract_if(.., |_, report| report.is_closed()) {
                    os::signal_group(pid, Signal::KILL);
                }
            }
            Command::StartServer(id, socket, gateway) => {
                if let Some(family) = self.jobs.get_mut(&id) {
                    family.start_server(socket, gateway);
                }
            }
            Command::Log(entries) => self.site.log.write(&entries),
            Command::Release(id, ranks) => self.release(id, ranks),
            Command::SpawnNext(id) => self.spawn_next(id, ctx),
            Command::Signal(id, signal) => {
                self.signal(id, Scope::Job, signal);
                if matches!(signal, Signal::STOP | Signal::CONT) {
                    self.change_spawner(id, ctx, |spawner| {
                        spawner.is_suspended = signal == Signal::STOP
                    });
                }
            }
            Command::Stop(id, signal) => {
                if let Some(family) = self.jobs.get_mut(&id) {
                    family.stop_spawning(&ExitStatus::Signal(signal));
                }
                self.stop(id, Scope::Job, signal, ctx);
            }
            Command::StopRank(id, rank, signal) => self.stop(id, Scope::Rank(rank), signal, ctx),
            Command::Sweep(id, scope) => {
                self.jobs.get_mut(&id).map(|family| family.sweeping.insert(scope));
                self.plan_sweep(ctx);
            }
            Command::SweepNow => self.sweep(ctx),
            Command::Reap => {
                self.reap();
                self.plan_sweep(ctx);
            }
            Command::EndEverything => {
                offspring::end_all(self.patience_at_exit());
                self.helpers.clear();
                self.jobs.clear();
            }
        }
    }
}
