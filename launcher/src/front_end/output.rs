//! Where a job's output goes, and what is put before its lines.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rlaunch_actors::os::describe;
use rlaunch_wire::Rank;
use rlaunch_wire::client::Reply;
use rlaunch_wire::job::{Chunk, Stream};

use super::progress::ProgressLine;
use crate::cli::options::StreamOptions;
use crate::failure::{Failure, format_message};

/// Fits under any limit on open files that a job could run with.
const MAX_OPEN_FILES: usize = 32;

pub struct Output {
    label: bool,
    timestamp: bool,
    directory: Option<Directory>,
    /// For each destination that ends in an unfinished line, whose line that is.
    unfinished: HashMap<Destination, Rank>,
    progress: ProgressLine,
}

/// A stream of ours, or of one rank's files.
type Destination = (Stream, Option<Rank>);
const OUR_STDERR: Destination = (Stream::Stderr, None);

impl Output {
    pub fn open(options: &StreamOptions) -> Result<Self, Failure> {
        Ok(Self {
            label: options.label,
            timestamp: options.timestamp_output,
            directory: options.output_dir.clone().map(Directory::create).transpose()?,
            unfinished: HashMap::new(),
            progress: ProgressLine::new(),
        })
    }

    pub(super) fn show(&mut self, reply: &Reply) -> io::Result<()> {
        self.progress.show(if let Reply::Progress(text) = reply { text.as_deref() } else { None });
        match (reply, &self.directory) {
            (Reply::Output(chunk), _) => self.write(chunk),
            (Reply::Placed(size), Some(directory)) => directory.begin(*size),
            (Reply::Note(note), _) => {
                self.make_way_for_message()?;
                write_fully(io::stderr().as_fd(), format_message(note).as_bytes())
            }
            (Reply::Done(outcome), _) if outcome.message.is_some() => self.make_way_for_message(),
            _ => Ok(()),
        }
    }

    fn make_way_for_message(&mut self) -> io::Result<()> {
        match self.unfinished.remove(&OUR_STDERR) {
            Some(_) => write_fully(io::stderr().as_fd(), b"\n"),
            None => Ok(()),
        }
    }

    fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let destination = (chunk.stream, self.directory.as_ref().map(|_| chunk.rank));
        let interrupted = match chunk.bytes.ends_with(b"\n") {
            true => self.unfinished.remove(&destination),
            false => self.unfinished.insert(destination, chunk.rank),
        };
        let decorated = (self.label || self.timestamp).then(|| self.decorate(chunk, interrupted));
        let bytes = decorated.as_deref().unwrap_or(&chunk.bytes);
        match (&mut self.directory, chunk.stream) {
            (Some(directory), _) => directory.append(chunk.rank, chunk.stream, bytes),
            (None, Stream::Stdout) => write_fully(io::stdout().as_fd(), bytes),
            (None, Stream::Stderr) => write_fully(io::stderr().as_fd(), bytes),
        }
    }

    /// `unfinished` is the rank in whose line the destination stands.
    fn decorate(&self, chunk: &Chunk, unfinished: Option<Rank>) -> Vec<u8> {
        let mut prefix = String::new();
        if self.timestamp {
            prefix += &format!("{} ", humantime::format_rfc3339_millis(SystemTime::now()));
        }
        if self.label {
            prefix += &format!("[{}] ", chunk.rank);
        }
        let mut decorated = Vec::with_capacity(chunk.bytes.len() * 2);
        if unfinished.is_some_and(|rank| rank != chunk.rank) {
            decorated.push(b'\n');
        }
        for (index, line) in chunk.bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || unfinished != Some(chunk.rank) {
                decorated.extend(prefix.as_bytes());
            }
            decorated.extend(line);
        }
        decorated
    }
}

/// Another program may have made a shared terminal or pipe non-blocking.
fn write_fully(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(fd, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let _ = poll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// `--output-dir`.
struct Directory {
    path: PathBuf,
    open: BTreeMap<(Rank, Stream), File>,
}

impl Directory {
    fn create(path: PathBuf) -> Result<Self, Failure> {
        fs::create_dir_all(&path).map_err(|error| {
            Failure::usage(format!(
                "--output-dir: cannot create {}: {}",
                path.display(),
                describe(&error)
            ))
        })?;
        Ok(Self { path, open: BTreeMap::new() })
    }

    fn file(&self, rank: Rank, stream: Stream) -> PathBuf {
        self.path.join(format!("{rank}.{}", if stream == Stream::Stdout { "out" } else { "err" }))
    }

    /// Every rank gets both files, so that none is left over from an earlier job.
    fn begin(&self, size: u32) -> io::Result<()> {
        let files =
            (0..size).flat_map(|rank| [Stream::Stdout, Stream::Stderr].map(|s| self.file(rank, s)));
        files
            .into_iter()
            .try_for_each(|path| fs::write(&path, "").map_err(|error| naming(&path, &error)))
    }

    fn append(&mut self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let path = self.file(rank, stream);
        let file = self.open.remove(&(rank, stream));
        let file = file.map_or_else(|| File::options().append(true).create(true).open(&path), Ok);
        let file = file.and_then(|mut file| file.write_all(bytes).map(|()| file));
        if self.open.len() == MAX_OPEN_FILES {
            self.open.pop_first();
        }
        self.open.insert((rank, stream), file.map_err(|error| naming(&path, &error))?);
        Ok(())
    }
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("{}: {}", path.display(), describe(error)))
}
