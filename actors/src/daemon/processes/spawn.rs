//! Makes the processes for one host's share of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::vec;

use nix::sched::CpuSet;
use nix::sys::resource::Resource;
use nix::unistd::Pid;
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::Rank;
use rlaunch_wire::job::{Environment, JobKind, JobSpec, Setup, Share, StartError};
use rlaunch_wire::output::Stream;

use super::autopsy::Coroner;
use super::heartbeat::Heartbeat;
use super::program::{Programs, RankResources};
use super::{streams, torch};
use crate::daemon::environment::{self, BOUND_AT_LAUNCH, HEARTBEAT, PMI_FD};
use crate::daemon::host::HostInfo;
use crate::os::{self, Executable, RankSetup, limits};

/// What ranks must leave free, for links, sweeps, the log and other jobs' PMIx clients.
const RESERVED_DESCRIPTORS: u64 = 32;

/// The daemon's ends of a rank's descriptors.
#[derive(Debug)]
pub struct Pipes {
    pub stdin: Option<OwnedFd>,
    pub outputs: Vec<(Stream, OwnedFd)>,
    /// Then its input and its one output are the master of that.
    pub has_terminal: bool,
    pub pmi: OwnedFd,
    pub heartbeat: Option<Arc<Heartbeat>>,
}

type Spawned = Result<(Pid, Pipes), StartError>;

pub(super) struct Spawner {
    spec: Arc<JobSpec>,
    share: Share,
    /// Each rank with its program, in the order of their local ranks.
    pending: vec::IntoIter<(Rank, usize)>,
    next_local_rank: u32,
    limits: Vec<(Resource, u64, u64)>,
    warnings: Vec<String>,
    /// `None` while the host is being prepared.
    pub resources: Option<(RankResources, Programs)>,
    /// No rank starts while the job is suspended, as by Ctrl-Z.
    pub is_suspended: bool,
    /// The job's own variables override these, and `fabric_env`.
    defaults: Environment,
    /// `None` while the PMIx server is preparing the fabric.
    pub fabric_env: Option<BTreeMap<Rank, Environment>>,
    /// The ranks that are to stop before their first instruction.
    pub stop_on_exec: BTreeSet<Rank>,
    pids: Vec<u32>,
}

impl Spawner {
    pub fn new(spec: Arc<JobSpec>, share: Share, defaults: Environment) -> Self {
        let (limits, warnings) = limits::clip(&spec.launch.limits);
        let (pending, next_local_rank) =
            (Vec::from_iter(share.ranks()).into_iter(), share.first_local_rank);
        let fabric_env = (spec.launch.pmix.setup == Setup::Never).then(BTreeMap::new);
        let stop_on_exec = share
            .ranks()
            .map(|(rank, _)| rank)
            .filter(|_| spec.launch.debugging.stop_on_exec)
            .collect();
        let (resources, pids, is_suspended) = Default::default();
        Self {
            spec,
            share,
            pending,
            next_local_rank,
            limits,
            warnings,
            resources,
            is_suspended,
            defaults,
            fabric_env,
            stop_on_exec,
            pids,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.resources.is_some() && self.fabric_env.is_some() && !self.is_suspended
    }

    /// What to tell the daemon, and the ranks that were never started.
    pub fn finish(self) -> (JobInput, impl Iterator<Item = Rank>) {
        let started = JobInput::Started { warnings: self.warnings, pids: self.pids };
        (started, self.pending.map(|(rank, _)| rank))
    }

    pub fn spawn_next(&mut self, host: &HostInfo, coroner: &Coroner) -> Option<(Rank, Spawned)> {
        let (rank, program) = self.pending.next()?;
        self.next_local_rank += 1;
        let spawned = self.spawn(host, coroner, (rank, self.next_local_rank - 1), program);
        self.pids.extend(spawned.as_ref().map(|(pid, _)| pid.as_raw().cast_unsigned()));
        Some((rank, spawned))
    }

    fn spawn(
        &self,
        host: &HostInfo,
        coroner: &Coroner,
        (rank, local_rank): (Rank, u32),
        index: usize,
    ) -> Spawned {
        let (resources, programs) =
            self.resources.as_ref().expect("it spawns only when it is ready");
        let program = programs[&index].as_ref().map_err(Clone::clone)?;
        let numbers = (rank, resources.local_ranks.get(&rank).copied().unwrap_or(local_rank));
        let explain = |error| program.explain_failure(&error);
        let patience = self.spec.launch.patience();
        let heartbeat = patience.map(|_| Heartbeat::new().map(Arc::new)).transpose();
        let heartbeat = heartbeat.map_err(explain)?;
        let cpus = resources.cpus.get(&rank).map(os::hardware::mask_of);
        let (torch, gpus) = (self.spec.launch.needs.torch.as_ref(), resources.gpus.get(&rank));

        let torch_defaults =
            torch.map(|_| torch::defaults(&self.share, resources.rendezvous.as_ref()));
        let mut own = environment::of_rank(&self.spec, &self.share, host, numbers);
        // A task, or a command of `ctl exec`, must not take itself for one of several ranks.
        let is_alone = matches!(self.spec.launch.kind, JobKind::Tasks | JobKind::Exec);
        own.retain(|(name, _)| !is_alone || environment::is_true_of_tasks(name));
        own.extend(torch.iter().flat_map(|t| torch::of_rank(t, &self.spec, &self.share, numbers)));
        own.extend(gpus.map(|gpus| (gpus.variable, gpus.ids.join(","))));
        own.extend(cpus.map(|_| (BOUND_AT_LAUNCH, "1".into())));
        // So that a program can touch it whether or not anybody is watching.
        own.push((HEARTBEAT, heartbeat.as_ref().map_or("/dev/null".into(), |file| file.path())));
        let error_file = coroner.error_file(rank).map(|path| ("TORCHELASTIC_ERROR_FILE", path));
        let fabric_env = self.fabric_env.iter().filter_map(|all| all.get(&rank)).flatten();
        // Later ones win.
        let mut env = BTreeMap::from_iter(
            (self.defaults.iter().filter(|_| !is_alone).chain(fabric_env).map(borrow))
                .chain(torch_defaults.iter().flatten().map(borrow))
                .chain(program.env.iter().map(|(name, value)| (&**name, &**value)))
                .chain(own.iter().map(borrow))
                .chain(error_file.iter().map(borrow)),
        );
        for name in gpus.iter().flat_map(|gpus| gpus.conflicts()) {
            env.remove(OsStr::new(name));
        }
        let mut executable = program.with(env);
        let filled;
        if torch.is_some_and(|torch| torch.fills_arguments) {
            filled = torch::fill_arguments(executable.argv, numbers.1);
            executable.argv = &filled;
        }
        self.wire_and_spawn(&executable, rank, cpus, heartbeat).map_err(explain)
    }

    fn wire_and_spawn(
        &self,
        program: &Executable,
        rank: Rank,
        cpus: Option<CpuSet>,
        heartbeat: Option<Arc<Heartbeat>>,
    ) -> io::Result<(Pid, Pipes)> {
        let launch = &self.spec.launch;
        let has_terminal = launch.has_terminal_for(rank);
        let (stdin, outputs, [rank_stdin, rank_stdout, rank_stderr]) =
            match launch.terminal.filter(|_| has_terminal) {
                Some(size) => streams::on_terminal(size)?,
                None => streams::on_pipes(launch, rank)?,
            };
        let (pmi, rank_pmi) = UnixStream::pair()?;
        limits::spare_descriptors(&rank_pmi, RESERVED_DESCRIPTORS)?;
        let descriptors =
            [(rank_stdin, 0), (rank_stdout, 1), (rank_stderr, 2), (rank_pmi.into(), PMI_FD)];
        let is_debugged = launch.debugging.stop_in_init || launch.debugging.stop_on_exec;
        let (limits, is_traced) = (&self.limits, self.stop_on_exec.contains(&rank));
        let setup = RankSetup {
            descriptors,
            umask: launch.umask,
            cpus,
            limits,
            is_debugged,
            is_traced,
            has_terminal,
        };
        let pid = setup.spawn(program)?;
        if is_traced {
            os::leave_stopped(pid);
        }
        Ok((pid, Pipes { stdin, outputs, has_terminal, pmi: pmi.into(), heartbeat }))
    }
}

fn borrow((name, value): &(impl AsRef<OsStr>, impl AsRef<OsStr>)) -> (&OsStr, &OsStr) {
    (name.as_ref(), value.as_ref())
}
