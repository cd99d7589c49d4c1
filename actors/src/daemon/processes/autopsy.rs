//! What this host shows of why a rank has failed.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rlaunch_wire::inspection::Autopsy;
use rlaunch_wire::job::{ExitStatus, Signal};
use rlaunch_wire::{Rank, exit};
use serde_json::Value;

const MAX_ERROR_FILE_BYTES: u64 = 1 << 20;
const MAX_EXCEPTION_CHARS: usize = 300;

pub(super) struct Coroner {
    /// Where PyTorch's ranks are to write their exceptions.
    error_directory: Option<PathBuf>,
    oom_kills_at_start: u64,
}

impl Coroner {
    pub fn new(error_directory: Option<PathBuf>) -> Self {
        Self { error_directory, oom_kills_at_start: oom_kills() }
    }

    /// The value of `TORCHELASTIC_ERROR_FILE`.
    pub fn error_file(&self, rank: Rank) -> Option<PathBuf> {
        Some(self.error_directory.as_ref()?.join(format!("error-{rank}.json")))
    }

    pub fn examine(&self, rank: Rank, status: &ExitStatus) -> Autopsy {
        // A shell gives its child's signal as an exit code.
        let kills =
            [ExitStatus::Signal(Signal::KILL), ExitStatus::Code(exit::by_signal(Signal::KILL))];
        Autopsy {
            exception: self.error_file(rank).and_then(|path| read_exception(&path)),
            is_out_of_memory: kills.contains(status) && oom_kills() > self.oom_kills_at_start,
            ..Autopsy::default()
        }
    }
}

/// Its first line, and its age. The file is the rank's, and may be anything.
fn read_exception(path: &Path) -> Option<(String, Duration)> {
    let (file, mut json) =
        (File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?, Vec::new());
    let age = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    file.take(MAX_ERROR_FILE_BYTES).read_to_end(&mut json).ok()?;
    let message = &serde_json::from_slice::<Value>(&json).ok()?["message"];
    let line = message.as_str().or(message["message"].as_str())?.lines().next()?;
    Some((line.chars().filter(|c| !c.is_control()).take(MAX_EXCEPTION_CHARS).collect(), age))
}

/// On the whole host, those for a cgroup's limit included. Linux counts them since 4.13.
fn oom_kills() -> u64 {
    let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counters
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
        .unwrap_or_default()
}
