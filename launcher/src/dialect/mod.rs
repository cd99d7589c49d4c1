//! Other launchers' command lines and settings. Each has tables that put them in rlaunch's own
//! options, and fills in the defaults that they leave open. Nothing past the front end knows them.

pub mod settings;
pub mod shims;
pub mod table;

mod hydra;
mod intel;
mod openmpi;
mod torchrun;

use self::openmpi::options as mpirun;
use self::table::{Meaning, Table, Translation, find};
use crate::cli::options::{Dialect, RunOptions};
use crate::cli::pins::PinOptions;

/// The tables that come before rlaunch's own options.
fn tables(dialect: Dialect) -> &'static [Table] {
    match dialect {
        Dialect::Openmpi => &[mpirun::CLASHING, mpirun::ALL],
        Dialect::Openmpi4 => &[mpirun::OF_VERSION_4, mpirun::CLASHING, mpirun::ALL],
        Dialect::Hydra => {
            &[hydra::CLASHING, hydra::OPTIONS, &[("debug", Meaning::Flag("--verbose"))]]
        }
        Dialect::Intel => &[
            intel::CLASHING,
            intel::OPTIONS,
            hydra::OPTIONS,
            &[("path", Meaning::Computed(table::search_path))],
        ],
        Dialect::Torchrun => &[torchrun::OPTIONS],
    }
}

/// `None` for an option of rlaunch's own, and for one that nobody has.
pub fn meaning(dialect: Option<Dialect>, name: &str, is_rlaunchs: bool) -> Option<Meaning> {
    let dashed = name.replace('_', "-");
    let among = |tables: &[Table]| {
        tables.iter().find_map(|table| find(table, name).or(find(table, &dashed)))
    };
    match dialect {
        Some(Dialect::Torchrun) if !is_rlaunchs => {
            among(&[torchrun::OPTIONS]).or(torchrun::abbreviated(&dashed))
        }
        Some(dialect) => among(tables(dialect)),
        None if is_rlaunchs => None,
        None => among(&[mpirun::ALL, hydra::OPTIONS, intel::OPTIONS, torchrun::OPTIONS]),
    }
}

/// The defaults that any setting or option may override.
pub fn defaults(dialect: Dialect) -> Translation {
    let mut defaults = Translation::default();
    match dialect {
        Dialect::Openmpi | Dialect::Openmpi4 => defaults.add("--nooversubscribe", ""),
        Dialect::Hydra | Dialect::Intel => defaults.add(hydra::DEFAULTS, ""),
        Dialect::Torchrun => defaults.add(torchrun::DEFAULTS, ""),
    }
    defaults
}

/// Fills in the defaults that depend on other options, and on the job's size.
pub fn complete(options: &mut RunOptions, ranks: u64, is_oversubscribed: bool) {
    match options.dialect {
        Some(Dialect::Openmpi) => openmpi::defaults::of_version_5(options, ranks),
        Some(Dialect::Openmpi4) => {
            openmpi::defaults::of_version_4(options, ranks, is_oversubscribed)
        }
        Some(Dialect::Hydra) => hydra::complete(options),
        Some(Dialect::Intel) => intel::complete(options),
        None if options.pins != PinOptions::default() => intel::complete(options),
        Some(Dialect::Torchrun) | None => {}
    }
}

/// Tools such as Horovod tell which MPI they have by these words.
pub fn version(dialect: Dialect) -> String {
    let library = match dialect {
        Dialect::Openmpi | Dialect::Openmpi4 => "Open MPI",
        Dialect::Hydra => "MPICH",
        Dialect::Intel => "Intel(R) MPI",
        Dialect::Torchrun => "PyTorch",
    };
    format!("rlaunch {} (for {library})", env!("CARGO_PKG_VERSION"))
}
