//! The command line.

pub mod commands;
pub mod manual;
pub mod mapping;
pub mod options;

mod words;

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};

use self::commands::{Cli, Command};
use self::options::{ProgramOptions, RunOptions};
use crate::failure::Failure;

pub enum Invocation {
    Run(Box<RunOptions>, Vec<ProgramLine>),
    Command(Box<Command>),
    Manual,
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
            let mut parser = Cli::command();
            let words = words::with_two_dashes(&parser, words);
            Ok(Invocation::Command(parse_with::<Cli>(&mut parser, words)?.command.into()))
        }
        _ => parse_run(&words),
    }
}

fn parse_run(words: &[OsString]) -> Result<Invocation, Failure> {
    let mut parser = RunOptions::command();
    let segments = words::split(&parser, words).map_err(Failure::usage)?;
    // An option of the job counts wherever it stands.
    let job: RunOptions =
        parse_with(&mut parser, segments.iter().flat_map(|segment| segment.options.clone()))?;
    if job.man {
        return Ok(Invocation::Manual);
    }
    let programs = segments.into_iter().map(|words::ProgramWords { options, argv }| {
        if argv.is_empty() {
            return Err(Failure::usage("a program to run is missing; see `rlaunch --help`"));
        }
        Ok(ProgramLine { options: parse_with(&mut parser, options)?, argv })
    });
    Ok(Invocation::Run(Box::new(job), programs.collect::<Result<_, _>>()?))
}

fn parse_with<T: FromArgMatches>(
    parser: &mut clap::Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<T, Failure> {
    let matches = parser.try_get_matches_from_mut(["rlaunch".into()].into_iter().chain(words));
    matches.and_then(|mut matches| T::from_arg_matches_mut(&mut matches)).map_err(|error| {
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
    })
}
