//! Makes the processes for one host's share of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::vec;

use nix::fcntl::OFlag;
use nix::sys::resource::Resource;
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{AccessFlags, Pid, access};
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::job::{
    Environment, JobSpec, Program, Setup, Share, StartError, Stream, TerminalSize,
};
use rlaunch_wire::{Rank, exit};

use super::environment::{self, HEARTBEAT, PMI_FD};
use super::vitals::Vitals;
use crate::os::{self, RankSetup, limits};

/// The daemon's ends of a rank's descriptors.
#[derive(Debug)]
pub(super) struct Pipes {
    pub stdin: Option<OwnedFd>,
    pub outputs: Vec<(Stream, OwnedFd)>,
    pub pmi: OwnedFd,
    pub vitals: Option<Arc<Vitals>>,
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
    prepared: BTreeMap<usize, Prepared>,
    /// These and the next give way to the job's own.
    defaults: Environment,
    /// `None` while the PMIx server is preparing them.
    pub of_fabric: Option<BTreeMap<Rank, Environment>>,
    /// The ranks that are to stop before their first instruction.
    pub stopping: BTreeSet<Rank>,
    pids: Vec<u32>,
}

/// What all ranks of one program have in common here.
struct Prepared {
    path: PathBuf,
    env: BTreeMap<OsString, OsString>,
}

impl Spawner {
    pub fn new(spec: Arc<JobSpec>, share: Share, defaults: Environment) -> Self {
        let (limits, warnings) = limits::clip(&spec.launch.limits);
        let (pending, next_local_rank) =
            (Vec::from_iter(share.ranks()).into_iter(), share.first_local_rank);
        let of_fabric = (spec.launch.pmix.setup == Setup::Never).then(BTreeMap::new);
        let stopping = share
            .ranks()
            .map(|(rank, _)| rank)
            .filter(|_| spec.launch.debugging.stop_on_exec)
            .collect();
        let (prepared, pids) = Default::default();
        Self {
            spec,
            share,
            pending,
            next_local_rank,
            limits,
            warnings,
            prepared,
            defaults,
            of_fabric,
            stopping,
            pids,
        }
    }

    /// What to tell the daemon, and the ranks that were never started.
    pub fn finish(self) -> (JobInput, impl Iterator<Item = Rank>) {
        let started = JobInput::Started { warnings: self.warnings, pids: self.pids };
        (started, self.pending.map(|(rank, _)| rank))
    }

    pub fn spawn_next(&mut self, host: &str) -> Option<(Rank, Spawned)> {
        let (rank, program) = self.pending.next()?;
        self.next_local_rank += 1;
        let spawned = self.spawn(host, rank, self.next_local_rank - 1, program);
        self.pids.extend(spawned.as_ref().map(|(pid, _)| pid.as_raw().cast_unsigned()));
        Some((rank, spawned))
    }

    fn spawn(&mut self, host: &str, rank: Rank, local_rank: u32, index: usize) -> Spawned {
        let program = &self.spec.launch.programs[index];
        if !self.prepared.contains_key(&index) {
            self.prepared.insert(index, prepare(&self.spec, program)?);
        }
        let Prepared { path, env } = &self.prepared[&index];
        let numbers = (rank, local_rank);
        let mut command = Command::new(path);
        command.arg0(&program.argv[0]).args(&program.argv[1..]).current_dir(&program.directory);
        let of_fabric = self.of_fabric.iter().filter_map(|all| all.get(&rank)).flatten();
        command.env_clear().envs(self.defaults.iter().chain(of_fabric).cloned());
        command.envs(env).envs(environment::of_rank(&self.spec, &self.share, host, numbers));
        self.wire_and_spawn(command, rank).map_err(|error| explain_failure(path, &error))
    }

    fn wire_and_spawn(&self, mut command: Command, rank: Rank) -> io::Result<(Pid, Pipes)> {
        let launch = &self.spec.launch;
        let stdin = launch.stdin.reaches(rank).then(pipe).transpose()?;
        let (rank_stdin, stdin) = stdin.unzip();
        command.stdin(rank_stdin.map_or_else(Stdio::null, Stdio::from));

        // A host has only so many pseudo-terminals. Past that, ranks merely buffer more.
        let terminal = launch.terminal.and_then(|size| pseudo_terminal(size).ok());
        let (stdout, rank_stdout) = terminal.map_or_else(pipe, Ok)?;
        let mut outputs = vec![(Stream::Stdout, stdout)];
        if launch.merge_stderr {
            command.stderr(rank_stdout.try_clone()?);
        } else {
            let (stderr, rank_stderr) = pipe()?;
            outputs.push((Stream::Stderr, stderr));
            command.stderr(rank_stderr);
        }
        command.stdout(rank_stdout);

        let vitals = launch.hang_timeout.map(|_| Vitals::new().map(Arc::new)).transpose()?;
        // So that a program can touch it whether or not anybody is watching.
        command.env(HEARTBEAT, vitals.as_ref().map_or("/dev/null".into(), |v| v.heartbeat_path()));

        let (pmi, rank_pmi) = UnixStream::pair()?;
        let inherit = (rank_pmi.as_raw_fd(), PMI_FD);
        let is_debugged = launch.debugging.stop_in_init || launch.debugging.stop_on_exec;
        let (limits, is_traced) = (self.limits.clone(), self.stopping.contains(&rank));
        RankSetup { inherit, umask: launch.umask, limits, is_debugged, is_traced }
            .attach_to(&mut command);
        let pid = Pid::from_raw(command.spawn()?.id().cast_signed());
        if is_traced {
            os::leave_stopped(pid);
        }
        Ok((pid, Pipes { stdin, outputs, pmi: pmi.into(), vitals }))
    }
}

fn prepare(spec: &JobSpec, program: &Program) -> Result<Prepared, StartError> {
    let directory = Path::new(&program.directory);
    // With the dot, a plain file fails as well.
    access(&directory.join("."), AccessFlags::X_OK).map_err(|error| {
        let (directory, error) = (directory.display(), error.desc());
        let message = format!(
            "cannot enter the working directory {directory}: {error}\n\
             create it there, or choose another with --wdir"
        );
        StartError { exit_code: exit::FAILED, message }
    })?;
    let mut env = BTreeMap::from_iter(environment::of_this_host());
    env.extend(spec.launch.env.iter().cloned());
    env.insert("PWD".into(), program.directory.clone());
    env.extend(program.env.iter().cloned());
    let search_path = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    Ok(Prepared { path: find(Path::new(&program.argv[0]), &search_path, directory)?, env })
}

fn find(name: &Path, search_path: &OsStr, directory: &Path) -> Result<PathBuf, StartError> {
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let searched = std::env::split_paths(search_path).filter(|_| is_bare);
    let candidates = searched.map(|entry| directory.join(entry)).chain([directory.to_owned()]);
    let present = candidates.map(|folder| folder.join(name).components().collect::<PathBuf>());
    let present = present.filter(|path| if is_bare { path.is_file() } else { path.exists() });
    // If none can be run, the first is tried so that the error says why.
    present.min_by_key(|path| access(path, AccessFlags::X_OK).is_err()).ok_or_else(|| {
        let place = match (is_bare, name.is_absolute()) {
            (true, _) => format!(" in PATH or in {}", directory.display()),
            (false, false) => format!(" in {}", directory.display()),
            (false, true) => String::new(),
        };
        let message = format!("the program {} was not found{place}", name.display());
        StartError { exit_code: exit::NOT_FOUND, message }
    })
}

fn explain_failure(program: &Path, error: &io::Error) -> StartError {
    if let Some(limit) = limits::explain(error) {
        return StartError {
            exit_code: exit::FAILED,
            message: format!("cannot start all ranks: {limit}"),
        };
    }
    let why = match error.kind() {
        ErrorKind::NotFound => "the interpreter on its #! line, or its loader, is missing".into(),
        _ => os::describe(error),
    };
    let message = format!("cannot run {}: {why}", program.display());
    StartError { exit_code: exit::CANNOT_RUN, message }
}

/// The reading end, then the writing end.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Like [`pipe`], and just as faithful to the bytes.
fn pseudo_terminal(size: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = nix::pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    nix::pty::unlockpt(&master)?;
    let path = nix::pty::ptsname_r(&master)?;
    let terminal = File::options().write(true).custom_flags(libc::O_NOCTTY).open(path)?;
    let mut modes = tcgetattr(&terminal)?;
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&terminal, SetArg::TCSANOW, &modes)?;
    os::set_terminal_size(&terminal, size);
    Ok((master.into(), terminal.into()))
}
