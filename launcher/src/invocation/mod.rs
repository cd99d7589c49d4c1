//! Reads a command line, in whichever launcher's words, into what it asks for.

mod given;
mod refusals;
mod repeats;
mod words;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, ValueEnum};

use self::given::Given;
use self::words::{ProgramWords, Split};
use crate::cli::commands::{Cli, Command};
use crate::cli::options::{Dialect, ProgramOptions, RunOptions};
use crate::config::Setting;
use crate::dialect::settings::{self, Settings};
use crate::dialect::{self};
use crate::failure::{Failure, quote};

pub enum Invocation {
    Run(Box<JobLine>),
    Command(Box<Command>),
    Manual,
    Shims(PathBuf, Option<Dialect>),
}

pub struct JobLine {
    pub options: RunOptions,
    pub programs: Vec<ProgramLine>,
    pub settings: Settings,
}

/// One program's part of the command line.
#[derive(Debug)]
pub struct ProgramLine {
    pub options: ProgramOptions,
    pub argv: Vec<OsString>,
}

pub fn parse(words: Vec<OsString>) -> Result<Invocation, Failure> {
    match words.first().and_then(|word| word.to_str()) {
        Some("run") => parse_run(&words[1..]),
        Some("dvm" | "ctl" | "config" | "doctor" | "top" | "completions") => {
            let mut parser = repeats::keep_all_values(Cli::command());
            let words = words::with_two_dashes(&parser, words);
            let mut matches = match_words(&mut parser, words)?;
            repeats::check_subcommand(&parser, &matches)?;
            let cli = Cli::from_arg_matches_mut(&mut matches).map_err(explain)?;
            Ok(Invocation::Command(cli.command.into()))
        }
        _ => parse_run(&words),
    }
}

fn parse_run(words: &[OsString]) -> Result<Invocation, Failure> {
    let ((dialect, words), mut parser) = (take_dialect(words)?, RunOptions::command());
    let Split { programs, given: mut line, config } =
        words::split(&parser, dialect, words).map_err(Failure::usage)?;
    // An option of the job counts wherever it stands.
    let given = Vec::from_iter(programs.iter().flat_map(|program| program.options.clone()));
    if let Some(dialect) = dialect.filter(|_| given.iter().any(|word| word == "--version")) {
        writeln!(io::stdout(), "{}", dialect::version(dialect))?;
        return Err(Failure::silent(0));
    }
    if let Some(name) = dialect.and_then(|dialect| dialect.to_possible_value()) {
        line.push(Given::new("--as", format!("--as={}", name.get_name()).as_ref(), 0));
    }
    if !given.iter().any(|word| word == "--help" || word == "--version") {
        refusals::check(&line)?;
        let for_one_program = ProgramOptions::augment_args(clap::Command::new("program"));
        repeats::check_job(&line, &parser, &for_one_program)?;
    }
    let mut check = |words: &[OsString]| match words {
        [] => Ok(()),
        _ => parse_with::<RunOptions>(&mut parser, words.to_vec()).map(drop),
    };
    let mut settings = settings::read(dialect, &given, &mut check)?;
    settings.warnings.extend(refusals::drop_inherited(&line, &mut settings.words));
    let defaults = dialect.map(dialect::defaults).unwrap_or_default();
    let by_default = |setting| Setting { source: "--as".into(), ..setting };
    settings.inherited.splice(..0, defaults.config.into_iter().map(by_default));
    settings.chosen.extend(config);
    let all = [defaults.words, std::mem::take(&mut settings.words), given].concat();
    let mut options: RunOptions = parse_with(&mut parser, all)?;
    if options.man {
        return Ok(Invocation::Manual);
    } else if let Some(directory) = options.make_shims {
        if programs.iter().any(|program| !program.argv.is_empty()) {
            return Err(Failure::usage(
                "--make-shims runs no program; give that a command of its own",
            ));
        }
        return Ok(Invocation::Shims(directory, dialect.or(options.dialect)));
    } else if options.dialect.is_some() {
        return Err(Failure::usage("--as must come first, since it says how to read the rest"));
    }
    let shell = options.tasks.shell_program();
    let has_commands = shell.is_some();
    if options.tasks.has_list() && programs.len() > 1 {
        return Err(Failure::usage(
            "a task list has one program; put -- before it to pass a colon on",
        ));
    }
    let programs = programs.into_iter().map(|ProgramWords { options, mut argv }| {
        if has_commands && !argv.is_empty() {
            return Err(Failure::usage("--tasks takes no program, since each line is a command; --each gives lines to a program"));
        }
        argv.extend(shell.clone());
        if argv.is_empty() {
            return Err(Failure::usage("a program to run is missing; see `rlaunch --help`"));
        }
        Ok(ProgramLine { options: parse_with(&mut parser, options)?, argv })
    });
    let mut programs = programs.collect::<Result<Vec<_>, _>>()?;
    settle_program_options(&mut options, &mut programs)?;
    Ok(Invocation::Run(
        JobLine { options: RunOptions { dialect, ..options }, programs, settings }.into(),
    ))
}

/// Hydra has options of both kinds where rlaunch has one for each program, or one for the job.
fn settle_program_options(
    options: &mut RunOptions,
    programs: &mut [ProgramLine],
) -> Result<(), Failure> {
    for program in programs.iter_mut().filter(|program| program.options.wdir.is_none()) {
        program.options.wdir.clone_from(&options.job.gwdir);
    }
    if programs.iter().all(|program| program.options.envnone) {
        options.job.no_forward_env = true;
    } else if options.program.envnone && !options.job.no_forward_env {
        return Err(Failure::usage(
            "-envnone and -envlist must stand before every program, or none; or use -genvlist and -env",
        ));
    }
    Ok(())
}

fn take_dialect(words: &[OsString]) -> Result<(Option<Dialect>, &[OsString]), Failure> {
    let (name, rest) = match words {
        [option, name, rest @ ..] if option == "--as" || option == "-as" => {
            (name.to_string_lossy(), rest)
        }
        [first, rest @ ..]
            if let Some(name) = first.to_str().and_then(|word| word.strip_prefix("--as=")) =>
        {
            (name.into(), rest)
        }
        _ => return Ok((None, words)),
    };
    let dialect = Dialect::from_str(&name, true).map_err(|_| {
        let known = "openmpi, openmpi4, hydra, intel or torchrun";
        Failure::usage(format!("--as {}: expected {known}", quote(&name)))
    })?;
    Ok((Some(dialect), rest))
}

fn parse_with<T: FromArgMatches>(
    parser: &mut clap::Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<T, Failure> {
    T::from_arg_matches_mut(&mut match_words(parser, words)?).map_err(explain)
}

fn match_words(
    parser: &mut clap::Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<ArgMatches, Failure> {
    parser.try_get_matches_from_mut(["rlaunch".into()].into_iter().chain(words)).map_err(explain)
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
    let lines = lines.take_while(|line| !line.starts_with("For more information"));
    Failure::usage(Vec::from_iter(lines).join("\n").trim_start_matches("error: "))
}
