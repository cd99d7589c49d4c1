//! MPICH's mpiexec, which MVAPICH has too.

use rlaunch_wire::cpus::Objects;
use rlaunch_wire::layout::UniverseSize;
use rlaunch_wire::policy::OnFailure;

use super::policies::Policies;
use super::table::Meaning::*;
use super::table::{Rejection, Table, Translation, agent_arguments, interfaces};
use crate::settings::config::Key;
use crate::settings::options::Opt;
use crate::settings::options::Setting::{self, *};
use crate::settings::values::{BindTarget, Variable, is_true};

/// These mean something else under rlaunch's own name.
pub const CLASHING: Table =
    &[("hostfile machinefile", Alias(Opt::HydraHostfile)), ("debug", Alias(Opt::Verbose))];

pub const OPTIONS: Table = &[
    ("configfile", Appfile),
    ("machine machines machinelist hostlist", Alias(Opt::Host)),
    ("genvlist", Takes(forward_to_all)),
    ("envlist", Takes(forward_to_program)),
    ("binding", Alias(Opt::BindTo)),
    ("g gpus-per-proc", Checks(gpus_per_rank)),
    ("skip-launch-node", Alias(Opt::Nolocal)),
    ("usize", Alias(Opt::Universe)),
    ("prepend-pattern", Checks(label_format)),
    ("outfile-pattern outfile", Checks(stdout_file)),
    ("errfile-pattern errfile", Checks(stderr_file)),
    ("output-from", Alias(Opt::ShowRanks)),
    ("launcher bootstrap", Checks(launcher)),
    ("launcher-exec bootstrap-exec", Takes(launcher_exec)),
    ("iface", Takes(interface)),
    ("disable-auto-cleanup", Flag(leave_failures_to_program)),
    ("memory-alloc-kinds", Takes(memory_kinds)),
    ("membind", Checks(memory_binding)),
    ("info", Alias(Opt::Version)),
    ("genvall envall disable-x enable-auto-cleanup hybrid-hosts pmi-port profile", IdleFlag),
    ("disable-hostname-propagation enable-hostname-propagation print-all-exitcodes", IdleFlag),
    ("rmk demux topolib localhost", IdleValue),
    ("ckpoint*", Refused("Hydra has dropped it too; save from the program, and use --on-failure")),
    ("enable-x", Refused("put -X in launch.agent_args")),
    ("rankmap order-nodes", Refused("list the hosts in that order in a hostfile")),
    ("nameserver", Refused("run the jobs in one standing DVM, with --dvm")),
    ("gpu-subdevs-per-proc", Refused("use --gpus-per-rank")),
];

pub const VARIABLES: Table = &[
    ("HYDRA_BINDING", Alias(Opt::BindTo)),
    ("HYDRA_MAPPING", Alias(Opt::MapBy)),
    ("HYDRA_MEMBIND", Checks(memory_binding)),
    ("HYDRA_LAUNCHER HYDRA_BOOTSTRAP", Checks(launcher)),
    ("HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC", Takes(launcher_exec)),
    ("HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS", Checks(agent_arguments)),
    ("HYDRA_IFACE", Takes(interface)),
    ("HYDRA_ENV", Takes(forwarding)),
    ("MPIEXEC_PREFIX_DEFAULT", Alias(Opt::Label)),
    ("MPIEXEC_PORTRANGE MPIEXEC_PORT_RANGE", Takes(ports)),
    ("HYDRA_CONFIG_FILE", Refused("name it with -configfile")),
    ("HYDRA_USE_VALGRIND HYDRA_USE_STRACE HYDRA_USE_DDD", Refused("set launch.agent")),
];

pub fn defaults() -> Vec<Setting> {
    vec![TakeTurns(true), Oversubscribe(true), Universe(UniverseSize::Fixed(0))]
}

/// Hydra binds only when told to, and then counts from each host's first CPU, whatever other jobs
/// have there.
pub fn policies(given: Policies) -> Policies {
    let mut bind_to = given.bind_to.unwrap_or_default();
    if let BindTarget::Object(level) = bind_to.target {
        bind_to.target = BindTarget::Width(Objects::one(level));
    }
    Policies { bind_to: Some(bind_to), ..given }
}

pub fn launcher(name: &str, out: &mut Translation) -> Result<(), Rejection> {
    match name {
        // rlaunch uses srun in an allocation anyway.
        "slurm" | "srun" => {}
        "ssh" | "rsh" => out.prefer(Key::Agent, name),
        "fork" => out.prefer(Key::Agent, "local"),
        _ => {
            return Err(Rejection::unsupported(
                "rlaunch starts hosts with ssh, srun or the command in launch.agent",
            ));
        }
    }
    Ok(())
}

pub fn launcher_exec(command: &str, out: &mut Translation) {
    if !command.ends_with("srun") {
        out.configure(Key::Agent, command);
    }
}

pub fn interface(name: &str, out: &mut Translation) {
    out.set(Genv(Variable::new("MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", name)));
    interfaces(name, out);
}

pub fn forwarding(which: &str, out: &mut Translation) {
    if which == "none" {
        out.set(NoForwardEnv(true));
    }
}

pub fn ports(range: &str, out: &mut Translation) {
    out.configure(Key::Ports, range.replace(':', "-"));
}

fn forward_to_all(names: &str, out: &mut Translation) {
    out.set(NoForwardEnv(true));
    for name in names.split(',') {
        out.set(Genv(Variable::parse(name.as_ref())));
    }
}

fn forward_to_program(names: &str, out: &mut Translation) {
    out.set(Envnone(true));
    for name in names.split(',') {
        out.set(Export(Variable::parse(name.as_ref())));
    }
}

fn gpus_per_rank(count: &str, out: &mut Translation) -> Result<(), Rejection> {
    if count == "auto" { Ok(()) } else { out.read(Opt::GpusPerRank, count) }
}

fn leave_failures_to_program(out: &mut Translation) {
    out.set(FailurePolicy(OnFailure::Continue));
    out.set(ExpectFailures(true));
}

fn memory_kinds(kinds: &str, out: &mut Translation) {
    out.set(Genv(Variable::new("MPIR_CVAR_MEMORY_ALLOC_KINDS", kinds)));
}

fn memory_binding(policy: &str, _: &mut Translation) -> Result<(), Rejection> {
    if is_true(policy) && !["none", "firsttouch"].contains(&policy) {
        return Err(Rejection::unsupported("put numactl before the program"));
    }
    Ok(())
}

fn label_format(text: &str, out: &mut Translation) -> Result<(), Rejection> {
    out.set(LabelFormat(pattern(text)?));
    Ok(())
}

fn stdout_file(text: &str, out: &mut Translation) -> Result<(), Rejection> {
    out.set(StdoutFile(pattern(text)?.into()));
    Ok(())
}

fn stderr_file(text: &str, out: &mut Translation) -> Result<(), Rejection> {
    out.set(StderrFile(pattern(text)?.into()));
    Ok(())
}

/// Hydra's `%r`, `%h` and `%t` are rlaunch's too. `%g` is 0 for all but spawned ranks.
fn pattern(text: &str) -> Result<String, Rejection> {
    if text.contains("%p") {
        return Err(Rejection::unsupported("rlaunch has no proxies to number; use %h or %r"));
    }
    Ok(text.replace("%g", "0"))
}
