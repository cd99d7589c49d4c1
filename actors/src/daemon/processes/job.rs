//! One job's processes on this host: its ranks, and its PMIx server.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use actix::Recipient;
use nix::unistd::Pid;
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{AttemptId, Rank};

use super::autopsy::Coroner;
use super::messages::{ProcessEvent, Scope, ServerEnded};
use super::spawn::Spawner;
use super::{pmix_server, start_error};
use crate::daemon::environment::{self, MpiConditions};
use crate::daemon::host::HostInfo;
use crate::daemon::scratch::Scratch;
use crate::os::{self, process::Process};

pub(super) type Jobs = BTreeMap<AttemptId, JobProcesses>;

pub(super) struct JobProcesses {
    pub spec: Arc<JobSpec>,
    /// `None` once no more ranks are to start.
    pub spawner: Option<Spawner>,
    /// The sweeps that have been asked for and not answered.
    pub sweeping: BTreeSet<Scope>,
    /// The processes that were killed or told to stop, and have yet to go, each with its rank.
    pub awaited: BTreeMap<Pid, Rank>,
    events: Recipient<ProcessEvent>,
    shares_topology: bool,
    scratch: io::Result<Scratch>,
    server: Option<(Pid, Recipient<ServerEnded>)>,
    running: BTreeMap<Rank, Pid>,
    /// Each rank leads a session, which outlives it and holds its descendants unless they leave.
    sessions: BTreeMap<Pid, Rank>,
    /// The ranks that are in their grace period.
    in_grace: BTreeMap<Rank, Grace>,
    coroner: Coroner,
    consumption: Consumption,
}

#[derive(Clone, Copy)]
struct Grace {
    signal: Signal,
    /// One from outside may have gone to the rank's first process alone.
    has_reached_group: bool,
}

impl JobProcesses {
    /// `other_ranks` run on this host already.
    pub fn new(
        spec: Arc<JobSpec>,
        share: Share,
        port: io::Result<u16>,
        events: Recipient<ProcessEvent>,
        host: &HostInfo,
        other_ranks: u32,
    ) -> Self {
        let scratch = Scratch::new(&spec.namespace());
        let ranks = other_ranks + if host.is_single_machine { spec.size } else { share.size() };
        let conditions = MpiConditions {
            pmix_port: *port.as_ref().unwrap_or(&0),
            scratch: scratch.as_ref().ok().map(|scratch| &*scratch.path),
            is_oversubscribed: ranks > host.hardware.cores(),
            is_single_machine: host.is_single_machine,
        };
        let defaults = environment::for_mpi(&spec, &conditions);
        let shares_topology = share.shares_topology();
        let spawner = Some(Spawner::new(spec.clone(), share, defaults));
        let error_directory = scratch.as_ref().ok().filter(|_| spec.launch.needs.torch.is_some());
        let coroner = Coroner::new(error_directory.map(|scratch| scratch.path.clone()));
        let (sweeping, awaited, server, running, sessions, in_grace, consumption) =
            Default::default();
        let mut job = Self {
            spec,
            spawner,
            sweeping,
            awaited,
            events,
            shares_topology,
            scratch,
            server,
            running,
            sessions,
            in_grace,
            coroner,
            consumption,
        };
        if let Err(error) = port {
            job.fail_to_start(start_error::from_io("cannot listen on 127.0.0.1 for PMIx", &error));
        }
        job
    }

    pub fn tell(&self, event: ProcessEvent) {
        self.events.do_send(event);
    }

    /// Returns the pid, if a rank was due to start and has.
    pub fn spawn_next(&mut self, host: &HostInfo) -> Option<Pid> {
        match self
            .spawner
            .as_mut()
            .filter(|spawner| spawner.is_ready())?
            .spawn_next(host, &self.coroner)
        {
            Some((rank, Ok((pid, pipes)))) => {
                self.running.insert(rank, pid);
                self.sessions.insert(pid, rank);
                self.tell(ProcessEvent::Spawned(rank, pipes));
                return Some(pid);
            }
            Some((rank, Err(error))) => {
                let status = ExitStatus::NotStarted(error);
                self.tell(ProcessEvent::Reaped(rank, status.clone()));
                self.stop_spawning(&status);
            }
            None => self.stop_spawning(&ExitStatus::Code(0)),
        }
        None
    }

    pub fn fail_to_start(&mut self, error: StartError) {
        self.stop_spawning(&ExitStatus::NotStarted(error));
    }

    /// The ranks that have not been started end with this status.
    pub fn stop_spawning(&mut self, status: &ExitStatus) {
        let Some(spawner) = self.spawner.take() else { return };
        let (started, unstarted) = spawner.finish();
        self.tell(ProcessEvent::Report(started));
        unstarted.for_each(|rank| self.tell(ProcessEvent::Reaped(rank, status.clone())));
    }

    pub fn running(&self, scope: Scope) -> impl Iterator<Item = (Rank, Pid)> {
        self.running.range(scope.ranks()).map(|(&rank, &pid)| (rank, pid))
    }

    pub fn rank_of_session(&self, session: Pid) -> Option<Rank> {
        self.sessions.get(&session).copied()
    }

    pub fn signal(&self, scope: Scope, signal: Signal) {
        self.running(scope).for_each(|(_, pid)| os::signal_group(pid, signal));
    }

    /// Any signal but SIGKILL begins the ranks' grace period, and that one ends it.
    pub fn stop(&mut self, scope: Scope, signal: Signal) {
        self.signal(scope, signal);
        if signal == Signal::KILL {
            self.in_grace.extract_if(scope.ranks(), |_, _| true).for_each(drop);
        } else {
            // A rank that was suspended could not act on it.
            self.signal(scope, Signal::CONT);
            let grace = Grace { signal, has_reached_group: true };
            self.in_grace.extend(self.running.range(scope.ranks()).map(|(&rank, _)| (rank, grace)));
        }
    }

    /// A script dies of the signal at once, while the program that it ran may be saving its work.
    /// Returns whether the job now waits for the orphan.
    pub fn spare_in_grace(&mut self, orphan: &Process, rank: Rank) -> bool {
        let is_in_group = self.rank_of_session(orphan.group) == Some(rank);
        let grace = self.in_grace.get_mut(&rank).filter(|grace| orphan.catches(grace.signal));
        let Some(grace) = grace.filter(|_| is_in_group) else { return false };
        if !std::mem::replace(&mut grace.has_reached_group, true) {
            os::signal_group(orphan.group, grace.signal);
        }
        self.awaited.insert(orphan.pid, rank);
        true
    }

    /// Lets these ranks, or all, go on that were to stop for a debugger at their exec.
    pub fn release(&mut self, ranks: Option<Vec<Rank>>) {
        if !self.spec.launch.debugging.stop_on_exec {
            return;
        }
        let is_released = |rank: &Rank| ranks.as_ref().is_none_or(|ranks| ranks.contains(rank));
        if let Some(spawner) = &mut self.spawner {
            spawner.stop_on_exec.retain(|rank| !is_released(rank));
        }
        for (_, pid) in self.running(Scope::Job).filter(|(rank, _)| is_released(rank)) {
            os::signal_group(pid, Signal::CONT);
        }
    }

    /// Reports the exit, if this is the process of one of its running ranks.
    pub fn end_rank(&mut self, pid: Pid, status: ExitStatus, consumption: Consumption) {
        if let Some(rank) = self.rank_of_session(pid)
            && self.running.get(&rank) == Some(&pid)
        {
            self.running.remove(&rank);
            self.consumption.add(consumption);
            if status == ExitStatus::Signal(Signal::TERM) {
                let grace = Grace { signal: Signal::TERM, has_reached_group: false };
                self.in_grace.entry(rank).or_insert(grace);
            }
            if status != ExitStatus::Code(0) {
                self.tell(ProcessEvent::Report(JobInput::Autopsy(
                    rank,
                    self.coroner.examine(rank, &status),
                )));
            }
            self.tell(ProcessEvent::Reaped(rank, status));
        }
    }

    pub fn start_server(&mut self, socket: OwnedFd, gateway: Recipient<ServerEnded>) {
        let started = match &self.scratch {
            Ok(scratch) => {
                pmix_server::start(&self.spec, self.shares_topology, &scratch.path, socket).map_err(
                    |error| format!("its server cannot be started: {}", os::diagnose(&error)),
                )
            }
            Err(error) => Err(format!(
                "its server cannot have a directory in /dev/shm or /tmp: {}",
                os::describe(error)
            )),
        };
        match started {
            Ok(pid) => self.server = Some((pid, gateway)),
            Err(why) => gateway.do_send(ServerEnded::NotStarted(why)),
        }
    }

    /// Reports the exit, if this is its PMIx server and the job's own sweep did not kill it.
    pub fn end_server(&mut self, reaped: Pid, status: &ExitStatus) {
        if let Some((_, gateway)) = self.server.take_if(|(pid, _)| *pid == reaped)
            && let (Ok(scratch), false) = (&self.scratch, self.sweeping.contains(&Scope::Job))
        {
            gateway.do_send(ServerEnded::Exited(pmix_server::explain_end(&scratch.path, status)));
        }
    }

    pub fn is_sweeping(&self, rank: Rank) -> bool {
        self.sweeping.contains(&Scope::Job) || self.sweeping.contains(&Scope::Rank(rank))
    }

    /// Answers the sweeps that wait for no process. Returns whether nothing of the job is left.
    pub fn finish_sweeps(&mut self) -> bool {
        let awaited = BTreeSet::from_iter(self.awaited.values().copied());
        let is_clean = |scope: &Scope| awaited.range(scope.ranks()).next().is_none();
        let swept = Vec::from_iter(self.sweeping.extract_if(.., is_clean));
        let is_over = swept.contains(&Scope::Job);
        if is_over {
            // This removes its files, which must be gone before anybody hears that the job is.
            self.scratch = Err(io::ErrorKind::NotFound.into());
            self.tell(ProcessEvent::Report(JobInput::Consumed(self.consumption)));
        }
        swept.into_iter().for_each(|scope| self.tell(ProcessEvent::Swept(scope)));
        is_over
    }
}
