//! The options of a task list.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::mapping::rank_count;
use crate::config::values;

/// Of a number in `--array`, with its zeros. It is the longest name that a file can have.
const MAX_DIGITS: usize = 255;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("list"))]
pub struct TaskOptions {
    /// Run each line with bash, as slots fall free; - is standard input
    #[arg(long, group = "list", value_name = "FILE")]
    pub tasks: Vec<PathBuf>,
    /// Run PROGRAM for each line, which replaces {} in ARGS or else comes last
    #[arg(long, group = "list", value_name = "FILE")]
    pub each: Vec<PathBuf>,
    /// The same for each of these numbers
    #[arg(long, group = "list", value_name = "FIRST-LAST[:STEP]", value_parser = numbers)]
    pub array: Vec<ArrayRange>,
    /// Run the lines of --tasks with this. The default is bash, or sh on a host that has none
    #[arg(long, value_name = "PROGRAM")]
    pub shell: Option<OsString>,
    /// Replace only this in ARGS, and take all braces as text
    #[arg(short = 'I', long, value_name = "STRING")]
    pub replace: Option<OsString>,
    /// Try a task that fails this many more times, on another host if there is one
    #[arg(long, value_name = "N", default_value = "0")]
    pub retries: u32,
    /// End a try after this long, with exit code 124
    #[arg(long, value_name = "DURATION", value_parser = values::timeout_from_text)]
    pub task_timeout: Option<Duration>,
    /// Show the tasks' output in the list's order
    #[arg(long)]
    pub keep_order: bool,
    /// Each task is a job of this many ranks
    #[arg(long, value_name = "N", value_parser = rank_count)]
    pub ranks_per_task: Option<u32>,
    /// Write a line of JSON here for each task that has finished
    #[arg(long, value_name = "FILE")]
    pub task_log: Option<PathBuf>,
    /// Skip the tasks that the log has as succeeded
    #[arg(long, requires = "task_log")]
    pub resume: bool,
}

/// The one list that the options name.
pub enum ListKind<'a> {
    Commands(&'a Path),
    Values(&'a Path),
    Numbers(ArrayRange),
}

impl TaskOptions {
    pub fn has_list(&self) -> bool {
        !self.tasks.is_empty() || !self.each.is_empty() || !self.array.is_empty()
    }

    /// What runs the lines of `--tasks`, if that is given.
    pub fn shell_program(&self) -> Option<OsString> {
        (!self.tasks.is_empty()).then(|| self.shell.clone().unwrap_or("bash".into()))
    }

    pub fn kind(&self) -> Result<ListKind<'_>, &'static str> {
        if self.shell.is_some() && self.tasks.is_empty() {
            return Err(
                "--shell goes with --tasks; --each and --array run their program without one",
            );
        } else if self.replace.is_some() && !self.tasks.is_empty() {
            return Err(
                "-I goes with --each or --array; nothing is replaced in the lines of --tasks",
            );
        } else if self.replace.as_ref().is_some_and(|string| string.is_empty()) {
            return Err("-I needs a string to replace, as in -I @");
        }
        match (&self.tasks[..], &self.each[..], &self.array[..]) {
            ([path], [], []) => Ok(ListKind::Commands(path)),
            ([], [path], []) => Ok(ListKind::Values(path)),
            ([], [], [numbers]) => Ok(ListKind::Numbers(*numbers)),
            ([_, ..], ..) => Err("--tasks can be given only once; join the lists in one file"),
            (_, [_, ..], _) => Err("--each can be given only once; join the lists in one file"),
            _ => Err("--array can be given only once; for other numbers, list them for --each"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ArrayRange {
    first: u32,
    last: u32,
    step: u32,
    /// Each number is filled up with zeros to this many digits.
    width: usize,
}

impl ArrayRange {
    pub fn each(self) -> impl Iterator<Item = String> {
        let numbers = (self.first..=self.last).step_by(self.step as usize);
        numbers.map(move |number| format!("{number:0width$}", width = self.width))
    }

    pub fn count(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }
}

fn numbers(text: &str) -> Result<ArrayRange, &'static str> {
    const EXPECTED: &str =
        "expected a rising range of numbers below 4294967296, as in 1-1000 or 0-90:10";
    let (range, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = range.split_once('-').ok_or(EXPECTED)?;
    // As in bash's `{001..120}`.
    let has_zeros = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if has_zeros { first.len().max(last.len()) } else { 0 };
    match [first, last, step].map(str::parse) {
        [Ok(first), Ok(last), Ok(step @ 1..)] if first <= last && width <= MAX_DIGITS => {
            Ok(ArrayRange { first, last, step, width })
        }
        _ => Err(EXPECTED),
    }
}
