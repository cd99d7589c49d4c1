//! Options that exclude each other or need each other, in every mode.

use crate::failure::Failure;
use crate::settings::options::{Opt, Setting};
use crate::settings::usage::with_usage;

/// At most one of each set may be given.
const EXCLUSIVE: &[&[Opt]] = &[
    &[Opt::Pty, Opt::OutputDir],
    &[Opt::Module, Opt::NoPython],
    &[Opt::Tasks, Opt::Each],
    &[Opt::Tasks, Opt::Array],
];

/// The option that this one means nothing without.
fn needed_by(option: Opt) -> Option<Opt> {
    match option {
        Opt::FetchDir => Some(Opt::Fetch),
        Opt::Resume => Some(Opt::TaskLog),
        _ => None,
    }
}

/// The messages are those that clap has for the subcommands.
pub fn check(settings: &[&Setting]) -> Result<(), Failure> {
    let mut given = Vec::new();
    for setting in settings {
        if !given.contains(&setting.option()) {
            given.push(setting.option());
        }
    }

    let problem = find_conflict(&given).or_else(|| find_missing(&given));
    match problem {
        Some(problem) => Err(Failure::usage(with_usage(&problem))),
        None => Ok(()),
    }
}

fn find_conflict(given: &[Opt]) -> Option<String> {
    for option in given {
        let rivals = given.iter().filter(|&&other| exclude_each_other(*option, other));
        let rivals: Vec<_> = rivals.map(|&rival| label(rival)).collect();

        let refusal = format!("the argument '{}' cannot be used with", label(*option));
        match &rivals[..] {
            [] => {}
            [rival] => return Some(format!("{refusal} '{rival}'")),
            _ => return Some(format!("{refusal}:\n{}", rivals.join("\n"))),
        }
    }
    None
}

fn exclude_each_other(one: Opt, other: Opt) -> bool {
    one != other && EXCLUSIVE.iter().any(|set| set.contains(&one) && set.contains(&other))
}

fn find_missing(given: &[Opt]) -> Option<String> {
    let needed = given.iter().filter_map(|&option| needed_by(option));
    let missing: Vec<_> = needed.filter(|option| !given.contains(option)).map(label).collect();
    if missing.is_empty() {
        return None;
    }
    Some(format!("the following required arguments were not provided:\n{}", missing.join("\n")))
}

fn label(option: Opt) -> String {
    option.declaration().label().unwrap_or_default()
}
