//! What this host shows of why a rank has failed.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rlaunch_wire::inspection::{Exception, ExitDetails};
use rlaunch_wire::job::{ExitStatus, Signal};
use rlaunch_wire::{Rank, exit};
use serde_json::Value;

const MAX_ERROR_FILE_BYTES: u64 = 1 << 20;
const MAX_EXCEPTION_CHARS: usize = 300;

/// Finds the details of one job's failures.
#[derive(Default)]
pub(super) struct ExitInspector {
    /// Where PyTorch's ranks are to write their exceptions.
    error_directory: Option<PathBuf>,
    oom_kills_at_start: u64,
}

impl ExitInspector {
    pub fn new(error_directory: Option<PathBuf>) -> Self {
        Self { error_directory, oom_kills_at_start: oom_kills() }
    }

    /// The value of `TORCHELASTIC_ERROR_FILE`.
    pub fn error_file(&self, rank: Rank) -> Option<PathBuf> {
        let directory = self.error_directory.as_ref()?;
        Some(directory.join(format!("error-{rank}.json")))
    }

    pub fn inspect(&self, rank: Rank, status: &ExitStatus) -> ExitDetails {
        ExitDetails {
            exception: self.error_file(rank).and_then(|path| read_exception(&path)),
            is_out_of_memory: was_killed(status) && oom_kills() > self.oom_kills_at_start,
            ..ExitDetails::default()
        }
    }
}

/// A shell gives its child's signal as an exit code.
fn was_killed(status: &ExitStatus) -> bool {
    *status == ExitStatus::Signal(Signal::KILL)
        || *status == ExitStatus::Code(exit::by_signal(Signal::KILL))
}

/// The file is the rank's, and may be anything, even a named pipe.
fn read_exception(path: &Path) -> Option<Exception> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let written = file.metadata().ok()?.modified().ok()?;
    let age = written.elapsed().unwrap_or_default();

    let mut json = Vec::new();
    file.take(MAX_ERROR_FILE_BYTES).read_to_end(&mut json).ok()?;
    let json: Value = serde_json::from_slice(&json).ok()?;
    let message = json["message"].as_str().or(json["message"]["message"].as_str())?;

    let first_line = message.lines().next()?;
    let shown = first_line.chars().filter(|c| !c.is_control()).take(MAX_EXCEPTION_CHARS);
    Some(Exception { message: shown.collect(), age })
}

/// How often the out-of-memory killer has struck on the whole host, also for a cgroup's limit. Linux
/// counts that since 4.13.
fn oom_kills() -> u64 {
    let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    let count = counters.lines().find_map(|line| line.strip_prefix("oom_kill "));
    count.and_then(|count| count.parse().ok()).unwrap_or_default()
}
