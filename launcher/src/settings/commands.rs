//! The subcommands.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand};
use rlaunch_wire::client::Setting;
use rlaunch_wire::job::Signal;
use rlaunch_wire::tasks::TaskNumber;
use rlaunch_wire::{JobId, Rank};

use super::config::values;
use super::options::{ConfigOptions, HostfileOptions};
use super::values::{dvm_name, job_name};
use crate::verbosity::Verbosity;

const DVM_EXAMPLES: &str = "\
Examples:
  rlaunch dvm start --hostfile hf
  rlaunch --dvm default -n 64 ./app
  rlaunch dvm stop";

const CTL_EXAMPLES: &str = "\
Examples:
  rlaunch ctl drain host2 --timeout 10m    retire a host, and stop its ranks if they take longer
  rlaunch ctl add 'n[17-20]:8'             more hosts, with 8 slots each
  rlaunch ctl stacks                       which rank is stuck, and where
  rlaunch ctl events --follow              what happens, and why";

#[derive(Debug, Parser)]
#[command(name = "rlaunch", args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Start, stop and list standing DVMs
    #[command(subcommand, after_help = DVM_EXAMPLES)]
    Dvm(DvmCommand),
    /// Look at a running DVM, or change it
    #[command(after_help = CTL_EXAMPLES)]
    Ctl(CtlOptions),
    /// Print each configuration value and where it came from
    Config(ShowConfigOptions),
    /// Check that hosts can run jobs, and say what to do if not
    #[command(after_help = "Example:\n  rlaunch doctor --hostfile hf")]
    Doctor(DoctorOptions),
    /// Watch a DVM's hosts, jobs and events
    #[command(
        after_help = "Keys: q quits, f folds and unfolds hosts, the arrows and page keys scroll"
    )]
    Top(DvmChoice),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(rlaunch completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Subcommand)]
pub enum DvmCommand {
    /// Start daemons that stay up for many jobs
    Start(StartOptions),
    /// End a DVM and all its daemons
    Stop {
        /// [default: $RLAUNCH_DVM, or the only one]
        #[arg(value_parser = dvm_name, env = "RLAUNCH_DVM", hide_env = true)]
        name: Option<String>,
        /// End its jobs too
        #[arg(long)]
        force: bool,
        /// Reach it through one of its hosts, by the agent
        #[arg(long, value_name = "HOST")]
        via: Option<String>,
    },
    /// List your DVMs on this machine
    List(Format),
}

#[derive(Debug, Args)]
pub struct StartOptions {
    /// What --dvm will call it
    #[arg(long, default_value = "default", value_parser = dvm_name)]
    pub name: String,
    #[command(flatten)]
    pub hosts: HostOptions,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

#[derive(Debug, Args)]
pub struct DoctorOptions {
    #[command(flatten)]
    pub hosts: HostOptions,
    /// Check the hosts of this standing DVM instead
    #[arg(long, value_name = "NAME", value_parser = dvm_name, conflicts_with_all = ["host", "hostfile", "hydra-hostfile"])]
    pub dvm: Option<String>,
    /// The working directory to look for [default: this one]
    #[arg(long, visible_alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Args)]
pub struct HostOptions {
    /// Hosts, as in a,b:4,n[01-16]; beside a hostfile it selects
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "LIST")]
    pub host: Vec<String>,
    #[command(flatten)]
    pub hostfile: HostfileOptions,
    #[command(flatten)]
    pub config: ConfigOptions,
}

#[derive(Debug, Args)]
pub struct DvmChoice {
    /// The DVM [default: $RLAUNCH_DVM, or the only one]
    #[arg(long, global = true, value_name = "NAME", value_parser = dvm_name)]
    #[arg(env = "RLAUNCH_DVM", hide_env = true)]
    pub dvm: Option<String>,
    /// Reach it through one of its hosts, by the agent
    #[arg(long, global = true, value_name = "HOST")]
    pub via: Option<String>,
}

#[derive(Debug, Args)]
pub struct CtlOptions {
    #[command(flatten)]
    pub choice: DvmChoice,
    #[command(subcommand)]
    pub command: CtlCommand,
}

#[derive(Debug, Subcommand)]
pub enum CtlCommand {
    /// Show the tree, each host's state and slots, and the jobs that have not ended
    Status(Format),
    /// List the jobs
    Jobs(Format),
    /// Show what happened, and why
    Events {
        /// Go on until the DVM ends
        #[arg(long)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Place no more ranks on these hosts
    Cordon(HostList),
    /// Place ranks on these hosts again
    Uncordon(HostList),
    /// Cordon hosts, wait for their ranks, move their children and end their daemons
    Drain(DrainOptions),
    /// Start daemons on new, drained, lost or quarantined hosts
    Add(HostList),
    /// End a job, or one task of a list
    #[command(group = one_or_more_of(["job", "all", "task"]))]
    Kill {
        /// With --task, the default is the one list that runs
        job: Option<JobChoice>,
        /// All jobs that have not ended
        #[arg(long, conflicts_with = "job")]
        all: bool,
        /// Only this task, which fails and is not tried again; the list goes on
        #[arg(long, value_name = "N", conflicts_with = "all")]
        task: Option<TaskNumber>,
        /// Sent first; SIGKILL follows after job.kill_grace
        #[arg(long, default_value = "TERM", value_parser = signal)]
        signal: Signal,
    },
    /// Pass a signal on to a job's ranks or tasks, as to ask for a checkpoint
    Signal {
        job: JobChoice,
        /// A name or a number, such as USR1
        #[arg(value_parser = signal)]
        signal: Signal,
    },
    /// Change what a job does when something fails
    Set {
        job: JobChoice,
        /// on_failure=POLICY or max_restarts=N
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = setting)]
        settings: Vec<Setting>,
    },
    /// Wait for a job, and exit with its code
    Wait(JobsChoice),
    /// Show a detached job's output from its start, and exit with its code
    Attach { job: JobChoice },
    /// Show what a detached job, or one task of a list, has printed so far
    Logs(LogsOptions),
    /// Run a command once on each host, beside any jobs, and fold output that is alike
    Exec(ExecOptions),
    /// List the tasks of a list that run, each with its host, time, try, size and command
    Tasks {
        /// [default: the only list that runs]
        job: Option<JobChoice>,
        #[command(flatten)]
        format: Format,
    },
    /// List the ranks and tasks that run, each with its host, pid, state, CPU time and memory
    Ps {
        /// [default: all]
        job: Option<JobChoice>,
        #[command(flatten)]
        format: Format,
    },
    /// Show where a job's ranks are, the odd ones first, or where a list's tasks are
    Stacks {
        /// [default: the only one that runs]
        job: Option<JobChoice>,
        #[command(flatten)]
        format: Format,
    },
    /// Let ranks go that are stopped for a debugger
    Release { job: JobChoice },
    /// Print counts of hosts, jobs and events in Prometheus's text format
    Metrics,
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct JobsChoice {
    pub job: Option<JobChoice>,
    /// All jobs that have not ended
    #[arg(long)]
    pub all: bool,
}

/// The error for a command that gives none of `arguments` names them all.
fn one_or_more_of<const N: usize>(arguments: [&'static str; N]) -> ArgGroup {
    ArgGroup::new("subject").required(true).multiple(true).args(arguments)
}

#[derive(Debug, Args)]
#[command(group = one_or_more_of(["job", "task"]))]
pub struct LogsOptions {
    /// With --task, the default is the one list that runs
    pub job: Option<JobChoice>,
    /// Only this rank's
    #[arg(long, value_name = "R")]
    pub rank: Option<Rank>,
    /// Only this task's; a task that runs can be seen though its list is not detached
    #[arg(long, value_name = "N", conflicts_with = "rank")]
    pub task: Option<TaskNumber>,
    /// Begin with the last N lines of each file
    #[arg(long, value_name = "N")]
    pub tail: Option<usize>,
    /// Go on until the job or the task has ended
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Debug, Args)]
pub struct ExecOptions {
    /// As in a,b,n[01-16] [default: all that have not been drained]
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "LIST")]
    pub host: Vec<String>,
    /// After this long, show what has come, name the hosts that have not finished, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = values::timeout_from_text)]
    pub timeout: Option<Duration>,
    /// A program and its arguments; no shell sees them
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Debug)]
pub enum JobChoice {
    Id(JobId),
    Name(String),
}

impl FromStr for JobChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(id) => Ok(Self::Id(JobId(id))),
            Err(_) => job_name(text).map(Self::Name).map_err(|_| "expected a job's id or name"),
        }
    }
}

#[derive(Debug, Args)]
pub struct DrainOptions {
    #[command(flatten)]
    pub hosts: HostList,
    /// Return at once
    #[arg(long)]
    pub no_wait: bool,
    /// Only say what it would do
    #[arg(long)]
    pub dry_run: bool,
    /// Stop their ranks; each job's policy then applies, at no cost to its budget
    #[arg(long, group = "eviction")]
    pub now: bool,
    /// Wait this long for their ranks, and then stop them
    #[arg(long, group = "eviction", value_name = "DURATION", value_parser = values::duration_from_text)]
    pub timeout: Option<Duration>,
    /// Stop ranks with this signal
    #[arg(long, requires = "eviction", default_value = "TERM", value_parser = signal)]
    pub signal: Signal,
    /// From that signal to SIGKILL [default: each job's job.kill_grace]
    #[arg(long, requires = "eviction", value_name = "DURATION", value_parser = values::duration_from_text)]
    pub grace: Option<Duration>,
    /// Stop ranks even if that ends their job
    #[arg(long, requires = "eviction")]
    pub force: bool,
}

#[derive(Debug, Args)]
pub struct HostList {
    /// As in a,b,n[01-16]
    #[arg(required = true)]
    pub hosts: Vec<String>,
}

#[derive(Debug, Args)]
pub struct ShowConfigOptions {
    #[command(flatten)]
    pub config: ConfigOptions,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn setting(text: &str) -> Result<Setting, &'static str> {
    let (key, value) = text.split_once('=').unwrap_or_default();
    let value = values::from_text(value);
    match key.trim_start_matches("job.").replace('-', "_").as_str() {
        "on_failure" => values::failure_policy(&value).map(Setting::OnFailure),
        "max_restarts" => values::tries(&value).map(Setting::MaxRestarts),
        _ => Err("expected on_failure=POLICY or max_restarts=N"),
    }
}

fn signal(text: &str) -> Result<Signal, &'static str> {
    if let Some(signal) = Signal::named(text) {
        return Ok(signal);
    }
    match text.parse() {
        // Linux's real-time signals end at 64.
        Ok(number @ 1..=64) => Ok(Signal(number)),
        _ => Err("expected a signal's name or number, such as INT or 9"),
    }
}
