//! Where tasks come from, and what each line or number makes of the command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use rlaunch_wire::tasks::Task;

use super::commands::Commands;
use super::lines::Lines;
use super::placeholders::Arguments;
use super::resume::{History, Verdict};
use super::source::{Items, Source};
use crate::failure::Failure;
use crate::settings::{ListKind, TaskOptions};

pub(super) struct List {
    program: OsString,
    arguments: Arguments,
    /// Whether the last argument is a command for a shell, and all that users know of a task.
    has_shell_commands: bool,
}

/// A step for each item of the list. It ends at the first failure.
pub(super) type Steps = Box<dyn Iterator<Item = Result<Step, Failure>> + Send>;

/// What is to be done about one item of the list.
pub(super) enum Step {
    /// The task has succeeded in an earlier run.
    Skip,
    Run {
        task: Task,
        /// The command with `{#}` left as it is, if it has that.
        pattern: Option<String>,
    },
}

impl List {
    /// `argv` is the program and its arguments, or for `--tasks` the shell.
    pub fn open(options: &TaskOptions, argv: &[OsString]) -> Result<(Self, Source), Failure> {
        let kind = options.kind().map_err(Failure::usage)?;
        let has_shell_commands = matches!(kind, ListKind::Commands(_));
        let arguments = if has_shell_commands {
            let mut shell_options = argv[1..].to_vec();
            shell_options.push("-c".into());
            Arguments::ending_in_value(&shell_options)
        } else {
            Arguments::parse(argv, options.replace.as_deref())?
        };
        let source = match kind {
            ListKind::Commands(path) => {
                Source::open(path, |lines| commands(lines, options.shell.as_deref()))?
            }
            ListKind::Values(path) => Source::open(path, values)?,
            ListKind::Numbers(numbers) => Source {
                items: Box::new(numbers.each().map(|number| Ok(number.into()))),
                total: Some(numbers.count()),
            },
        };
        Ok((Self { program: argv[0].clone(), arguments, has_shell_commands }, source))
    }

    /// Call it for each item of the source in turn, from position 1.
    pub fn step(&self, item: &[u8], position: u64, history: &mut History) -> Result<Step, Failure> {
        let too_many = || Failure::usage(format!("that is over the limit of {} tasks", u32::MAX));
        let position = u32::try_from(position).map_err(|_| too_many())?;
        self.arguments.check_stays_text(item)?;

        let pattern = || self.command(&self.arguments.fill(item, "{#}"));
        let verdict = if history.is_empty() {
            Verdict::RunsAs(position)
        } else {
            history.judge(&pattern(), position)
        };
        match verdict {
            Verdict::HasSucceeded => Ok(Step::Skip),
            Verdict::RunsAs(number) => Ok(Step::Run {
                task: Task { number, arguments: self.arguments.fill(item, &number.to_string()) },
                pattern: self.arguments.have_task_number().then(pattern),
            }),
            Verdict::NoNumberLeft => Err(too_many()),
        }
    }

    /// A task's command as the log has it, and as a shell would take it.
    pub fn command(&self, arguments: &[OsString]) -> String {
        let bytes = match arguments.last() {
            Some(line) if self.has_shell_commands => line.as_bytes().to_vec(),
            _ => {
                let words = std::iter::once(&self.program).chain(arguments);
                shlex::bytes::try_join(words.map(|word| word.as_bytes()))
                    .expect("no line or argument has a NUL")
            }
        };
        String::from_utf8(bytes).unwrap_or_else(|error| error.as_bytes().escape_ascii().to_string())
    }
}

fn commands(lines: Lines, shell: Option<&OsStr>) -> Items {
    let mut commands = Commands::new(lines, shell);
    Box::new(std::iter::from_fn(move || commands.read().transpose()))
}

fn values(mut lines: Lines) -> Items {
    Box::new(std::iter::from_fn(move || lines.read_value().transpose()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_shell_would_take_the_logged_command_for_the_same_words(value in "[ -~é]+") {
            let argv = ["app", "a{}b{}", "{"].map(OsString::from);
            let arguments = Arguments::parse(&argv, None).unwrap();
            let list = List { program: "app".into(), arguments, has_shell_commands: false };
            let command = list.command(&list.arguments.fill(value.as_bytes(), "1"));
            let expected = ["app".into(), format!("a{value}b{value}"), "{".into()];
            prop_assert_eq!(shlex::split(&command).unwrap(), expected);
        }
    }
}
