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
use rlaunch_os::{self as os, leftovers::Leftovers, process::Process};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{ExitStatus, JobSpec, Share, Signal, StartError};
use rlaunch_wire::{AttemptId, Rank};

use super::exit_details::ExitInspector;
use super::lingering::Lingering;
use super::messages::{ProcessEvent, Scope, ServerEnded};
use super::spawn::{Pipes, Spawned, Spawner};
use super::{pmix_server, start_error, torch_signals};
use crate::daemon::environment::{self, MpiConditions};
use crate::daemon::host::HostInfo;
use crate::daemon::scratch::Scratch;

pub(super) type Jobs = BTreeMap<AttemptId, JobProcesses>;

/// Tells one pipe or terminal from all others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId {
    pub device: u64,
    pub inode: u64,
}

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
    /// An orphan that shows no mark is put down to this rank, unless another lingers.
    pub last_exited: Option<Rank>,
    events: Recipient<ProcessEvent>,
    /// The PMIx server must describe this host's real topology to the ranks.
    shares_topology: bool,
    /// Without one the ranks still run, but can have no PMIx server.
    scratch: io::Result<Scratch>,
    server: Option<Server>,
    /// The first process of each rank that has not been reaped.
    running: BTreeMap<Rank, Pid>,
    /// Each rank leads a session, which outlives it and holds its descendants unless they leave.
    sessions: BTreeMap<Pid, Rank>,
    /// Each rank's output pipes, which mark a descendant that has dropped all other marks.
    outputs: BTreeMap<FileId, Rank>,
    /// The last order to stop that each scope has had.
    stops: BTreeMap<Scope, Signal>,
    /// The ranks that are in their grace period.
    in_grace: BTreeMap<Rank, Grace>,
    inspector: ExitInspector,
    /// What the ranks that have been reaped have used.
    consumption: Consumption,
}

/// The job's PMIx server.
struct Server {
    pid: Pid,
    on_end: Recipient<ServerEnded>,
}

#[derive(Clone, Copy)]
struct Grace {
    signal: Signal,
    /// Otherwise the signal has gone to the rank's first process alone.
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
        let scratch_path = scratch.as_ref().ok().map(|scratch| scratch.path.clone());
        // Pretend hosts share one machine's cores.
        let own_ranks = if host.is_single_machine { spec.size } else { share.size() };
        let conditions = MpiConditions {
            pmix_port: *port.as_ref().unwrap_or(&0),
            scratch: scratch_path.as_deref(),
            is_oversubscribed: own_ranks + other_ranks > host.hardware.cores(),
            is_single_machine: host.is_single_machine,
        };
        let mpi_defaults = environment::for_mpi(&spec, &conditions);
        let error_directory = if spec.launch.needs.torch.is_some() { scratch_path } else { None };

        let mut job = Self {
            shares_topology: share.shares_topology(),
            spawner: Some(Spawner::new(spec.clone(), share, mpi_defaults)),
            scratch,
            inspector: ExitInspector::new(error_directory),
            ..Self::without_ranks(spec, events)
        };
        if let Err(error) = port {
            job.fail_to_start(start_error::from_io("cannot listen on 127.0.0.1 for PMIx", &error));
        }
        job
    }

    pub fn without_ranks(spec: Arc<JobSpec>, events: Recipient<ProcessEvent>) -> Self {
        Self {
            shares_topology: false,
            spawner: None,
            sweeping: BTreeSet::new(),
            awaited: BTreeMap::new(),
            lingering: Lingering::new(spec.launch.kind, events.clone()),
            added: os::now(),
            last_exited: None,
            events,
            scratch: Err(io::ErrorKind::NotFound.into()),
            server: None,
            running: BTreeMap::new(),
            sessions: BTreeMap::new(),
            outputs: BTreeMap::new(),
            stops: BTreeMap::new(),
            in_grace: BTreeMap::new(),
            inspector: ExitInspector::default(),
            consumption: Consumption::default(),
            spec,
        }
    }

    pub fn tell(&self, event: ProcessEvent) {
        self.events.do_send(event);
    }

    /// Returns the pid, if a rank was due to start and has.
    pub fn spawn_next(&mut self, host: &HostInfo) -> Option<Pid> {
        let spawner = self.spawner.as_mut().filter(|spawner| spawner.is_ready())?;
        let Some((rank, result)) = spawner.spawn_next(host, &self.inspector) else {
            // All ranks have started, so none gets this status.
            self.stop_spawning(&ExitStatus::Code(0));
            return None;
        };
        match result {
            Ok(Spawned { pid, pipes }) => {
                self.note_started(rank, pid, &pipes);
                self.tell(ProcessEvent::Spawned { rank, pipes });
                Some(pid)
            }
            Err(error) => {
                let status = ExitStatus::NotStarted(error);
                self.tell(ProcessEvent::Reaped { rank, status: status.clone() });
                self.stop_spawning(&status);
                None
            }
        }
    }

    fn note_started(&mut self, rank: Rank, pid: Pid, pipes: &Pipes) {
        self.running.insert(rank, pid);
        self.sessions.insert(pid, rank);
        for (_, pipe) in &pipes.outputs {
            if let Ok(file) = fstat(pipe) {
                self.outputs.insert(FileId { device: file.st_dev, inode: file.st_ino }, rank);
            }
        }
    }

    pub fn fail_to_start(&mut self, error: StartError) {
        self.stop_spawning(&ExitStatus::NotStarted(error));
    }

    /// The ranks that have not been started end with this status.
    pub fn stop_spawning(&mut self, status: &ExitStatus) {
        let Some(spawner) = self.spawner.take() else { return };
        let (started, unstarted) = spawner.finish();
        self.tell(ProcessEvent::Report(started));
        for rank in unstarted {
            self.tell(ProcessEvent::Reaped { rank, status: status.clone() });
        }
    }

    pub fn running(&self, scope: Scope) -> impl Iterator<Item = (Rank, Pid)> {
        self.running.range(scope.ranks()).map(|(&rank, &pid)| (rank, pid))
    }

    pub fn rank_of_session(&self, session: Pid) -> Option<Rank> {
        self.sessions.get(&session).copied()
    }

    pub fn rank_of_output(&self, file: FileId) -> Option<Rank> {
        self.outputs.get(&file).copied()
    }

    pub fn has_started(&self, rank: Rank) -> bool {
        self.sessions.values().any(|&started| started == rank)
    }

    /// Neither a command of `ctl exec` nor a task leaves an orphan to the daemon.
    pub fn may_have_started(&self, orphan: &Process) -> bool {
        let kind = self.spec.launch.kind;
        !kind.is_exec() && !kind.has_executors() && orphan.may_have_started_after(self.added)
    }

    /// Whether any rank runs, or has yet to start.
    pub fn has_ranks_to_end(&self) -> bool {
        self.spawner.is_some() || !self.running.is_empty()
    }

    /// For a signal that is no order to stop.
    pub fn pass_on(&self, signal: Signal) {
        self.signal(Scope::Job, signal);
    }

    /// Returns the first processes that have had the signal without the rest of their groups.
    fn signal(&self, scope: Scope, signal: Signal) -> BTreeSet<Pid> {
        let ranks = self.running(scope).map(|(_, pid)| pid);
        if self.spec.launch.needs.torch.is_some() && !torch_signals::is_for_group(signal) {
            return torch_signals::signal_ranks(ranks, signal);
        }
        for pid in ranks {
            os::signal_group(pid, signal);
        }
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
            // Unlike `retain`, this does not visit the other ranks.
            self.in_grace.extract_if(scope.ranks(), |_, _| true).for_each(drop);
            return;
        }

        // A rank that was suspended could not act on the signal.
        self.signal(scope, Signal::CONT);
        for (&rank, pid) in self.running.range(scope.ranks()) {
            let has_reached_group = !signalled_alone.contains(pid);
            self.in_grace.insert(rank, Grace { signal, has_reached_group });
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
        let orders = [self.stops.get(&Scope::Job), self.stops.get(&Scope::Rank(rank))];
        if orders.contains(&Some(&Signal::KILL)) {
            Some(now)
        } else if orders.iter().any(Option::is_some) {
            Some(Time::NEVER)
        } else {
            None
        }
    }

    /// For an orphan that could not be traced to its rank when that exited.
    pub fn watch_if_exited(&mut self, now: Time, rank: Rank) {
        if self.running.contains_key(&rank) || self.lingering.has_any(Scope::Rank(rank)) {
            return;
        }
        let launch = &self.spec.launch;
        let by_order = self.kill_time_by_order(now, rank);
        if by_order.is_none() && launch.kind.is_exec() {
            return;
        }
        let linger = Linger::after_exit(now, launch, true, by_order);
        self.lingering.watch(rank, Leftovers::new(linger), None);
    }

    /// Holds an exit with code 0 back while the rank may have leftovers, and tells of any other at once.
    fn watch_after_exit(&mut self, rank: Rank, group: Pid, status: ExitStatus) {
        let now = os::now();
        let launch = &self.spec.launch;
        let by_order = self.kill_time_by_order(now, rank);
        let is_awaited = status == ExitStatus::Code(0) || launch.kind.is_exec();
        let mut leftovers = Leftovers::new(Linger::after_exit(now, launch, is_awaited, by_order));
        if leftovers.linger.is_waiting() {
            return self.lingering.watch(rank, leftovers, Some(status));
        }

        if let Some(grace) = self.in_grace.remove(&rank)
            && grace.has_reached_group
        {
            leftovers.note_signalled(group, grace.signal);
        }
        self.lingering.watch(rank, leftovers, None);
        self.tell(ProcessEvent::Reaped { rank, status });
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
        let Some(rank) = self.rank_of_session(pid) else { return };
        if self.running.get(&rank) != Some(&pid) {
            return;
        }
        self.running.remove(&rank);
        self.consumption.add(consumption);
        self.last_exited = Some(rank);

        if status != ExitStatus::Code(0) {
            let details = self.inspector.inspect(rank, &status);
            self.tell(ProcessEvent::Report(JobInput::ExitDetails { rank, details }));
        }
        self.watch_after_exit(rank, pid, status);
    }

    pub fn start_server(&mut self, socket: OwnedFd, on_end: Recipient<ServerEnded>) {
        match self.spawn_server(socket) {
            Ok(pid) => self.server = Some(Server { pid, on_end }),
            Err(why) => on_end.do_send(ServerEnded::NotStarted(why)),
        }
    }

    fn spawn_server(&self, socket: OwnedFd) -> Result<Pid, String> {
        let scratch = self.scratch.as_ref().map_err(|error| {
            let why = os::describe(error);
            format!("its server cannot have a directory in /dev/shm or /tmp: {why}")
        })?;
        pmix_server::start(&self.spec, self.shares_topology, &scratch.path, socket)
            .map_err(|error| format!("its server cannot be started: {}", os::diagnose(&error)))
    }

    /// Reports the exit, if this is the job's PMIx server and its own sweep did not kill that.
    pub fn end_server(&mut self, reaped: Pid, status: &ExitStatus) {
        let Some(server) = self.server.take_if(|server| server.pid == reaped) else { return };
        if let Ok(scratch) = &self.scratch
            && !self.sweeping.contains(&Scope::Job)
        {
            let why = pmix_server::explain_end(&scratch.path, status);
            server.on_end.do_send(ServerEnded::Exited(why));
        }
    }

    /// Whether somebody waits to hear what is left of some ranks.
    pub fn needs_sweep(&self) -> bool {
        !self.sweeping.is_empty() || self.lingering.has_any(Scope::Job)
    }

    /// Whether the job's last sweep has been asked for, and nothing of its ranks is waited for.
    pub fn is_over(&self) -> bool {
        self.sweeping.contains(&Scope::Job) && !self.lingering.has_any(Scope::Job)
    }

    /// Answers the sweeps that wait for no process. Returns whether nothing of the job is left.
    pub fn finish_sweeps(&mut self) -> bool {
        let awaited: BTreeSet<Rank> = self.awaited.values().copied().collect();
        let is_clean = |scope: &Scope| {
            awaited.range(scope.ranks()).next().is_none() && !self.lingering.has_any(*scope)
        };
        let swept: Vec<Scope> = self.sweeping.extract_if(.., is_clean).collect();

        let is_over = swept.contains(&Scope::Job);
        if is_over {
            // Dropping the scratch directory removes the job's files, which must be gone before anybody hears that the job is.
            self.scratch = Err(io::ErrorKind::NotFound.into());
            self.tell(ProcessEvent::Report(JobInput::Consumed(self.consumption)));
        }
        for scope in swept {
            self.tell(ProcessEvent::Swept(scope));
        }
        is_over
    }
}
