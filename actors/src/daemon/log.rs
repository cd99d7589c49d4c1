//! A host's log, which its keeper and its daemon both write. A log is never worth failing for.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use rlaunch_wire::bootstrap::Bootstrap;

use crate::state_dir;

/// Past this it becomes the older of two files.
const MAX_BYTES: u64 = 1 << 20;
const WARNING: &str = "warning: ";

#[derive(Clone)]
pub struct HostLog {
    pub path: PathBuf,
}

impl HostLog {
    pub fn of(Bootstrap { state_dir, dvm, host, .. }: &Bootstrap) -> Self {
        Self {
            path: state_dir::path_or_default(state_dir.clone()).join(format!("{dvm}@{host}.log")),
        }
    }

    pub fn entry(is_warning: bool, message: &str) -> String {
        let (time, pid) = (humantime::format_rfc3339_millis(SystemTime::now()), std::process::id());
        let mark = if is_warning { WARNING } else { "" };
        format!("{time} [{pid}] {mark}{}\n", message.replace('\n', "; "))
    }

    pub fn warn(&self, message: &str) {
        self.write(&Self::entry(true, message));
    }

    pub fn write(&self, entries: &str) {
        let _ = self.append(entries);
    }

    pub fn open(&self) -> io::Result<File> {
        self.path.parent().map(state_dir::open_private).transpose()?;
        File::options().append(true).create(true).open(&self.path)
    }

    fn append(&self, entries: &str) -> io::Result<()> {
        let mut file = self.open()?;
        if file.metadata()?.len() + entries.len() as u64 > MAX_BYTES {
            fs::rename(&self.path, self.older())?;
            file = self.open()?;
        }
        file.write_all(entries.as_bytes())
    }

    fn older(&self) -> PathBuf {
        self.path.with_added_extension("1")
    }

    /// Otherwise each job would leave a file on each of its hosts.
    pub fn remove_if_uneventful(&self) {
        let files = [self.path.clone(), self.older()];
        if !files.iter().flat_map(fs::read_to_string).any(|text| text.contains(WARNING)) {
            files.iter().for_each(|path| drop(fs::remove_file(path)));
        }
    }
}
