//! mpirun's options, less those that rlaunch has with the same meaning.

use crate::dialect::table::Meaning::*;
use crate::dialect::table::{
    IDLE_FLAG, IDLE_VALUE, Table, Translation, is_true, literal, search_path,
};
use crate::failure::quote;

use super::mca;

/// These mean something else under rlaunch's own name.
pub const CLASHING: Table = &[
    ("tag-output", Flag("--label-format=[1,%r]<%s>:%_")),
    ("launch-agent", Checked(launch_agent)),
    ("bind-to", Computed(bind_to)),
];

/// Where 4 differs from 5.
pub const OF_VERSION_4: Table = &[
    ("tag-output", Flag("--label-format=[1,%r]<%s>:")),
    ("output-filename", Computed(directory)),
    ("display-topo", IDLE_FLAG),
];

pub const ALL: Table = &[
    ("app", Appfile),
    ("rf", Takes("--rankfile={}")),
    ("bynode", Flag("--map-by=node")),
    ("byslot", Flag("--map-by=slot")),
    ("bysocket", Flag("--map-by=socket")),
    ("bycore", Flag("--map-by=core")),
    ("pernode", Flag("--ppn=1")),
    ("npersocket", Takes("--map-by=ppr:{}:socket")),
    ("ppr", Takes("--map-by=ppr:{}")),
    ("mapby", Takes("--map-by={}")),
    ("rankby", Takes("--rank-by={}")),
    ("bindto", Takes("--bind-to={}")),
    ("bind-to-core", Flag("--bind-to=core")),
    ("bind-to-socket", Flag("--bind-to=socket")),
    ("bind-to-none", Flag("--bind-to=none")),
    ("cpu-set slot-list", Takes("--cpu-list={}")),
    ("do-not-launch", Flag("--dry-run")),
    ("display", Checked(display)),
    ("display-devel-map display-diffable-map", Flag("--display-map")),
    ("display-allocation display-devel-allocation", Flag("--display-map")),
    ("display-comm", Flag("--mca=hook_comm_method_display=mpi_init")),
    ("display-comm-finalize", Flag("--mca=hook_comm_method_display=mpi_finalize")),
    ("output", Checked(output)),
    ("output-filename", Computed(file)),
    ("output-directory", Computed(directory)),
    ("stream-buffering", Takes("--mca=ompi_stream_buffering={}")),
    ("runtime-options rtos", Checked(runtime_options)),
    ("enable-recovery", Flag("--on-failure=continue")),
    ("continuous", Flag("--on-failure=restart-rank --max-restarts=-1")),
    ("initial-errhandler", Takes("--mca=mpi_initial_errhandler={}")),
    ("memory-alloc-kinds", Takes("--mca=mpi_memory_alloc_kinds={}")),
    ("no-aggregate-help", Flag("--mca=opal_base_help_aggregate=0")),
    ("omca gomca prtemca", Pair(|pair, out| out.add("--mca={}", pair))),
    ("pmixmca", Pair(|pair, out| out.add("--genv=PMIX_MCA_{}", pair))),
    ("tune am amca", Checked(mca::tune)),
    ("set-env", Takes("--export={}")),
    ("path", Computed(search_path)),
    ("prefix", Computed(prefix)),
    ("noprefix no-app-prefix fwd-environment hetero-nodes novm disable-recovery", IDLE_FLAG),
    ("d debug-devel debug-daemons debug-daemons-file leave-session-attached", IDLE_FLAG),
    ("do-not-resolve fwd-mpirun-port use-regexp enable-instant-on-support", IDLE_FLAG),
    ("show-progress report-state-on-timeout get-stack-traces parsable parseable", IDLE_FLAG),
    ("personality tmpdir forward-signals display-topo gpu-support arch", IDLE_VALUE),
    ("spawn-timeout", Takes("--set=launch.timeout={}s")),
    ("max-vm-size", Refused("use --nnodes")),
    ("add-host add-hostfile", Refused("use `rlaunch ctl add`")),
    ("hnp ompi-server report-uri", Refused("run the jobs in one standing DVM, with --dvm")),
    ("report-pid", Refused("rlaunch keeps the pid that the shell has in $!")),
    ("report-events", Refused("use `rlaunch ctl events --follow`")),
    ("output-proctable", Refused("use `rlaunch ctl ps`")),
    ("report-child-jobs-separately", Refused("spawned ranks count towards the exit code")),
    ("debug tv stop-in-app", Refused("use --debugger or --stop-in-init")),
    ("xterm", Refused("put `xterm -e` before the program, and give -x DISPLAY")),
    ("xml xml-file", Refused("use --label-format, --stdout-file or --result-file")),
    ("cf cartofile", Refused("use --rankfile")),
    ("set-cwd-to-session-dir", Refused("use --wdir, or --preload")),
    ("index-argv-by-rank", Refused("each rank has its number in $RLAUNCH_RANK")),
    ("app-pmix-prefix pmix-prefix", Refused("set pmix.library")),
    ("pset soft file", Refused("leave it out")),
];

/// To mpirun it is the daemon to run, and to rlaunch the way to reach a host.
fn launch_agent(value: &str, out: &mut Translation) -> Result<(), String> {
    let is_daemon = |word: &str| word.ends_with("orted") || word.ends_with("prted");
    match Vec::from_iter(value.split_whitespace())[..] {
        [daemon] if is_daemon(daemon) => {}
        ref words if words.iter().any(|word| is_daemon(word)) => {
            return Err("to start daemons through a wrapper, set launch.agent".into());
        }
        _ => out.add("--launch-agent={}", value),
    }
    Ok(())
}

/// To bind to threads is to count them as CPUs.
fn bind_to(value: &str, out: &mut Translation) {
    let is_thread = value.to_ascii_lowercase().starts_with("hwt");
    out.add(if is_thread { "--bind-to={} --use-hwthread-cpus" } else { "--bind-to={}" }, value);
}

fn prefix(value: &str, out: &mut Translation) {
    out.prepend_path("PATH", &format!("{value}/bin"));
    out.prepend_path("LD_LIBRARY_PATH", &format!("{value}/lib"));
}

/// `NAME[=VALUE]` for each of a list's items, with the name in lower case.
fn directives(list: &str) -> impl Iterator<Item = (String, Option<&str>)> {
    let items = list
        .split(',')
        .map(|item| item.split_once('=').map_or((item, None), |(n, v)| (n, Some(v))));
    items.map(|(name, value)| (name.to_ascii_lowercase(), value))
}

fn display(list: &str, out: &mut Translation) -> Result<(), String> {
    for (name, _) in directives(list) {
        match name.split(':').next().unwrap_or_default() {
            "bind" | "binding" | "bindings" => out.add("--report-bindings", ""),
            "map" | "map-devel" | "alloc" | "allocation" => out.add("--display-map", ""),
            _ => return Err(format!("{}: expected map, bindings or allocation", quote(&name))),
        }
    }
    Ok(())
}

fn output(list: &str, out: &mut Translation) -> Result<(), String> {
    for (name, value) in directives(list) {
        match (name.split(':').next().unwrap_or_default(), value) {
            ("tag" | "tag-fullname", _) => out.add("--label-format=[1,%r]<%s>:%_", ""),
            ("tag-detailed", _) => out.add("--label-format=[1,%r][%h]<%s>:%_", ""),
            ("rank", _) => out.add("--label-format=[%r]<%s>:%_", ""),
            ("timestamp", _) => out.add("--timestamp-output", ""),
            ("merge" | "merge-stderr-to-stdout", _) => out.add("--merge-stderr-to-stdout", ""),
            ("dir" | "directory", Some(path)) => directory(path, out),
            ("file" | "filename", Some(path)) => file(path, out),
            ("" | "raw", _) => {}
            _ => {
                let known = "tag, rank, timestamp, merge, dir=DIR or file=FILE";
                return Err(format!("{}: expected {known}", quote(&name)));
            }
        }
    }
    Ok(())
}

fn directory(value: &str, out: &mut Translation) {
    let (path, qualifiers) = path_and_qualifiers(value, out);
    let job = if qualifiers.contains("nojobid") { "" } else { "/1" };
    out.add("--stdout-file={}/rank.%R/stdout --stderr-file={}/rank.%R/stderr", path + job);
}

fn file(value: &str, out: &mut Translation) {
    let (path, _) = path_and_qualifiers(value, out);
    out.add("--stdout-file={}.1.%R.out --stderr-file={}.1.%R.err", path);
}

fn path_and_qualifiers(value: &str, out: &mut Translation) -> (String, String) {
    let (path, qualifiers) = value.split_once(':').unwrap_or((value, ""));
    let qualifiers = qualifiers.to_ascii_lowercase();
    out.add(if qualifiers.contains("nocopy") { "" } else { "--show-output" }, "");
    (literal(path), qualifiers)
}

fn runtime_options(list: &str, out: &mut Translation) -> Result<(), String> {
    for (name, value) in directives(list) {
        let words = match (&*name, value.is_none_or(is_true)) {
            ("timeout", _) => "--timeout={}",
            ("max-restarts", _) => "--max-restarts={}",
            ("error-nonzero-status", false) | ("recoverable", true) => "--on-failure=continue",
            ("autorestart" | "continuous", true) => "--on-failure=restart-rank",
            ("donotlaunch", true) => "--dry-run",
            ("stop-on-exec", true) => "--stop-on-exec",
            ("stop-in-init", true) => "--stop-in-init",
            (_, false) | ("error-nonzero-status" | "show-progress" | "aggregate-help", _) => "",
            ("report-state-on-timeout" | "get-stack-traces" | "fwd-environment", _) => "",
            _ => return Err(format!("{} has no equivalent; see `rlaunch --help`", quote(&name))),
        };
        out.add(words, value.unwrap_or_default());
    }
    Ok(())
}
