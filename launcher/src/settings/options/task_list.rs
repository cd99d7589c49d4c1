//! Which task list the options name.

use std::ffi::OsString;
use std::path::Path;

use super::table::TaskOptions;
use crate::settings::values::{ArrayRange, ValueSource};

pub enum ListKind<'a> {
    Commands(&'a Path),
    Values(&'a Path),
    Numbers(ArrayRange),
}

impl TaskOptions {
    pub fn has_list(&self) -> bool {
        !self.tasks.is_empty() || !self.sources.is_empty()
    }

    /// What runs the lines of `--tasks`, if that is given.
    pub fn shell_program(&self) -> Option<OsString> {
        if self.tasks.is_empty() {
            return None;
        }
        Some(self.shell.clone().unwrap_or_else(|| "bash".into()))
    }

    pub fn kind(&self) -> Result<ListKind<'_>, &'static str> {
        let has_commands = !self.tasks.is_empty();
        if self.shell.is_some() && !has_commands {
            return Err(
                "--shell goes with --tasks; --each and --array run their program without one",
            );
        }
        if self.replace.is_some() && has_commands {
            return Err(
                "-I goes with --each or --array; nothing is replaced in the lines of --tasks",
            );
        }
        if self.replace.as_ref().is_some_and(|string| string.is_empty()) {
            return Err("-I needs a string to replace, as in -I @");
        }

        match (&self.tasks[..], &self.sources[..]) {
            ([path], []) => Ok(ListKind::Commands(path)),
            ([], [ValueSource::File(path)]) => Ok(ListKind::Values(path)),
            ([], [ValueSource::Numbers(numbers)]) => Ok(ListKind::Numbers(*numbers)),
            ([_, ..], _) => Err("--tasks can be given only once; join the lists in one file"),
            (_, [ValueSource::Numbers(_), ..]) => {
                Err("--array can be given only once; for other numbers, list them for --each")
            }
            _ => Err("--each can be given only once; join the lists in one file"),
        }
    }
}
