//! Asks `/proc` which files this user's processes have open for writing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::fcntl::OFlag;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Writing {
    Anywhere,
    /// As several tasks may write to one file.
    Appending,
}

/// By device and inode.
#[derive(Default)]
pub(super) struct OpenFiles(HashMap<(u64, u64), Writing>);

impl OpenFiles {
    /// It looks only at the paths that are `wanted`, since any other may be on a disk that hangs.
    pub fn find(wanted: &dyn Fn(&Path) -> bool) -> Self {
        let mut open = Self::default();
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
                let process = process.path();
                for descriptor in fs::read_dir(process.join("fd")).into_iter().flatten().flatten() {
                    open.add(&process, &descriptor.file_name(), wanted);
                }
            }
        }
        open
    }

    pub fn writing(&self, file: &Metadata) -> Option<Writing> {
        self.0.get(&(file.dev(), file.ino())).copied()
    }

    /// The descriptor may be closed at any moment.
    fn add(
        &mut self,
        process: &Path,
        descriptor: &OsStr,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> Option<()> {
        let link = process.join("fd").join(descriptor);
        if !wanted(&fs::read_link(&link).ok()?) {
            return None;
        }
        let details = fs::read_to_string(process.join("fdinfo").join(descriptor)).ok()?;
        let flags = details.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = OFlag::from_bits_retain(i32::from_str_radix(flags.trim(), 8).ok()?);
        if !flags.intersects(OFlag::O_WRONLY | OFlag::O_RDWR) {
            return None;
        }
        let writing =
            if flags.contains(OFlag::O_APPEND) { Writing::Appending } else { Writing::Anywhere };
        let file = link.metadata().ok()?;
        let known = self.0.entry((file.dev(), file.ino())).or_insert(writing);
        *known = writing.max(*known);
        Some(())
    }
}
