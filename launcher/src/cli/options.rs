//! The options of a job, and those that `dvm start` shares with it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use rlaunch_wire::Rank;
use rlaunch_wire::job::Stdin;
use rlaunch_wire::layout::{HostCount, UniverseSize};

use super::cpu_lists::{self, Numbers};
use super::mapping::{
    BindTo, Mapping, PerHost, Ranking, bind_to, device_count, host_count, mapping, per_host,
    rank_count, ranking,
};
use super::pins::PinOptions;
use super::tasks::TaskOptions;
use super::tool::{Tool, tool};
use crate::config::values;
use crate::verbosity::Verbosity;

pub(super) const USAGE: &str = "\
rlaunch [OPTIONS] PROGRAM [ARGS...] [: [OPTIONS] PROGRAM [ARGS...]]...
       rlaunch [OPTIONS] --tasks FILE
       rlaunch dvm start|stop|list
       rlaunch ctl status|jobs|events|cordon|uncordon|drain|add|metrics
       rlaunch ctl kill|signal|set|wait|attach|logs|ps|stacks|release|exec
       rlaunch doctor|top|config|completions";

pub(super) const EXAMPLES: &str =
    "  rlaunch -n 4 ./app                     four ranks on this machine
  rlaunch --hostfile hf ./app            one rank per slot, over ssh
  rlaunch -H 'n[01-16]' --ppn 8 ./app    eight ranks on each of 16 hosts
  rlaunch -n 1 ./boss : -n 7 ./worker    two programs in one job
  rlaunch --hostfile hf --on-failure restart-job --spares 1 ./app
                                         start again if a rank or a host fails
  rlaunch --hostfile hf --torch --nproc-per-node 8 train.py
                                         in place of torchrun
  rlaunch --hostfile hf --tasks list     each line of the list, as slots fall free
  rlaunch --as hydra -f hf -n 8 ./app    read the rest as MPICH's mpiexec does
  rlaunch doctor --hostfile hf           find out why hosts do not work";

/// Run a program on many hosts at once, in place of mpirun. Every long option takes one dash or two
#[derive(Debug, Parser)]
#[command(name = "rlaunch", version, args_override_self = true)]
#[command(override_usage = USAGE, after_help = format!("Examples:\n{EXAMPLES}"))]
pub struct RunOptions {
    #[command(flatten)]
    pub verbosity: Verbosity,
    /// Print the man page, as for `rlaunch --man | man -l -`
    #[arg(long)]
    pub man: bool,
    /// Read the rest, and place and bind ranks, as this launcher does; it must come first
    #[arg(long = "as", value_name = "LAUNCHER")]
    pub dialect: Option<Dialect>,
    /// Write mpirun, mpiexec and torchrun there, as scripts that run rlaunch
    #[arg(long, value_name = "DIR")]
    pub make_shims: Option<PathBuf>,
    #[command(flatten, next_help_heading = "For one program")]
    pub program: ProgramOptions,
    #[command(flatten, next_help_heading = "Hosts and placement")]
    pub hostfile: HostfileOptions,
    #[command(flatten)]
    pub placement: PlacementOptions,
    #[command(flatten, next_help_heading = "CPUs, GPUs and files")]
    pub preparation: PreparationOptions,
    #[command(flatten)]
    pub pins: PinOptions,
    #[command(flatten, next_help_heading = "Input and output")]
    pub streams: StreamOptions,
    #[command(flatten, next_help_heading = "For the job")]
    pub job: JobOptions,
    #[command(flatten, next_help_heading = "When something fails")]
    pub faults: FaultOptions,
    #[command(flatten, next_help_heading = "Task lists")]
    pub tasks: TaskOptions,
    #[command(flatten, next_help_heading = "PyTorch")]
    pub torch: TorchOptions,
    #[command(flatten, next_help_heading = "Debugging")]
    pub debugging: DebuggingOptions,
    #[command(flatten, next_help_heading = "Configuration")]
    pub config: ConfigOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Dialect {
    Openmpi,
    Openmpi4,
    Hydra,
    Intel,
    Torchrun,
}

#[derive(Debug, Args)]
pub struct ProgramOptions {
    /// Number of ranks [default: one per slot]
    #[arg(short = 'n', visible_short_alias = 'c', long = "np", value_name = "N", value_parser = rank_count)]
    pub ranks: Option<u32>,
    /// Hosts, as in a,b:4,n[01-16]; beside a hostfile or --dvm it selects
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "LIST")]
    pub host: Vec<String>,
    /// Set a variable, or forward NAME or PREFIX*
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    pub export: Vec<OsString>,
    /// Set a variable
    #[arg(long, value_name = "NAME VALUE")]
    pub env: Vec<OsString>,
    /// Working directory [default: this one]
    #[arg(long, visible_alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    // mpirun's `NAME[SEPARATOR]=VALUE`, which goes before or after what the variable has.
    #[arg(long, hide = true)]
    pub prepend_env: Vec<OsString>,
    #[arg(long, hide = true)]
    pub append_env: Vec<OsString>,
    // Hydra's --no-forward-env for one program.
    #[arg(long, hide = true)]
    pub envnone: bool,
}

#[derive(Debug, Args)]
pub struct HostfileOptions {
    /// File of hosts; a bare name has one slot per core
    #[arg(long, visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// File of hosts; a bare name has one slot, as in Hydra
    #[arg(short = 'f', long, value_name = "FILE")]
    pub hydra_hostfile: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub default_hostfile: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct PlacementOptions {
    /// Ranks per host, and the slots of hosts that declare none; or one for each gpu or cpu, or auto
    #[arg(short = 'N', long, value_name = "N", value_parser = per_host)]
    #[arg(visible_aliases = ["npernode", "nproc-per-node"], alias = "nproc_per_node")]
    pub ppn: Option<PerHost>,
    /// slot (fill each host in turn), node (deal ranks round), seq, core, socket, numa or ppr:N:OBJECT; :PE=N may follow
    #[arg(long, value_name = "POLICY", value_parser = mapping)]
    pub map_by: Option<Mapping>,
    /// How to number the ranks once they are mapped: slot, node, fill, span or an object
    #[arg(long, value_name = "POLICY", value_parser = ranking)]
    pub rank_by: Option<Ranking>,
    /// Each rank's host and cores, in lines such as `rank 0=n1 slot=0:0-3`
    #[arg(long, value_name = "FILE")]
    pub rankfile: Option<PathBuf>,
    /// Use this many of the hosts, and keep the rest as spares; with a range, restart on as many as there are
    #[arg(long, value_name = "N|MIN:MAX", value_parser = host_count)]
    pub nnodes: Option<HostCount>,
    /// Go past declared slots, never past max_slots
    #[arg(long, overrides_with = "nooversubscribe")]
    pub oversubscribe: bool,
    /// Never go past a host's slots, declared or not
    #[arg(long)]
    pub nooversubscribe: bool,
    /// Put no rank on this machine
    #[arg(long)]
    pub nolocal: bool,
    /// Say which ranks each host has got
    #[arg(long)]
    pub display_map: bool,
    // Hydra's way: round the hosts as they are listed, for as long as there are ranks.
    #[arg(long, hide = true)]
    pub take_turns: bool,
    #[arg(long, hide = true)]
    pub no_allocation: bool,
    #[arg(long, hide = true, value_parser = rank_count)]
    pub default_slots: Option<u32>,
    #[arg(long, hide = true, value_parser = universe_size)]
    pub universe_size: Option<UniverseSize>,

    /// Show the placement and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run, show it as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct PreparationOptions {
    /// none (the default), hwthread, core, l3cache, numa or socket
    #[arg(long, value_name = "OBJECT", value_parser = bind_to)]
    pub bind_to: Option<BindTo>,
    /// Give each rank this many cores, and bind it to them
    #[arg(long, visible_alias = "cpus-per-proc", value_name = "N", value_parser = device_count)]
    pub cpus_per_rank: Option<u32>,
    /// Bind ranks to these cores, as in 0,2,4-7; with --bind-to core, to one each
    #[arg(long, value_name = "LIST", value_parser = cpu_lists::numbers)]
    pub cpu_list: Option<Numbers>,
    /// Count hardware threads wherever cores would be counted
    #[arg(long)]
    pub use_hwthread_cpus: bool,
    /// Say where each rank is bound
    #[arg(long)]
    pub report_bindings: bool,
    /// Give each rank this many GPUs of its own
    #[arg(long, value_name = "N", value_parser = device_count)]
    pub gpus_per_rank: Option<u32>,
    /// Copy this file or directory to each host, into a folder where the ranks start
    #[arg(long, value_name = "PATH")]
    pub preload: Vec<PathBuf>,
    /// The same, for a list
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    pub preload_files: Vec<PathBuf>,
    /// Copy PROGRAM to each host
    #[arg(short = 's', long)]
    pub preload_binary: bool,
    /// Bring these files back from where the ranks have started, into HOST/
    #[arg(long, value_name = "GLOB", value_parser = fetch_pattern)]
    pub fetch: Vec<String>,
    /// Where to make HOST/ [default: this directory]
    #[arg(long, value_name = "DIR", requires = "fetch")]
    pub fetch_dir: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct StreamOptions {
    /// Put [RANK] before each line
    #[arg(short = 'l', long, visible_aliases = ["tag-output", "prepend-rank"])]
    pub label: bool,
    /// Put this before each line; %r is the rank, %h its host and %s the stream
    #[arg(long, value_name = "PATTERN")]
    pub label_format: Option<String>,
    /// Put the time before each line
    #[arg(long)]
    pub timestamp_output: bool,
    /// Send each rank's stderr to its stdout
    #[arg(long)]
    pub merge_stderr_to_stdout: bool,
    /// Write output to DIR/RANK.out and DIR/RANK.err instead
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// Write each rank's stdout to this file instead, as in out.%r
    #[arg(long, value_name = "PATTERN")]
    pub stdout_file: Option<OsString>,
    /// The same for stderr
    #[arg(long, value_name = "PATTERN")]
    pub stderr_file: Option<OsString>,
    /// Show what goes to those files too
    #[arg(long)]
    pub show_output: bool,
    /// Show only these ranks' output, as in 0,4-7
    #[arg(long, value_name = "LIST", value_parser = cpu_lists::numbers)]
    pub show_ranks: Option<Numbers>,
    /// Who reads standard input: a rank, all or none
    #[arg(long, value_name = "WHO", default_value = "0", value_parser = stdin)]
    pub stdin: Stdin,
    /// Give that rank this terminal, as ssh -t does
    #[arg(long, conflicts_with = "output_dir")]
    pub pty: bool,
}

#[derive(Debug, Args)]
pub struct JobOptions {
    /// Run in this standing DVM
    #[arg(long, value_name = "NAME", value_parser = dvm_name)]
    pub dvm: Option<String>,
    /// Reach that DVM through one of its hosts, by the agent
    #[arg(long, value_name = "HOST")]
    pub via: Option<String>,
    /// Name the DVM that is made for this job
    #[arg(long, value_parser = dvm_name)]
    pub name: Option<String>,
    /// A name that `rlaunch ctl` takes for the job's id
    #[arg(long, value_name = "NAME", value_parser = job_name)]
    pub job_name: Option<String>,
    /// At the end, say how long the job took, what it used and what failed
    #[arg(long)]
    pub summary: bool,
    /// Print the job's id and return; output goes to ./rlaunch-DVM-JOB/ or --output-dir
    #[arg(long)]
    pub detach: bool,
    /// Write how the job ended here, as JSON
    #[arg(long, value_name = "FILE")]
    pub result_file: Option<PathBuf>,
    /// End the job after this long, with exit code 124; a bare number is seconds
    #[arg(long, value_name = "DURATION", value_parser = values::timeout_from_text)]
    pub timeout: Option<Duration>,
    /// Set a variable for all programs
    #[arg(long, value_name = "NAME VALUE")]
    pub genv: Vec<OsString>,
    // --prepend-env for all programs.
    #[arg(long, hide = true)]
    pub prepend_genv: Vec<OsString>,
    // Intel's --wdir for the programs that have none.
    #[arg(long, hide = true)]
    pub gwdir: Option<PathBuf>,
    /// Do not forward this shell's environment
    #[arg(long, visible_alias = "genvnone")]
    pub no_forward_env: bool,
    /// Do not forward this variable, or PREFIX*
    #[arg(long, value_name = "NAME")]
    pub unset_env: Vec<String>,
    /// Set OMPI_MCA_KEY; keys meant for mpirun are translated
    #[arg(long, alias = "gmca", value_name = "KEY VALUE")]
    pub mca: Vec<String>,
    /// Accepted for mpirun's sake; does nothing
    #[arg(long)]
    pub allow_run_as_root: bool,
}

#[derive(Debug, Args)]
pub struct FaultOptions {
    /// abort (the default), continue, restart-rank or restart-job
    #[arg(long, value_name = "POLICY")]
    pub on_failure: Option<String>,
    /// Restarts within job.restart_window, or -1 for no end [default: 3]
    #[arg(long, value_name = "N")]
    pub max_restarts: Option<String>,
    /// Keep the last N hosts idle until ranks have to move
    #[arg(long, value_name = "N", default_value = "0", hide_default_value = true)]
    pub spares: u32,
    /// A rank that neither prints nor touches $RLAUNCH_HEARTBEAT for this long has failed
    #[arg(long, value_name = "DURATION", value_parser = values::timeout_from_text)]
    pub hang_timeout: Option<Duration>,
    /// The job has hung if none of its ranks does either for this long
    #[arg(long, value_name = "DURATION", value_parser = values::timeout_from_text)]
    pub silence_timeout: Option<Duration>,
    /// From the signal that stops ranks to SIGKILL [default: 3s; 30s under --torch; at least Slurm's KillWait]
    #[arg(long, value_name = "DURATION")]
    pub grace: Option<String>,
    /// How long to wait for processes that a finished rank or task has left running [default: no limit if they hold its output, else 10s]
    #[arg(long, value_name = "DURATION")]
    pub linger: Option<String>,
    /// ulfm: run on without ranks that are lost, and tell Open MPI 5 of each
    #[arg(long, value_name = "ulfm", value_parser = ["ulfm", "mpi", "no"], ignore_case = true, hide_possible_values = true)]
    pub with_ft: Option<String>,
}

#[derive(Debug, Default, PartialEq, Args)]
pub struct TorchOptions {
    /// Set torchrun's variables too, and run a PROGRAM that ends in .py with Python
    #[arg(long)]
    pub torch: bool,
    /// PROGRAM is a Python module
    #[arg(short, long)]
    pub module: bool,
    /// Set MASTER_ADDR [default: rank 0's host]
    #[arg(long, alias = "master_addr", value_name = "HOST")]
    pub master_addr: Option<String>,
    /// Set MASTER_PORT [default: one that is free there]
    #[arg(long, alias = "master_port", value_name = "PORT")]
    pub master_port: Option<u16>,
    /// This command starts one of --nnodes nodes, on this machine, and others start the rest
    #[arg(long, value_name = "N")]
    pub node_rank: Option<u32>,
    /// Use only this machine, even in a batch system's allocation
    #[arg(long)]
    pub standalone: bool,
    /// Never run PROGRAM with Python
    #[arg(long, conflicts_with = "module")]
    pub no_python: bool,
    /// Where --redirects and --tee write [default: in $TMPDIR]
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<PathBuf>,
    /// Write stdout (1), stderr (2) or both (3) to files; or by rank, as in 0:1,1:2
    #[arg(long, value_name = "STREAMS", value_parser = stream_choice)]
    pub redirects: Option<StreamChoice>,
    /// The same, and show them too
    #[arg(long, value_name = "STREAMS", value_parser = stream_choice)]
    pub tee: Option<StreamChoice>,
    #[arg(long, hide = true)]
    pub role: Option<String>,
    #[arg(long, hide = true)]
    pub log_line_prefix_template: Option<String>,
    #[arg(long, hide = true)]
    pub rdzv_id: Option<String>,
    #[arg(long, hide = true)]
    pub rdzv_backend: Option<String>,
    #[arg(long, hide = true)]
    pub rdzv_endpoint: Option<String>,
}

#[derive(Debug, Args)]
pub struct DebuggingOptions {
    /// Hold ranks in MPI_Init until `rlaunch ctl release` or a debugger lets them go
    #[arg(long)]
    pub stop_in_init: bool,
    /// Stop ranks before their first instruction, until the same
    #[arg(long)]
    pub stop_on_exec: bool,
    /// Start this once on each of the job's hosts; implies --stop-in-init
    #[arg(long, value_name = "COMMAND")]
    pub debugger: Option<String>,
    #[arg(long, hide = true, value_parser = tool)]
    pub gtool: Option<Tool>,
}

#[derive(Debug, Default, Args)]
pub struct ConfigOptions {
    /// How to reach hosts: ssh, slurm, local (this machine plays them all) or a command
    #[arg(long, value_name = "AGENT")]
    pub launch_agent: Option<String>,
    /// Keep a head on this many machines, 1, 3 or 5, so that the DVM outlives any of them
    #[arg(long, value_name = "N")]
    pub heads: Option<String>,
    /// Read this configuration file too
    #[arg(long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// Set one configuration key
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

/// torchrun's bits for each rank, or with `None` for all: 1 is stdout, and 2 is stderr.
pub type StreamChoice = BTreeMap<Option<Rank>, u8>;

fn stream_choice(text: &str) -> Result<StreamChoice, &'static str> {
    let item = |item: &str| {
        let (rank, bits) = item.split_once(':').map_or((None, item), |(r, bits)| (Some(r), bits));
        let rank = rank.map(str::parse).transpose().ok()?;
        Some((rank, bits.parse().ok().filter(|&bits| bits <= 3)?))
    };
    let choice = text.split(',').map(item).collect::<Option<_>>();
    choice.ok_or("expected 0, 1, 2 or 3, or one for each rank as in 0:1,1:2")
}

fn fetch_pattern(text: &str) -> Result<String, String> {
    let names = Path::new(text).components().filter(|it| *it != Component::CurDir);
    if !names.clone().all(|it| matches!(it, Component::Normal(_))) {
        return Err("expected a path within the directory where the ranks start".into());
    }
    let pattern = Some(PathBuf::from_iter(names).display().to_string()).filter(|it| !it.is_empty());
    glob::Pattern::new(pattern.as_deref().unwrap_or("*"))
        .map(|it| it.to_string())
        .map_err(|error| error.msg.into())
}

fn universe_size(text: &str) -> Result<UniverseSize, String> {
    match &*text.to_ascii_lowercase() {
        "system" => Ok(UniverseSize::Slots),
        "infinite" => Ok(UniverseSize::Fixed(0)),
        count => rank_count(count).map(UniverseSize::Fixed),
    }
}

fn stdin(text: &str) -> Result<Stdin, &'static str> {
    match text {
        "all" => Ok(Stdin::All),
        "none" => Ok(Stdin::None),
        rank => rank.parse().map(Stdin::Rank).map_err(|_| "expected a rank, all or none"),
    }
}

pub fn job_name(text: &str) -> Result<String, &'static str> {
    let is_sound = text.len() <= 128
        && !text.contains(char::is_control)
        && !text.chars().all(|c| c.is_ascii_digit());
    is_sound
        .then(|| text.to_owned())
        .ok_or("expected a line of up to 128 bytes that is not just a number")
}

/// It becomes part of a file name.
pub fn dvm_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    (starts_well && text.len() <= 64 && text.chars().all(allowed)).then(|| text.to_owned()).ok_or(
        "expected up to 64 letters, digits, dots, dashes and underscores, a letter or digit first",
    )
}
