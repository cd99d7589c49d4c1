//! Appends to any number of files, of which only a few are open at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rlaunch_actors::os::describe;

/// Fits under any limit on open files that a job could run with.
const MAX_OPEN_FILES: usize = 32;

#[derive(Default)]
pub(super) struct OpenFiles(BTreeMap<PathBuf, File>);

impl OpenFiles {
    pub fn append(&mut self, path: PathBuf, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.0.remove(&path).map_or_else(|| append_to(&path), Ok)?;
        file.write_all(bytes).map_err(|error| naming(&path, &error))?;
        if self.0.len() == MAX_OPEN_FILES {
            self.0.pop_first();
        }
        self.0.insert(path, file);
        Ok(())
    }
}

pub(super) fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path).map_err(|error| naming(path, &error))
}

pub fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("{}: {}", path.display(), describe(error)))
}
