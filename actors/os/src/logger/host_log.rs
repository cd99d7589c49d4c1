//! The log file that a host's keeper and daemon share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use rlaunch_wire::bootstrap::Bootstrap;

use crate::state_dir;

/// Past this size the log becomes the older of two files.
const MAX_BYTES: u64 = 1 << 20;
/// Marks the lines for which the log outlives its DVM.
pub(super) const WARNING: &str = "warning: ";

/// One DVM's log on one host. It is opened for each write, so it comes back if it is deleted.
#[derive(Clone)]
pub struct HostLog {
    /// `DVM@HOST.log` in the state directory.
    pub path: PathBuf,
}

impl HostLog {
    /// Touches no file yet.
    pub fn of(bootstrap: &Bootstrap) -> Self {
        let directory = state_dir::path_or_default(bootstrap.state_dir.clone());
        Self { path: directory.join(format!("{}@{}.log", bootstrap.dvm, bootstrap.host)) }
    }

    /// Opens the log for appending, and makes it and its directory if need be.
    pub fn open(&self) -> io::Result<File> {
        if let Some(directory) = self.path.parent() {
            state_dir::open_private(directory)?;
        }
        File::options().append(true).create(true).open(&self.path)
    }

    pub(super) fn append(&self, lines: &str) -> io::Result<()> {
        let mut file = self.open()?;
        if file.metadata()?.len() + lines.len() as u64 > MAX_BYTES {
            fs::rename(&self.path, self.older())?;
            file = self.open()?;
        }
        file.write_all(lines.as_bytes())
    }

    fn older(&self) -> PathBuf {
        self.path.with_added_extension("1")
    }

    /// Removes a log that has no warning, or each job would leave a file on each of its hosts.
    pub fn remove_if_uneventful(&self) {
        let files = [self.path.clone(), self.older()];
        let has_warning = |path| fs::read_to_string(path).is_ok_and(|text| text.contains(WARNING));
        if files.iter().any(has_warning) {
            return;
        }
        for path in files {
            let _ = fs::remove_file(path);
        }
    }
}
