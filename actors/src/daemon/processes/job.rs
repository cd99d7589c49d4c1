//! One job's processes on this host: its ranks, and its PMIx server.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use actix::Recipient;
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::daemon::JobInput;
use rlaunch_core::linger::Linger;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{ExitStatus, JobKind, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{AttemptId, Rank};

use super::autopsy::Coroner;
use super::lingering::Lingering;
use super::messages::{ProcessEvent, Scope, ServerEnded};
use super::spawn::Spawner;
use super::{pmix_server, start_error, torch_signals};
use crate::daemon::environment::{self, MpiConditions};
use crate::daemon::host::HostInfo;
use crate::daemon::scratch::Scratch;
use crate::os::{self, leftovers::Leftovers, process::Process};

pub(super) type Jobs = BTreeMap<AttemptId, JobProcesses>;

pub(super) struct JobProcesses {
    pub spec: Arc<JobSpec>,
    /// `None` once no more ranks are to start.
    pub spawner: Option<Spawner>,
    /// The sweeps that have been asked for and not answered.
    pub sweeping: BTreeSet<Scope>,
    /// The processes that were killed and have yet to go, each with its rank.
    pub awaited: BTreeMap<Pid, Rank>,
    pub lingering: Lingering,
    /// No process of the job is older than this.
    added: Time,
    pub last_exited: Option<Rank>,
    events: Recipient<ProcessEvent>,
    shares_topology: bool,
    scratch: io::Result<Scratch>,
    server: Option<(Pid, Recipient<ServerEnded>)>,
    running: BTreeMap<Rank, Pid>,
    /// Each rank leads a session, which outlives it and holds its descendants unless they leave.
    sessions: BTreeMap<Pid, Rank>,
    /// By the device and inode of each pipe, which marks a descendant that has dropped all else.
    outputs: BTreeMap<(u64, u64), Rank>,
    /// The last order to stop that each scope has had.
    stops: BTreeMap<Scope, Signal>,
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
        let lingering = Lingering::new(spec.launch.kind == JobKind::Exec, events.clone());
        let mut job = Self {
            spec,
            spawner,
            sweeping,
            awaited,
            lingering,
            added: os::now(),
            last_exited: None,
            events,
            shares_topology,
            scratch,
            server,
            running,
            sessions,
            outputs: BTreeMap::new(),
            stops: BTreeMap::new(),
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
                for file in pipes.outputs.iter().flat_map(|(_, pipe)| fstat(pipe)) {
                    self.outputs.insert((file.st_dev, file.st_ino), rank);
                }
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

    pub fn rank_of_output(&self, file: (u64, u64)) -> Option<Rank> {
        self.outputs.get(&file).copied()
    }

    pub fn has_started(&self, rank: Rank) -> bool {
        self.sessions.values().any(|&started| started == rank)
    }

    /// A command of `ctl exec` leaves no orphan to the daemon.
    pub fn may_have_started(&self, orphan: &Process) -> bool {
        self.spec.launch.kind != JobKind::Exec && orphan.may_have_started_after(self.added)
    }

    pub fn has_ranks_to_end(&self) -> bool {
        self.spawner.is_some() || !self.running.is_empty()
    }

    /// For a signal that is no order to stop, which a runner knows by its being queued.
    pub fn pass_on(&self, signal: Signal) {
        if self.spec.launch.kind == JobKind::Tasks {
            self.running(Scope::Job).for_each(|(_, runner)| os::queue_signal(runner, signal));
        } else {
            self.signal(Scope::Job, signal);
        }
    }

    /// Returns the ranks that have had it without the rest of their groups.
    fn signal(&self, scope: Scope, signal: Signal) -> BTreeSet<Pid> {
        let ranks = self.running(scope).map(|(_, pid)| pid);
        if self.spec.launch.needs.torch.is_some() && !torch_signals::is_for_group(signal) {
            return torch_signals::signal_ranks(ranks, signal);
        }
        ranks.for_each(|pid| os::signal_group(pid, signal));
        BTreeSet::new()
    }

    /// For a signal that Slurm has sent to all the job's processes, so some ranks may be dead already.
    pub fn begin_grace(&mut self, signal: Signal) {
        self.note_stop(Scope::Job, signal);
        self.signal(Scope::Job, Signal::CONT);
        for (&group, &rank) in &self.sessions {
            self.in_grace.insert(rank, Grace { signal, has_reached_group: true });
            self.lingering.note_signalled(rank, group, signal);
        }
    }

    /// Any signal but SIGKILL begins the ranks' grace period, and that one ends it.
    pub fn stop(&mut self, scope: Scope, signal: Signal) {
        self.note_stop(scope, signal);
        let signalled_alone = self.signal(scope, signal);
        if signal == Signal::KILL {
            self.in_grace.extract_if(scope.ranks(), |_, _| true).for_each(drop);
        } else {
            // A rank that was suspended could not act on it.
            self.signal(scope, Signal::CONT);
            for (&rank, pid) in self.running.range(scope.ranks()) {
                let has_reached_group = !signalled_alone.contains(pid);
                self.in_grace.insert(rank, Grace { signal, has_reached_group });
            }
        }
    }

    fn note_stop(&mut self, scope: Scope, signal: Signal) {
        if self.stops.get(&scope) != Some(&Signal::KILL) {
            self.stops.insert(scope, signal);
        }
        self.lingering.stop(os::now(), scope, signal);
    }

    /// When the leftovers of a rank that has been ordered to stop are to be killed. The order to
    /// kill comes by itself, at the end of the grace period.
    fn kill_time_by_order(&self, now: Time, rank: Rank) -> Option<Time> {
        let orders = [Scope::Job, Scope::Rank(rank)].map(|scope| self.stops.get(&scope).copied());
        let time = |signal| if signal == Signal::KILL { now } else { Time::NEVER };
        orders.into_iter().flatten().map(time).min()
    }

    /// For an orphan that could not be traced to its rank when that exited.
    pub fn watch_if_exited(&mut self, now: Time, rank: Rank) {
        if self.running.contains_key(&rank) || self.lingering.has_any(Scope::Rank(rank)) {
            return;
        }
        let launch = &self.spec.launch;
        let linger = match self.kill_time_by_order(now, rank) {
            Some(kill_at) => Linger::after_failure(now, kill_at),
            None if launch.kind == JobKind::Exec => return,
            None => Linger::after_success(now, launch.linger, launch.kill_grace),
        };
        self.lingering.watch(rank, Leftovers::new(linger), None);
    }

    fn watch_after_exit(&mut self, rank: Rank, group: Pid, status: ExitStatus) {
        let now = os::now();
        let launch = &self.spec.launch;
        let by_order = self.kill_time_by_order(now, rank);
        let is_awaited = status == ExitStatus::Code(0) || launch.kind == JobKind::Exec;
        if is_awaited && by_order.is_none() {
            let linger = Linger::after_success(now, launch.linger, launch.kill_grace);
            return self.lingering.watch(rank, Leftovers::new(linger), Some(status));
        }
        let kill_at = by_order.unwrap_or(now + launch.kill_grace);
        let mut leftovers = Leftovers::new(Linger::after_failure(now, kill_at));
        if let Some(grace) = self.in_grace.remove(&rank).filter(|grace| grace.has_reached_group) {
            leftovers.note_signalled(group, grace.signal);
        }
        self.lingering.watch(rank, leftovers, None);
        self.tell(ProcessEvent::Reaped(rank, status));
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

    /// Does nothing unless this is the first process of one of its running ranks.
    pub fn end_rank(&mut self, pid: Pid, status: ExitStatus, consumption: Consumption) {
        if let Some(rank) = self.rank_of_session(pid)
            && self.running.get(&rank) == Some(&pid)
        {
            self.running.remove(&rank);
            self.consumption.add(consumption);
            self.last_exited = Some(rank);
            if status != ExitStatus::Code(0) {
                self.tell(ProcessEvent::Report(JobInput::Autopsy(
                    rank,
                    self.coroner.examine(rank, &status),
                )));
            }
            self.watch_after_exit(rank, pid, status);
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

    /// Whether the job's last sweep has been asked for, and nothing of its ranks is waited for.
    pub fn is_over(&self) -> bool {
        self.sweeping.contains(&Scope::Job) && !self.lingering.has_any(Scope::Job)
    }

    /// Answers the sweeps that wait for no process. Returns whether nothing of the job is left.
    pub fn finish_sweeps(&mut self) -> bool {
        let awaited = BTreeSet::from_iter(self.awaited.values().copied());
        let is_clean = |scope: &Scope| {
            awaited.range(scope.ranks()).next().is_none() && !self.lingering.has_any(*scope)
        };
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
