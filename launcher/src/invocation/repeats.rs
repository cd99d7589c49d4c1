//! Options that are given twice. Those that take a list add up, and of a plain setting the last
//! wins. This refuses the rest, where the first value would be lost.

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::given::Given;
use crate::failure::{Failure, quote};

/// Options that share room for one value, and what to write instead of two.
const ONLY_ONE: &[(&str, &str)] = &[
    ("hostfile hydra-hostfile", "put all hosts in one file, and choose among them with --host"),
    ("rankfile", "put all ranks in one file"),
    ("cpu-list", "give one list, as in 0,2,4-7"),
    ("show-ranks", "give one list, as in 0,4-7"),
    ("stdin", "name one rank, or all"),
    ("output-dir", "give only one"),
    ("stdout-file", "give only one"),
    ("stderr-file", "give only one"),
    ("result-file", "give only one"),
    ("fetch-dir", "give only one; all that is fetched goes there"),
    ("task-log", "give only one"),
    ("make-shims", "run it once for each"),
    ("dvm", "give only one"),
    ("via", "give only one"),
    ("debugger", "give one command, which may start both"),
    ("gtool", "put each tool before its own program, with `:` between them"),
    ("rank", "run it once for each"),
];

/// Checks a job's options. `command` declares them, and `for_one_program` those that each program has for itself.
pub(super) fn check_job(
    line: &[Given],
    command: &Command,
    for_one_program: &Command,
) -> Result<(), Failure> {
    check_only_one(line)?;
    check_mappings(line)?;
    check_rank_counts(line)?;
    for option in command.get_arguments() {
        let is_per_program = for_one_program.get_arguments().any(|it| it == option);
        if let Some(name) = option.get_long()
            && matches!(option.get_action(), ArgAction::Set)
            && !is_per_program
        {
            check_programs_agree(line, name)?;
        }
    }
    Ok(())
}

/// Has the subcommands keep every value that [`check_subcommand`] must see.
pub(super) fn keep_all_values(command: Command) -> Command {
    let has_one_value = |option: &Arg| {
        let mut names = ONLY_ONE.iter().flat_map(|(names, _)| names.split_whitespace());
        names.any(|name| option.get_long() == Some(name))
    };
    command.mut_subcommands(keep_all_values).mut_args(|option| {
        if has_one_value(&option) { option.action(ArgAction::Append) } else { option }
    })
}

pub(super) fn check_subcommand(command: &Command, matches: &ArgMatches) -> Result<(), Failure> {
    let mut line = Vec::new();
    for option in command.get_arguments() {
        let Some(name) = option.get_long() else { continue };
        let values = matches.try_get_raw(option.get_id().as_str()).ok().flatten();
        line.extend(values.into_iter().flatten().map(|value| Given {
            spelling: format!("--{name}"),
            name: name.into(),
            value: value.to_string_lossy().into(),
            program: 0,
        }));
    }
    check_only_one(&line)?;
    if let Some((name, matches)) = matches.subcommand()
        && let Some(command) = command.find_subcommand(name)
    {
        check_subcommand(command, matches)?;
    }
    Ok(())
}

fn check_only_one(line: &[Given]) -> Result<(), Failure> {
    for (names, advice) in ONLY_ONE {
        if let Some((first, second)) = find_pair(line, names, |_, _| true) {
            return Err(refuse(first, second, advice));
        }
    }
    Ok(())
}

/// One policy may replace another, but the later would also wipe out the earlier one's modifiers.
fn check_mappings(line: &[Given]) -> Result<(), Failure> {
    let loses_part =
        |first: &Given, second: &Given| first.value.contains(':') || second.value.starts_with(':');
    match find_pair(line, "map-by", loses_part) {
        Some((first, second)) => {
            Err(refuse(first, second, "give one, with all modifiers, as in socket:PE=2:span"))
        }
        None => Ok(()),
    }
}

/// `-n 8 -c 4` was written for srun. To mpirun and to rlaunch, both count ranks.
fn check_rank_counts(line: &[Given]) -> Result<(), Failure> {
    let is_sruns = |first: &Given, second: &Given| {
        first.program == second.program && (first.spelling == "-c") != (second.spelling == "-c")
    };
    match find_pair(line, "np", is_sruns) {
        Some((first, second)) => {
            Err(refuse(first, second, "both count ranks here; srun's -c is --cpus-per-rank"))
        }
        None => Ok(()),
    }
}

/// Other launchers let each program have its own mapping or binding.
fn check_programs_agree(line: &[Given], name: &str) -> Result<(), Failure> {
    match find_pair(line, name, |first, second| first.program != second.program) {
        Some((first, second)) => Err(refuse(
            first,
            second,
            "it holds for all of a job's programs; each has its own -n, --host, -x and --wdir",
        )),
        None => Ok(()),
    }
}

/// Two of these options that follow each other, differ and `clash`.
fn find_pair<'a>(
    line: &'a [Given],
    names: &str,
    clash: impl Fn(&Given, &Given) -> bool,
) -> Option<(&'a Given, &'a Given)> {
    let options = Vec::from_iter(line.iter().filter(|option| option.is_among(names)));
    let mut pairs = options.windows(2).map(|pair| (pair[0], pair[1]));
    pairs.find(|(first, second)| first.value != second.value && clash(first, second))
}

fn refuse(first: &Given, second: &Given, advice: &str) -> Failure {
    Failure::usage(format!(
        "{} {} would replace {} {}: {advice}",
        second.spelling,
        quote(&second.value),
        first.spelling,
        quote(&first.value)
    ))
}
