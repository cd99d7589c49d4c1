//! A rank's signs of life under `--hang-timeout` or `--silence-timeout`.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use rlaunch_os as os;

#[derive(Debug)]
pub struct Heartbeat {
    /// For the rank to touch. It has no name, so it needs no disk or cleanup, and cannot block.
    file: File,
    /// The rank has printed since the last look.
    printed: AtomicBool,
}

impl Heartbeat {
    pub fn new() -> io::Result<Self> {
        let file = os::memory_file(c"heartbeat")?;
        Ok(Self { file, printed: AtomicBool::new(false) })
    }

    /// The value of `RLAUNCH_HEARTBEAT`.
    pub fn path(&self) -> String {
        os::path_to_descriptor(&self.file)
    }

    pub fn note_output(&self) {
        self.printed.store(true, Relaxed);
    }

    /// Whether the rank has printed or touched the file since the last call.
    pub fn take_activity(&self) -> bool {
        // Each look sets the file's time back to the epoch, so any other time shows a touch.
        let modified = self.file.metadata().and_then(|file| file.modified());
        let touched = modified.is_ok_and(|modified| modified != UNIX_EPOCH);
        if touched {
            // A rank that appends to it would otherwise fill the memory.
            let _ = self.file.set_len(0);
            let _ = self.file.set_modified(UNIX_EPOCH);
        }
        let printed = self.printed.swap(false, Relaxed);
        printed || touched
    }
}
