//! Shows one file of a detached job's output as it grows.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rlaunch_core::lines::MAX_LINE_BYTES;
use rlaunch_wire::output::Stream;

use super::tail::start_of_tail;
use crate::transcript::files::naming;

pub(super) struct Followed {
    stream: Stream,
    path: PathBuf,
    /// How many of the file's bytes have been shown or skipped.
    shown: u64,
    /// The file's length at the last look.
    seen: u64,
}

impl Followed {
    pub fn open(stream: Stream, path: PathBuf, tail: Option<usize>) -> io::Result<Self> {
        let shown = match tail {
            Some(lines) => tail_of(&path, lines).map_err(|error| naming(&path, &error))?,
            None => 0,
        };
        Ok(Self { stream, path, shown, seen: 0 })
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// An unfinished line is held back until the file has stopped growing.
    pub fn catch_up(&mut self, is_over: bool) -> io::Result<()> {
        let length = match self.path.metadata() {
            // A rank that was just spawned has none yet.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !is_over => 0,
            file => file.map_err(|error| naming(&self.path, &error))?.len(),
        };
        let has_stopped_growing = is_over || self.seen == length;
        self.seen = length;
        while self.shown < length {
            let mut bytes = self.read().map_err(|error| naming(&self.path, &error))?;
            match memchr::memrchr(b'\n', &bytes) {
                Some(newline) => bytes.truncate(newline + 1),
                None if has_stopped_growing || bytes.len() > MAX_LINE_BYTES => {}
                None => break,
            }
            if bytes.is_empty() {
                break;
            }
            self.shown += bytes.len() as u64;
            match self.stream {
                Stream::Stdout => {
                    io::stdout().write_all(&bytes)?;
                    io::stdout().flush()?;
                }
                Stream::Stderr => io::stderr().write_all(&bytes)?,
            }
        }
        Ok(())
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.shown))?;
        file.take(MAX_LINE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn tail_of(path: &Path, lines: usize) -> io::Result<u64> {
    let file = File::open(path)?;
    start_of_tail(file.metadata()?.len(), lines, |offset, length| {
        let mut block = vec![0; length];
        file.read_exact_at(&mut block, offset)?;
        Ok(block)
    })
}
