//! MPICH's mpiexec, which MVAPICH has too.

use rlaunch_wire::cpus::Objects;

use super::table::Meaning::*;
use super::table::{
    IDLE_FLAG, IDLE_VALUE, Table, Translation, agent_arguments, interfaces, is_true,
};
use crate::cli::mapping::{BindTarget, BindTo};
use crate::cli::options::RunOptions;

pub const DEFAULTS: &str = "--take-turns --oversubscribe --universe-size=infinite";

/// These mean something else under rlaunch's own name.
pub const CLASHING: Table = &[("hostfile machinefile", Takes("--hydra-hostfile={}"))];

pub const OPTIONS: Table = &[
    ("configfile", Appfile),
    ("machine machines machinelist hostlist", Takes("--host={}")),
    ("genvlist", Computed(|names, out| for_each(names, "--no-forward-env --genv={}", out))),
    ("envlist", Computed(|names, out| for_each(names, "--envnone --export={}", out))),
    ("binding", Takes("--bind-to={}")),
    (
        "g gpus-per-proc",
        Computed(|n, out| out.add(if n == "auto" { "" } else { "--gpus-per-rank={}" }, n)),
    ),
    ("skip-launch-node", Flag("--nolocal")),
    ("usize", Takes("--universe-size={}")),
    (
        "prepend-pattern",
        Checked(|text, out| pattern(text).map(|own| out.add("--label-format={}", own))),
    ),
    (
        "outfile-pattern outfile",
        Checked(|text, out| pattern(text).map(|own| out.add("--stdout-file={}", own))),
    ),
    (
        "errfile-pattern errfile",
        Checked(|text, out| pattern(text).map(|own| out.add("--stderr-file={}", own))),
    ),
    ("output-from", Takes("--show-ranks={}")),
    ("launcher bootstrap", Checked(launcher)),
    ("launcher-exec bootstrap-exec", Computed(launcher_exec)),
    ("iface", Computed(interface)),
    ("disable-auto-cleanup", Flag("--on-failure=continue --expect-failures")),
    ("memory-alloc-kinds", Takes("--genv=MPIR_CVAR_MEMORY_ALLOC_KINDS={}")),
    ("membind", Checked(memory_binding)),
    ("info", Flag("--version")),
    ("genvall envall disable-x enable-auto-cleanup hybrid-hosts pmi-port profile", IDLE_FLAG),
    ("disable-hostname-propagation enable-hostname-propagation print-all-exitcodes", IDLE_FLAG),
    ("rmk demux topolib localhost", IDLE_VALUE),
    ("ckpoint*", Refused("Hydra has dropped it too; save from the program, and use --on-failure")),
    ("enable-x", Refused("put -X in launch.agent_args")),
    ("rankmap order-nodes", Refused("list the hosts in that order in a hostfile")),
    ("nameserver", Refused("run the jobs in one standing DVM, with --dvm")),
    ("gpu-subdevs-per-proc", Refused("use --gpus-per-rank")),
];

pub const VARIABLES: Table = &[
    ("HYDRA_BINDING", Takes("--bind-to={}")),
    ("HYDRA_MAPPING", Takes("--map-by={}")),
    ("HYDRA_MEMBIND", Checked(memory_binding)),
    ("HYDRA_LAUNCHER HYDRA_BOOTSTRAP", Checked(launcher)),
    ("HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC", Computed(launcher_exec)),
    ("HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS", Checked(agent_arguments)),
    ("HYDRA_IFACE", Computed(interface)),
    ("HYDRA_ENV", Computed(forwarding)),
    ("MPIEXEC_PREFIX_DEFAULT", Flag("--label")),
    ("MPIEXEC_PORTRANGE MPIEXEC_PORT_RANGE", Computed(ports)),
    ("HYDRA_CONFIG_FILE", Refused("name it with -configfile")),
    ("HYDRA_USE_VALGRIND HYDRA_USE_STRACE HYDRA_USE_DDD", Refused("set launch.agent")),
];

/// Hydra counts from each host's first CPU, whatever other jobs have there.
pub fn complete(options: &mut RunOptions) {
    let bind_to = options.preparation.bind_to.get_or_insert(BindTo::default());
    if let BindTarget::Object(level) = bind_to.target {
        bind_to.target = BindTarget::Width(Objects { level: Some(level), count: 1 });
    }
}

pub fn launcher(name: &str, out: &mut Translation) -> Result<(), String> {
    match name {
        // rlaunch uses srun in an allocation anyway.
        "slurm" | "srun" => {}
        "ssh" | "rsh" => out.prefer("launch.agent", name),
        "fork" => out.prefer("launch.agent", "local"),
        _ => {
            return Err("rlaunch starts hosts with ssh, srun or the command in launch.agent".into());
        }
    }
    Ok(())
}

pub fn launcher_exec(command: &str, out: &mut Translation) {
    if !command.ends_with("srun") {
        out.set("launch.agent", command);
    }
}

pub fn interface(name: &str, out: &mut Translation) {
    out.add("--genv=MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE={}", name);
    interfaces(name, out);
}

pub fn forwarding(which: &str, out: &mut Translation) {
    out.add(if which == "none" { "--no-forward-env" } else { "" }, "");
}

pub fn ports(range: &str, out: &mut Translation) {
    out.set("network.ports", range.replace(':', "-"));
}

fn for_each(names: &str, words: &str, out: &mut Translation) {
    for name in names.split(',') {
        out.add(words, name);
    }
}

fn memory_binding(policy: &str, _: &mut Translation) -> Result<(), String> {
    match is_true(policy) && !["none", "firsttouch"].contains(&policy) {
        true => Err("put numactl before the program".into()),
        false => Ok(()),
    }
}

/// Hydra's `%r`, `%h` and `%t` are rlaunch's too. `%g` is 0 for all but spawned ranks.
fn pattern(text: &str) -> Result<String, String> {
    match text.contains("%p") {
        true => Err("rlaunch has no proxies to number; use %h or %r".into()),
        false => Ok(text.replace("%g", "0")),
    }
}
