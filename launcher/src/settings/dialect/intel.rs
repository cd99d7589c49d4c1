//! Intel MPI's mpiexec, where it differs from the Hydra that it comes from.

use rlaunch_wire::cpus::{DomainOrder, DomainSize, Level, Objects, Pinning};
use rlaunch_wire::layout::Processor;
use rlaunch_wire::policy::OnFailure;

use super::hydra::{forwarding, interface, launcher, launcher_exec, ports};
use super::policies::Policies;
use super::table::Meaning::*;
use super::table::{Rejection, Table, Translation, agent_arguments, search_path};
use crate::failure::quote;
use crate::settings::options::Setting::*;
use crate::settings::options::{Opt, Options};
use crate::settings::values::{BindTarget, Domain, PerHost, Variable, cores_in_order};

const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";

/// These mean something else under rlaunch's own name, or under Hydra.
pub const CLASHING: Table = &[
    ("f hostfile", Alias(Opt::Hostfile)),
    ("machinefile machine", Alias(Opt::HydraHostfile)),
    ("s", Alias(Opt::StdinReader)),
    ("binding", Checks(binding)),
    ("tune", Takes(|file, out| out.set(Genv(Variable::new("I_MPI_TUNING_BIN", file))))),
    ("r rsh", Takes(launcher_exec)),
    ("path", Takes(search_path)),
];

pub const OPTIONS: Table = &[
    ("perhost grr", Checks(per_host)),
    ("rr", Flag(|out| out.set(Ppn(PerHost::Ranks(1))))),
    ("gpath", Takes(search_path)),
    ("genvexcl envexcl", Takes(exclude_variables)),
    ("print-rank-map", Alias(Opt::DisplayMap)),
    ("bootstrap-exec-args", Checks(agent_arguments)),
    ("check_mpi check-mpi", Flag(|out| out.prepend("LD_PRELOAD", "libVTmc.so"))),
    ("trace", Flag(|out| out.prepend("LD_PRELOAD", "libVT.so"))),
    ("ilp64", Flag(|out| out.prepend("LD_PRELOAD", "libmpi_ilp64.so"))),
    ("prepend-timestamp", Alias(Opt::TimestampOutput)),
    ("prot", Flag(|out| out.set(Genv(Variable::new("I_MPI_DEBUG", "4"))))),
    ("cpu-bind", Refused("set I_MPI_PIN_PROCESSOR_LIST or I_MPI_PIN_DOMAIN")),
    ("silent-abort", Alias(Opt::Quiet)),
    ("ordered-output noconf", IdleFlag),
    ("branch-count pmi-connect", IdleValue),
    ("hosts-group", Alias(Opt::Host)),
    ("gtoolfile aps mps", Refused("put the tool before the program, with `:` for some ranks")),
    ("gdb gdba gdb-args", Refused("use --debugger, or --stop-in-init")),
    ("gumask umask", Refused("set the umask in the shell, which ranks inherit")),
];

pub const VARIABLES: Table = &[
    ("I_MPI_HYDRA_BOOTSTRAP", Checks(launcher)),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC", Takes(launcher_exec)),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", Checks(agent_arguments)),
    ("I_MPI_HYDRA_IFACE", Takes(interface)),
    ("I_MPI_HYDRA_ENV", Takes(forwarding)),
    ("I_MPI_PORT_RANGE", Takes(ports)),
    ("I_MPI_PERHOST", Checks(per_host)),
    ("I_MPI_JOB_TIMEOUT I_MPI_MPIEXEC_TIMEOUT", Alias(Opt::Timeout)),
    ("I_MPI_PIN", Alias(Opt::Pin)),
    ("I_MPI_PIN_DOMAIN", Alias(Opt::PinDomain)),
    ("I_MPI_PIN_ORDER", Alias(Opt::PinOrder)),
    ("I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS", Alias(Opt::PinProcessors)),
    ("I_MPI_PIN_RESPECT_* I_MPI_PIN_MODE I_MPI_PIN_MAPPING I_MPI_PIN_INFO", IdleValue),
    ("I_MPI_PIN_*", Refused("list each rank's CPUs, as in I_MPI_PIN_DOMAIN=[0f,f0]")),
    ("I_MPI_HYDRA_HOSTS_GROUP", Refused("give them to --host")),
    ("I_MPI_HYDRA_NAMESERVER", Refused("run the jobs in one standing DVM, with --dvm")),
    ("I_MPI_FAULT_CONTINUE", Flag(|out| out.set(FailurePolicy(OnFailure::Continue)))),
    ("I_MPI_GTOOL", Alias(Opt::Gtool)),
];

/// Intel's mpiexec pins ranks, unless it is told not to or one of rlaunch's options binds them.
pub fn policies(options: &Options, given: Policies) -> Policies {
    if given.bind_to.is_some() || options.preparation.cpus_per_rank.is_some() {
        return given;
    }
    let target = match options.pins.is_on {
        Some(false) => BindTarget::Nothing,
        Some(true) | None => BindTarget::Pinned(pinning(options)),
    };
    Policies { bind_to: Some(target.into()), ..given }
}

fn pinning(options: &Options) -> Pinning {
    let pins = &options.pins;
    let size = match (&pins.domain, &pins.processors) {
        (Some(Domain::Masks(listed)), _) | (None, Some(listed)) => return listed.clone(),
        (Some(Domain::Sized(size)), _) => *size,
        (Some(Domain::OpenMp), _) => match openmp_threads(options) {
            Some(count) => DomainSize::Fixed(Objects { level: Some(Level::HwThread), count }),
            None => DomainSize::EvenShare,
        },
        (None, None) => DomainSize::EvenShare,
    };
    Pinning::Domains { size, order: pins.order.unwrap_or(DomainOrder::Bunch) }
}

/// The number of threads that the ranks' environment gives OpenMP.
fn openmp_threads(options: &Options) -> Option<u32> {
    let env = options.of_each_program().flat_map(|program| &program.env);
    let exports = options.of_each_program().flat_map(|program| &program.export);
    let named = options.job.genv.iter().chain(env).chain(exports).filter_map(Variable::as_text);

    let mut count = std::env::var(THREADS_VARIABLE).unwrap_or_default();
    for (name, value) in named {
        if name == THREADS_VARIABLE {
            count = value.to_owned();
        }
    }
    count.parse().ok().filter(|&count| count > 0)
}

fn exclude_variables(names: &str, out: &mut Translation) {
    for name in names.split(',') {
        out.set(UnsetEnv(name.to_owned()));
    }
}

fn per_host(count: &str, out: &mut Translation) -> Result<(), Rejection> {
    match count {
        "allcores" => {}
        "all" => out.set(Ppn(PerHost::OnePer(Processor::Cpu))),
        _ => out.read(Opt::Ppn, count)?,
    }
    Ok(())
}

/// `pin=1;domain=core;order=compact`.
fn binding(list: &str, out: &mut Translation) -> Result<(), Rejection> {
    for item in list.split(';').filter(|item| !item.is_empty()) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        match name {
            "pin" => out.read(Opt::Pin, value)?,
            "domain" => out.read(Opt::PinDomain, value)?,
            "order" => out.read(Opt::PinOrder, value)?,
            "map" if value.starts_with(char::is_numeric) => out.read(Opt::PinProcessors, value)?,
            "map" => out.set(PinProcessors(out.parse(value, cores_in_order)?)),
            _ => {
                let expected = "expected pin=, domain=, order= or map=";
                return Err(Rejection::unsupported(format!("{}: {expected}", quote(item))));
            }
        }
    }
    Ok(())
}
