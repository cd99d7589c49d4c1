//! Open MPI's MCA parameters. Most are for the library, but some are meant for mpirun itself.

use rlaunch_os::find_in_path;
use rlaunch_wire::cpus::Level;
use rlaunch_wire::policy::OnFailure;

use super::shorthands::{bind_to, map_by, one_per_host, per_object, per_socket};
use crate::settings::config::Key;
use crate::settings::dialect::table::Meaning::*;
use crate::settings::dialect::table::{
    EXTERNAL_LAUNCHER, Rejection, Table, Translation, agent_arguments, interfaces,
};
use crate::settings::options::Opt;
use crate::settings::options::Setting::*;
use crate::settings::values::{MapPolicy, Variable, is_true};

pub const PARAMETERS: Table = &[
    ("plm_rsh_agent plm_ssh_agent orte_rsh_agent", Takes(agent)),
    ("plm_rsh_args plm_ssh_args", Checks(agent_arguments)),
    ("plm_slurm_args", Checks(srun_arguments)),
    ("oob_tcp_if_include prte_if_include", Takes(interfaces)),
    ("oob_tcp_dynamic_ipv4_ports", Takes(|ports, out| out.configure(Key::Ports, ports))),
    ("mca_base_env_list", Takes(variables)),
    ("orte_default_hostfile prte_default_hostfile", Alias(Opt::DefaultHostfile)),
    ("orte_set_default_slots prte_set_default_slots", Checks(default_slots)),
    ("rmaps_base_oversubscribe", Alias(Opt::Oversubscribe)),
    ("rmaps_base_no_oversubscribe", Alias(Opt::Nooversubscribe)),
    ("rmaps_base_mapping_policy rmaps_default_mapping_policy mapby", Checks(mapping)),
    ("rmaps_base_ranking_policy rmaps_default_ranking_policy rankby", Alias(Opt::RankBy)),
    ("hwloc_base_binding_policy hwloc_default_binding_policy bindto", Alias(Opt::BindTo)),
    ("rmaps", Checks(mapper)),
    ("ras", Takes(allocators)),
    ("rmaps_base_pernode rmaps_ppr_pernode", Flag(one_per_host)),
    ("rmaps_base_n_pernode rmaps_ppr_n_pernode", Alias(Opt::Ppn)),
    ("rmaps_base_n_persocket rmaps_ppr_n_persocket", Checks(per_socket)),
    ("rmaps_base_pattern rmaps_ppr_pattern", Checks(per_object)),
    ("rmaps_base_bynode", Flag(|out| map_by(MapPolicy::Node, out))),
    ("rmaps_base_byslot", Flag(|out| map_by(MapPolicy::Slot, out))),
    ("rmaps_base_bycore", Flag(|out| map_by(MapPolicy::Object(Level::Core), out))),
    ("rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", Alias(Opt::CpusPerRank)),
    ("rmaps_base_no_schedule_local", Alias(Opt::Nolocal)),
    ("rmaps_base_display_* ras_base_display_alloc", Alias(Opt::DisplayMap)),
    ("rmaps_rank_file_path orte_rankfile", Alias(Opt::Rankfile)),
    ("hwloc_base_bind_to_core mpi_paffinity_alone", Flag(|out| bind_to(Level::Core, out))),
    ("hwloc_base_bind_to_socket", Flag(|out| bind_to(Level::Socket, out))),
    ("hwloc_base_report_bindings", Alias(Opt::ReportBindings)),
    ("hwloc_base_cpu_list hwloc_base_cpu_set hwloc_default_cpu_list", Alias(Opt::CpuList)),
    ("hwloc_base_use_hwthreads_as_cpus", Alias(Opt::UseHwthreadCpus)),
    ("orte_tag_output", Alias(Opt::Label)),
    ("orte_timestamp_output", Alias(Opt::TimestampOutput)),
    ("orte_abort_on_non_zero_status", Takes(abort_on_failure)),
    ("odls_base_sigkill_timeout", Takes(|seconds, out| out.set_key(Key::KillGrace, seconds))),
    // These steer only mpirun's own daemons, its tree and its messages.
    ("plm plm_* routed routed_* grpcomm* oob oob_base_* ess* iof* odls* dss* state*", IdleValue),
    ("rmaps_base_verbose rmaps_base_inherit rmaps_default_inherit", IdleValue),
    ("ras_base_verbose ras_base_launch_orted_on_hn filem*", IdleValue),
    ("orte_base_help_aggregate orte_keep_fqdn_hostnames prte_keep_fqdn_hostnames", IdleValue),
    ("orte_tmpdir_base prte_tmpdir_base orte_execute_quiet prte_silence_shared_fs", IdleValue),
    ("orte_bound_at_launch orte_precondition_transports orte_ess_* orte_launch", IdleValue),
    ("orte_hnp_uri orte_local_daemon_uri orte_hetero_nodes prte_hetero_nodes", IdleValue),
    ("orte_debug* prte_debug* orte_forward_job_control orte_allowed_exit_without_sync", IdleValue),
    ("hwloc_base_mem_bind_failure_action hwloc_default_mem_bind_failure_action", IdleValue),
    ("rmaps_* hwloc_* ras_*", Refused("use --map-by, --rank-by, --bind-to or --rankfile")),
    ("orte_default_dash_host prte_default_dash_host", Refused("use --host")),
    ("orte_fork_agent orte_launch_agent prte_launch_agent", Refused("set launch.agent")),
];

/// Whether only mpirun reads a parameter that the table lacks.
pub fn is_for_mpirun(key: &str) -> bool {
    ["oob_", "orte_", "prte_"].iter().any(|prefix| key.starts_with(prefix))
}

/// mpirun takes a list of agents, and uses the first that is installed.
fn agent(list: &str, out: &mut Translation) {
    let agents: Vec<_> = list.split(':').map(str::trim).collect();
    let installed = agents.iter().find(|command| {
        let program = command.split(' ').next().unwrap_or_default();
        find_in_path(program.as_ref()).is_some()
    });
    out.configure(Key::Agent, *installed.unwrap_or(&agents[0]));
}

fn srun_arguments(arguments: &str, _: &mut Translation) -> Result<(), Rejection> {
    if arguments.trim() == EXTERNAL_LAUNCHER {
        return Ok(());
    }
    Err(Rejection::unsupported("set launch.agent to slurm, and put them in launch.agent_args"))
}

fn variables(list: &str, out: &mut Translation) {
    for item in list.split(';').filter(|item| !item.is_empty()) {
        out.set(Genv(Variable::parse(item.as_ref())));
    }
}

fn default_slots(value: &str, out: &mut Translation) -> Result<(), Rejection> {
    match value {
        "cores" => {}
        "hwthreads" => out.set(UseHwthreadCpus(true)),
        count => out.read(Opt::DefaultSlots, count)?,
    }
    Ok(())
}

/// Its leave to oversubscribe holds even beside a `--map-by`.
fn mapping(value: &str, out: &mut Translation) -> Result<(), Rejection> {
    out.read(Opt::MapBy, value)?;
    if value.to_ascii_lowercase().contains(":oversub") {
        out.set(Oversubscribe(true));
    }
    Ok(())
}

fn mapper(name: &str, out: &mut Translation) -> Result<(), Rejection> {
    match name {
        "seq" => map_by(MapPolicy::Seq, out),
        "round_robin" | "ppr" | "rank_file" => {}
        _ => return Err(Rejection::unsupported("use --map-by")),
    }
    Ok(())
}

/// `^slurm` turns off the component that reads an allocation.
fn allocators(list: &str, out: &mut Translation) {
    if list.starts_with('^') {
        out.set(IgnoreAllocation(true));
    }
}

fn abort_on_failure(value: &str, out: &mut Translation) {
    if !is_true(value) {
        out.set(FailurePolicy(OnFailure::Continue));
    }
}
