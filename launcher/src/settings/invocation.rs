//! Tells a job from a subcommand, and reads either.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, ValueEnum};

use super::commands::{Cli, Command};
use super::given::settings_of;
use super::job::JobLine;
use super::options::{GeneralOptions, Group};
use super::rules::{programs, repeats};
use super::values::Dialect;
use super::{dialect, manual, words};
use crate::failure::{Failure, quote};

pub enum Invocation {
    Run(Box<JobLine>),
    Command(Box<Command>),
    Manual,
    Shims(PathBuf, Option<Dialect>),
}

/// `words` are those after the program's own name.
pub fn parse(words: Vec<OsString>) -> Result<Invocation, Failure> {
    match words.first().and_then(|word| word.to_str()) {
        Some("run") => parse_job(&words[1..]),
        Some("dvm" | "ctl" | "config" | "doctor" | "top" | "completions") => parse_command(words),
        _ => parse_job(&words),
    }
}

fn parse_job(words: &[OsString]) -> Result<Invocation, Failure> {
    let (dialect, words) = take_dialect(words)?;
    let line = words::read(dialect, words).map_err(Failure::usage)?;

    let general = GeneralOptions::collect(settings_of(&line.given()));
    if general.help {
        manual::print_help();
        return Err(Failure::silent(0));
    }
    if general.version {
        writeln!(io::stdout(), "{}", dialect::version(dialect))?;
        return Err(Failure::silent(0));
    }

    let job = JobLine::new(dialect, line)?;
    if general.man {
        return Ok(Invocation::Manual);
    }
    if let Some(directory) = general.make_shims {
        if job.options.programs.iter().any(|program| !program.argv.is_empty()) {
            return Err(Failure::usage(
                "--make-shims runs no program; give that a command of its own",
            ));
        }
        return Ok(Invocation::Shims(directory, dialect.or(general.late_dialect)));
    }
    if general.late_dialect.is_some() {
        return Err(Failure::usage("--as must come first, since it says how to read the rest"));
    }

    programs::check(&job.options)?;
    if job.options.placement.json && !job.options.placement.dry_run {
        return Err(Failure::usage("--json goes with --dry-run"));
    }
    Ok(Invocation::Run(Box::new(job)))
}

/// The dialect that a leading `--as` names, and the words after that.
fn take_dialect(words: &[OsString]) -> Result<(Option<Dialect>, &[OsString]), Failure> {
    let first = words.first().and_then(|word| word.to_str()).unwrap_or_default();
    let (name, rest) = if let Some(name) = first.strip_prefix("--as=") {
        (name.into(), &words[1..])
    } else if let ("--as" | "-as", [_, name, rest @ ..]) = (first, words) {
        (name.to_string_lossy(), rest)
    } else {
        return Ok((None, words));
    };

    let ignore_case = true;
    let dialect = Dialect::from_str(&name, ignore_case).map_err(|_| {
        let known = "openmpi, openmpi4, hydra, intel or torchrun";
        Failure::usage(format!("--as {}: expected {known}", quote(&name)))
    })?;
    Ok((Some(dialect), rest))
}

fn parse_command(words: Vec<OsString>) -> Result<Invocation, Failure> {
    let parser = repeats::keep_all_values(Cli::command());
    let mut argv = vec![OsString::from("rlaunch")];
    argv.extend(with_two_dashes(&parser, words));

    let mut matches = parser.try_get_matches_from(argv).map_err(explain)?;
    repeats::check_subcommand(&matches)?;
    let cli = Cli::from_arg_matches_mut(&mut matches).map_err(explain)?;
    Ok(Invocation::Command(Box::new(cli.command)))
}

/// Gives each long option that has one dash the two that clap wants.
fn with_two_dashes(command: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    for word in &mut words {
        // What follows `exec` is partly another program's.
        if word == "--" || word == "exec" {
            break;
        }
        let text = word.to_string_lossy();
        let Some(option) = text.strip_prefix('-') else { continue };
        let name = option.split('=').next().unwrap_or_default();
        if has_long(command, name) {
            let mut longer = OsString::from("-");
            longer.push(&word);
            *word = longer;
        }
    }
    words
}

fn has_long(command: &clap::Command, name: &str) -> bool {
    let is_named = |option: &clap::Arg| {
        let aliases = option.get_all_aliases().unwrap_or_default();
        option.get_long() == Some(name) || aliases.contains(&name)
    };
    name == "help"
        || command.get_arguments().any(is_named)
        || command.get_subcommands().any(|command| has_long(command, name))
}

/// To clap, `--help` and `--version` are errors too. For those, this prints and exits.
fn explain(error: clap::Error) -> Failure {
    if let ErrorKind::DisplayHelp
    | ErrorKind::DisplayVersion
    | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand = error.kind()
    {
        error.exit()
    }

    let text = error.to_string();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines: Vec<_> =
        lines.take_while(|line| !line.starts_with("For more information")).collect();
    Failure::usage(lines.join("\n").trim_start_matches("error: "))
}
