//! Which variables belong to a host, which to a launcher, and which a rank is given.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use rlaunch_wire::Rank;
use rlaunch_wire::job::{Environment, JobSpec, Program, Share};

use super::host::HostInfo;
use super::scratch;
use crate::os;
use crate::pmix::SERVER_NAME;

/// Set in every rank, and unique to its attempt. With the next, it marks the rank's descendants too.
pub(crate) const NAMESPACE: &str = "RLAUNCH_NAMESPACE";
pub(super) const RANK: &str = "RLAUNCH_RANK";
/// Marks all that one daemon has started, for the keeper that comes after it has died.
pub(super) const DAEMON: &str = "RLAUNCH_DAEMON";
pub const TASK: &str = "RLAUNCH_TASK";
pub(super) const HEARTBEAT: &str = "RLAUNCH_HEARTBEAT";
pub(super) const PRELOAD_DIR: &str = "RLAUNCH_PRELOAD_DIR";
/// Without it, Open MPI 4 takes a rank's binding for an accident.
pub(super) const BOUND_AT_LAUNCH: &str = "OMPI_MCA_orte_bound_at_launch";
/// Omni-Path's ranks refuse packets that lack their job's key.
const JOB_KEY: &str = "OMPI_MCA_orte_precondition_transports";
/// A single digit, so that any shell can redirect to it, and one that scripts rarely pick.
pub(super) const PMI_FD: i32 = 7;

const OF_A_HOST: &[&str] =
    &["HOSTNAME", "HOME", "USER", "LOGNAME", "DISPLAY", "KRB5CCNAME", "SSH_*", "XDG_RUNTIME_DIR"];
const OF_ANY_LOGIN: &[&str] = &["PATH", "SHELL"];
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
const SHARED_MEMORY_DIRECTORIES: [&str; 4] = [
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
    "OMPI_MCA_osc_sm_backing_directory",
    "OMPI_MCA_osc_rdma_backing_directory",
];

/// So that Open MPI needs no network when the whole DVM is on one machine.
const LOOPBACK_ONLY: (&str, &str) = ("OMPI_MCA_btl_tcp_if_include", "lo");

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
    (is_among(name, OF_A_LAUNCHER) && !is_among(name, OF_LIBPMIX))
        || is_among(name, OF_A_SLURM_TASK)
}

/// Whether a variable of the caller's means the same on another host and in another job.
pub fn travels(name: &OsStr, value: &OsStr) -> bool {
    let is_scratch = scratch::is_scratch_dir(value.as_ref());
    let is_loopback = name == LOOPBACK_ONLY.0 && value == LOOPBACK_ONLY.1;
    let is_ours =
        is_scratch || ((is_loopback || name == JOB_KEY) && std::env::var_os(NAMESPACE).is_some());

    !is_among(name, OF_A_HOST)
        && !is_a_launchers(name)
        && !is_ours
        && !is_among(name, OF_A_SLURM_NODE)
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
    std::env::vars_os().filter(move |(name, _)| match is_in_step {
        // Slurm has opened the fabric to this step, which the ranks are in.
        true if matches(name, "SLINGSHOT_*") => true,
        // The rest describe a step of one task on each host. The caller's describe the job.
        true if is_among(name, &["SLURM*", "SRUN_*"]) => is_among(name, OF_A_SLURM_NODE),
        _ => !is_a_launchers(name),
    })
}

/// Credentials replace what was merely forwarded, and give way to what the user has set by name.
pub(super) fn of_program(
    spec: &JobSpec,
    program: &Program,
    credentials: &[(OsString, OsString)],
) -> BTreeMap<OsString, OsString> {
    let mut env = BTreeMap::from_iter(of_this_host());
    let is_elsewhere = spec.launch.origin != os::host_name();
    let is_true_here = |variable: &&_| {
        let has_own =
            os::gpus::is_slurms_list(variable, &spec.launch.env) && os::is_in_slurm_step();
        !(has_own || (is_elsewhere && os::gpus::names_devices(variable)))
    };
    env.extend(spec.launch.env.iter().filter(is_true_here).chain(credentials).cloned());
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
    if !is_chosen
        && env.get(name).is_some_and(|path| !Path::new(&program.directory).join(path).is_dir())
    {
        env.remove(name);
        env.extend(of_this_host().filter(|(own, _)| own == name));
    }
}

pub(super) fn of_rank(
    spec: &JobSpec,
    share: &Share,
    host: &HostInfo,
    (rank, local_rank): (Rank, u32),
) -> Vec<(&'static str, String)> {
    let numbers: [(&[&str], u64); 10] = [
        (&[RANK, "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"], (rank - spec.first_rank).into()),
        (&["RLAUNCH_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"], spec.size.into()),
        (
            &[
                "RLAUNCH_LOCAL_RANK",
                "OMPI_COMM_WORLD_LOCAL_RANK",
                "OMPI_COMM_WORLD_NODE_RANK",
                "MPI_LOCALRANKID",
            ],
            local_rank.into(),
        ),
        (
            &["RLAUNCH_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"],
            share.local_size.into(),
        ),
        (&["RLAUNCH_HOST_INDEX"], share.host_index.into()),
        (&["RLAUNCH_HOST_COUNT"], spec.host_count.into()),
        (&["RLAUNCH_JOB"], spec.id.job.0),
        (&["RLAUNCH_ATTEMPT"], spec.attempt.into()),
        (&["OMPI_UNIVERSE_SIZE"], spec.universe_size.into()),
        (&["PMI_FD"], PMI_FD as u64),
    ];
    let numbers = numbers
        .into_iter()
        .flat_map(|(names, value)| names.iter().map(move |&name| (name, value.to_string())));
    let hosts = ["RLAUNCH_HOST", "PMIX_HOSTNAME"].map(|name| (name, host.name.clone()));
    numbers
        .chain(hosts)
        .chain([(DAEMON, host.daemon.to_string())])
        .chain([NAMESPACE, "PMIX_NAMESPACE"].map(|name| (name, spec.namespace())))
        .collect()
}

/// Of the variables in [`of_rank`].
pub(super) fn is_true_of_tasks(name: &str) -> bool {
    [RANK, DAEMON, NAMESPACE, "RLAUNCH_HOST", "RLAUNCH_JOB", "RLAUNCH_LOCAL_RANK"].contains(&name)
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
    // Spawned ranks must have their parent's.
    let attempt = spec.id.job.0 << 32 | u64::from(spec.attempt);
    set(&[JOB_KEY], &format!("{attempt:016x}-{:016x}", spec.dvm_identity));
    let in_files = Vec::from_iter(
        spec.launch.mca_keys_in_files.iter().map(|key| OsString::from(format!("OMPI_MCA_{key}"))),
    );
    // Open MPI refuses to have both a list to include and one to exclude.
    let given = spec.launch.env.iter().chain(spec.launch.programs.iter().flat_map(|p| &p.env));
    let mut given = given.map(|(name, _)| name).chain(&in_files);
    if conditions.is_single_machine && !given.any(|name| matches(name, "OMPI_MCA_btl_tcp_if_*")) {
        set(&[LOOPBACK_ONLY.0], &LOOPBACK_ONLY.1);
    }
    // A variable would beat the user's files.
    env.retain(|(name, _)| !in_files.contains(name));
    env
}
