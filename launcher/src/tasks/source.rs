//! Opens a list. A file is checked and copied at once, so that nothing done to it later matters.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;

use tempfile::SpooledTempFile;

use super::lines::{Lines, unreadable};
use crate::failure::Failure;
use crate::transcript::files::naming;

/// The copy of a longer list goes to a temporary file.
const MEMORY_BYTES: usize = 4 << 20;

/// The commands, values or numbers of a list, one for each task. None has a NUL.
pub(super) type Items = Box<dyn Iterator<Item = Result<Vec<u8>, Failure>> + Send>;

pub(super) struct Source {
    pub items: Items,
    /// `None` for a pipe, which is read as it comes.
    pub total: Option<u64>,
}

impl Source {
    /// `-` is standard input.
    pub fn open(path: &Path, parse: impl FnOnce(Lines) -> Items) -> Result<Self, Failure> {
        let name = path.display().to_string();
        let cannot_read = |error| unreadable(&name, &error);
        let file = open(path).map_err(cannot_read)?;
        let before = file.metadata().map_err(cannot_read)?;
        let reader = BufReader::new(file.try_clone().map_err(cannot_read)?);
        let items = parse(Lines::new(reader, name.clone()));

        // Reading a directory fails, and had better do so before any host is started.
        let is_pipe = !before.is_file() && !before.is_dir();
        if is_pipe {
            return Ok(Self { items, total: None });
        }
        let copy = Self::copy_of(items);
        let after = file.metadata().map_err(cannot_read)?;
        if has_changed(&before, &after) {
            return Err(Failure::usage(format!(
                "{name} changed while it was read; start the list once it has been written"
            )));
        }
        copy
    }

    fn copy_of(items: Items) -> Result<Self, Failure> {
        let mut writer = BufWriter::new(SpooledTempFile::new(MEMORY_BYTES));
        let mut total = 0;
        for item in items {
            let mut item = item?;
            item.push(0);
            writer.write_all(&item).map_err(cannot_copy)?;
            total += 1;
        }
        let mut copy = writer.into_inner().map_err(|error| cannot_copy(error.into_error()))?;
        copy.rewind().map_err(cannot_copy)?;
        let items = BufReader::new(copy).split(0).map(|item| item.map_err(cannot_copy));
        Ok(Self { items: Box::new(items), total: Some(total) })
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

fn cannot_copy(error: io::Error) -> Failure {
    Failure::internal(format!(
        "cannot keep a copy of the list in {}; set TMPDIR to a folder with room",
        naming(&std::env::temp_dir(), &error)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changes_while_it_is_read_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a\nb\n").unwrap();
        let opened = Source::open(file.path(), |mut lines| {
            let first = lines.read().transpose();
            std::fs::write(&file, "c\n").unwrap();
            Box::new(first.into_iter())
        });
        assert!(opened.err().unwrap().into_message().contains("changed while it was read"));
    }
}
