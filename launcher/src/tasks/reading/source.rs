//! Opens a list. A file is checked and copied at once, so that nothing done to it later matters.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rlaunch_os::describe;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use crate::failure::Failure;
use crate::transcript::files::naming;

/// The copy of a longer list goes to a temporary file.
const MEMORY_BYTES: usize = 4 << 20;

/// Whoever reads them stops at the first failure.
pub type Items<T> = Box<dyn Iterator<Item = Result<T, Failure>> + Send>;

pub enum Source<T> {
    /// It is read as it comes, and only once.
    Piped(Items<T>),
    Known(Known<T>),
}

impl<T> Source<T> {
    pub fn into_items(self) -> Items<T> {
        match self {
            Self::Piped(items) => items,
            Self::Known(known) => known.items(),
        }
    }
}

/// Items that can be read any number of times, without all being in memory.
pub struct Known<T> {
    pub count: u64,
    start: Box<dyn Fn() -> Items<T> + Send + Sync>,
}

impl<T> Known<T> {
    pub fn new(count: u64, start: impl Fn() -> Items<T> + Send + Sync + 'static) -> Self {
        Self { count, start: Box::new(start) }
    }

    /// From the first.
    pub fn items(&self) -> Items<T> {
        (self.start)()
    }
}

impl<T: Serialize + DeserializeOwned> Known<T> {
    pub fn copy_of(items: impl Iterator<Item = Result<T, Failure>>) -> Result<Self, Failure> {
        let mut writer = BufWriter::new(SpooledTempFile::new(MEMORY_BYTES));
        let mut count = 0;
        for item in items {
            ciborium::into_writer(&item?, &mut writer).map_err(|error| match error {
                ciborium::ser::Error::Io(error) => cannot_copy(error),
                other => cannot_copy(io::Error::other(other)),
            })?;
            count += 1;
        }
        let copy = writer.into_inner().map_err(|error| cannot_copy(error.into_error()))?;
        let copy = Arc::new(Mutex::new(copy));

        Ok(Self::new(count, move || {
            let mut reader = BufReader::new(CopyReader { copy: copy.clone(), offset: 0 });
            Box::new((0..count).map(move |_| {
                ciborium::from_reader(&mut reader)
                    .map_err(|error| cannot_copy(io::Error::other(error)))
            }))
        }))
    }
}

/// One of the readers of a copy, each of which has its own place in it.
struct CopyReader {
    copy: Arc<Mutex<SpooledTempFile>>,
    offset: u64,
}

impl Read for CopyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut copy = self.copy.lock().expect("no reader panics");
        copy.seek(SeekFrom::Start(self.offset))?;
        let length = copy.read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// The file or pipe that a list comes from.
pub(super) struct Origin {
    /// What messages call it.
    pub name: String,
    file: File,
    at_opening: Metadata,
}

impl Origin {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let name = path.display().to_string();
        let cannot_read = |error| unreadable(&name, &error);
        let file = open(path).map_err(cannot_read)?;
        let at_opening = file.metadata().map_err(cannot_read)?;
        Ok(Self { name, file, at_opening })
    }

    pub fn reader(&self) -> Result<BufReader<File>, Failure> {
        let file = self.file.try_clone().map_err(|error| unreadable(&self.name, &error))?;
        Ok(BufReader::new(file))
    }

    pub fn is_pipe(&self) -> bool {
        // Reading a directory fails, and had better do so before any host is started.
        !self.at_opening.is_file() && !self.at_opening.is_dir()
    }

    /// `items` are those that are read from this origin.
    pub fn copy<T: Serialize + DeserializeOwned>(
        &self,
        items: impl Iterator<Item = Result<T, Failure>>,
    ) -> Result<Known<T>, Failure> {
        let copy = Known::copy_of(items);
        let now = self.file.metadata().map_err(|error| unreadable(&self.name, &error))?;
        if !self.is_pipe() && has_changed(&self.at_opening, &now) {
            return Err(Failure::usage(format!(
                "{} changed while it was read; start the list once it has been written",
                self.name
            )));
        }
        copy
    }
}

fn open(path: &Path) -> io::Result<File> {
    if path == "-" {
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    File::open(path)
}

fn has_changed(before: &Metadata, after: &Metadata) -> bool {
    before.len() != after.len() || before.modified().ok() != after.modified().ok()
}

pub(super) fn unreadable(name: &str, error: &io::Error) -> Failure {
    Failure::usage(format!("cannot read {name}: {}", describe(error)))
}

fn cannot_copy(error: io::Error) -> Failure {
    Failure::internal(format!(
        "cannot keep a copy of the list in {}; set TMPDIR to a folder with room",
        naming(&std::env::temp_dir(), &error)
    ))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn a_file_that_changes_while_it_is_read_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a\nb\n").unwrap();
        let origin = Origin::open(file.path()).unwrap();
        let copy = origin.copy(std::iter::once_with(|| {
            std::fs::write(&file, "c\n").unwrap();
            Ok(1)
        }));
        assert!(copy.err().unwrap().into_message().contains("changed while it was read"));
    }

    #[test]
    fn readers_of_a_copy_that_is_too_long_for_memory_do_not_disturb_each_other() {
        let items = Vec::from_iter((0..50).map(|byte| Bytes::from(vec![byte; 100_000])));
        let copy = Known::copy_of(items.iter().cloned().map(Ok)).unwrap();
        let (one, other): (Vec<_>, Vec<_>) =
            copy.items().flatten().zip(copy.items().flatten()).unzip();
        assert!(one == items && other == items);
    }
}
