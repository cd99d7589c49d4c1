//! The commands of a `--tasks` file, and what in such a file would not do what its author meant.

use std::ffi::OsStr;
use std::path::Path;

use memchr::memmem;

use super::Item;
use super::directives::{self, NeedsRules};
use super::lines::{Lines, MAX_TASK_BYTES};
use super::shell_syntax::{self, Command, Statement};
use crate::failure::{Failure, quote};

pub(super) const BOURNE_SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];
/// How the variables begin by which other tools tell tasks apart. Here they would all be empty.
const FOREIGN_VARIABLES: [&str; 4] =
    ["DISBATCH_", "PARALLEL_SEQ", "PARALLEL_JOBSLOT", "HQ_TASK_ID"];

pub(super) struct Commands {
    lines: Lines,
    is_shell_chosen: bool,
    is_bourne_shell: bool,
    rules: NeedsRules,
    /// Why no ordinary command may follow: an earlier line was meant to have an effect on it.
    dependency: Option<Failure>,
}

impl Commands {
    /// `shell` is the one that the user has chosen.
    pub fn new(lines: Lines, shell: Option<&OsStr>, rules: NeedsRules) -> Self {
        Self {
            lines,
            is_shell_chosen: shell.is_some(),
            is_bourne_shell: shell.is_none_or(|shell| is_among(shell, &BOURNE_SHELLS)),
            rules,
            dependency: None,
        }
    }

    /// The next command, which may have many lines, or the next directive.
    pub fn read(&mut self) -> Result<Option<Item>, Failure> {
        while let Some(line) = self.lines.read_value()? {
            let number = self.lines.number();
            if line.trim_ascii_start().starts_with(b"#") {
                let read = self.read_comment(String::from_utf8_lossy(&line).trim());
                if let Some(directive) =
                    read.map_err(|problem| self.lines.refuse(number, problem))?
                {
                    return Ok(Some(directive));
                }
            } else if self.is_bourne_shell {
                let statement = shell_syntax::read_statement(line, &mut self.lines)?;
                self.check_statement(&statement, number)?;
                return Ok(Some(Item::Task(vec![statement.text.into()])));
            } else {
                let command = self.join_at_backslashes(line)?;
                return Ok(Some(Item::Task(vec![command.into()])));
            }
        }
        Ok(None)
    }

    fn read_comment(&self, comment: &str) -> Result<Option<Item>, String> {
        if let Some(interpreter) = comment.strip_prefix("#!")
            && self.lines.number() == 1
            && !self.is_shell_chosen
            && !is_default_shell_enough(interpreter)
        {
            return Err(format!(
                "the list is written for {}, and plain bash would run it\n\
                 choose with --shell, or remove this line",
                quote(interpreter.trim())
            ));
        }
        directives::read(comment, self.rules)
    }

    fn check_statement(&mut self, statement: &Statement, line: u64) -> Result<(), Failure> {
        if let Some(variable) = foreign_variable(&statement.text) {
            let problem = format!(
                "another tool sets ${variable}, and rlaunch does not; \
                 a task has its number in $RLAUNCH_TASK"
            );
            return Err(self.lines.refuse(line, problem));
        }

        if let Some(problem) = invisible_slip(statement) {
            return Err(self.lines.refuse(line, problem));
        }

        let is_wait = matches!(&statement.commands[..], [only] if name_of(only) == b"wait");
        let problem = if is_wait {
            "`wait` would hold up none of the lines below, since all tasks run side by side\n\
             write `#RLAUNCH barrier` in its place"
                .into()
        } else if only_prepares(&statement.commands) {
            format!(
                "{} would have no effect on the lines below, since each task has its own shell\n\
                 put it at the start of each task, as in `cd d && work`, or do it before you run \
                 rlaunch\nif it is a task in itself, put it in parentheses",
                quote(&String::from_utf8_lossy(&statement.text))
            )
        } else {
            // An ordinary command, which must not follow such a line.
            return match self.dependency.take() {
                Some(refusal) => Err(refusal),
                None => Ok(()),
            };
        };
        if self.dependency.is_none() {
            self.dependency = Some(self.lines.refuse(line, problem));
        }
        Ok(())
    }

    /// For a shell whose syntax is not known here.
    fn join_at_backslashes(&mut self, mut text: Vec<u8>) -> Result<Vec<u8>, Failure> {
        let first = self.lines.number();
        while ends_in_backslash(&text) {
            let Some(line) = self.lines.read()? else {
                let problem = "this command goes on in the next line, and the list ends";
                return Err(self.lines.refuse(first, problem));
            };
            text.push(b'\n');
            text.extend(line);
            if text.len() > MAX_TASK_BYTES {
                let problem = format!("this command is over the limit of {MAX_TASK_BYTES} bytes");
                return Err(self.lines.refuse(first, problem));
            }
        }
        Ok(text)
    }
}

/// What cannot be seen in a command, and makes tasks of the lines that were meant to belong to it.
fn invisible_slip(statement: &Statement) -> Option<&'static str> {
    let has_no_break_space = |command: &Command| {
        let unquoted = name_of(command).split(|byte| b"'\"".contains(byte)).next();
        unquoted.is_some_and(|name| memmem::find(name, "\u{a0}".as_bytes()).is_some())
    };
    let last_word = match statement.commands.last() {
        Some(Command::Simple(words)) => words.last().map(Vec::as_slice),
        _ => None,
    };
    let is_escaped_blank = matches!(last_word, Some(b"\\ " | b"\\\t"));
    if statement.commands.iter().any(has_no_break_space) {
        Some("it has a no-break space, as text from a web page may; type a plain space there")
    } else if is_escaped_blank && ends_in_backslash(statement.text.trim_ascii_end()) {
        Some(
            "a space follows the `\\` at this command's end, so the next line would be a task of its \
             own\nremove the space, or write ' ' if it is an argument",
        )
    } else {
        None
    }
}

/// A backslash that another escapes does not count.
fn ends_in_backslash(text: &[u8]) -> bool {
    let backslashes = text.iter().rev().take_while(|&&byte| byte == b'\\').count();
    backslashes % 2 == 1
}

/// `interpreter` follows `#!`. A shell's options there, such as `-e`, would be lost.
fn is_default_shell_enough(interpreter: &str) -> bool {
    let words = Vec::from_iter(interpreter.split_whitespace());
    words.last().is_none_or(|last| is_among(last, &["sh", "bash", "dash"]))
        || words.iter().any(|word| is_among(word, &["rlaunch"]))
}

/// Whether the program has one of these names, in whichever directory.
pub(super) fn is_among(program: impl AsRef<Path>, names: &[&str]) -> bool {
    program.as_ref().file_name().is_some_and(|own| names.iter().any(|name| own == *name))
}

/// The first of [`FOREIGN_VARIABLES`] that the text uses, and that neither it nor the caller has set.
fn foreign_variable(text: &[u8]) -> Option<String> {
    for dollar in memchr::memchr_iter(b'$', text) {
        let rest = &text[dollar + 1..];
        let name = leading_name(rest.strip_prefix(b"{").unwrap_or(rest));
        if !FOREIGN_VARIABLES.iter().any(|start| name.starts_with(start.as_bytes())) {
            continue;
        }
        let name = String::from_utf8_lossy(name).into_owned();
        let is_set_in_text = memmem::find(text, format!("{name}=").as_bytes()).is_some();
        if !is_set_in_text && std::env::var_os(&name).is_none() {
            return Some(name);
        }
    }
    None
}

/// Whether a statement changes its shell's state, and then does nothing that could use the change.
fn only_prepares(commands: &[Command]) -> bool {
    let mut has_prepared = false;
    for (index, command) in commands.iter().enumerate() {
        let name = name_of(command);
        // After another command, as in `cd d && . ./job`, the script is the work.
        let loads_settings = index == 0 && matches!(name, b"source" | b".");
        let is_bailing_out = name == b"exit" && commands[..index].ends_with(&[Command::OrElse]);
        if loads_settings || changes_state(command) {
            has_prepared = true;
        } else if has_prepared && !is_bailing_out && *command != Command::OrElse {
            return false;
        }
    }
    has_prepared
}

fn changes_state(command: &Command) -> bool {
    let Command::Simple(words) = command else { return *command == Command::FunctionDefinition };
    let arguments = &words[1..];
    let first_is = |choices: &[&str]| {
        arguments
            .first()
            .is_some_and(|first| choices.iter().any(|choice| choice.as_bytes() == first))
    };
    // Without an operand, most of these only print the state.
    let has_operand = arguments.iter().any(|word| !word.starts_with(b"-")) && !first_is(&["-p"]);
    match name_of(command) {
        b"cd" | b"pushd" | b"popd" => true,
        b"export" | b"declare" | b"typeset" | b"readonly" | b"unset" | b"alias" | b"trap"
        | b"umask" | b"ulimit" => has_operand,
        b"set" => !arguments.is_empty(),
        b"shopt" => first_is(&["-s", "-u"]),
        b"exec" => arguments.is_empty(),
        b"ml" => has_operand && !first_is(&["list", "avail", "spider", "show"]),
        b"module" => first_is(&["load", "add", "unload", "purge", "use", "swap", "restore"]),
        b"conda" | b"mamba" | b"micromamba" => first_is(&["activate"]),
        b"spack" => first_is(&["load"]),
        _ => words.iter().all(|word| is_assignment(word)),
    }
}

/// Empty unless it is a simple command.
fn name_of(command: &Command) -> &[u8] {
    match command {
        Command::Simple(words) => &words[0],
        _ => b"",
    }
}

fn is_assignment(word: &[u8]) -> bool {
    let name = leading_name(word);
    let rest = &word[name.len()..];
    !name.is_empty() && (rest.starts_with(b"=") || rest.starts_with(b"+="))
}

fn leading_name(text: &[u8]) -> &[u8] {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    &text[..text.iter().take_while(is_in_name).count()]
}

#[cfg(test)]
mod tests;
