//! Starts, signals and reaps the ranks' processes.
//!
//! It has a thread to itself: an exec from a slow file system must not hold up leases, and with
//! one thread that both spawns and reaps, no exit can overtake its spawn.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use actix::prelude::*;
use nix::unistd::Pid;
use rlaunch_core::binding::Hardware;
use rlaunch_wire::cpus::Level;
use rlaunch_wire::job::{Environment, ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{AttemptId, Rank, exit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::environment::{self, Conditions, NAMESPACE, RANK};
use super::gateway::{Gateway, GatewayMessage};
use super::job::{Job, JobMessage};
use super::log::Log;
use super::provisions::Outfit;
use super::scratch::Scratch;
use super::server;
use super::spawn::Spawner;
use crate::os::{self, offspring};

type ExitReport = oneshot::Sender<io::Result<ExitStatus>>;

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum Command {
    /// With the port of the job's gateway. Without an outfit, it waits for [`Self::Provide`].
    Spawn(Arc<JobSpec>, Share, Option<Box<Outfit>>, io::Result<u16>, Addr<Job>),
    /// Or why the host could not be prepared.
    Provide(AttemptId, Result<Box<Outfit>, String>),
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

/// What a daemon knows of its host.
#[derive(Clone)]
pub(super) struct Site {
    pub host: String,
    pub hardware: Arc<Hardware>,
    pub log: Log,
    /// Where others may dial its daemon.
    pub addresses: Vec<SocketAddr>,
    /// The whole DVM is on this machine.
    pub is_alone: bool,
}

pub(super) struct Processes {
    site: Site,
    jobs: BTreeMap<AttemptId, Family>,
    ranks: BTreeMap<Pid, (AttemptId, Rank)>,
    helpers: BTreeMap<Pid, ExitReport>,
    /// A sweep reads all of /proc, so the many that are asked for together are done as one.
    sweep_planned: bool,
}

/// One job's processes.
struct Family {
    actor: Addr<Job>,
    spec: Arc<JobSpec>,
    scratch: io::Result<Scratch>,
    server: Option<(Pid, Addr<Gateway>)>,
    spawner: Option<Spawner>,
    /// Each rank leads a session, which its descendants stay in unless they leave.
    sessions: BTreeMap<Pid, Rank>,
    sweeping: BTreeSet<Scope>,
}

impl Actor for Processes {
    type Context = Context<Self>;
}

impl Processes {
    pub fn launch(site: Site) -> io::Result<Addr<Self>> {
        let mut exits = signal(SignalKind::child())?;
        let new = |_: &mut _| Self {
            site,
            jobs: BTreeMap::new(),
            ranks: BTreeMap::new(),
            helpers: BTreeMap::new(),
            sweep_planned: false,
        };
        let processes = Self::start_in_arbiter(&Arbiter::new().handle(), new);
        let reaper = processes.clone();
        actix::spawn(async move {
            while exits.recv().await.is_some() && reaper.send(Command::Reap).await.is_ok() {}
        });
        Ok(processes)
    }

    fn found_family(
        &mut self,
        spec: Arc<JobSpec>,
        share: Share,
        outfit: Option<Outfit>,
        port: io::Result<u16>,
        actor: Addr<Job>,
    ) {
        let (is_alone, scratch) = (self.site.is_alone, Scratch::new(&spec.namespace()));
        let ranks = self.ranks.len() as u32 + if is_alone { spec.size } else { share.size() };
        let conditions = Conditions {
            pmix_port: *port.as_ref().unwrap_or(&0),
            scratch: scratch.as_ref().ok().map(|scratch| &*scratch.path),
            is_crowded: ranks > self.site.hardware.shape(0).count(Level::Core),
            is_alone,
        };
        let spawner = Some(Spawner::new(
            spec.clone(),
            share,
            environment::for_mpi(&spec, &conditions),
            outfit,
        ));
        let (sessions, sweeping, server) = Default::default();
        let mut family = Family { actor, spec, scratch, server, spawner, sessions, sweeping };
        if let Err(error) = port {
            let why = os::limits::explain(&error).unwrap_or_else(|| os::describe(&error));
            family.give_up(format!("cannot listen on 127.0.0.1 for PMIx: {why}"));
        }
        self.jobs.insert(family.spec.id, family);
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
        match spawner.spawn_next(&self.site.host) {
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
            } else if let Some(report) = self.helpers.remove(&pid) {
                let _ = report.send(Ok(status));
            } else {
                self.jobs.values_mut().for_each(|family| family.check_server(pid, &status));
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
        let orphans = offspring::children()
            .into_iter()
            .filter(|c| !self.ranks.contains_key(&c.pid) && !self.helpers.contains_key(&c.pid));
        let doomed = orphans.filter(|&orphan| all_over || self.is_doomed(orphan));
        if doomed.filter(|orphan| orphan.kill()).count() == 0 {
            for family in self.jobs.values_mut() {
                if family.sweeping.contains(&Scope::Job) {
                    // Its files go before the word that nothing is left.
                    family.scratch = Err(io::ErrorKind::NotFound.into());
                }
                family
                    .sweeping
                    .iter()
                    .for_each(|&scope| family.actor.do_send(JobMessage::Swept(scope)));
            }
            self.jobs
                .retain(|_, family| !std::mem::take(&mut family.sweeping).contains(&Scope::Job));
        }
    }

    fn is_doomed(&self, orphan: offspring::Child) -> bool {
        let by_session = |family: &Family| {
            Some(family.is_sweeping(family.sessions.get(&orphan.session).copied()?))
        };
        self.jobs.values().find_map(by_session).unwrap_or_else(|| {
            let namespace = offspring::variable(orphan.pid, NAMESPACE);
            let family =
                self.jobs.values().find(|family| Some(family.spec.namespace()) == namespace);
            let rank = offspring::variable(orphan.pid, RANK).and_then(|rank| rank.parse().ok());
            family.is_some_and(|f| {
                f.is_sweeping(f.spec.first_rank.saturating_add(rank.unwrap_or(Rank::MAX)))
            })
        })
    }
}

impl Family {
    fn is_sweeping(&self, rank: Rank) -> bool {
        self.sweeping.contains(&Scope::Job) || self.sweeping.contains(&Scope::Rank(rank))
    }

    fn start_server(&mut self, socket: OwnedFd, gateway: Addr<Gateway>) {
        let started = match &self.scratch {
            Ok(scratch) => server::start(&self.spec, &scratch.path, socket)
                .map_err(|error| format!("its server cannot be started: {}", os::describe(&error))),
            Err(error) => Err(format!(
                "its server cannot have a directory in /dev/shm: {}",
                os::describe(error)
            )),
        };
        match started {
            Ok(pid) => self.server = Some((pid, gateway)),
            Err(why) => gateway.do_send(GatewayMessage::Failed(why)),
        }
    }

    fn check_server(&mut self, reaped: Pid, status: &ExitStatus) {
        if let Some((_, gateway)) = self.server.take_if(|(pid, _)| *pid == reaped)
            && let (Ok(scratch), false) = (&self.scratch, self.sweeping.contains(&Scope::Job))
        {
            gateway
                .do_send(GatewayMessage::ServerExited(server::explain_end(&scratch.path, status)));
        }
    }

    fn give_up(&mut self, message: String) {
        self.stop_spawning(&ExitStatus::NotStarted(StartError {
            exit_code: exit::FAILED,
            message,
        }));
    }

    /// The ranks that have not been started end with this status.
    fn stop_spawning(&mut self, status: &ExitStatus) {
        let Some(spawner) = self.spawner.take() else { return };
        let (started, unstarted) = spawner.finish();
        self.actor.do_send(JobMessage::AllSpawned(started));
        unstarted.for_each(|rank| self.actor.do_send(JobMessage::Reaped(rank, status.clone())));
    }
}

impl Handler<Command> for Processes {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Spawn(spec, share, outfit, port, actor) => {
                let id = spec.id;
                self.found_family(spec, share, outfit.map(|outfit| *outfit), port, actor);
                self.spawn_next(id, ctx);
            }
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
                offspring::end_all();
                self.helpers.clear();
                self.jobs.clear();
            }
        }
    }
}
