//! Where a job's output goes, and what is put before its lines.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::SystemTime;

use memchr::memchr_iter;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rlaunch_core::output_client::Written;
use rlaunch_wire::Rank;
use rlaunch_wire::client::{JobControl, JobStatus, Reply};
use rlaunch_wire::job::{Chunk, Stream, Transcript};

use super::directory::OutputDirectory;
use crate::connection::Control;
use crate::failure::format_message;
use crate::front_end::progress::ProgressLine;
use crate::verbosity::Narrator;

pub struct Output {
    label: bool,
    timestamp: bool,
    directory: Option<OutputDirectory>,
    /// For each destination that ends in an unfinished line, whose line that is.
    unfinished: HashMap<Destination, Rank>,
    progress: ProgressLine,
    narrator: Narrator,
    written: Written,
    control: Control,
}

/// A stream of ours, or of one rank's files.
type Destination = (Stream, Option<Rank>);
const OUR_STDERR: Destination = (Stream::Stderr, None);

impl Output {
    pub fn new(
        transcript: &Transcript,
        directory: Option<OutputDirectory>,
        control: Control,
    ) -> Self {
        Self {
            label: transcript.label,
            timestamp: transcript.timestamp,
            directory,
            unfinished: HashMap::new(),
            progress: ProgressLine::new(),
            narrator: control.narrator(),
            written: Written::default(),
            control,
        }
    }

    /// Tells the head how far the writing has come, which gives the hosts room for more.
    pub fn acknowledge(&mut self) {
        if let Some(news) = self.written.news() {
            self.control.say(|_| news);
        }
    }

    pub fn show(&mut self, reply: &Reply) -> io::Result<()> {
        self.progress.show(if let Reply::Progress(text) = reply { text.as_deref() } else { None });
        if let Some(message) = self.narrator.message_for(reply) {
            self.make_way_for_message()?;
            return write_fully(io::stderr().as_fd(), format_message(&message).as_bytes());
        }
        match (reply, &mut self.directory) {
            (&Reply::Output(part, number, ref chunk), _) if self.written.admit(part, number) => {
                self.write(chunk)
            }
            (
                Reply::Job(JobStatus { attempt: Some(_), size, added_ranks, output_dir, .. }),
                Some(directory),
            ) => {
                directory.make_room(size + added_ranks, output_dir.is_none())?;
                if output_dir.is_none() {
                    self.control.say(|_| JobControl::FilesReady(directory.path.clone().into()));
                }
                Ok(())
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
        let (mut start, last) = (0, chunk.bytes.len().saturating_sub(1));
        let ends = memchr_iter(b'\n', &chunk.bytes[..last]).map(|newline| newline + 1);
        for end in ends.chain([chunk.bytes.len()]).filter(|&end| end > 0) {
            if start > 0 || unfinished != Some(chunk.rank) {
                decorated.extend(prefix.as_bytes());
            }
            decorated.extend(&chunk.bytes[start..end]);
            start = end;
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
