//! The files that a task list itself keeps on this machine, such as its log and its fetched results.
//!
//! They are left out of a preloaded directory. A preloaded file must stay as it is until the job has
//! ended, and a resume changes these.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rlaunch_wire::results::is_bookkeeping;

use crate::settings::Options;
use crate::tasks::places_of_unfinished_lists;

/// All paths are real ones. What does not exist yet is `None`.
#[derive(Clone, Default)]
pub(super) struct Products {
    log: Option<PathBuf>,
    output_dir: Option<PathBuf>,
    /// The hosts' directories in the fetch directory.
    fetched: Vec<PathBuf>,
}

impl Products {
    pub fn of(options: &Options) -> Self {
        if !options.tasks.has_list() {
            return Self::default();
        }
        let real = |path: &Path| path.canonicalize().ok();
        let fetch_dir = options.preparation.fetch_dir.as_deref().unwrap_or(Path::new("."));
        Self {
            log: options.tasks.task_log.as_deref().and_then(real),
            output_dir: options.streams.output_dir.as_deref().and_then(real),
            fetched: real(fetch_dir).map_or_else(Vec::new, |it| places_of_unfinished_lists(&it)),
        }
    }

    /// `path` is a real one, but for its last name.
    pub fn has(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        let is_of_fetching = is_bookkeeping(name) || self.fetched.iter().any(|place| place == path);
        let is_output = path.parent() == self.output_dir.as_deref() && names_output(name);
        is_of_fetching || is_output || self.log.as_deref() == Some(path)
    }
}

/// As in `3.out` and `3.err.1`.
fn names_output(name: &OsStr) -> bool {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    match Vec::from_iter(name.to_string_lossy().split('.'))[..] {
        [task, "out" | "err"] => is_number(task),
        [task, "out" | "err", kept] => is_number(task) && is_number(kept),
        _ => false,
    }
}
