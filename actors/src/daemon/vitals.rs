//! A rank's signs of life under `--hang-timeout`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use nix::sys::memfd::{MFdFlags, memfd_create};

#[derive(Debug)]
pub(super) struct Vitals {
    /// A file with no name: it needs no disk and no cleaning up, and looking at it cannot block.
    heartbeat: File,
    printed: AtomicBool,
}

impl Vitals {
    pub fn new() -> io::Result<Self> {
        let heartbeat = memfd_create("heartbeat", MFdFlags::MFD_CLOEXEC)?.into();
        Ok(Self { heartbeat, printed: AtomicBool::new(false) })
    }

    pub fn heartbeat_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.heartbeat.as_raw_fd())
    }

    pub fn note_output(&self) {
        self.printed.store(true, Relaxed);
    }

    /// Whether there has been any since the last call.
    pub fn take_pulse(&self) -> bool {
        let modified = self.heartbeat.metadata().and_then(|file| file.modified());
        let touched = modified.is_ok_and(|modified| modified != UNIX_EPOCH);
        if touched {
            // A rank that appends to it would otherwise fill the memory.
            let _ =
                self.heartbeat.set_len(0).and_then(|()| self.heartbeat.set_modified(UNIX_EPOCH));
        }
        self.printed.swap(false, Relaxed) || touched
    }
}
