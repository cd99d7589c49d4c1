//! Intel MPI's mpiexec, where it differs from the Hydra that it comes from.

use super::hydra::{forwarding, interface, launcher, launcher_exec, ports};
use super::table::Meaning::*;
use super::table::{IDLE_FLAG, IDLE_VALUE, Table, Translation, agent_arguments, is_true};
use crate::cli::mapping::{BindTarget, BindTo};
use crate::cli::options::RunOptions;
use crate::failure::quote;

/// These mean something else under rlaunch's own name, or under Hydra.
pub const CLASHING: Table = &[
    ("f hostfile", Takes("--hostfile={}")),
    ("machinefile machine", Takes("--hydra-hostfile={}")),
    ("s", Takes("--stdin={}")),
    ("binding", Checked(binding)),
    ("tune", Takes("--genv=I_MPI_TUNING_BIN={}")),
    ("r rsh", Computed(launcher_exec)),
];

pub const OPTIONS: Table = &[
    ("perhost grr", Computed(per_host)),
    ("rr", Flag("--ppn=1")),
    ("gpath", Computed(super::table::search_path)),
    (
        "genvexcl envexcl",
        Computed(|list, out| list.split(',').for_each(|name| out.add("--unset-env={}", name))),
    ),
    ("print-rank-map", Flag("--display-map")),
    ("bootstrap-exec-args", Checked(agent_arguments)),
    ("check_mpi check-mpi", Flag("--prepend-genv=LD_PRELOAD=libVTmc.so")),
    ("trace", Flag("--prepend-genv=LD_PRELOAD=libVT.so")),
    ("ilp64", Flag("--prepend-genv=LD_PRELOAD=libmpi_ilp64.so")),
    ("prepend-timestamp", Flag("--timestamp-output")),
    ("prot", Flag("--genv=I_MPI_DEBUG=4")),
    ("cpu-bind", Refused("set I_MPI_PIN_PROCESSOR_LIST or I_MPI_PIN_DOMAIN")),
    ("silent-abort", Flag("--quiet")),
    ("ordered-output noconf", IDLE_FLAG),
    ("branch-count pmi-connect", IDLE_VALUE),
    ("hosts-group", Takes("--host={}")),
    ("gtoolfile aps mps", Refused("put the tool before the program, with `:` for some ranks")),
    ("gdb gdba gdb-args", Refused("use --debugger, or --stop-in-init")),
    ("gumask umask", Refused("set the umask in the shell, which ranks inherit")),
];

pub const VARIABLES: Table = &[
    ("I_MPI_HYDRA_BOOTSTRAP", Checked(launcher)),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC", Computed(launcher_exec)),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", Checked(agent_arguments)),
    ("I_MPI_HYDRA_IFACE", Computed(interface)),
    ("I_MPI_HYDRA_ENV", Computed(forwarding)),
    ("I_MPI_PORT_RANGE", Computed(ports)),
    ("I_MPI_PERHOST", Computed(per_host)),
    ("I_MPI_JOB_TIMEOUT I_MPI_MPIEXEC_TIMEOUT", Takes("--timeout={}")),
    ("I_MPI_PIN", Computed(pin)),
    ("I_MPI_PIN_DOMAIN", Takes("--pin-domain={}")),
    ("I_MPI_PIN_ORDER", Takes("--pin-order={}")),
    ("I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS", Takes("--pin-processors={}")),
    ("I_MPI_PIN_RESPECT_* I_MPI_PIN_MODE I_MPI_PIN_MAPPING I_MPI_PIN_INFO", IDLE_VALUE),
    ("I_MPI_PIN_*", Refused("list each rank's CPUs, as in I_MPI_PIN_DOMAIN=[0f,f0]")),
    ("I_MPI_HYDRA_HOSTS_GROUP", Refused("give them to --host")),
    ("I_MPI_HYDRA_NAMESERVER", Refused("run the jobs in one standing DVM, with --dvm")),
    ("I_MPI_FAULT_CONTINUE", Flag("--on-failure=continue")),
    ("I_MPI_GTOOL", Takes("--gtool={}")),
];

pub fn complete(options: &mut RunOptions) {
    let named = options.job.genv.iter().chain(&options.program.env).chain(&options.program.export);
    let mut threads = named.filter_map(|word| word.to_str()?.strip_prefix("OMP_NUM_THREADS="));
    let threads = threads.next_back().map(String::from).or(std::env::var("OMP_NUM_THREADS").ok());
    let threads = threads.and_then(|count| count.parse().ok()).filter(|&count| count > 0);
    let target = options.pins.pinning(threads).map_or(BindTarget::Nothing, BindTarget::Pinned);
    if options.preparation.cpus_per_rank.is_none() {
        options.preparation.bind_to.get_or_insert(BindTo { target, ..BindTo::default() });
    }
}

fn pin(value: &str, out: &mut Translation) {
    out.add("--pin={}", is_true(value).to_string());
}

fn per_host(count: &str, out: &mut Translation) {
    let words = match count {
        "allcores" => "",
        "all" => "--ppn=cpu",
        _ => "--ppn={}",
    };
    out.add(words, count);
}

/// `pin=1;domain=core;order=compact`.
fn binding(list: &str, out: &mut Translation) -> Result<(), String> {
    for item in list.split(';').filter(|item| !item.is_empty()) {
        match item.split_once('=').unwrap_or((item, "")) {
            ("pin", value) => pin(value, out),
            ("domain", value) => out.add("--pin-domain={}", value),
            ("order", value) => out.add("--pin-order={}", value),
            ("map", value) if value.starts_with(char::is_numeric) => {
                out.add("--pin-processors={}", value)
            }
            ("map", value) => out.add("--pin-processors=allcores:map={}", value),
            _ => return Err(format!("{}: expected pin=, domain=, order= or map=", quote(item))),
        }
    }
    Ok(())
}
