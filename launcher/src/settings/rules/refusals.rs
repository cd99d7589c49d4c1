//! The options that a mode refuses. Every other option of a job has its effect in every mode.

use rlaunch_wire::job::Stdin;

use crate::failure::Failure;
use crate::settings::config::Key;
use crate::settings::given::Given;
use crate::settings::options::Opt::{self, *};
use crate::settings::options::Setting;
use crate::settings::values::{Dialect, MapPolicy};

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
    subject: Subject,
    reason: &'static str,
}

enum Subject {
    /// With any value.
    Options(&'static [Opt]),
    Settings(fn(&Setting) -> bool),
}

const fn refuse(mode: Mode, options: &'static [Opt], reason: &'static str) -> Refusal {
    Refusal { mode, subject: Subject::Options(options), reason }
}

const fn refuse_if(mode: Mode, test: fn(&Setting) -> bool, reason: &'static str) -> Refusal {
    Refusal { mode, subject: Subject::Settings(test), reason }
}

const TORCH_NEEDS_RANKS: &str = "add --ranks-per-task, which makes each task a PyTorch job";
const NO_PROGRAM: &str = "its lines are commands, and there is no PROGRAM; use --each";
const NO_RESTARTS: &str = "a task that fails stops no other; --retries tries it again";
const DVM_KEEPS_SETTINGS: &str =
    "that DVM keeps what it was started with; give this to `rlaunch dvm start`";

const REFUSALS: &[Refusal] = &[
    refuse(Mode::Ranks, &[Retries], "to start ranks again, use --on-failure"),
    refuse(Mode::Ranks, &[TaskTimeout], "to limit the job's time, use --timeout"),
    refuse(
        Mode::Ranks,
        &[KeepOrder, RanksPerTask, TaskLog, Resume, Shell, Replace],
        "add --tasks, --each or --array; --each - reads standard input",
    ),
    refuse(Mode::Ranks, &[Colsep, Header, Null], "add --each FILE, or --each - for standard input"),
    refuse(Mode::Ranks, &[HaltAfter], "to say what follows a rank's failure, use --on-failure"),
    refuse(
        Mode::Ranks,
        &[MemPerTask],
        "no memory is reserved for ranks; --ppn puts fewer on a host",
    ),
    refuse(Mode::AnyList, &[Pty], "tasks have no terminal"),
    refuse_if(
        Mode::AnyList,
        gives_input,
        "tasks have no input; redirect a file in each task's command",
    ),
    refuse(Mode::AnyList, &[FailurePolicy, MaxRestarts, WithFt], NO_RESTARTS),
    refuse_if(Mode::AnyList, sets_restart_policy, NO_RESTARTS),
    refuse(
        Mode::AnyList,
        &[Spares, Nnodes, Rankfile],
        "tasks go wherever a slot is free; use --host",
    ),
    refuse(Mode::AnyList, &[HangTimeout, SilenceTimeout], "use --task-timeout"),
    refuse(
        Mode::AnyList,
        &[Debugger, StopInInit, StopOnExec],
        "run the one task that you want to debug as a job",
    ),
    refuse(Mode::PlainList, &[RankBy], "tasks are numbered as they are listed"),
    refuse_if(
        Mode::PlainList,
        only_orders_hosts,
        "tasks go wherever a slot is free; use --ppn or --host",
    ),
    refuse(Mode::PlainList, &[DisplayMap], "--task-log records each task's host"),
    refuse(Mode::PlainList, &[Torch, Module, NoPython, LogDir, Redirects, Tee], TORCH_NEEDS_RANKS),
    refuse(Mode::PlainList, &[MasterAddr, MasterPort, NodeRank, Standalone], TORCH_NEEDS_RANKS),
    refuse_if(Mode::PlainList, is_as_torchrun, TORCH_NEEDS_RANKS),
    refuse(Mode::Ensemble, &[Np], "that gives each task's ranks; --host and --ppn limit the slots"),
    refuse(
        Mode::Ensemble,
        &[MemPerTask],
        "no memory is reserved for ranks; --ppn puts fewer on a host",
    ),
    refuse(
        Mode::Ensemble,
        &[MasterAddr, MasterPort, NodeRank, RdzvEndpoint],
        "tasks run side by side, so each is given an address and a port of its own",
    ),
    refuse(Mode::ListOfCommands, &[PreloadBinary, Module, Gtool, Words], NO_PROGRAM),
    refuse_if(Mode::ListOfCommands, is_as_torchrun, NO_PROGRAM),
    refuse(Mode::OwnDvm, &[Via], "it says how to reach a standing DVM"),
    refuse(Mode::StandingDvm, &[Name, Heads], DVM_KEEPS_SETTINGS),
    refuse_if(Mode::StandingDvm, sets_dvm, DVM_KEEPS_SETTINGS),
    refuse(Mode::StandingDvm, &[Standalone, NodeRank], "it starts ranks on this machine alone"),
    refuse(Mode::StandingDvmNearby, &[LaunchAgent], DVM_KEEPS_SETTINGS),
    refuse_if(Mode::StandingDvmNearby, sets_agent, DVM_KEEPS_SETTINGS),
    refuse(Mode::Detached, &[Pty], "a detached job has no terminal"),
    refuse_if(Mode::Detached, gives_input, "a detached job has no input"),
];

impl Mode {
    fn is_chosen_by(self, line: &[Given]) -> bool {
        let has = |options: &[Opt]| line.iter().any(|given| given.is_among(options));
        let has_list = || has(&[Tasks, Each, Array, Words]);
        match self {
            Self::Ranks => !has_list(),
            Self::AnyList => has_list(),
            Self::PlainList => has_list() && !has(&[RanksPerTask]),
            Self::Ensemble => has_list() && has(&[RanksPerTask]),
            Self::ListOfCommands => has(&[Tasks]),
            Self::OwnDvm => !has(&[Dvm]),
            Self::StandingDvm => has(&[Dvm]),
            Self::StandingDvmNearby => has(&[Dvm]) && !has(&[Via]),
            Self::Detached => has(&[Detach]),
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

impl Refusal {
    fn applies_to(&self, given: &Given) -> bool {
        match self.subject {
            Subject::Options(options) => given.is_among(options),
            Subject::Settings(test) => test(&given.setting),
        }
    }
}

/// Names every option of the line that its mode refuses.
pub fn check(line: &[Given]) -> Result<(), Failure> {
    let refusals = in_force(line);
    let mut problems = Vec::new();
    for given in line {
        if let Some(problem) = explain(&refusals, given)
            && !problems.contains(&problem)
        {
            problems.push(problem);
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Failure::usage(problems.join("\n\n"))) }
}

/// Other launchers' variables and files are there for all jobs, so they must not bar a mode. This
/// takes out of `inherited` what the line's mode refuses, and returns a warning for each.
pub fn drop_inherited(line: &[Given], inherited: &mut Vec<Given>) -> Vec<String> {
    let refusals = in_force(line);
    let mut warnings = Vec::new();
    inherited.retain(|given| {
        let Some(problem) = explain(&refusals, given) else { return true };
        warnings.push(format!("another launcher's setting is ignored, since {problem}"));
        false
    });
    warnings
}

fn in_force(line: &[Given]) -> Vec<&'static Refusal> {
    REFUSALS.iter().filter(|refusal| refusal.mode.is_chosen_by(line)).collect()
}

/// Why the setting is refused, if it is.
fn explain(refusals: &[&Refusal], given: &Given) -> Option<String> {
    let refusal = refusals.iter().find(|refusal| refusal.applies_to(given))?;
    let subject = match &*given.spelling {
        // These are refused for their value, which the message must therefore show.
        "--set" | "--as" | "--map-by" => format!("{} {}", given.spelling, given.text),
        spelling => spelling.to_owned(),
    };
    Some(format!("{subject} cannot be used {}: {}", refusal.mode.describe(), refusal.reason))
}

fn gives_input(setting: &Setting) -> bool {
    matches!(setting, Setting::StdinReader(Stdin::Rank(_) | Stdin::All))
}

fn is_as_torchrun(setting: &Setting) -> bool {
    *setting == Setting::As(Dialect::Torchrun)
}

/// Whether it says in which order hosts are filled, and nothing about a task's CPUs or a host's share.
fn only_orders_hosts(setting: &Setting) -> bool {
    let Setting::MapBy(mapping) = setting else { return false };
    match mapping.policy {
        Some(MapPolicy::Seq | MapPolicy::Rankfile) => true,
        Some(MapPolicy::Slot) => !mapping.has_modifiers,
        _ => false,
    }
}

fn sets_restart_policy(setting: &Setting) -> bool {
    let Setting::Set(entry) = setting else { return false };
    matches!(entry.key, Key::OnFailure | Key::MaxRestarts | Key::HostFailures | Key::GrowDelay)
}

/// `--via` runs the agent too, so it has a use for these keys.
fn sets_agent(setting: &Setting) -> bool {
    let Setting::Set(entry) = setting else { return false };
    matches!(entry.key, Key::Agent | Key::AgentArgs | Key::LaunchBinary | Key::LaunchCache)
}

fn sets_dvm(setting: &Setting) -> bool {
    let Setting::Set(entry) = setting else { return false };
    let sections = ["launch.", "network.", "head.", "tree.", "link.", "reconnect.", "respawn."];
    let is_the_dvms = sections.iter().any(|section| entry.key.name().starts_with(section));
    is_the_dvms && !sets_agent(setting)
}
