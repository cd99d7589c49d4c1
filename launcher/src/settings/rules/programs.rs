//! What a job's programs must be, given its options.

use super::foreign_lines::input_could_be_a_list;
use crate::failure::Failure;
use crate::settings::options::Options;

pub fn check(options: &Options) -> Result<(), Failure> {
    let Options { programs, tasks, .. } = options;
    if tasks.has_list() && programs.len() > 1 {
        return Err(Failure::usage("a task list has one program"));
    }

    let all_are_named = programs.iter().all(|program| !program.argv.is_empty());
    let runs_commands = tasks.shell_program().is_some();
    if runs_commands && all_are_named {
        return Err(Failure::usage(
            "--tasks takes no program, since each line is a command; --each gives lines to a program",
        ));
    }
    if !tasks.sources.is_empty() && !all_are_named {
        return Err(Failure::usage(
            "a program to run is missing; if each line is a shell command, give the list with --tasks",
        ));
    }
    if !runs_commands && !all_are_named {
        let advice = if programs.len() == 1 && input_could_be_a_list() {
            "to run each line of the input as a shell command, give --tasks -"
        } else {
            "see `rlaunch --help`"
        };
        return Err(Failure::usage(format!("a program to run is missing; {advice}")));
    }

    // The caller's environment travels once, for all programs.
    if options.forwards_environment() && options.of_each_program().any(|program| program.envnone) {
        return Err(Failure::usage(
            "-envnone and -envlist must stand before every program, or none; or use -genvlist and -env",
        ));
    }
    Ok(())
}
