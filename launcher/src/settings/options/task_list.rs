//! Which task list the options name.

use std::ffi::OsString;
use std::path::Path;

use super::table::TaskOptions;
use crate::settings::values::ValueSource;

pub enum ListKind<'a> {
    Commands(&'a Path),
    /// Each combination of their values is a task.
    Values(&'a [ValueSource]),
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

        let has_lines =
            self.sources.iter().any(|source| !matches!(source, ValueSource::Numbers(_)));
        if (self.colsep.is_some() || self.header) && !has_lines {
            return Err("--colsep and --header go with --each, whose file they describe");
        }
        if self.null && !has_lines {
            return Err("-0 goes with --each; for commands, write -0 --each FILE bash -c {}");
        }
        let standard_input = ValueSource::File("-".into());
        if self.sources.iter().filter(|&source| *source == standard_input).count() > 1 {
            return Err("standard input can be only one of the sources; put its values in a file");
        }

        match &self.tasks[..] {
            [] => Ok(ListKind::Values(&self.sources)),
            [path] => Ok(ListKind::Commands(path)),
            _ => Err("--tasks can be given only once; join the lists in one file"),
        }
    }
}
