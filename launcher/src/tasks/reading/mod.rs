//! From what the user gave to the items of a list.
//!
//! - `lines` cuts a file or a pipe into lines, and `source` keeps the copy of a file.
//! - For `--tasks`, `commands` and `shell_syntax` join lines into commands, and `directives` reads
//!   the `#RLAUNCH` lines between them.
//! - For `--each` and `--array`, `columns` splits lines, `table` holds one source's rows, and
//!   `values` combines the sources.
//! - `placeholders` finds the replacement strings, and `arguments` fills them in. `script` keeps a
//!   value from becoming a shell's code.

mod arguments;
mod columns;
mod commands;
mod directives;
mod lines;
mod placeholders;
mod script;
mod shell_syntax;
mod source;
mod table;
mod values;

use std::ffi::OsString;
use std::path::Path;

use bytes::Bytes;
use rlaunch_wire::tasks::TaskNeeds;
use serde::{Deserialize, Serialize};

pub(super) use self::arguments::{Arguments, Filled};
use self::commands::Commands;
pub(super) use self::directives::NeedsRules;
use self::lines::{Content, Lines};
use self::source::Origin;
pub(super) use self::source::{Items, Known, Source};
use crate::failure::Failure;
use crate::settings::{ListKind, TaskOptions};

/// The values of one task, or of one line of a source. None has a NUL.
pub(super) type Row = Vec<Bytes>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Item {
    /// Under `--tasks`, its only value is the command.
    Task(Row),
    /// What the tasks below it need.
    Needs(TaskNeeds),
    Barrier,
}

pub(super) struct Contents {
    pub arguments: Arguments,
    pub items: Source<Item>,
    /// How many tasks there are. `None` for a list that is read as it comes.
    pub total: Option<u64>,
    /// Whether any item is known to be [`Item::Needs`].
    pub has_own_needs: bool,
}

/// Checks all that is not read as it comes. `argv` is the program and its arguments, or for
/// `--tasks` the shell.
pub(super) fn open(
    options: &TaskOptions,
    argv: &[OsString],
    rules: NeedsRules,
) -> Result<Contents, Failure> {
    match options.kind().map_err(Failure::usage)? {
        ListKind::Commands(path) => open_commands(path, options, argv, rules),
        ListKind::Values(sources) => values::open(sources, options, argv),
    }
}

fn open_commands(
    path: &Path,
    options: &TaskOptions,
    argv: &[OsString],
    rules: NeedsRules,
) -> Result<Contents, Failure> {
    let mut shell_options = argv[1..].to_vec();
    shell_options.push("-c".into());
    let arguments = Arguments::ending_in_value(&shell_options);

    let origin = Origin::open(path)?;
    let lines = Lines::of(&origin, Content::Commands)?;
    let mut commands = Commands::new(lines, options.shell.as_deref(), rules);
    let items = std::iter::from_fn(move || commands.read().transpose());
    if origin.is_pipe() {
        let items = Source::Piped(Box::new(items));
        return Ok(Contents { arguments, items, total: None, has_own_needs: false });
    }

    let mut total = 0;
    let mut has_own_needs = false;
    let copy = origin.copy(items.inspect(|item| match item {
        Ok(Item::Task(_)) => total += 1,
        Ok(Item::Needs(_)) => has_own_needs = true,
        Ok(Item::Barrier) | Err(_) => {}
    }))?;
    Ok(Contents { arguments, items: Source::Known(copy), total: Some(total), has_own_needs })
}
