//! PyTorch's torchrun. Each option is a `PET_*` variable too, and may have `_` for `-`.

use super::table::Meaning::*;
use super::table::{IDLE_FLAG, IDLE_VALUE, Meaning, Table, find};

pub const DEFAULTS: &str = "--torch --ppn=1";

pub const OPTIONS: Table = &[
    ("nnodes", Takes("--nnodes={}")),
    ("nproc-per-node", Takes("--ppn={}")),
    ("node-rank", Takes("--node-rank={}")),
    ("standalone", Flag("--standalone")),
    ("master-addr", Takes("--master-addr={}")),
    ("master-port", Takes("--master-port={}")),
    ("rdzv-backend", Takes("--rdzv-backend={}")),
    ("rdzv-endpoint", Takes("--rdzv-endpoint={}")),
    ("rdzv-id", Takes("--rdzv-id={}")),
    ("max-restarts", Takes("--max-restarts={}")),
    ("shutdown-timeout", Takes("--grace={}")),
    ("role", Takes("--role={}")),
    ("module", Flag("--module")),
    ("no-python", Flag("--no-python")),
    ("log-dir", Takes("--log-dir={}")),
    ("redirects r", Takes("--redirects={}")),
    ("tee t", Takes("--tee={}")),
    ("local-ranks-filter", Takes("--show-ranks={}")),
    ("log-line-prefix-template", Takes("--log-line-prefix-template={}")),
    ("print-completion", Refused("use `rlaunch completions`")),
    ("run-path", IDLE_FLAG),
    ("rdzv-conf local-addr monitor-interval start-method", IDLE_VALUE),
    ("event-log-handler signals-to-handle", IDLE_VALUE),
    (
        "logs-specs duplicate-stdout-filters duplicate-stderr-filters",
        Refused("use --stdout-file and --stderr-file"),
    ),
    ("numa-binding", Refused("use --bind-to")),
    ("virtual-local-rank", Refused("pick each rank's GPU by LOCAL_RANK")),
];

/// Python's argparse takes the start of an option, if no other begins so.
pub fn abbreviated(start: &str) -> Option<Meaning> {
    let names = OPTIONS.iter().flat_map(|(names, _)| names.split_whitespace());
    match Vec::from_iter(names.filter(|name| name.starts_with(start)))[..] {
        [name] => find(OPTIONS, name),
        _ => None,
    }
}
