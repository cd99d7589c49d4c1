//! How to run the ranks, whichever hosts they land on.

use std::ffi::OsString;
use std::io;

use rlaunch_os as os;
use rlaunch_wire::cpus::Pinning;
use rlaunch_wire::job::{
    Debugging, Environment, JobKind, Launch, PmixOptions, Program, Stdin, TerminalSize,
};
use rlaunch_wire::needs::Needs;
use rlaunch_wire::policy::NEVER;

use super::environment::{self, End, working_directory};
use super::preload;
use super::torch::TorchPlan;
use crate::failure::{Failure, quote};
use crate::front_end::stdin::may_hold_input;
use crate::settings::{JobSettings, Options, ProgramLine};

pub(super) fn plan(
    settings: &JobSettings,
    torch: Option<&TorchPlan>,
    pinning: Option<Pinning>,
) -> Result<Launch, Failure> {
    let JobSettings { options, config, .. } = settings;

    let shared_env = environment::named(&options.job.genv)?;
    let mut programs = Vec::new();
    for line in &options.programs {
        programs.push(program(options, line, &shared_env)?);
    }
    let preload = preload::plan(options, config, &mut programs)?;

    let mut env = forwarded(settings);
    if let Some(torch) = torch {
        torch.adapt(&mut programs, &mut env)?;
    }

    let lent_terminal = lent_terminal(options)?;
    Ok(Launch {
        programs,
        env,
        umask: os::current_umask(),
        limits: os::limits::soft_limits(),
        stdin: stdin(options),
        terminal: terminal(options, lent_terminal),
        is_interactive: lent_terminal.is_some(),
        merge_stderr: options.streams.merges_stderr,
        kill_grace: config.kill_grace,
        has_default_grace: config.has_default_grace,
        linger: config.linger,
        hang_timeout: options.faults.hang_timeout.filter(|&timeout| timeout != NEVER),
        silence_timeout: options.faults.silence_timeout.filter(|&timeout| timeout != NEVER),
        pmix: PmixOptions {
            library: config.pmix_library.clone().map(OsString::from),
            setup: config.pmix_setup,
            ulfm: options.faults.ulfm,
        },
        debugging: debugging(options, shared_env)?,
        needs: Needs {
            fabric: config.fabric.clone(),
            gpus_per_rank: options.preparation.gpus_per_rank,
            preload,
            torch: torch.map(|torch| torch.needs.clone()),
            fetch: options.preparation.fetch.clone(),
        },
        pinning,
        origin: os::host_name(),
        mca_keys_in_files: settings.mca_keys_in_files.clone(),
        kind: JobKind::default(),
    })
}

/// `shared_env` is what the user has set for all programs.
fn program(
    options: &Options,
    line: &ProgramLine,
    shared_env: &Environment,
) -> Result<Program, Failure> {
    let own = &line.options;
    let mut env = shared_env.clone();
    env.extend(environment::named(&own.export)?);
    env.extend(environment::named(&own.env)?);
    environment::extend_lists(&mut env, &options.job.prepend_genv, End::Front);
    environment::extend_lists(&mut env, &own.prepend_env, End::Front);
    environment::extend_lists(&mut env, &own.append_env, End::Back);

    let mut argv = Vec::new();
    if let Some(tool) = &options.debugging.tool {
        argv.extend_from_slice(&tool.words);
    }
    match options.tasks.shell_program() {
        Some(shell) => argv.push(shell),
        None => argv.extend_from_slice(&line.argv),
    }

    let directory = working_directory(options.wdir_of(own))?.into();
    Ok(Program { argv, env, directory, ..Program::default() })
}

fn forwarded(JobSettings { options, config, .. }: &JobSettings) -> Environment {
    if !options.forwards_environment() {
        return Environment::new();
    }
    let mut excluded = config.excluded_variables.clone();
    excluded.extend_from_slice(&options.job.unset_env);
    environment::forwarded(&excluded)
}

fn stdin(options: &Options) -> Stdin {
    // A detached job is given no input. If there is some, a rank that waits for it must fail.
    if options.job.detach && !may_hold_input() {
        return Stdin::None;
    }
    options.streams.stdin.unwrap_or(Stdin::Rank(0))
}

/// The size of the terminal that `--pty` gives to a rank, if there is one to give.
fn lent_terminal(options: &Options) -> Result<Option<TerminalSize>, Failure> {
    if !options.streams.pty {
        return Ok(None);
    }
    if matches!(options.streams.stdin, Some(Stdin::All | Stdin::None)) {
        return Err(Failure::usage("--pty gives the terminal to one rank; name that with --stdin"));
    }
    let size = os::terminal_size(io::stdin());
    if size.is_none() {
        log::warn!("--pty does nothing, since standard input is not a terminal");
    }
    Ok(size)
}

/// The size of the terminal that the ranks' output ends up on, if it does.
fn terminal(options: &Options, lent: Option<TerminalSize>) -> Option<TerminalSize> {
    if options.streams.output_dir.is_some() || options.job.detach {
        return None;
    }
    lent.or_else(|| os::terminal_size(io::stdout()))
}

fn debugging(options: &Options, shared_env: Environment) -> Result<Debugging, Failure> {
    let chosen = &options.debugging;
    let debugger = match &chosen.debugger {
        Some(command) => Some(debugger(options, command, shared_env)?),
        None => None,
    };
    Ok(Debugging {
        stop_in_init: chosen.stop_in_init || debugger.is_some(),
        stop_on_exec: chosen.stop_on_exec,
        debugger,
    })
}

fn debugger(options: &Options, command: &str, mut env: Environment) -> Result<Program, Failure> {
    let words = shlex::split(command).unwrap_or_default();
    if words.is_empty() {
        let command = quote(command);
        return Err(Failure::usage(format!(
            "--debugger {command}: expected a command, with its quotes closed"
        )));
    }
    environment::extend_lists(&mut env, &options.job.prepend_genv, End::Front);

    let last_wdir = options.of_each_program().rev().find_map(|program| program.wdir.as_deref());
    let directory = working_directory(last_wdir.or(options.job.default_wdir.as_deref()))?;
    Ok(Program {
        argv: words.into_iter().map(OsString::from).collect(),
        env,
        directory: directory.into(),
        ..Program::default()
    })
}
