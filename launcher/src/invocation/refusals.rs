//! The options that a mode refuses. Every other option of a job has its effect in every mode.

use std::ffi::OsString;

use super::given::Given;
use crate::cli::mapping::{MapPolicy, mapping};
use crate::failure::Failure;

/// Something that is true of a job. Several are at once.
#[derive(Clone, Copy)]
enum Mode {
    Ranks,
    /// A plain list or an ensemble.
    AnyList,
    /// Each task is one process.
    PlainList,
    /// Each task is a job.
    Ensemble,
    /// `--tasks`, which has no PROGRAM.
    ListOfCommands,
    OwnDvm,
    StandingDvm,
    /// A standing DVM that is reached without an agent.
    StandingDvmNearby,
    Detached,
}

struct Refusal {
    mode: Mode,
    /// Long names, with spaces between them.
    options: &'static str,
    /// Whether this value is refused.
    applies_to: fn(&str) -> bool,
    reason: &'static str,
}

const fn refuse(mode: Mode, options: &'static str, reason: &'static str) -> Refusal {
    Refusal { mode, options, applies_to: |_| true, reason }
}

impl Refusal {
    const fn only_if(self, applies_to: fn(&str) -> bool) -> Self {
        Self { applies_to, ..self }
    }
}

const TORCH_NEEDS_RANKS: &str = "add --ranks-per-task, which makes each task a PyTorch job";
const NO_PROGRAM: &str = "its lines are commands, and there is no PROGRAM; use --each";
const NO_RESTARTS: &str = "a task that fails stops no other; --retries tries it again";
const DVM_KEEPS_SETTINGS: &str =
    "that DVM keeps what it was started with; give this to `rlaunch dvm start`";

const REFUSALS: &[Refusal] = &[
    refuse(Mode::Ranks, "retries", "to start ranks again, use --on-failure"),
    refuse(Mode::Ranks, "task-timeout", "to limit the job's time, use --timeout"),
    refuse(
        Mode::Ranks,
        "keep-order ranks-per-task task-log resume shell replace",
        "add --tasks, --each or --array",
    ),
    refuse(Mode::AnyList, "detach", "this command holds the list; run it under nohup or tmux"),
    refuse(Mode::AnyList, "pty", "tasks have no terminal"),
    refuse(Mode::AnyList, "stdin", "tasks have no input; redirect a file in each task's command")
        .only_if(|who| who != "none"),
    refuse(Mode::AnyList, "on-failure max-restarts with-ft", NO_RESTARTS),
    refuse(Mode::AnyList, "set", NO_RESTARTS).only_if(sets_restart_policy),
    refuse(Mode::AnyList, "spares nnodes rankfile", "tasks go wherever a slot is free; use --host"),
    refuse(Mode::AnyList, "hang-timeout silence-timeout", "use --task-timeout"),
    refuse(
        Mode::AnyList,
        "debugger stop-in-init stop-on-exec",
        "run the one task that you want to debug as a job",
    ),
    refuse(Mode::PlainList, "rank-by", "tasks are numbered as they are listed"),
    refuse(Mode::PlainList, "map-by", "tasks go wherever a slot is free; use --ppn or --host")
        .only_if(orders_hosts),
    refuse(Mode::PlainList, "display-map", "--task-log records each task's host"),
    refuse(
        Mode::PlainList,
        "torch module master-addr master-port node-rank standalone no-python log-dir redirects tee",
        TORCH_NEEDS_RANKS,
    ),
    refuse(Mode::PlainList, "as", TORCH_NEEDS_RANKS).only_if(is_torchrun),
    refuse(Mode::Ensemble, "np", "that gives each task's ranks; --host and --ppn limit the slots"),
    refuse(Mode::Ensemble, "fetch fetch-dir", "have each task copy its own results"),
    refuse(
        Mode::Ensemble,
        "master-addr master-port node-rank rdzv-endpoint",
        "tasks run side by side, so each is given an address and a port of its own",
    ),
    refuse(Mode::ListOfCommands, "preload-binary module gtool", NO_PROGRAM),
    refuse(Mode::ListOfCommands, "as", NO_PROGRAM).only_if(is_torchrun),
    refuse(Mode::OwnDvm, "via", "it says how to reach a standing DVM"),
    refuse(Mode::StandingDvm, "name heads", DVM_KEEPS_SETTINGS),
    refuse(Mode::StandingDvm, "set", DVM_KEEPS_SETTINGS).only_if(sets_dvm),
    refuse(Mode::StandingDvm, "standalone node-rank", "it starts ranks on this machine alone"),
    refuse(Mode::StandingDvmNearby, "launch-agent", DVM_KEEPS_SETTINGS),
    refuse(Mode::StandingDvmNearby, "set", DVM_KEEPS_SETTINGS).only_if(sets_agent),
    refuse(Mode::Detached, "pty", "a detached job has no terminal"),
    refuse(Mode::Detached, "stdin", "a detached job has no input").only_if(|who| who != "none"),
];

impl Mode {
    fn is_chosen_by(self, line: &[Given]) -> bool {
        let has = |names| line.iter().any(|option| option.is_among(names));
        match self {
            Self::Ranks => !Self::AnyList.is_chosen_by(line),
            Self::AnyList => has("tasks each array"),
            Self::PlainList => Self::AnyList.is_chosen_by(line) && !has("ranks-per-task"),
            Self::Ensemble => Self::AnyList.is_chosen_by(line) && has("ranks-per-task"),
            Self::ListOfCommands => has("tasks"),
            Self::OwnDvm => !has("dvm"),
            Self::StandingDvm => has("dvm"),
            Self::StandingDvmNearby => has("dvm") && !has("via"),
            Self::Detached => has("detach"),
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Ranks => "without a task list",
            Self::AnyList | Self::PlainList => "with a task list",
            Self::Ensemble => "with --ranks-per-task",
            Self::ListOfCommands => "with --tasks",
            Self::OwnDvm => "without --dvm",
            Self::StandingDvm | Self::StandingDvmNearby => "with --dvm",
            Self::Detached => "with --detach",
        }
    }
}

/// Names every option of the line that its mode refuses.
pub(super) fn check(line: &[Given]) -> Result<(), Failure> {
    let refusals = in_force(line);
    let mut problems = Vec::new();
    for option in line {
        if let Some(problem) = explain(&refusals, option)
            && !problems.contains(&problem)
        {
            problems.push(problem);
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Failure::usage(problems.join("\n\n"))) }
}

/// Other launchers' variables and files are there for all jobs, so they must not bar a mode. This
/// takes out of their `words` those that the line's mode refuses, and returns a warning for each.
pub(super) fn drop_inherited(line: &[Given], words: &mut Vec<OsString>) -> Vec<String> {
    let refusals = in_force(line);
    let mut warnings = Vec::new();
    words.retain(|word| {
        let option = Given::new(&word.to_string_lossy(), word, 0);
        let Some(problem) = explain(&refusals, &option) else { return true };
        warnings.push(format!("another launcher's setting is ignored, since {problem}"));
        false
    });
    warnings
}

fn in_force(line: &[Given]) -> Vec<&'static Refusal> {
    REFUSALS.iter().filter(|refusal| refusal.mode.is_chosen_by(line)).collect()
}

fn explain(refusals: &[&Refusal], option: &Given) -> Option<String> {
    let refusal = refusals
        .iter()
        .find(|refusal| option.is_among(refusal.options) && (refusal.applies_to)(&option.value))?;
    let mut subject = option.spelling.clone();
    if ["--set", "--as", "--map-by"].contains(&&*subject) {
        subject = format!("{subject} {}", option.value);
    }
    Some(format!("{subject} cannot be used {}: {}", refusal.mode.describe(), refusal.reason))
}

fn is_torchrun(launcher: &str) -> bool {
    launcher.eq_ignore_ascii_case("torchrun")
}

/// Whether it says in which order hosts are filled, and nothing about a task's CPUs or a host's share.
fn orders_hosts(policy: &str) -> bool {
    mapping(policy).is_ok_and(|mapping| match mapping.policy {
        Some(MapPolicy::Seq | MapPolicy::Rankfile) => true,
        Some(MapPolicy::Slot) => !policy.contains(':'),
        _ => false,
    })
}

fn key_of(setting: &str) -> String {
    setting.split('=').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn sets_restart_policy(setting: &str) -> bool {
    let keys = ["job.on_failure", "job.max_restarts", "job.host_failures", "job.grow_delay"];
    keys.contains(&&*key_of(setting))
}

/// `--via` runs the agent too.
fn sets_agent(setting: &str) -> bool {
    let keys = ["launch.agent", "launch.agent_args", "launch.binary", "launch.cache"];
    keys.contains(&&*key_of(setting))
}

fn sets_dvm(setting: &str) -> bool {
    let sections = ["launch.", "network.", "head.", "tree.", "link.", "reconnect.", "respawn."];
    let key = key_of(setting);
    sections.iter().any(|section| key.starts_with(section)) && !sets_agent(setting)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::options::RunOptions;

    #[test]
    fn the_table_names_only_options_that_exist() {
        let command = RunOptions::command();
        for name in REFUSALS.iter().flat_map(|refusal| refusal.options.split_whitespace()) {
            let is_known = command.get_arguments().any(|option| option.get_long() == Some(name));
            assert!(is_known, "there is no --{name}");
        }
    }
}
