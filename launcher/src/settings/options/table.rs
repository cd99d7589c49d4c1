//! Every option of a job: its field, its names, its parser and its help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use rlaunch_wire::cpus::{DomainOrder, Pinning};
use rlaunch_wire::job::Stdin;
use rlaunch_wire::layout::{HostCount, UniverseSize};
use rlaunch_wire::policy::{OnFailure, Tries};

use super::declaration::{DIALECT_ONLY, Declaration, Field, options};
use crate::settings::config::Entry;
use crate::settings::config::values::timeout_from_text;
use crate::settings::values::*;

/// A struct of options.
pub trait Group: Default {
    const OPTIONS: &[Opt];

    /// Stores a setting of this group's, and ignores any other.
    fn apply(&mut self, setting: &Setting);

    /// Lists add up, and of any other setting the last wins.
    fn collect<'a>(settings: impl Iterator<Item = &'a Setting>) -> Self {
        let mut group = Self::default();
        for setting in settings {
            group.apply(setting);
        }
        group
    }
}

options! {
    struct GeneralOptions under None => {
        /// Say what happens to the hosts and the job, as it happens
        verbose: bool => Verbose("-v --verbose") clears quiet;
        /// Say only why it failed: no warnings, no progress
        quiet: bool => Quiet("-q --quiet") clears verbose;
        /// The program handles its ranks' failures itself: be quiet, also about those
        expects_failures: bool => ExpectFailures(DIALECT_ONLY);
        /// Print the man page, as for `rlaunch --man | man -l -`
        man: bool => Man("--man");
        /// Read the rest, and place and bind ranks, as this launcher does; it must come first
        late_dialect: Option<Dialect> => As("--as", "LAUNCHER", text(dialect));
        /// Write mpirun, mpiexec and torchrun there, as scripts that run rlaunch
        make_shims: Option<PathBuf> => MakeShims("--make-shims", "DIR", path);
        /// Print help
        help: bool => Help("-h --help");
        /// Print version
        version: bool => Version("-V --version");
    }

    /// Each program has these for itself.
    struct ProgramOptions under Some("For one program") => {
        /// Number of ranks, or of tasks at once [default: one per slot]
        ranks: Option<u32> => Np("-n -c --np", "N", text(rank_count));
        /// Hosts, as in a,b:4,n[01-16]; beside a hostfile or --dvm it selects
        host: Vec<String> => Host("-H --host --hosts", "LIST", string);
        /// Set a variable, or forward NAME or PREFIX*
        export: Vec<Variable> => Export("-x --export", "NAME[=VALUE]", variable);
        /// Set a variable
        env: Vec<Variable> => Env("--env", "NAME VALUE", variable);
        /// Working directory [default: this one]
        wdir: Option<PathBuf> => Wdir("--wdir --wd", "DIR", path);
        /// Put an item first in a list such as PATH
        prepend_env: Vec<ListItem> => PrependEnv(DIALECT_ONLY, "NAME VALUE", list_item);
        /// Put an item last in such a list
        append_env: Vec<ListItem> => AppendEnv(DIALECT_ONLY, "NAME VALUE", list_item);
        /// --no-forward-env for one program
        envnone: bool => Envnone(DIALECT_ONLY);
    }

    /// `dvm start` and `doctor` have these too.
    struct HostfileOptions under Some("Hosts and placement") => {
        /// File of hosts; a bare name has one slot per core
        hostfile: Option<PathBuf> => Hostfile("--hostfile --machinefile", "FILE", path);
        /// File of hosts; a bare name has one slot, as in Hydra
        hydra_hostfile: Option<PathBuf> => HydraHostfile("-f --hydra-hostfile", "FILE", path);
        /// File of hosts for when no others are listed or allocated
        default_hostfile: Option<PathBuf> => DefaultHostfile(DIALECT_ONLY, "FILE", path);
    }

    struct PlacementOptions under Some("Hosts and placement") => {
        /// Ranks per host, and the slots of hosts that declare none; or one for each gpu or cpu, or auto. In a list, tasks at once on each host, as with -j
        ppn: Option<PerHost> => Ppn("-N --ppn --npernode --nproc-per-node", "N", text(per_host));
        /// slot (fill each host in turn), node (deal ranks round), seq, core, socket, numa or ppr:N:OBJECT; :PE=N may follow
        map_by: Option<Mapping> => MapBy("--map-by", "POLICY", text(mapping));
        /// How to number the ranks once they are mapped: slot, node, fill, span or an object
        rank_by: Option<Ranking> => RankBy("--rank-by", "POLICY", text(ranking));
        /// Each rank's host and cores, in lines such as `rank 0=n1 slot=0:0-3`
        rankfile: Option<PathBuf> => Rankfile("--rankfile", "FILE", path);
        /// Use this many of the hosts, and keep the rest as spares; with a range, restart on as many as there are
        nnodes: Option<HostCount> => Nnodes("--nnodes", "N|MIN:MAX", text(host_count));
        /// Go past declared slots, never past max_slots
        oversubscribe: bool => Oversubscribe("--oversubscribe") clears nooversubscribe;
        /// Never go past a host's slots, declared or not
        nooversubscribe: bool => Nooversubscribe("--nooversubscribe") clears oversubscribe;
        /// Put no rank on this machine
        nolocal: bool => Nolocal("--nolocal");
        /// Say which ranks each host has got
        display_map: bool => DisplayMap("--display-map");
        /// Go round the hosts as they are listed, for as long as there are ranks
        takes_turns: bool => TakeTurns(DIALECT_ONLY);
        /// Use neither a batch system's allocation nor a default hostfile
        ignores_allocation: bool => IgnoreAllocation(DIALECT_ONLY);
        /// The slots of a host that would have one per core
        default_slots: Option<u32> => DefaultSlots(DIALECT_ONLY, "N", text(rank_count));
        /// How many ranks MPI is told that there is room for
        universe_size: Option<UniverseSize> => Universe(DIALECT_ONLY, "N", text(universe_size));
        /// Show the placement, or a list's commands, and start nothing
        dry_run: bool => DryRun("--dry-run");
        /// With --dry-run, show it as JSON
        json: bool => Json("--json");
    }

    struct PreparationOptions under Some("CPUs, GPUs and files") => {
        /// none (the default), hwthread, core, l3cache, numa or socket
        bind_to: Option<BindChoice> => BindTo("--bind-to", "OBJECT", text(bind_choice));
        /// Give each rank or task this many cores, and bind it to them
        cpus_per_rank: Option<u32> =>
            CpusPerRank("--cpus-per-rank --cpus-per-task --cpus-per-proc", "N", text(device_count));
        /// Bind ranks to these cores, as in 0,2,4-7; with --bind-to core, to one each
        cpu_list: Option<Numbers> => CpuList("--cpu-list", "LIST", text(numbers));
        /// Count hardware threads wherever cores would be counted
        use_hwthread_cpus: bool => UseHwthreadCpus("--use-hwthread-cpus");
        /// Say where each rank is bound
        report_bindings: bool => ReportBindings("--report-bindings");
        /// Give each rank or task this many GPUs of its own
        gpus_per_rank: Option<u32> =>
            GpusPerRank("--gpus-per-rank --gpus-per-task", "N", text(device_count));
        /// Copy this file or directory to each host, into a folder where the ranks start
        preload: Vec<PathBuf> => Preload("--preload", "PATH", path);
        /// The same, for a list
        preload_files: Vec<Vec<PathBuf>> => PreloadFiles("--preload-files", "PATH,...", paths);
        /// Copy PROGRAM to each host
        preload_binary: bool => PreloadBinary("-s --preload-binary");
        /// Bring these files back from where the ranks have started, into HOST/
        fetch: Vec<String> => Fetch("--fetch", "GLOB", text(fetch_pattern));
        /// Where to make HOST/ [default: this directory]
        fetch_dir: Option<PathBuf> => FetchDir("--fetch-dir", "DIR", path);
    }

    /// Intel MPI's pinning, which users set as `I_MPI_PIN*` variables.
    struct PinOptions under None => {
        /// Whether to pin ranks at all
        is_on: Option<bool> => Pin(DIALECT_ONLY, "BOOLEAN", text(boolean));
        /// How large a part of the host each rank gets
        domain: Option<Domain> => PinDomain(DIALECT_ONLY, "SIZE", text(domain));
        /// In which order the ranks take those parts
        order: Option<DomainOrder> => PinOrder(DIALECT_ONLY, "ORDER", text(domain_order));
        /// Each rank's CPU, for when there is no domain
        processors: Option<Pinning> => PinProcessors(DIALECT_ONLY, "LIST", text(processors));
    }

    struct StreamOptions under Some("Input and output") => {
        /// Put [RANK] before each line
        label: bool => Label("-l --label --tag-output --prepend-rank");
        /// Put this before each line; %r is the rank, %h its host and %s the stream
        label_format: Option<String> => LabelFormat("--label-format", "PATTERN", string);
        /// Put the time before each line
        timestamp_output: bool => TimestampOutput("--timestamp-output");
        /// Send each rank's stderr to its stdout
        merges_stderr: bool => MergeStderr("--merge-stderr-to-stdout");
        /// Write output to DIR/RANK.out and DIR/RANK.err instead
        output_dir: Option<PathBuf> => OutputDir("--output-dir", "DIR", path);
        /// Write each rank's stdout to this file instead, as in out.%r
        stdout_file: Option<OsString> => StdoutFile("--stdout-file", "PATTERN", bytes);
        /// The same for stderr
        stderr_file: Option<OsString> => StderrFile("--stderr-file", "PATTERN", bytes);
        /// Show what goes to those files too
        show_output: bool => ShowOutput("--show-output");
        /// Show only these ranks' output, as in 0,4-7
        show_ranks: Option<Numbers> => ShowRanks("--show-ranks", "LIST", text(numbers));
        /// Who reads standard input: a rank, all or none
        stdin: Option<Stdin> => StdinReader("--stdin", "WHO", text(stdin));
        /// Give that rank this terminal, as ssh -t does
        pty: bool => Pty("--pty");
    }

    struct JobOptions under Some("For the job") => {
        /// Run in this standing DVM
        dvm: Option<String> => Dvm("--dvm", "NAME", text(dvm_name));
        /// Reach that DVM through one of its hosts, by the agent
        via: Option<String> => Via("--via", "HOST", string);
        /// Name the DVM that is made for this job
        name: Option<String> => Name("--name", "NAME", text(dvm_name));
        /// A name that `rlaunch ctl` takes for the job's id
        job_name: Option<String> => JobName("--job-name", "NAME", text(job_name));
        /// At the end, say how long the job took, what it used and what failed
        summary: bool => Summary("--summary");
        /// Print the job's id and return; output goes to ./rlaunch-DVM-JOB/ or --output-dir
        detach: bool => Detach("--detach");
        /// Write how the job ended here, as JSON
        result_file: Option<PathBuf> => ResultFile("--result-file", "FILE", path);
        /// End the job after this long, with exit code 124; a bare number is seconds
        timeout: Option<Duration> => Timeout("--timeout", "DURATION", text(timeout_from_text));
        /// Set a variable for all programs
        genv: Vec<Variable> => Genv("--genv", "NAME VALUE", variable);
        /// Put an item first in a list such as PATH, for all programs
        prepend_genv: Vec<ListItem> => PrependGenv(DIALECT_ONLY, "NAME VALUE", list_item);
        /// The working directory of the programs that have no --wdir
        default_wdir: Option<PathBuf> => DefaultWdir(DIALECT_ONLY, "DIR", path);
        /// Do not forward this shell's environment
        no_forward_env: bool => NoForwardEnv("--no-forward-env --genvnone");
        /// Do not forward this variable, or PREFIX*
        unset_env: Vec<String> => UnsetEnv("--unset-env", "NAME", string);
        /// Set OMPI_MCA_KEY; keys meant for mpirun are translated
        mca: Vec<McaParameter> => Mca("--mca", "KEY VALUE", text(mca_parameter));
        /// Accepted for mpirun's sake; does nothing
        allow_run_as_root: bool => AllowRunAsRoot("--allow-run-as-root");
    }

    /// Those that stand for a configuration key are read from the job's `Config`, and not from here.
    struct FaultOptions under Some("When something fails") => {
        /// abort (the default), continue, restart-rank or restart-job
        on_failure: Option<OnFailure> => FailurePolicy("--on-failure", "POLICY", text(on_failure));
        /// Restarts within job.restart_window, or -1 for no end [default: 3]
        max_restarts: Option<Tries> => MaxRestarts("--max-restarts", "N", text(max_restarts));
        /// Keep the last N hosts idle until ranks have to move
        spares: u32 => Spares("--spares", "N", text(number));
        /// A rank that neither prints nor touches $RLAUNCH_HEARTBEAT for this long has failed
        hang_timeout: Option<Duration> =>
            HangTimeout("--hang-timeout", "DURATION", text(timeout_from_text));
        /// The job has hung if none of its ranks does either for this long
        silence_timeout: Option<Duration> =>
            SilenceTimeout("--silence-timeout", "DURATION", text(timeout_from_text));
        /// From the signal that stops ranks to SIGKILL [default: 3s; 30s under --torch; at least Slurm's KillWait]
        grace: Option<Duration> => Grace("--grace", "DURATION", text(grace));
        /// How long to wait for processes that a finished rank or task has left running [default: no limit if they hold its output, else 10s]
        linger: Option<Option<Duration>> => Linger("--linger", "DURATION", text(linger));
        /// ulfm: run on without ranks that are lost, and tell Open MPI 5 of each
        ulfm: bool => WithFt("--with-ft", "ulfm", text(is_ulfm));
    }

    struct TaskOptions under Some("Task lists") => {
        /// Run each line with bash, as slots fall free; - is standard input
        tasks: Vec<PathBuf> => Tasks("--tasks", "FILE", path);
        /// Run PROGRAM for each line, which replaces {} in ARGS or else comes last; several give every combination
        sources: Vec<ValueSource> => Each("--each", "FILE", file_source),
        /// The same for each of these numbers, as in 1-100, 0-90:10 or 1,3,5-7
            Array("--array", "NUMBERS", text(number_source)),
        /// The same for each of the words after `:::`
            Words(DIALECT_ONLY, "WORD", word_source);
        /// Split each line into the columns {1}, {2} and so on; \t is a tab
        colsep: Option<OsString> => Colsep("--colsep", "SEP", bytes);
        /// The first line names the columns, as in {name}
        header: bool => Header("--header");
        /// The list's items end in NUL, as those of find -print0 do
        null: bool => Null("-0 --null");
        /// Run the lines of --tasks with this. The default is bash, or sh on a host that has none
        shell: Option<OsString> => Shell("--shell", "PROGRAM", bytes);
        /// Replace only this in ARGS, and take all braces as text
        replace: Option<OsString> => Replace("-I --replace", "STRING", bytes);
        /// Reserve this much of its host's memory for each task, as in 500M or 32G
        mem_per_task: Option<u64> => MemPerTask("--mem-per-task", "SIZE", text(memory_size));
        /// Try a task that fails this many more times, on another host if there is one
        retries: u32 => Retries("--retries", "N", text(number));
        /// End a try after this long, with exit code 124
        task_timeout: Option<Duration> =>
            TaskTimeout("--task-timeout", "DURATION", text(timeout_from_text));
        /// Start no more tasks once this many have failed for good
        halt_after: Option<u32> => HaltAfter("--halt-after", "N", text(task_count));
        /// Show the tasks' output in the list's order
        keep_order: bool => KeepOrder("--keep-order");
        /// Each task is a job of this many ranks
        ranks_per_task: Option<u32> => RanksPerTask("--ranks-per-task", "N", text(rank_count));
        /// Write a line of JSON here for each task that has finished
        task_log: Option<PathBuf> => TaskLog("--task-log", "FILE", path);
        /// Skip the tasks that the log has as succeeded
        resume: bool => Resume("--resume");
    }

    struct TorchOptions under Some("PyTorch") => {
        /// Set torchrun's variables too, and run a PROGRAM that ends in .py with Python
        is_on: bool => Torch("--torch");
        /// PROGRAM is a Python module
        module: bool => Module("-m --module");
        /// Set MASTER_ADDR [default: rank 0's host]
        master_addr: Option<String> => MasterAddr("--master-addr", "HOST", string);
        /// Set MASTER_PORT [default: one that is free there]
        master_port: Option<u16> => MasterPort("--master-port", "PORT", text(port));
        /// This command starts one of --nnodes nodes, on this machine, and others start the rest
        node_rank: Option<u32> => NodeRank("--node-rank", "N", text(number));
        /// Use only this machine, even in a batch system's allocation
        standalone: bool => Standalone("--standalone");
        /// Never run PROGRAM with Python
        no_python: bool => NoPython("--no-python");
        /// Where --redirects and --tee write [default: in $TMPDIR]
        log_dir: Option<PathBuf> => LogDir("--log-dir", "DIR", path);
        /// Write stdout (1), stderr (2) or both (3) to files; or by rank, as in 0:1,1:2
        redirects: Option<StreamChoice> => Redirects("--redirects", "STREAMS", text(stream_choice));
        /// The same, and show them too
        tee: Option<StreamChoice> => Tee("--tee", "STREAMS", text(stream_choice));
        /// The name of the ranks' role
        role: Option<String> => Role(DIALECT_ONLY, "NAME", string);
        /// What --tee puts before each line
        tee_template: Option<String> => TeeTemplate(DIALECT_ONLY, "TEMPLATE", string);
        /// Tells the nodes of this job from those of any other
        rdzv_id: Option<String> => RdzvId(DIALECT_ONLY, "ID", string);
        /// With any but static, nodes are numbered as they come
        rdzv_backend: Option<String> => RdzvBackend(DIALECT_ONLY, "NAME", string);
        /// Where the nodes meet
        rdzv_endpoint: Option<String> => RdzvEndpoint(DIALECT_ONLY, "HOST:PORT", string);
    }

    struct DebuggingOptions under Some("Debugging") => {
        /// Hold ranks in MPI_Init until `rlaunch ctl release` or a debugger lets them go
        stop_in_init: bool => StopInInit("--stop-in-init");
        /// Stop ranks before their first instruction, until the same
        stop_on_exec: bool => StopOnExec("--stop-on-exec");
        /// Start this once on each of the job's hosts; implies --stop-in-init
        debugger: Option<String> => Debugger("--debugger", "COMMAND", string);
        /// Run some ranks under a profiler
        tool: Option<Tool> => Gtool(DIALECT_ONLY, "TOOL:RANKS", text(tool));
    }

    /// `dvm start`, `doctor` and `config` have these too.
    struct ConfigOptions under Some("Configuration") => {
        /// How to reach hosts: ssh, slurm, local (this machine plays them all) or a command
        launch_agent: Option<String> => LaunchAgent("--launch-agent", "AGENT", string);
        /// Keep a head on this many machines, 1, 3 or 5, so that the DVM outlives any of them
        heads: Option<String> => Heads("--heads", "N", string);
        /// Read this configuration file too
        files: Vec<PathBuf> => ConfigFile("--config", "FILE", path);
        /// Set one configuration key
        entries: Vec<Entry> => Set("--set", "KEY=VALUE", text(config_entry));
    }
}

impl Opt {
    /// `name` has no dashes before it.
    pub fn named(name: &str) -> Option<Self> {
        let has_name = |option: &Self| option.declaration().bare_names().any(|own| own == name);
        Self::ALL.iter().copied().find(has_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_options_share_a_name() {
        for &option in Opt::ALL {
            for name in option.declaration().bare_names() {
                assert_eq!(Opt::named(name), Some(option), "{name}");
            }
        }
    }
}
