//! A job: what to run, where, and what comes of it.

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cpus::{Binding, Pinning};
use crate::env_edit::EnvEdit;
use crate::layout::Layout;
use crate::needs::{FolderUse, Needs};
use crate::policy::Recovery;
use crate::transcript::Transcript;
use crate::{AttemptId, Rank};

/// The most ranks in one job.
pub const MAX_RANKS: u32 = 10_000_000;

/// Variables, each as its name and its value.
pub type Environment = Vec<(OsString, OsString)>;

/// A job as the user asked for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobRequest {
    /// Random. A front end that has to submit again finds its job by this.
    pub ticket: u64,
    pub launch: Launch,
    pub layout: Layout,
    pub timeout: Option<Duration>,
    pub recovery: Recovery,
    /// Its output goes to files from the start, and the user's command does not wait.
    pub detached: bool,
    pub transcript: Transcript,
    pub name: Option<String>,
    /// For a list of commands: the file that has them, which tells more than the shell that runs them.
    pub commands_file: Option<OsString>,
}

impl JobRequest {
    /// Whether an output writer takes the front end's place from the start. A list cannot do
    /// without its front end, which goes into the background instead.
    pub fn starts_with_writer(&self) -> bool {
        self.detached && !self.launch.kind.is_task_list()
    }

    pub fn is_detached_list(&self) -> bool {
        self.detached && self.launch.kind.is_task_list()
    }
}

/// How to run the ranks, whichever hosts they land on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub programs: Vec<Program>,
    pub env: Environment,
    pub umask: u32,
    pub limits: Vec<(Resource, u64)>,
    pub stdin: Stdin,
    /// Ranks write to a terminal of this size, so that they flush line by line.
    pub terminal: Option<TerminalSize>,
    pub merge_stderr: bool,
    pub kill_grace: Duration,
    /// The user has not chosen [`Self::kill_grace`], so a batch system's own may lengthen it.
    pub has_default_grace: bool,
    /// How long a rank that has exited 0 is waited for while processes of its own still run.
    /// `None` leaves that to whether they hold the rank's output.
    pub linger: Option<Duration>,
    /// How long one rank may show no sign of life.
    pub hang_timeout: Option<Duration>,
    /// How long all ranks together may show no sign of life.
    pub silence_timeout: Option<Duration>,
    pub pmix: PmixOptions,
    pub debugging: Debugging,
    pub needs: Needs,
    pub pinning: Option<Pinning>,
    /// The name of the machine where `env` was taken.
    pub origin: String,
    /// The MCA parameters that the user's files set, which no default of rlaunch's may override.
    pub mca_keys_in_files: Vec<String>,
    pub kind: JobKind,
    /// The rank that reads standard input has [`Self::terminal`] as its controlling terminal.
    pub is_interactive: bool,
}

/// The two kinds of work. Code that treats one case specially asks for a property by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobKind {
    /// A fixed set of processes that start together.
    Ranks(Purpose),
    /// A task list, which takes slots as they fall free. Only its front end knows the tasks.
    Tasks(TaskMode),
}

/// What a job's ranks are there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The program that a user has launched.
    Program,
    /// One task of a list in [`TaskMode::Jobs`].
    Task,
    /// The command of `rlaunch ctl exec`, once on each host.
    Exec,
}

/// How a list's tasks are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskMode {
    /// As processes, which an executor on each host starts.
    Executors,
    /// Each as a job of its own, which the front end submits. The list itself has no processes.
    Jobs,
}

impl Default for JobKind {
    fn default() -> Self {
        Self::Ranks(Purpose::Program)
    }
}

impl JobKind {
    pub fn is_task_list(self) -> bool {
        matches!(self, Self::Tasks(_))
    }

    /// Whether its parts are executors, which have no ranks.
    pub fn has_executors(self) -> bool {
        self == Self::Tasks(TaskMode::Executors)
    }

    pub fn is_ensemble(self) -> bool {
        self == Self::Tasks(TaskMode::Jobs)
    }

    /// Whether it is one task of an ensemble.
    pub fn is_task(self) -> bool {
        self == Self::Ranks(Purpose::Task)
    }

    pub fn is_exec(self) -> bool {
        self == Self::Ranks(Purpose::Exec)
    }

    /// A job that takes none waits for no other job.
    pub fn takes_slots(self) -> bool {
        !self.is_exec()
    }

    /// Whether it is of any use once its front end is gone.
    pub fn can_detach(self) -> bool {
        self == Self::Ranks(Purpose::Program)
    }

    /// Whether users are shown where its ranks are when `--timeout` ends it.
    pub fn shows_stacks_at_timeout(self) -> bool {
        matches!(self, Self::Ranks(Purpose::Program | Purpose::Task))
    }

    /// Whether its front end tells how each host has fared, and so must hear of each apart.
    pub fn reports_each_host(self) -> bool {
        self.is_exec()
    }

    /// Whether a restart for a lost host costs nothing. A list counts only a task's own failures.
    pub fn is_host_loss_free(self) -> bool {
        self == Self::Ranks(Purpose::Task)
    }
}

impl Launch {
    pub fn has_terminal_for(&self, rank: Rank) -> bool {
        self.is_interactive && self.stdin == Stdin::Rank(rank)
    }

    /// The shortest time for which a lack of life matters, if any does.
    pub fn patience(&self) -> Option<Duration> {
        self.hang_timeout.into_iter().chain(self.silence_timeout).min()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PmixOptions {
    /// `None` means the ranks' own, or else the system's.
    pub library: Option<OsString>,
    pub setup: Setup,
    /// Open MPI's fault tolerance: ranks are told of each other's deaths, and go on.
    pub ulfm: bool,
}

/// Whether libpmix prepares the fabric for a job before its ranks start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setup {
    #[default]
    Never,
    /// If one of its hosts has a fabric that needs it, and there is a libpmix.
    Auto,
    Always,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Debugging {
    pub stop_in_init: bool,
    pub stop_on_exec: bool,
    /// Runs once on each of the job's hosts.
    pub debugger: Option<Program>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The program's name, then its arguments.
    pub argv: Vec<OsString>,
    /// What the user has set by name, on top of the job's environment.
    pub env: Environment,
    pub directory: OsString,
    pub folder: FolderUse,
    /// What the rank that spawned it has put in its PMI store.
    pub pmi_keys: Vec<(Bytes, Bytes)>,
    /// Absolute paths. A host that lacks the program runs the first of these that it has.
    pub fallbacks: Vec<OsString>,
    /// What the rank that spawned it has asked for. These apply after `env`, in order.
    pub env_edits: Vec<EnvEdit>,
}

/// Which ranks get the front end's standard input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdin {
    #[default]
    None,
    Rank(Rank),
    All,
}

impl Stdin {
    pub fn reaches(self, rank: Rank) -> bool {
        self == Self::All || self == Self::Rank(rank)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// The soft limits that travel with a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    AddressSpace,
    CoreSize,
    CpuTime,
    DataSize,
    FileSize,
    OpenFiles,
    Processes,
    StackSize,
}

/// What is the same on all the hosts of an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub id: AttemptId,
    /// What the ranks are told: it counts from 0.
    pub attempt: u32,
    pub dvm_identity: u64,
    pub launch: Launch,
    pub binding: Option<Binding>,
    /// The job's number for the rank that is 0 to its own world.
    pub first_rank: Rank,
    pub size: u32,
    pub universe_size: u32,
    pub host_count: u32,
    /// The value of `PMI_process_mapping`, unless it is too long for PMI.
    pub process_mapping: Option<String>,
    /// How much output each host may have on its way to the reader.
    pub output_window_bytes: u32,
    /// The head is to hear of each rank whose output has all arrived, since the job could outlive its host.
    pub confirms_output: bool,
    /// The job is a list of which some task is known to need a GPU.
    pub has_gpu_tasks: bool,
}

impl JobSpec {
    /// Unique across attempts and DVMs, since MPICH names shared memory after it.
    pub fn namespace(&self) -> String {
        crate::ids::namespace(self.dvm_identity, self.id)
    }
}

/// The ranks of one host's part of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// The host's place among those of its world.
    pub host_index: u32,
    /// With `local_size`, lets a rank that starts again alone keep its place among its neighbours.
    pub first_local_rank: u32,
    pub local_size: u32,
    /// In the order of their ranks.
    pub runs: Vec<Run>,
}

impl Share {
    /// Each rank with the index of its program, in the order of their local ranks.
    pub fn ranks(&self) -> impl Iterator<Item = (Rank, usize)> {
        self.runs.iter().flat_map(|run| run.ranks.clone().map(|rank| (rank, run.program as usize)))
    }

    pub fn size(&self) -> u32 {
        self.runs.iter().map(|run| run.ranks.end - run.ranks.start).sum()
    }

    /// Whether to find the host's topology once for all its ranks. One alone does that as quickly.
    pub fn shares_topology(&self) -> bool {
        self.local_size > 1
    }

    pub fn contains(&self, rank: Rank) -> bool {
        let at = self.runs.partition_point(|run| run.ranks.end <= rank);
        self.runs.get(at).is_some_and(|run| run.ranks.contains(&rank))
    }

    /// The share that the rank has when it starts again alone. `None` if it is not in this one.
    pub fn only(&self, rank: Rank) -> Option<Self> {
        let at = self.runs.iter().position(|run| run.ranks.contains(&rank))?;
        let earlier: usize = self.runs[..at].iter().map(|run| run.ranks.len()).sum();
        let Run { program, ranks } = &self.runs[at];
        let first_local_rank = self.first_local_rank + earlier as u32 + (rank - ranks.start);
        let runs = vec![Run { program: *program, ranks: rank..rank + 1 }];
        Some(Self { first_local_rank, runs, ..*self })
    }
}

/// Consecutive ranks of one program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub program: u32,
    pub ranks: Range<Rank>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitStatus {
    Code(u8),
    Signal(Signal),
    NotStarted(StartError),
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by {signal}"),
            Self::NotStarted(error) => write!(f, "did not start: {}", error.message),
        }
    }
}

/// Why a rank could not be started, worded so that it reads the same for every host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartError {
    pub exit_code: u8,
    pub message: String,
    /// The host was short of processes, descriptors or memory, so another try may do better.
    pub is_transient: bool,
}

impl StartError {
    /// An error that another try would meet again.
    pub fn lasting(exit_code: u8, message: String) -> Self {
        Self { exit_code, message, is_transient: false }
    }
}

/// How to end ranks: this signal, and SIGKILL after the grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub signal: Signal,
    pub grace: Duration,
}

/// A signal by its number in Linux on x86, Arm, POWER and RISC-V.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub u8);

impl Signal {
    pub const KILL: Self = Self(9);
    pub const PIPE: Self = Self(13);
    pub const TERM: Self = Self(15);
    pub const CONT: Self = Self(18);
    pub const STOP: Self = Self(19);

    /// In order, from signal 1.
    const NAMES: [&str; 31] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
        "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
    ];

    /// Takes a name with or without its `SIG`, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let name = name.strip_prefix("SIG").unwrap_or(&name);
        let index = Self::NAMES.iter().position(|&known| known == name)?;
        Some(Self(index as u8 + 1))
    }

    /// Without its `SIG`. Real-time signals have none.
    fn name(self) -> Option<&'static str> {
        let index = usize::from(self.0).checked_sub(1)?;
        Self::NAMES.get(index).copied()
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}
