//! The options of a job, and those that `dvm start` shares with it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};
use rlaunch_wire::job::Stdin;

use super::mapping::{BindTo, Mapping, bind_to, device_count, mapping, rank_count};
use crate::config::values;
use crate::verbosity::Verbosity;

pub(super) const USAGE: &str = "\
rlaunch [OPTIONS] PROGRAM [ARGS...] [: [OPTIONS] PROGRAM [ARGS...]]...
       rlaunch dvm start|stop|list
       rlaunch ctl status|jobs|events|cordon|uncordon|drain|add|kill|set|wait|attach|ps|release|metrics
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
    #[command(flatten, next_help_heading = "For one program")]
    pub program: ProgramOptions,
    #[command(flatten, next_help_heading = "Hosts and placement")]
    pub hostfile: HostfileOptions,
    #[command(flatten)]
    pub placement: PlacementOptions,
    #[command(flatten, next_help_heading = "CPUs, GPUs and files")]
    pub preparation: PreparationOptions,
    #[command(flatten, next_help_heading = "Input and output")]
    pub streams: StreamOptions,
    #[command(flatten, next_help_heading = "For the job")]
    pub job: JobOptions,
    #[command(flatten, next_help_heading = "When something fails")]
    pub faults: FaultOptions,
    #[command(flatten, next_help_heading = "PyTorch")]
    pub torch: TorchOptions,
    #[command(flatten, next_help_heading = "Debugging")]
    pub debugging: DebuggingOptions,
    #[command(flatten, next_help_heading = "Configuration")]
    pub config: ConfigOptions,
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
}

#[derive(Debug, Args)]
pub struct HostfileOptions {
    /// File of hosts; a bare name has one slot per core
    #[arg(
        long,
        visible_alias = "machinefile",
        value_name = "FILE",
        overrides_with = "hydra_hostfile"
    )]
    pub hostfile: Option<PathBuf>,
    /// File of hosts; a bare name has one slot, as in Hydra
    #[arg(short = 'f', long, value_name = "FILE")]
    pub hydra_hostfile: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct PlacementOptions {
    /// Ranks per host, and the slots of hosts that declare none
    #[arg(short = 'N', long, value_name = "N", value_parser = rank_count)]
    #[arg(visible_aliases = ["npernode", "nproc-per-node"], alias = "nproc_per_node")]
    pub ppn: Option<u32>,
    /// slot (fill each host in turn), node (deal ranks round), core, socket, numa or ppr:N:OBJECT; :PE=N may follow
    #[arg(long, value_name = "POLICY", value_parser = mapping)]
    pub map_by: Option<Mapping>,
    /// Go past declared slots, never past max_slots
    #[arg(long)]
    pub oversubscribe: bool,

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
    /// Say where each rank is bound
    #[arg(long)]
    pub report_bindings: bool,
    /// Give each rank this many GPUs of its own
    #[arg(long, value_name = "N", value_parser = device_count)]
    pub gpus_per_rank: Option<u32>,
    /// Copy this file to each host, into a folder where the ranks start
    #[arg(long, value_name = "FILE")]
    pub preload: Vec<PathBuf>,
    /// The same, for a list
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub preload_files: Vec<PathBuf>,
    /// Copy PROGRAM to each host
    #[arg(short = 's', long)]
    pub preload_binary: bool,
}

#[derive(Debug, Args)]
pub struct StreamOptions {
    /// Put [RANK] before each line
    #[arg(short = 'l', long, visible_aliases = ["tag-output", "prepend-rank"])]
    pub label: bool,
    /// Put the time before each line
    #[arg(long)]
    pub timestamp_output: bool,
    /// Send each rank's stderr to its stdout
    #[arg(long)]
    pub merge_stderr_to_stdout: bool,
    /// Write output to DIR/RANK.out and DIR/RANK.err instead
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// Who reads standard input: a rank, all or none
    #[arg(long, value_name = "WHO", default_value = "0", value_parser = stdin)]
    pub stdin: Stdin,
}

#[derive(Debug, Args)]
pub struct JobOptions {
    /// Run in this standing DVM
    #[arg(long, value_name = "NAME", value_parser = dvm_name, conflicts_with = "name")]
    pub dvm: Option<String>,
    /// Name the DVM that is made for this job
    #[arg(long, value_parser = dvm_name)]
    pub name: Option<String>,
    /// Print the job's id and return; output goes to ./rlaunch-DVM-JOB/ or --output-dir
    #[arg(long, conflicts_with = "stdin")]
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
    /// Do not forward this shell's environment
    #[arg(long, visible_alias = "genvnone")]
    pub no_forward_env: bool,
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
    /// ulfm: run on without ranks that are lost, and tell Open MPI 5 of each
    #[arg(long, value_name = "ulfm", value_parser = ["ulfm", "mpi", "no"], ignore_case = true, hide_possible_values = true)]
    pub with_ft: Option<String>,
}

#[derive(Debug, Args)]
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
}

#[derive(Debug, Args)]
pub struct ConfigOptions {
    /// How to reach hosts: ssh, slurm, local (this machine plays them all) or a command
    #[arg(long, value_name = "AGENT")]
    pub launch_agent: Option<String>,
    /// Read this configuration file too
    #[arg(long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// Set one configuration key
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

fn stdin(text: &str) -> Result<Stdin, &'static str> {
    match text {
        "all" => Ok(Stdin::All),
        "none" => Ok(Stdin::None),
        rank => rank.parse().map(Stdin::Rank).map_err(|_| "expected a rank, all or none"),
    }
}

/// It becomes part of a file name.
pub fn dvm_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    (starts_well && text.len() <= 64 && text.chars().all(allowed)).then(|| text.to_owned()).ok_or(
        "expected up to 64 letters, digits, dots, dashes and underscores, a letter or digit first",
    )
}
