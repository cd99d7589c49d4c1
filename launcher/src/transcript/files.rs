//! Appends to any number of files, of which only a few are open at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rlaunch_os::describe;

/// Fits under any limit on open files that a job could run with.
const MAX_OPEN_FILES: usize = 32;

#[derive(Default)]
pub struct OpenFiles {
    by_path: BTreeMap<PathBuf, OpenFile>,
}

struct OpenFile {
    file: File,
    /// How long it was when it was opened. `None` for a pipe or a device.
    first_length: Option<u64>,
    /// How much has been appended since, counting a write that has failed.
    appended_bytes: u64,
}

impl OpenFiles {
    pub fn append(&mut self, path: PathBuf, bytes: &[u8]) -> io::Result<()> {
        if self.by_path.len() == MAX_OPEN_FILES
            && !self.by_path.contains_key(&path)
            && let Some((path, open)) = self.by_path.pop_first()
        {
            open.close(&path)?;
        }

        let mut open = match self.by_path.remove(&path) {
            Some(open) => open,
            None => OpenFile::new(&path)?,
        };
        open.appended_bytes += bytes.len() as u64;
        let written = open.file.write_all(bytes).map_err(|error| naming(&path, &error));
        self.by_path.insert(path, open);
        written
    }

    /// Whether a few more files would push out one that has not been synced.
    pub fn are_many(&self) -> bool {
        self.by_path.len() >= MAX_OPEN_FILES * 3 / 4
    }

    /// Puts the open files on the disk, with the names of those that are new.
    pub fn sync(&self) -> io::Result<()> {
        let mut directories = BTreeSet::new();
        for (path, open) in &self.by_path {
            if open.first_length.is_some() {
                open.file.sync_data().map_err(|error| naming(path, &error))?;
            }
            if open.first_length == Some(0) {
                directories.extend(path.ancestors().skip(1));
            }
        }
        for directory in directories {
            sync_directory(directory);
        }
        Ok(())
    }

    pub fn close(&mut self) -> io::Result<()> {
        for (path, open) in std::mem::take(&mut self.by_path) {
            open.close(&path)?;
        }
        Ok(())
    }

    pub(super) fn close_one(&mut self, path: &Path) -> io::Result<()> {
        match self.by_path.remove(path) {
            Some(open) => open.close(path),
            None => Ok(()),
        }
    }

    /// Takes back what has been appended to the open files, unless another program has added more.
    pub fn roll_back(&mut self) {
        for open in std::mem::take(&mut self.by_path).into_values() {
            if let Some(first_length) = open.first_length
                && let Ok(metadata) = open.file.metadata()
                && (first_length..=first_length + open.appended_bytes).contains(&metadata.len())
            {
                // The error that has led here is the one to report.
                let _ = open.file.set_len(first_length);
            }
        }
    }
}

impl OpenFile {
    fn new(path: &Path) -> io::Result<Self> {
        let file = append_to(path)?;
        let metadata = file.metadata().map_err(|error| naming(path, &error))?;
        let first_length = metadata.is_file().then_some(metadata.len());
        Ok(Self { file, first_length, appended_bytes: 0 })
    }

    /// NFS may say only now that there was no room.
    fn close(self, path: &Path) -> io::Result<()> {
        nix::unistd::close(self.file).map_err(|error| naming(path, &error.into()))
    }
}

pub(super) fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path).map_err(|error| naming(path, &error))
}

/// A new file outlives a crash only if its name does. Not every file system can sync a directory.
pub fn sync_directory(path: &Path) {
    if let Ok(directory) = File::open(path) {
        let _ = directory.sync_all();
    }
}

/// Gives what is there the first free name of `PATH.1`, `PATH.2` and so on.
pub(super) fn set_aside(path: &Path) -> io::Result<()> {
    let mut names = (1..).map(|number| path.with_added_extension(number.to_string()));
    let free = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
    fs::rename(path, free).map_err(|error| naming(path, &error))
}

/// The error, with the path that it is about.
pub fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("{}: {}", path.display(), describe(error)))
}
