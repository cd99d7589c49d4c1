//! Which tables and defaults each dialect has.

use super::openmpi::{defaults as mpirun_defaults, options as mpirun};
use super::policies::{JobSize, Policies};
use super::table::Meaning::{self, Alias};
use super::table::{Table, find};
use super::{hydra, intel, torchrun};
use crate::failure::Failure;
use crate::settings::options::{Opt, Options, Setting};
use crate::settings::values::Dialect;

/// Other launchers' options that work in every dialect.
const COMMON: Table = &[
    ("gmca", Alias(Opt::Mca)),
    ("prepend-env", Alias(Opt::PrependEnv)),
    ("append-env", Alias(Opt::AppendEnv)),
    ("default-hostfile", Alias(Opt::DefaultHostfile)),
    ("envnone", Alias(Opt::Envnone)),
    ("gwdir", Alias(Opt::DefaultWdir)),
    ("gtool", Alias(Opt::Gtool)),
    ("nproc_per_node", Alias(Opt::Ppn)),
    ("master_addr", Alias(Opt::MasterAddr)),
    ("master_port", Alias(Opt::MasterPort)),
    ("role", Alias(Opt::Role)),
    ("log-line-prefix-template", Alias(Opt::TeeTemplate)),
    ("rdzv-id", Alias(Opt::RdzvId)),
    ("rdzv-backend", Alias(Opt::RdzvBackend)),
    ("rdzv-endpoint", Alias(Opt::RdzvEndpoint)),
];

/// Under rlaunch's own name, these add the options that clash with none of its own.
const WITHOUT_DIALECT: &[Table] = &[mpirun::ALL, hydra::OPTIONS, intel::OPTIONS, torchrun::OPTIONS];

/// The first table that has a name wins, also against rlaunch's own options.
fn tables(dialect: Dialect) -> &'static [Table] {
    match dialect {
        Dialect::Openmpi => &[mpirun::CLASHING, mpirun::ALL],
        Dialect::Openmpi4 => &[mpirun::OF_VERSION_4, mpirun::CLASHING, mpirun::ALL],
        Dialect::Hydra => &[hydra::CLASHING, hydra::OPTIONS],
        Dialect::Intel => &[intel::CLASHING, intel::OPTIONS, hydra::OPTIONS],
        Dialect::Torchrun => &[torchrun::OPTIONS],
    }
}

/// What an option means. `name` has no dashes before it.
pub fn meaning(dialect: Option<Dialect>, name: &str) -> Option<Meaning> {
    let dashed = name.replace('_', "-");
    let among = |tables: &[Table]| {
        tables.iter().find_map(|table| find(table, name).or_else(|| find(table, &dashed)))
    };
    let own = || Opt::named(name).map(Alias).or_else(|| find(COMMON, name));

    let Some(dialect) = dialect else {
        return own().or_else(|| among(WITHOUT_DIALECT));
    };
    let exact = among(tables(dialect)).or_else(own);
    if exact.is_none() && dialect == Dialect::Torchrun {
        return torchrun::abbreviated(&dashed);
    }
    exact
}

/// The defaults that any variable, file or option may override.
pub fn defaults(dialect: Option<Dialect>) -> Vec<Setting> {
    match dialect {
        Some(Dialect::Openmpi | Dialect::Openmpi4) => vec![Setting::Nooversubscribe(true)],
        Some(Dialect::Hydra | Dialect::Intel) => hydra::defaults(),
        Some(Dialect::Torchrun) => torchrun::defaults(),
        None => Vec::new(),
    }
}

/// How to map, number and bind ranks: as the options say, and else as the dialect's launcher would.
/// Only mpirun goes by the job's size, which may take a question to a DVM.
pub fn policies(
    options: &Options,
    size: impl FnOnce(&Policies) -> Result<JobSize, Failure>,
) -> Result<Policies, Failure> {
    let given = Policies::given(options);
    Ok(match options.dialect {
        Some(Dialect::Openmpi) => mpirun_defaults::of_version_5(options, size(&given)?, given),
        Some(Dialect::Openmpi4) => mpirun_defaults::of_version_4(options, size(&given)?, given),
        Some(Dialect::Hydra) => hydra::policies(given),
        Some(Dialect::Intel) => intel::policies(options, given),
        None if options.pins != Default::default() => intel::policies(options, given),
        Some(Dialect::Torchrun) | None => given,
    })
}

/// Tools such as Horovod tell which MPI they have by these words.
pub fn version(dialect: Option<Dialect>) -> String {
    let release = concat!("rlaunch ", env!("CARGO_PKG_VERSION"));
    let library = match dialect {
        Some(Dialect::Openmpi | Dialect::Openmpi4) => "Open MPI",
        Some(Dialect::Hydra) => "MPICH",
        Some(Dialect::Intel) => "Intel(R) MPI",
        Some(Dialect::Torchrun) => "PyTorch",
        None => return release.to_owned(),
    };
    format!("{release} (for {library})")
}
