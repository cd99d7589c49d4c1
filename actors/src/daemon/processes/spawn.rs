//! Makes the processes for one host's share of a job.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::vec;

use nix::unistd::Pid;
use rlaunch_core::daemon::JobInput;
use rlaunch_os::gpus::VisibleGpus;
use rlaunch_os::limits::{self, Clipped};
use rlaunch_os::{self as os, CpuMask, Executable, RankSetup, StringList};
use rlaunch_wire::Rank;
use rlaunch_wire::job::{Environment, JobSpec, Setup, Share, StartError};
use rlaunch_wire::output::Stream;

use super::exit_details::ExitInspector;
use super::heartbeat::Heartbeat;
use super::program::RankResources;
use super::streams::Streams;
use super::torch;
use crate::daemon::environment::{
    self, BOUND_AT_LAUNCH, HEARTBEAT, PMI_FD, RankNumbers, Variables,
};
use crate::daemon::host::HostInfo;

/// What ranks and tasks must leave free, for links, sweeps, the log and other jobs' PMIx clients.
pub const RESERVED_DESCRIPTORS: u64 = 32;

/// The daemon's ends of a rank's descriptors.
#[derive(Debug)]
pub struct Pipes {
    pub stdin: Option<OwnedFd>,
    pub outputs: Vec<(Stream, OwnedFd)>,
    /// The rank has a controlling terminal, whose master is both `stdin` and the only output.
    pub has_terminal: bool,
    /// The socket on which a rank speaks PMI.
    pub pmi: OwnedFd,
    pub heartbeat: Option<Arc<Heartbeat>>,
}

/// A rank's first process.
pub(super) struct Spawned {
    pub pid: Pid,
    pub pipes: Pipes,
}

/// Starts one job's ranks here, one at a time.
pub(super) struct Spawner {
    spec: Arc<JobSpec>,
    share: Share,
    /// The ranks that have yet to start, each with its program, in the order of their local ranks.
    pending: vec::IntoIter<(Rank, usize)>,
    next_local_rank: u32,
    limits: Clipped,
    /// `None` while the host is being prepared.
    pub resources: Option<RankResources>,
    /// No rank starts while the job is suspended, as by Ctrl-Z.
    pub is_suspended: bool,
    /// What lets any MPI start with no flag.
    mpi_defaults: Environment,
    /// Each rank's variables for the fabric. `None` while the PMIx server is preparing that.
    pub fabric_env: Option<BTreeMap<Rank, Environment>>,
    /// The ranks that are to stop before their first instruction.
    pub stop_on_exec: BTreeSet<Rank>,
    /// The pids of the ranks that have started.
    pids: Vec<u32>,
}

impl Spawner {
    pub fn new(spec: Arc<JobSpec>, share: Share, mpi_defaults: Environment) -> Self {
        let pending: Vec<(Rank, usize)> = share.ranks().collect();
        let mut stop_on_exec = BTreeSet::new();
        if spec.launch.debugging.stop_on_exec {
            stop_on_exec.extend(pending.iter().map(|&(rank, _)| rank));
        }
        let awaits_fabric = spec.launch.pmix.setup != Setup::Never;
        Self {
            pending: pending.into_iter(),
            next_local_rank: share.first_local_rank,
            limits: limits::clip(&spec.launch.limits),
            resources: None,
            is_suspended: false,
            mpi_defaults,
            fabric_env: if awaits_fabric { None } else { Some(BTreeMap::new()) },
            stop_on_exec,
            pids: Vec::new(),
            spec,
            share,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.resources.is_some() && self.fabric_env.is_some() && !self.is_suspended
    }

    /// Returns what to tell the daemon, and the ranks that were never started.
    pub fn finish(self) -> (JobInput, impl Iterator<Item = Rank>) {
        let started = JobInput::Started { warnings: self.limits.warnings, pids: self.pids };
        (started, self.pending.map(|(rank, _)| rank))
    }

    /// `None` once every rank has had its turn. Call it only while [`Self::is_ready`].
    pub fn spawn_next(
        &mut self,
        host: &HostInfo,
        inspector: &ExitInspector,
    ) -> Option<(Rank, Result<Spawned, StartError>)> {
        let (rank, program) = self.pending.next()?;
        let renumbered = self.resources().local_ranks.get(&rank).copied();
        let numbers = RankNumbers { rank, local_rank: renumbered.unwrap_or(self.next_local_rank) };
        self.next_local_rank += 1;

        let result = self.spawn(host, numbers, program, inspector.error_file(rank).as_deref());
        if let Ok(spawned) = &result {
            self.pids.push(spawned.pid.as_raw().cast_unsigned());
        }
        Some((rank, result))
    }

    fn resources(&self) -> &RankResources {
        self.resources.as_ref().expect("it spawns only when it is ready")
    }

    /// A command of `ctl exec` must not take itself for one of several ranks.
    fn runs_alone(&self) -> bool {
        self.spec.launch.kind.is_exec()
    }

    fn spawn(
        &self,
        host: &HostInfo,
        numbers: RankNumbers,
        program: usize,
        error_file: Option<&Path>,
    ) -> Result<Spawned, StartError> {
        let rank = numbers.rank;
        let resources = self.resources();
        let program = resources.programs[&program].as_ref().map_err(Clone::clone)?;
        let explain = |error| program.explain_failure(&error);
        let torch = self.spec.launch.needs.torch.as_ref();

        let mut heartbeat = None;
        if self.spec.launch.patience().is_some() {
            heartbeat = Some(Arc::new(Heartbeat::new().map_err(explain)?));
        }
        let own = self.own_variables(host, numbers, heartbeat.as_deref());
        let torch_defaults = match torch {
            Some(_) => torch::defaults(&self.share, resources.rendezvous.as_ref()),
            None => Variables::new(),
        };

        let mut variables = Vec::new();
        if !self.runs_alone() {
            variables.extend(self.mpi_defaults.iter().map(borrow));
        }
        if let Some(for_fabric) = self.fabric_env.as_ref().and_then(|all| all.get(&rank)) {
            variables.extend(for_fabric.iter().map(borrow));
        }
        variables.extend(torch_defaults.iter().map(borrow));
        variables.extend(program.env.iter().map(|(name, value)| (&**name, &**value)));
        variables.extend(own.iter().map(borrow));
        if let Some(path) = error_file {
            variables.push((OsStr::new("TORCHELASTIC_ERROR_FILE"), path.as_os_str()));
        }
        let env = overlay(variables, resources.gpus.get(&rank), resources.cpus.contains_key(&rank));
        let env = [&StringList::of_variables(env).map_err(explain)?];

        let mut executable = program.with_env(&env);
        let filled_argv;
        if torch.is_some_and(|torch| torch.fills_arguments) {
            filled_argv = torch::fill_arguments(executable.argv, numbers.local_rank);
            executable.argv = &filled_argv;
        }
        self.start_process(&executable, rank, heartbeat).map_err(explain)
    }

    /// The variables that describe one rank, which override any of the user's.
    fn own_variables(
        &self,
        host: &HostInfo,
        numbers: RankNumbers,
        heartbeat: Option<&Heartbeat>,
    ) -> Variables {
        let mut own = environment::of_rank(&self.spec, &self.share, host, numbers);
        if self.runs_alone() {
            own.retain(|(name, _)| environment::is_true_of_commands(name));
        }
        if let Some(torch) = &self.spec.launch.needs.torch {
            own.extend(torch::of_rank(torch, &self.spec, &self.share, numbers));
        }
        // It is always set, so that a program can touch it whether or not anybody is watching.
        own.push((HEARTBEAT, heartbeat.map_or_else(|| "/dev/null".into(), Heartbeat::path)));
        own
    }

    fn start_process(
        &self,
        executable: &Executable,
        rank: Rank,
        heartbeat: Option<Arc<Heartbeat>>,
    ) -> io::Result<Spawned> {
        let launch = &self.spec.launch;
        let has_terminal = launch.has_terminal_for(rank);
        let streams = match launch.terminal {
            Some(size) if has_terminal => Streams::on_terminal(size)?,
            _ => Streams::on_pipes(launch, rank)?,
        };
        let (pmi, rank_pmi) = UnixStream::pair()?;
        limits::spare_descriptors(&rank_pmi, RESERVED_DESCRIPTORS)?;

        let cpus = self.resources().cpus.get(&rank).map(CpuMask::of);
        let setup = RankSetup {
            descriptors: &[
                (streams.rank_stdin.as_fd(), libc::STDIN_FILENO),
                (streams.rank_stdout.as_fd(), libc::STDOUT_FILENO),
                (streams.rank_stderr.as_fd(), libc::STDERR_FILENO),
                (rank_pmi.as_fd(), PMI_FD),
            ],
            umask: launch.umask,
            cpus: cpus.as_ref(),
            limits: &self.limits.limits,
            daemon: Pid::this(),
            is_debugged: launch.debugging.stop_in_init || launch.debugging.stop_on_exec,
            is_traced: self.stop_on_exec.contains(&rank),
            has_terminal,
        };
        let pid = setup.spawn(executable)?;
        if setup.is_traced {
            os::leave_stopped(pid);
        }

        let pipes = Pipes {
            stdin: streams.input,
            outputs: streams.outputs,
            has_terminal,
            pmi: pmi.into(),
            heartbeat,
        };
        Ok(Spawned { pid, pipes })
    }
}

/// The environment of a rank or a task. Of two variables with one name the later wins, and those that
/// tell of its GPUs and its binding win over all.
pub fn overlay<'a>(
    variables: impl IntoIterator<Item = (&'a OsStr, &'a OsStr)>,
    gpus: Option<&VisibleGpus>,
    is_bound: bool,
) -> BTreeMap<&'a OsStr, Cow<'a, OsStr>> {
    let mut env =
        BTreeMap::from_iter(variables.into_iter().map(|(name, value)| (name, value.into())));
    if let Some(gpus) = gpus {
        env.insert(OsStr::new(gpus.variable), Cow::Owned(gpus.ids.join(",").into()));
        for name in gpus.conflicts() {
            env.remove(OsStr::new(name));
        }
    }
    if is_bound {
        env.insert(OsStr::new(BOUND_AT_LAUNCH), OsStr::new("1").into());
    }
    env
}

fn borrow((name, value): &(impl AsRef<OsStr>, impl AsRef<OsStr>)) -> (&OsStr, &OsStr) {
    (name.as_ref(), value.as_ref())
}
