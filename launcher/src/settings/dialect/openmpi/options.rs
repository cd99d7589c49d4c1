//! mpirun's options, less those that rlaunch has with the same meaning.

use rlaunch_wire::cpus::Level;
use rlaunch_wire::policy::{OnFailure, Tries};

use super::mca_files;
use super::shorthands::{bind_to, map_by, one_per_host, per_object, per_socket};
use crate::failure::quote;
use crate::settings::config::Key;
use crate::settings::dialect::table::Meaning::*;
use crate::settings::dialect::table::{Rejection, Table, Translation, search_path};
use crate::settings::options::Opt;
use crate::settings::options::Setting::*;
use crate::settings::values::{
    BindTarget, MapPolicy, McaParameter, Variable, escape_pattern, is_true,
};

/// What `--tag-output` puts before each line.
const TAG: &str = "[1,%r]<%s>:%_";
const TAG_OF_VERSION_4: &str = "[1,%r]<%s>:";

/// These mean something else under rlaunch's own name.
pub const CLASHING: Table = &[
    ("tag-output", Flag(|out| label(TAG, out))),
    ("launch-agent", Checks(launch_agent)),
    ("bind-to", Checks(binding)),
];

/// Where 4 differs from 5.
pub const OF_VERSION_4: Table = &[
    ("tag-output", Flag(|out| label(TAG_OF_VERSION_4, out))),
    ("output-filename", Takes(directory)),
    ("display-topo", IdleFlag),
];

pub const ALL: Table = &[
    ("app", Appfile),
    ("rf", Alias(Opt::Rankfile)),
    ("bynode", Flag(|out| map_by(MapPolicy::Node, out))),
    ("byslot", Flag(|out| map_by(MapPolicy::Slot, out))),
    ("bysocket", Flag(|out| map_by(MapPolicy::Object(Level::Socket), out))),
    ("bycore", Flag(|out| map_by(MapPolicy::Object(Level::Core), out))),
    ("pernode", Flag(one_per_host)),
    ("npersocket", Checks(per_socket)),
    ("ppr", Checks(per_object)),
    ("mapby", Alias(Opt::MapBy)),
    ("rankby", Alias(Opt::RankBy)),
    ("bindto", Alias(Opt::BindTo)),
    ("bind-to-core", Flag(|out| bind_to(Level::Core, out))),
    ("bind-to-socket", Flag(|out| bind_to(Level::Socket, out))),
    ("bind-to-none", Flag(|out| out.set(BindTo(BindTarget::Nothing.into())))),
    ("cpu-set slot-list", Alias(Opt::CpuList)),
    ("do-not-launch", Alias(Opt::DryRun)),
    ("display", Checks(display)),
    ("display-devel-map display-diffable-map", Alias(Opt::DisplayMap)),
    ("display-allocation display-devel-allocation", Alias(Opt::DisplayMap)),
    ("display-comm", Flag(|out| mca("hook_comm_method_display", "mpi_init", out))),
    ("display-comm-finalize", Flag(|out| mca("hook_comm_method_display", "mpi_finalize", out))),
    ("output", Checks(output)),
    ("output-filename", Takes(file)),
    ("output-directory", Takes(directory)),
    ("stream-buffering", Takes(|value, out| mca("ompi_stream_buffering", value, out))),
    ("runtime-options rtos", Checks(runtime_options)),
    ("enable-recovery", Flag(|out| out.set(FailurePolicy(OnFailure::Continue)))),
    ("continuous", Flag(restart_without_end)),
    ("initial-errhandler", Takes(|value, out| mca("mpi_initial_errhandler", value, out))),
    ("memory-alloc-kinds", Takes(|value, out| mca("mpi_memory_alloc_kinds", value, out))),
    ("no-aggregate-help", Flag(|out| mca("opal_base_help_aggregate", "0", out))),
    ("omca gomca prtemca", Alias(Opt::Mca)),
    ("pmixmca", TakesPair(pmix_parameter)),
    ("tune am amca", Checks(mca_files::tune)),
    ("set-env", Alias(Opt::Export)),
    ("path", Takes(search_path)),
    ("prefix", Takes(prefix)),
    ("noprefix no-app-prefix fwd-environment hetero-nodes novm disable-recovery", IdleFlag),
    ("d debug-devel debug-daemons debug-daemons-file leave-session-attached", IdleFlag),
    ("do-not-resolve fwd-mpirun-port use-regexp enable-instant-on-support", IdleFlag),
    ("show-progress report-state-on-timeout get-stack-traces parsable parseable", IdleFlag),
    ("personality tmpdir forward-signals display-topo gpu-support arch", IdleValue),
    ("spawn-timeout", Takes(|seconds, out| out.set_key(Key::LaunchTimeout, seconds))),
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
fn launch_agent(command: &str, out: &mut Translation) -> Result<(), Rejection> {
    let words: Vec<_> = command.split_whitespace().collect();
    let names_daemon = words.iter().any(|word| word.ends_with("orted") || word.ends_with("prted"));
    if !names_daemon {
        out.set(LaunchAgent(command.to_owned()));
    } else if words.len() > 1 {
        return Err(Rejection::unsupported("to start daemons through a wrapper, set launch.agent"));
    }
    Ok(())
}

/// To bind to threads is to count them as CPUs.
fn binding(value: &str, out: &mut Translation) -> Result<(), Rejection> {
    out.read(Opt::BindTo, value)?;
    if value.to_ascii_lowercase().starts_with("hwt") {
        out.set(UseHwthreadCpus(true));
    }
    Ok(())
}

fn label(pattern: &str, out: &mut Translation) {
    out.set(LabelFormat(pattern.to_owned()));
}

fn mca(key: &str, value: &str, out: &mut Translation) {
    out.set(Mca(McaParameter::new(key, value)));
}

fn pmix_parameter(key: &str, value: &str, out: &mut Translation) {
    out.set(Genv(Variable::new(format!("PMIX_MCA_{key}"), value)));
}

fn restart_without_end(out: &mut Translation) {
    out.set(FailurePolicy(OnFailure::RestartRank));
    out.set(MaxRestarts(Tries::Endless));
}

fn prefix(directory: &str, out: &mut Translation) {
    out.prepend("PATH", &format!("{directory}/bin"));
    out.prepend("LD_LIBRARY_PATH", &format!("{directory}/lib"));
}

/// One item of a list such as `tag,dir=out:nocopy`.
struct Directive<'a> {
    /// In lower case.
    name: String,
    value: Option<&'a str>,
}

impl Directive<'_> {
    /// The name without the qualifiers that follow a colon.
    fn keyword(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    fn reject(&self, expected: &str) -> Rejection {
        Rejection::unsupported(format!("{}: expected {expected}", quote(&self.name)))
    }
}

fn directives(list: &str) -> impl Iterator<Item = Directive<'_>> {
    list.split(',').map(|item| match item.split_once('=') {
        Some((name, value)) => Directive { name: name.to_ascii_lowercase(), value: Some(value) },
        None => Directive { name: item.to_ascii_lowercase(), value: None },
    })
}

fn display(list: &str, out: &mut Translation) -> Result<(), Rejection> {
    for directive in directives(list) {
        match directive.keyword() {
            "bind" | "binding" | "bindings" => out.set(ReportBindings(true)),
            "map" | "map-devel" | "alloc" | "allocation" => out.set(DisplayMap(true)),
            _ => return Err(directive.reject("map, bindings or allocation")),
        }
    }
    Ok(())
}

fn output(list: &str, out: &mut Translation) -> Result<(), Rejection> {
    for directive in directives(list) {
        match (directive.keyword(), directive.value) {
            ("tag" | "tag-fullname", _) => label(TAG, out),
            ("tag-detailed", _) => label("[1,%r][%h]<%s>:%_", out),
            ("rank", _) => label("[%r]<%s>:%_", out),
            ("timestamp", _) => out.set(TimestampOutput(true)),
            ("merge" | "merge-stderr-to-stdout", _) => out.set(MergeStderr(true)),
            ("dir" | "directory", Some(path)) => directory(path, out),
            ("file" | "filename", Some(path)) => file(path, out),
            ("" | "raw", _) => {}
            _ => return Err(directive.reject("tag, rank, timestamp, merge, dir=DIR or file=FILE")),
        }
    }
    Ok(())
}

/// Where output goes: `PATH[:QUALIFIERS]`.
struct Destination {
    /// The path, as a pattern.
    path: String,
    /// In lower case.
    qualifiers: String,
}

impl Destination {
    fn parse(text: &str) -> Self {
        let (path, qualifiers) = text.split_once(':').unwrap_or((text, ""));
        Self { path: escape_pattern(path), qualifiers: qualifiers.to_ascii_lowercase() }
    }

    /// Each stream's file is named by the path and an ending.
    fn write_to(&self, stdout_ending: &str, stderr_ending: &str, out: &mut Translation) {
        if !self.qualifiers.contains("nocopy") {
            out.set(ShowOutput(true));
        }
        out.set(StdoutFile(format!("{}{stdout_ending}", self.path).into()));
        out.set(StderrFile(format!("{}{stderr_ending}", self.path).into()));
    }
}

fn directory(text: &str, out: &mut Translation) {
    let destination = Destination::parse(text);
    if destination.qualifiers.contains("nojobid") {
        destination.write_to("/rank.%R/stdout", "/rank.%R/stderr", out);
    } else {
        destination.write_to("/1/rank.%R/stdout", "/1/rank.%R/stderr", out);
    }
}

fn file(text: &str, out: &mut Translation) {
    Destination::parse(text).write_to(".1.%R.out", ".1.%R.err", out);
}

fn runtime_options(list: &str, out: &mut Translation) -> Result<(), Rejection> {
    for Directive { name, value } in directives(list) {
        let is_on = value.is_none_or(is_true);
        match (&*name, is_on) {
            ("timeout", _) => out.read(Opt::Timeout, value.unwrap_or_default())?,
            ("max-restarts", _) => out.read(Opt::MaxRestarts, value.unwrap_or_default())?,
            ("error-nonzero-status", false) | ("recoverable", true) => {
                out.set(FailurePolicy(OnFailure::Continue));
            }
            ("autorestart" | "continuous", true) => out.set(FailurePolicy(OnFailure::RestartRank)),
            ("donotlaunch", true) => out.set(DryRun(true)),
            ("stop-on-exec", true) => out.set(StopOnExec(true)),
            ("stop-in-init", true) => out.set(StopInInit(true)),
            (_, false) | ("error-nonzero-status" | "show-progress" | "aggregate-help", _) => {}
            ("report-state-on-timeout" | "get-stack-traces" | "fwd-environment", _) => {}
            _ => {
                let reason = format!("{} has no equivalent; see `rlaunch --help`", quote(&name));
                return Err(Rejection::unsupported(reason));
            }
        }
    }
    Ok(())
}
