//! Which variables belong to a host, which to a launcher, and which a rank is given.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::Path;

use rlaunch_os::{self as os, gpus};
use rlaunch_wire::job::{Environment, JobSpec, Program, Share};
use rlaunch_wire::{JobId, Rank};

use super::host::HostInfo;
use super::scratch;
use crate::pmix::SERVER_NAME;

/// Set in every rank, and unique to its attempt. With the next, it marks the rank's descendants too.
pub(crate) const NAMESPACE: &str = "RLAUNCH_NAMESPACE";
pub(super) const RANK: &str = "RLAUNCH_RANK";
/// Marks all that one daemon has started, for the keeper that comes after it has died.
pub(super) const DAEMON: &str = "RLAUNCH_DAEMON";
/// The number of a task in its list.
pub const TASK: &str = "RLAUNCH_TASK";
/// Tells a task how many cores it has.
pub const THREADS: &str = "OMP_NUM_THREADS";
pub(super) const LOCAL_RANK: &str = "RLAUNCH_LOCAL_RANK";
pub(super) const HEARTBEAT: &str = "RLAUNCH_HEARTBEAT";
pub(super) const PRELOAD_DIR: &str = "RLAUNCH_PRELOAD_DIR";
/// Without it, Open MPI 4 takes a rank's binding for an accident.
pub(super) const BOUND_AT_LAUNCH: &str = "OMPI_MCA_orte_bound_at_launch";
/// Omni-Path's ranks refuse packets that lack their job's key.
const JOB_KEY: &str = "OMPI_MCA_orte_precondition_transports";
/// A single digit, so that any shell can redirect to it, and one that scripts rarely pick.
pub(super) const PMI_FD: i32 = 7;

/// These describe a login on one host, and would be wrong on another.
const OF_A_HOST: &[&str] =
    &["HOSTNAME", "HOME", "USER", "LOGNAME", "DISPLAY", "KRB5CCNAME", "SSH_*", "XDG_RUNTIME_DIR"];
/// Any login has these, though the caller's values travel.
const OF_ANY_LOGIN: &[&str] = &["PATH", "SHELL"];
/// These are about one rank of one job, as when rlaunch is run by a rank.
const OF_A_LAUNCHER: &[&str] = &[
    "PMI_*",
    "PMIX_*",
    "SLINGSHOT_*",
    "OMPI_COMM_WORLD_*",
    "OMPI_UNIVERSE_SIZE",
    // A program that called MPI_Init without a launcher leaves these to its children.
    "OMPI_MCA_ess",
    "OMPI_MCA_ess_base_*",
    "OMPI_MCA_orte_ess_*",
    "OMPI_MCA_orte_hnp_uri",
    "OMPI_MCA_orte_local_daemon_uri",
    "OMPI_MCA_orte_launch",
    "OMPI_APP_CTX_NUM_PROCS",
    BOUND_AT_LAUNCH,
    "PALS_*",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
    RANK,
    DAEMON,
    HEARTBEAT,
    PRELOAD_DIR,
    "RLAUNCH_SIZE",
    "RLAUNCH_LOCAL_*",
    "RLAUNCH_HOST*",
    "RLAUNCH_JOB",
    "RLAUNCH_ATTEMPT",
    TASK,
    NAMESPACE,
];

/// These tell a rank who it is and where its server is.
const OF_A_PMI_CLIENT: &[&str] = &[
    "PMI_FD",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMIX_HOSTNAME",
    "PMIX_SERVER_URI*",
    "PMIX_GDS_MODULE",
    "PMIX_SECURITY_MODE",
];

/// These say how libpmix behaves and where it is installed, which holds in any job.
const OF_LIBPMIX: &[&str] =
    &["PMIX_MCA_*", "PMIX_INSTALL_PREFIX", "PMIX_PREFIX", "PMIX_DATADIR", "PMIX_LIBDIR"];

/// What Slurm tells one task about itself. To a rank it would be a lie, whether the task is the
/// caller's batch script or its own daemon.
const OF_A_SLURM_TASK: &[&str] = &[
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_GTIDS",
    "SLURM_TASK_PID",
    "SLURM_STEP*",
    "SLURM_SRUN_*",
    "SLURM_LAUNCH_NODE_IPADDR",
    "SLURM_CPU_BIND*",
    "SLURM_MPI_TYPE",
    "SLURM_PMI*",
    "SLURM_PTY_*",
];
/// Of the variables that srun gives a daemon, these are as true of its ranks.
const OF_A_SLURM_NODE: &[&str] = &["SLURM_CPUS_ON_NODE", "SLURM_TOPOLOGY_*", "SLURMD_NODENAME"];
/// Where Open MPI keeps its shared memory.
const SHARED_MEMORY_DIRECTORIES: [&str; 4] = [
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
    "OMPI_MCA_osc_sm_backing_directory",
    "OMPI_MCA_osc_rdma_backing_directory",
];

/// It is set to [`LOOPBACK`] when the whole DVM is on one machine, so that Open MPI needs no network.
const TCP_INTERFACES: &str = "OMPI_MCA_btl_tcp_if_include";
const LOOPBACK: &str = "lo";

/// A pattern is a name, or a prefix and `*`.
pub fn matches(name: &OsStr, pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.as_encoded_bytes().starts_with(prefix.as_bytes()),
        None => name == pattern,
    }
}

pub(crate) fn is_among(name: &OsStr, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| matches(name, pattern))
}

fn is_a_launchers(name: &OsStr) -> bool {
    let is_of_a_rank = is_among(name, OF_A_LAUNCHER) && !is_among(name, OF_LIBPMIX);
    is_of_a_rank || is_among(name, OF_A_SLURM_TASK)
}

/// Whether a variable of the caller's means the same on another host and in another job.
pub fn travels(name: &OsStr, value: &OsStr) -> bool {
    let is_of_this_host = is_among(name, OF_A_HOST) || is_among(name, OF_A_SLURM_NODE);
    !is_of_this_host && !is_a_launchers(name) && !is_set_by_outer_job(name, value)
}

/// Whether the caller is a rank, and rlaunch has given it this variable, which a user may set too.
fn is_set_by_outer_job(name: &OsStr, value: &OsStr) -> bool {
    if scratch::is_scratch_dir(value.as_ref()) {
        return true;
    }
    let is_our_default = name == JOB_KEY || (name == TCP_INTERFACES && value == LOOPBACK);
    is_our_default && std::env::var_os(NAMESPACE).is_some()
}

/// Whether a variable that a spawn asks for would pass the parent's identity on, as when the parent
/// hands over all of its environment. Call it in the parent's PMIx server, which has the same host.
pub(crate) fn is_the_parents(name: &OsStr, value: &OsStr) -> bool {
    if is_among(name, &["PMI_*", "PMIX_*"]) {
        is_among(name, OF_A_PMI_CLIENT)
    } else if is_among(name, OF_A_HOST) || is_among(name, OF_A_SLURM_NODE) {
        std::env::var_os(name).is_some_and(|own| own == value)
    } else {
        is_a_launchers(name) || name == JOB_KEY || scratch::is_scratch_dir(value.as_ref())
    }
}

/// For a daemon that starts without an agent, so that the caller's variables reach its ranks only
/// as they would any other host's.
pub(crate) fn as_at_login() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os()
        .filter(|(name, _)| is_among(name, OF_A_HOST) || is_among(name, OF_ANY_LOGIN))
}

/// What a rank has before its job's variables are added.
pub(super) fn of_this_host() -> impl Iterator<Item = (OsString, OsString)> {
    let is_in_step = os::is_in_slurm_step();
    std::env::vars_os().filter(move |(name, _)| {
        if is_in_step && matches(name, "SLINGSHOT_*") {
            // Slurm has opened the fabric to this step, which the ranks are in.
            true
        } else if is_in_step && is_among(name, &["SLURM*", "SRUN_*"]) {
            // Most of these describe a step of one task on each host. The caller's describe the job.
            is_among(name, OF_A_SLURM_NODE)
        } else {
            !is_a_launchers(name)
        }
    })
}

/// The variables that all ranks of one program have here. Credentials replace what was merely
/// forwarded, and give way to what the user has set by name.
pub(super) fn of_program(
    spec: &JobSpec,
    program: &Program,
    credentials: &[(OsString, OsString)],
) -> BTreeMap<OsString, OsString> {
    let mut env = BTreeMap::from_iter(of_this_host());

    let forwarded = &spec.launch.env;
    let is_from_elsewhere = spec.launch.origin != os::host_name();
    for variable in forwarded {
        let has_own_gpus = gpus::is_slurms_list(variable, forwarded) && os::is_in_slurm_step();
        let names_foreign_gpus = is_from_elsewhere && gpus::names_devices(variable);
        if !has_own_gpus && !names_foreign_gpus {
            let (name, value) = variable.clone();
            env.insert(name, value);
        }
    }

    env.extend(credentials.iter().cloned());
    env.insert("PWD".into(), program.directory.clone());
    env.extend(program.env.iter().cloned());
    for edit in &program.env_edits {
        edit.apply(&mut env);
    }
    env
}

/// A batch system may have made the caller's `TMPDIR` on its first host alone. This can block.
pub(super) fn drop_missing_tmpdir(env: &mut BTreeMap<OsString, OsString>, program: &Program) {
    let name = OsStr::new("TMPDIR");
    let is_chosen = program.env.iter().any(|(chosen, _)| chosen == name)
        || program.env_edits.iter().any(|edit| edit.name == name);
    if is_chosen {
        return;
    }
    let Some(path) = env.get(name) else { return };
    if !Path::new(&program.directory).join(path).is_dir() {
        env.remove(name);
        env.extend(of_this_host().filter(|(own, _)| own == name));
    }
}

/// A rank's number in its job, and among the job's ranks on this host.
#[derive(Clone, Copy)]
pub(super) struct RankNumbers {
    pub rank: Rank,
    pub local_rank: u32,
}

/// Variables that rlaunch makes for one rank.
pub(super) type Variables = Vec<(&'static str, String)>;

/// The variables that all of one job's ranks or tasks have on this host.
pub(super) fn of_part(spec: &JobSpec, host: &HostInfo) -> Variables {
    vec![
        ("RLAUNCH_HOST", host.name.clone()),
        ("RLAUNCH_JOB", spec.id.job.to_string()),
        (NAMESPACE, spec.namespace()),
        (DAEMON, host.daemon.to_string()),
    ]
}

/// Whether the user has set the variable for the job's first program, by name or where rlaunch was run.
pub(super) fn is_set_by_user(spec: &JobSpec, name: &str) -> bool {
    let mut variables = spec.launch.env.iter().chain(&spec.launch.programs[0].env);
    variables.any(|(set, _)| set == name)
}

/// The variables that tell a rank who and where it is, under the names that each MPI looks for.
pub(super) fn of_rank(
    spec: &JobSpec,
    share: &Share,
    host: &HostInfo,
    numbers: RankNumbers,
) -> Variables {
    let mut variables = of_part(spec, host);
    let mut set = |names: &[&'static str], value: &dyn Display| {
        variables.extend(names.iter().map(|&name| (name, value.to_string())));
    };

    let rank_in_world = numbers.rank - spec.first_rank;
    set(&[RANK, "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"], &rank_in_world);
    set(&["RLAUNCH_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"], &spec.size);
    set(&["OMPI_UNIVERSE_SIZE"], &spec.universe_size);

    set(&[LOCAL_RANK, "MPI_LOCALRANKID"], &numbers.local_rank);
    set(&["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK"], &numbers.local_rank);
    set(
        &["RLAUNCH_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"],
        &share.local_size,
    );

    set(&["PMIX_HOSTNAME"], &host.name);
    set(&["RLAUNCH_HOST_INDEX"], &share.host_index);
    set(&["RLAUNCH_HOST_COUNT"], &spec.host_count);

    set(&["RLAUNCH_ATTEMPT"], &spec.attempt);
    set(&["PMIX_NAMESPACE"], &spec.namespace());
    set(&["PMI_FD"], &PMI_FD);
    variables
}

/// Whether a command of `ctl exec` gets this variable of [`of_rank`].
pub(super) fn is_true_of_commands(name: &str) -> bool {
    [RANK, DAEMON, NAMESPACE, "RLAUNCH_HOST", "RLAUNCH_JOB", LOCAL_RANK].contains(&name)
}

/// How things stand for a job's MPI library on this host.
pub(super) struct MpiConditions<'a> {
    pub pmix_port: u16,
    pub scratch: Option<&'a Path>,
    pub is_oversubscribed: bool,
    /// The whole DVM is on this machine.
    pub is_single_machine: bool,
}

/// What lets any MPI start with no flag. The user's own value for any of them wins.
pub(super) fn for_mpi(spec: &JobSpec, conditions: &MpiConditions) -> Environment {
    let mut env = Environment::new();
    let mut set = |names: &[&str], value: &dyn AsRef<OsStr>| {
        env.extend(names.iter().map(|name| (name.into(), value.as_ref().into())));
    };

    let address = format!("{SERVER_NAME}.0;tcp4://127.0.0.1:{}", conditions.pmix_port);
    set(
        &["PMIX_SERVER_URI41", "PMIX_SERVER_URI4", "PMIX_SERVER_URI3", "PMIX_SERVER_URI21"],
        &address,
    );
    set(&["PMIX_GDS_MODULE"], &"hash");
    set(&["PMIX_SECURITY_MODE"], &"native");
    // Without the first, Open MPI 4 runs as worlds of one. Without the second, MPICH 5 aborts.
    set(&["OMPI_MCA_schizo"], &"ompi");
    set(&["MPIR_CVAR_PMI_VERSION"], &"1");

    if let Some(scratch) = &conditions.scratch {
        set(&SHARED_MEMORY_DIRECTORIES, scratch);
    }
    if conditions.is_oversubscribed {
        set(&["OMPI_MCA_mpi_yield_when_idle", "MPIR_CVAR_ENABLE_HEAVY_YIELD"], &"1");
    }
    if spec.launch.pmix.ulfm {
        set(&["OMPI_MCA_mpi_ft_enable"], &"1");
    }
    set(&[JOB_KEY], &job_key(spec));

    let keys_in_files = spec.launch.mca_keys_in_files.iter();
    let in_files: Vec<OsString> =
        keys_in_files.map(|key| format!("OMPI_MCA_{key}").into()).collect();
    // Open MPI refuses to have both a list of interfaces to include and one to exclude.
    if conditions.is_single_machine && !chooses_interfaces(spec, &in_files) {
        set(&[TCP_INTERFACES], &LOOPBACK);
    }

    // A variable would beat the user's files.
    env.retain(|(name, _)| !in_files.contains(name));
    env
}

/// It is the same for all worlds of an attempt, since spawned ranks must have their parent's.
fn job_key(spec: &JobSpec) -> String {
    let JobId(job) = spec.id.job;
    let attempt = job << 32 | u64::from(spec.attempt);
    format!("{attempt:016x}-{:016x}", spec.dvm_identity)
}

/// Whether the user has told Open MPI which interfaces to use, by a variable or in a file.
fn chooses_interfaces(spec: &JobSpec, in_files: &[OsString]) -> bool {
    let of_programs = spec.launch.programs.iter().flat_map(|program| &program.env);
    let variables = spec.launch.env.iter().chain(of_programs);
    let mut names = variables.map(|(name, _)| name).chain(in_files);
    names.any(|name| matches(name, "OMPI_MCA_btl_tcp_if_*"))
}
