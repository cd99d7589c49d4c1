//! The options of a task list.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::mapping::rank_count;
use crate::config::values;

/// What only makes sense for ranks that start and end together.
const FOR_RANKS: [&str; 13] = [
    "detach",
    "pty",
    "on_failure",
    "max_restarts",
    "spares",
    "nnodes",
    "hang_timeout",
    "silence_timeout",
    "rankfile",
    "with_ft",
    "debugger",
    "stop_in_init",
    "stop_on_exec",
];

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("list").conflicts_with_all(FOR_RANKS))]
pub struct TaskOptions {
    /// Run each line with sh, as slots fall free; - is standard input
    #[arg(long, group = "list", value_name = "FILE")]
    pub tasks: Option<PathBuf>,
    /// Run PROGRAM for each line, which replaces {} in ARGS or else comes last
    #[arg(long, group = "list", value_name = "FILE")]
    pub each: Option<PathBuf>,
    /// The same for each of these numbers
    #[arg(long, group = "list", value_name = "FIRST-LAST[:STEP]", value_parser = numbers)]
    pub array: Option<ArrayRange>,
    /// Try a task that fails this many more times, on another host if there is one
    #[arg(long, requires = "list", value_name = "N", default_value = "0")]
    pub retries: u32,
    /// End a try after this long, with exit code 124
    #[arg(long, requires = "list", value_name = "DURATION", value_parser = values::timeout_from_text)]
    pub task_timeout: Option<Duration>,
    /// Show the tasks' output in the list's order
    #[arg(long, requires = "list")]
    pub keep_order: bool,
    /// Each task is a job of this many ranks
    #[arg(long, requires = "list", conflicts_with_all = ["ranks", "fetch"], value_name = "N", value_parser = rank_count)]
    pub ranks_per_task: Option<u32>,
    /// Write a line of JSON here for each task that has finished
    #[arg(long, requires = "list", value_name = "FILE")]
    pub task_log: Option<PathBuf>,
    /// Skip the tasks that the log has as succeeded
    #[arg(long, requires = "task_log")]
    pub resume: bool,
}

impl TaskOptions {
    pub fn has_list(&self) -> bool {
        self.tasks.is_some() || self.each.is_some() || self.array.is_some()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ArrayRange {
    first: u32,
    last: u32,
    step: u32,
}

impl ArrayRange {
    pub fn each(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }

    pub fn count(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }
}

fn numbers(text: &str) -> Result<ArrayRange, &'static str> {
    let (range, step) = text.split_once(':').unwrap_or((text, "1"));
    let parsed = range.split_once('-').map(|(first, last)| [first, last, step].map(str::parse));
    match parsed {
        Some([Ok(first), Ok(last), Ok(step @ 1..)]) if first <= last => {
            Ok(ArrayRange { first, last, step })
        }
        _ => Err("expected a rising range of numbers below 4294967296, as in 1-1000 or 0-90:10"),
    }
}
