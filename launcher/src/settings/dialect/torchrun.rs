//! PyTorch's torchrun. Each option is a `PET_*` variable too, and may have `_` for `-`.

use super::table::Meaning::{self, *};
use super::table::{Table, find};
use crate::settings::options::{Opt, Setting};
use crate::settings::values::PerHost;

pub const OPTIONS: Table = &[
    ("nnodes", Alias(Opt::Nnodes)),
    ("nproc-per-node", Alias(Opt::Ppn)),
    ("node-rank", Alias(Opt::NodeRank)),
    ("standalone", Alias(Opt::Standalone)),
    ("master-addr", Alias(Opt::MasterAddr)),
    ("master-port", Alias(Opt::MasterPort)),
    ("rdzv-backend", Alias(Opt::RdzvBackend)),
    ("rdzv-endpoint", Alias(Opt::RdzvEndpoint)),
    ("rdzv-id", Alias(Opt::RdzvId)),
    ("max-restarts", Alias(Opt::MaxRestarts)),
    ("shutdown-timeout", Alias(Opt::Grace)),
    ("role", Alias(Opt::Role)),
    ("module", Alias(Opt::Module)),
    ("no-python", Alias(Opt::NoPython)),
    ("log-dir", Alias(Opt::LogDir)),
    ("redirects r", Alias(Opt::Redirects)),
    ("tee t", Alias(Opt::Tee)),
    ("local-ranks-filter", Alias(Opt::ShowRanks)),
    ("log-line-prefix-template", Alias(Opt::TeeTemplate)),
    ("print-completion", Refused("use `rlaunch completions`")),
    ("run-path", IdleFlag),
    ("rdzv-conf local-addr monitor-interval start-method", IdleValue),
    ("event-log-handler signals-to-handle", IdleValue),
    (
        "logs-specs duplicate-stdout-filters duplicate-stderr-filters",
        Refused("use --stdout-file and --stderr-file"),
    ),
    ("numa-binding", Refused("use --bind-to")),
    ("virtual-local-rank", Refused("pick each rank's GPU by LOCAL_RANK")),
];

pub fn defaults() -> Vec<Setting> {
    vec![Setting::Torch(true), Setting::Ppn(PerHost::Ranks(1))]
}

/// Python's argparse takes the start of an option, if no other begins so.
pub fn abbreviated(start: &str) -> Option<Meaning> {
    let names = OPTIONS.iter().flat_map(|(names, _)| names.split_whitespace());
    let candidates: Vec<_> = names.filter(|name| name.starts_with(start)).collect();
    match candidates[..] {
        [name] => find(OPTIONS, name),
        _ => None,
    }
}
