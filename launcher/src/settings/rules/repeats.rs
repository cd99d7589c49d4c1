//! Options that are given twice. Those that take a list add up, and of a plain setting the last
//! wins. This refuses the rest, where the first value would be lost.

use std::ffi::OsStr;

use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::failure::{Failure, quote};
use crate::settings::given::Given;
use crate::settings::options::Opt::{self, *};
use crate::settings::options::{Group, ProgramOptions, Setting};

const ONE_HOSTFILE: &str = "put all hosts in one file, and choose among them with --host";
const ONE_VALUE: &str = "give only one";
const ONE_EACH_TIME: &str = "run it once for each";

/// Options that share room for one value, and what to write instead of two.
const ONLY_ONE: &[(&[Opt], &str)] = &[
    (&[Hostfile, HydraHostfile], ONE_HOSTFILE),
    (&[Rankfile], "put all ranks in one file"),
    (&[CpuList], "give one list, as in 0,2,4-7"),
    (&[ShowRanks], "give one list, as in 0,4-7"),
    (&[StdinReader], "name one rank, or all"),
    (&[OutputDir], ONE_VALUE),
    (&[StdoutFile], ONE_VALUE),
    (&[StderrFile], ONE_VALUE),
    (&[ResultFile], ONE_VALUE),
    (&[FetchDir], "give only one; all that is fetched goes there"),
    (&[TaskLog], ONE_VALUE),
    (&[Colsep], "give only --colsep, which reads quoted fields with any separator"),
    (&[MakeShims], ONE_EACH_TIME),
    (&[Dvm], ONE_VALUE),
    (&[Via], ONE_VALUE),
    (&[Debugger], "give one command, which may start both"),
    (&[Gtool], "put each tool before its own program, with `:` between them"),
];

/// The same for the subcommands, by the options' long names.
const ONLY_ONE_IN_SUBCOMMANDS: &[(&[&str], &str)] = &[
    (&["hostfile", "hydra-hostfile"], ONE_HOSTFILE),
    (&["dvm"], ONE_VALUE),
    (&["via"], ONE_VALUE),
    (&["rank"], ONE_EACH_TIME),
];

pub fn check_job(line: &[Given]) -> Result<(), Failure> {
    for (options, advice) in ONLY_ONE {
        refuse_pair(line, options, |_, _| true, advice)?;
    }
    refuse_pair(
        line,
        &[MapBy],
        loses_part_of_mapping,
        "give one, with all modifiers, as in socket:PE=2:span",
    )?;
    refuse_pair(
        line,
        &[Np],
        is_meant_for_srun,
        "both count ranks here; srun's -c is --cpus-per-rank",
    )?;

    // Other launchers let each program have its own mapping or binding.
    for &option in Opt::ALL {
        let declaration = option.declaration();
        let has_one_value = declaration.value_name.is_some() && !declaration.is_list;
        if has_one_value && !ProgramOptions::OPTIONS.contains(&option) {
            refuse_pair(
                line,
                &[option],
                |first, second| first.program != second.program,
                "it holds for all of a job's programs; each has its own -n, --host, -x and --wdir",
            )?;
        }
    }
    Ok(())
}

/// One policy may replace another, but the later would also wipe out the earlier one's modifiers.
fn loses_part_of_mapping(first: &Given, second: &Given) -> bool {
    let (Setting::MapBy(first), Setting::MapBy(second)) = (&first.setting, &second.setting) else {
        return false;
    };
    first.has_modifiers || (second.has_modifiers && second.policy.is_none())
}

/// `-n 8 -c 4` was written for srun. To mpirun and to rlaunch, both count ranks.
fn is_meant_for_srun(first: &Given, second: &Given) -> bool {
    first.program == second.program && (first.spelling == "-c") != (second.spelling == "-c")
}

/// Refuses two of these options that follow each other, differ and `clash`.
fn refuse_pair(
    line: &[Given],
    options: &[Opt],
    clash: impl Fn(&Given, &Given) -> bool,
    advice: &str,
) -> Result<(), Failure> {
    let mut previous = None;
    for second in line.iter().filter(|given| given.is_among(options)) {
        if let Some(first) = previous
            && differ(first, second)
            && clash(first, second)
        {
            let first = describe(&first.spelling, &first.text);
            let second = describe(&second.spelling, &second.text);
            return Err(would_replace(&first, &second, advice));
        }
        previous = Some(second);
    }
    Ok(())
}

fn differ(first: &Given, second: &Given) -> bool {
    match (&first.setting, &second.setting) {
        (Setting::Hostfile(one), Setting::HydraHostfile(other))
        | (Setting::HydraHostfile(one), Setting::Hostfile(other)) => one != other,
        (one, other) => one != other,
    }
}

fn describe(spelling: &str, value: &str) -> String {
    if value.is_empty() { spelling.to_owned() } else { format!("{spelling} {}", quote(value)) }
}

fn would_replace(first: &str, second: &str, advice: &str) -> Failure {
    Failure::usage(format!("{second} would replace {first}: {advice}"))
}

/// Has the subcommands keep every value that [`check_subcommand`] must see.
pub fn keep_all_values(command: Command) -> Command {
    let keep_values = |option: Arg| {
        let name = option.get_long().unwrap_or_default();
        let has_one_value = ONLY_ONE_IN_SUBCOMMANDS.iter().any(|(names, _)| names.contains(&name));
        if has_one_value { option.action(ArgAction::Append) } else { option }
    };
    command.mut_subcommands(keep_all_values).mut_args(keep_values)
}

/// The id of each option in the table is its long name.
pub fn check_subcommand(matches: &ArgMatches) -> Result<(), Failure> {
    for (names, advice) in ONLY_ONE_IN_SUBCOMMANDS {
        let mut previous: Option<(&OsStr, String)> = None;
        for name in *names {
            let Ok(Some(values)) = matches.try_get_raw(name) else { continue };
            for value in values {
                let mention = describe(&format!("--{name}"), &value.to_string_lossy());
                if let Some((earlier_value, earlier_mention)) = previous
                    && earlier_value != value
                {
                    return Err(would_replace(&earlier_mention, &mention, advice));
                }
                previous = Some((value, mention));
            }
        }
    }

    match matches.subcommand() {
        Some((_, matches)) => check_subcommand(matches),
        None => Ok(()),
    }
}
