//! Open MPI's MCA parameters. Most are for the library, but some are meant for mpirun itself.

use std::path::{Path, PathBuf};

use rlaunch_actors::os::find_in_path;

use crate::dialect::table::Meaning::*;
use crate::dialect::table::{
    EXTERNAL_LAUNCHER, IDLE_VALUE, Table, Translation, agent_arguments, interfaces, is_true,
};
use crate::failure::Failure;
use crate::text_file::{check_decoded, read_text};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub const PARAMETERS: Table = &[
    ("plm_rsh_agent plm_ssh_agent orte_rsh_agent", Computed(agent)),
    ("plm_rsh_args plm_ssh_args", Checked(agent_arguments)),
    ("plm_slurm_args", Checked(srun_arguments)),
    ("oob_tcp_if_include prte_if_include", Computed(interfaces)),
    ("oob_tcp_dynamic_ipv4_ports", Computed(|ports, out| out.set("network.ports", ports))),
    ("mca_base_env_list", Computed(variables)),
    ("orte_default_hostfile prte_default_hostfile", Takes("--default-hostfile={}")),
    ("orte_set_default_slots prte_set_default_slots", Computed(default_slots)),
    ("rmaps_base_oversubscribe", Flag("--oversubscribe")),
    ("rmaps_base_no_oversubscribe", Flag("--nooversubscribe")),
    ("rmaps_base_mapping_policy rmaps_default_mapping_policy mapby", Computed(mapping)),
    ("rmaps_base_ranking_policy rmaps_default_ranking_policy rankby", Takes("--rank-by={}")),
    ("hwloc_base_binding_policy hwloc_default_binding_policy bindto", Takes("--bind-to={}")),
    ("rmaps", Checked(mapper)),
    (
        "ras",
        Computed(|which, out| {
            out.add(if which.starts_with('^') { "--no-allocation" } else { "" }, "")
        }),
    ),
    ("rmaps_base_pernode rmaps_ppr_pernode", Flag("--ppn=1")),
    ("rmaps_base_n_pernode rmaps_ppr_n_pernode", Takes("--ppn={}")),
    ("rmaps_base_n_persocket rmaps_ppr_n_persocket", Takes("--map-by=ppr:{}:socket")),
    ("rmaps_base_pattern rmaps_ppr_pattern", Takes("--map-by=ppr:{}")),
    ("rmaps_base_bynode", Flag("--map-by=node")),
    ("rmaps_base_byslot", Flag("--map-by=slot")),
    ("rmaps_base_bycore", Flag("--map-by=core")),
    ("rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", Takes("--cpus-per-rank={}")),
    ("rmaps_base_no_schedule_local", Flag("--nolocal")),
    ("rmaps_base_display_* ras_base_display_alloc", Flag("--display-map")),
    ("rmaps_rank_file_path orte_rankfile", Takes("--rankfile={}")),
    ("hwloc_base_bind_to_core mpi_paffinity_alone", Flag("--bind-to=core")),
    ("hwloc_base_bind_to_socket", Flag("--bind-to=socket")),
    ("hwloc_base_report_bindings", Flag("--report-bindings")),
    ("hwloc_base_cpu_list hwloc_base_cpu_set hwloc_default_cpu_list", Takes("--cpu-list={}")),
    ("hwloc_base_use_hwthreads_as_cpus", Flag("--use-hwthread-cpus")),
    ("orte_tag_output", Flag("--label")),
    ("orte_timestamp_output", Flag("--timestamp-output")),
    ("orte_abort_on_non_zero_status", Computed(abort_on_failure)),
    ("odls_base_sigkill_timeout", Takes("--set=job.kill_grace={}s")),
    // These steer only mpirun's own daemons, its tree and its messages.
    ("plm plm_* routed routed_* grpcomm* oob oob_base_* ess* iof* odls* dss* state*", IDLE_VALUE),
    ("rmaps_base_verbose rmaps_base_inherit rmaps_default_inherit", IDLE_VALUE),
    ("ras_base_verbose ras_base_launch_orted_on_hn filem*", IDLE_VALUE),
    ("orte_base_help_aggregate orte_keep_fqdn_hostnames prte_keep_fqdn_hostnames", IDLE_VALUE),
    ("orte_tmpdir_base prte_tmpdir_base orte_execute_quiet prte_silence_shared_fs", IDLE_VALUE),
    ("orte_bound_at_launch orte_precondition_transports orte_ess_* orte_launch", IDLE_VALUE),
    ("orte_hnp_uri orte_local_daemon_uri orte_hetero_nodes prte_hetero_nodes", IDLE_VALUE),
    ("orte_debug* prte_debug* orte_forward_job_control orte_allowed_exit_without_sync", IDLE_VALUE),
    ("hwloc_base_mem_bind_failure_action hwloc_default_mem_bind_failure_action", IDLE_VALUE),
    ("rmaps_* hwloc_* ras_*", Refused("use --map-by, --rank-by, --bind-to or --rankfile")),
    ("orte_default_dash_host prte_default_dash_host", Refused("use --host")),
    ("orte_fork_agent orte_launch_agent prte_launch_agent", Refused("set launch.agent")),
];

/// Whether only mpirun reads a parameter that the table lacks.
pub fn is_for_mpirun(key: &str) -> bool {
    ["oob_", "orte_", "prte_"].iter().any(|prefix| key.starts_with(prefix))
}

/// mpirun takes a list of agents to choose from.
fn agent(value: &str, out: &mut Translation) {
    let mut agents = value.split(':').map(str::trim);
    let first = agents.clone().next().unwrap_or_default();
    let is_here =
        |agent: &&str| find_in_path(agent.split(' ').next().unwrap_or_default().as_ref()).is_some();
    out.set("launch.agent", agents.find(is_here).unwrap_or(first));
}

fn srun_arguments(value: &str, _: &mut Translation) -> Result<(), String> {
    match value.trim() {
        EXTERNAL_LAUNCHER => Ok(()),
        _ => Err("set launch.agent to slurm, and put them in launch.agent_args".into()),
    }
}

fn variables(list: &str, out: &mut Translation) {
    list.split(';').filter(|item| !item.is_empty()).for_each(|item| out.add("--genv={}", item));
}

fn default_slots(value: &str, out: &mut Translation) {
    let words = match value {
        "cores" => "",
        "hwthreads" => "--use-hwthread-cpus",
        _ => "--default-slots={}",
    };
    out.add(words, value);
}

/// Its leave to oversubscribe holds even beside a `--map-by`.
fn mapping(value: &str, out: &mut Translation) {
    let may_oversubscribe = value.to_ascii_lowercase().contains(":oversub");
    out.add(if may_oversubscribe { "--map-by={} --oversubscribe" } else { "--map-by={}" }, value);
}

fn mapper(name: &str, out: &mut Translation) -> Result<(), String> {
    match name {
        "seq" => out.add("--map-by=seq", ""),
        "round_robin" | "ppr" | "rank_file" => {}
        _ => return Err("use --map-by".into()),
    }
    Ok(())
}

fn abort_on_failure(value: &str, out: &mut Translation) {
    out.add(if is_true(value) { "" } else { "--on-failure=continue" }, "");
}

/// The files of `--tune`, whose lines are `KEY = VALUE`, or options such as `--mca KEY VALUE`.
pub fn tune(paths: &str, out: &mut Translation) -> Result<(), String> {
    for path in paths.split([',', ':']) {
        let text = read_text(path.as_ref(), MAX_FILE_BYTES).map_err(Failure::into_message)?;
        for (number, line) in lines(&text) {
            check_decoded(line).map_err(|problem| format!("{path}:{number}: {problem}"))?;
            let words = shlex::split(line).filter(|_| line.starts_with('-')).unwrap_or_default();
            let mut words = &Vec::from_iter(words.iter().map(String::as_str))[..];
            loop {
                words = match words {
                    ["-mca" | "--mca", key, value, rest @ ..] => {
                        out.add("--mca={}", format!("{key}={value}"));
                        rest
                    }
                    ["-x" | "--x", variable, rest @ ..] => {
                        out.add("--genv={}", variable);
                        rest
                    }
                    [] => break,
                    _ => {
                        return Err(format!(
                            "{path}:{number}: expected --mca KEY VALUE or -x NAME"
                        ));
                    }
                };
            }
            if let Some((key, value)) = assignment(line) {
                out.add("--mca={}", format!("{key}={value}"));
            }
        }
    }
    Ok(())
}

/// A key, its value, and the line that it is on.
pub type Parameter = (String, String, String);

/// Those of the user's file and of the installation's. The later wins.
pub fn in_files() -> Result<Vec<Parameter>, Failure> {
    let mut found = Vec::new();
    // Open MPI too passes over a file that it cannot open.
    for path in
        files().into_iter().filter(|path| path.is_file() && std::fs::File::open(path).is_ok())
    {
        for (number, line) in lines(&read_text(&path, MAX_FILE_BYTES)?) {
            let place = format!("{}:{number}", path.display());
            check_decoded(line).map_err(|problem| Failure::usage(format!("{place}: {problem}")))?;
            found.extend(assignment(line).map(|(key, value)| (key.into(), value.into(), place)));
        }
    }
    Ok(found)
}

fn files() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty());
    if let Some(list) = variable("OMPI_MCA_mca_base_param_files") {
        return list.to_string_lossy().rsplit([',', ':']).map(PathBuf::from).collect();
    }
    let prefix = variable("OPAL_PREFIX").map(PathBuf::from).or_else(|| {
        Some(find_in_path("ompi_info".as_ref())?.canonicalize().ok()?.parent()?.parent()?.into())
    });
    let system = prefix.map(|prefix| match prefix == Path::new("/usr") {
        true => "/etc/openmpi".into(),
        false => prefix.join("etc"),
    });
    let home = variable("HOME").map(PathBuf::from);
    let files = [
        (&system, "prte-mca-params.conf"),
        (&system, "openmpi-mca-params.conf"),
        (&home, ".prte/mca-params.conf"),
        (&home, ".openmpi/mca-params.conf"),
    ];
    files.into_iter().filter_map(|(folder, name)| Some(folder.as_ref()?.join(name))).collect()
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines();
    (1..).zip(lines.map(|line| line.split('#').next().unwrap_or_default().trim()))
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once('=').filter(|_| !line.starts_with('-'))?;
    Some((key.trim(), value.trim().trim_matches('"')))
}
