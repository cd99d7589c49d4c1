//! Sends what ranks have printed to where the user wants it: our own streams, or files.

mod tasks;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rlaunch_wire::Rank;
use rlaunch_wire::client::JobStatus;
use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::transcript::{OutputRule, Transcript, names_place};

use super::bookmark::BookmarkedFiles;
use super::directory::{self, OutputDirectory, STREAMS};
use super::files::{OpenFiles, naming};
use super::label;
use super::pattern::Origin;
use super::screen::Screen;
use crate::front_end::terminal::fit_newlines;

pub struct Printer {
    /// The pattern that is put before each line. It may be empty.
    label: String,
    rules: Vec<OutputRule>,
    directory: Option<OutputDirectory>,
    /// Where the next output comes from.
    pub(super) origin: Origin,
    /// Under `--pty`, the rank whose output has come through a terminal already.
    pub terminal_rank: Option<Rank>,
    /// An earlier run of the task list has written output, all of which must stay.
    is_resumed: bool,
    pub files: OpenFiles,
    /// Takes the place of `files`, for a writer that another may have to succeed.
    pub(super) bookmarked: Option<BookmarkedFiles>,
    /// The rules' files that have been made, but for those that are a task's own.
    made: HashSet<PathBuf>,
    /// For each destination that ends in an unfinished line, whose line that is.
    unfinished: HashMap<Destination, Rank>,
    /// `None` unless stderr is a terminal.
    screen: Option<Screen>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Destination {
    /// This process's stdout or stderr.
    Ours(Stream),
    File(PathBuf),
}

impl Printer {
    pub(super) fn new(transcript: &Transcript, directory: Option<OutputDirectory>) -> Self {
        Self {
            label: label::pattern(transcript),
            rules: transcript.rules.clone(),
            directory,
            origin: Origin { node_rank: transcript.node_rank, ..Origin::default() },
            terminal_rank: None,
            is_resumed: false,
            files: OpenFiles::default(),
            bookmarked: None,
            made: HashSet::new(),
            unfinished: HashMap::new(),
            screen: io::stderr().is_terminal().then(Screen::default),
        }
    }

    /// Makes each rank's files in the output directory, and returns that directory if there is one.
    pub(super) fn make_directory_files(&mut self, status: &JobStatus) -> io::Result<Option<&Path>> {
        let Some(directory) = &mut self.directory else { return Ok(None) };
        directory.make_room(status)?;
        Ok(Some(&directory.path))
    }

    /// Makes the files that rules name, unless their names wait for the ranks' places.
    pub(super) fn make_other_files(&mut self, status: &JobStatus) -> io::Result<()> {
        if let Some(directory) = &self.directory
            && let Some(bookmarked) = &mut self.bookmarked
        {
            bookmarked.enter_directory(&directory.path)?;
            for (_, path) in directory::files(&directory.path, 0..status.size + status.added_ranks)
            {
                bookmarked.note(path)?;
            }
        }
        if self.rules.is_empty() {
            return Ok(());
        }
        for rank in 0..status.size {
            for stream in STREAMS {
                if let Some(pattern) = self.file_pattern(rank, stream)
                    && !names_place(pattern.as_bytes())
                {
                    self.make_file(&pattern, rank, stream)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let mut own_label = None;
        if let Some(rule) = self.rule_for(chunk.rank, chunk.stream).cloned() {
            if let Some(pattern) = &rule.file {
                let path = self.make_file(pattern, chunk.rank, chunk.stream)?;
                self.write_to(Destination::File(path), chunk, None)?;
            }
            if !rule.is_shown {
                return Ok(());
            }
            own_label = rule.label;
        }

        let Some(directory) = &self.directory else {
            return self.show(chunk, own_label.as_deref());
        };
        let path = directory::file(&directory.path, chunk.rank, chunk.stream);
        self.write_to(Destination::File(path), chunk, own_label.as_deref())
    }

    fn show(&mut self, chunk: &Chunk, own_label: Option<&str>) -> io::Result<()> {
        if let Some(screen) = &mut self.screen {
            screen.add(&chunk.bytes);
        }
        self.write_to(Destination::Ours(chunk.stream), chunk, own_label)
    }

    /// Writes one of rlaunch's own messages to stderr, on a line of its own.
    pub(super) fn write_message(&mut self, message: &str) -> io::Result<()> {
        self.make_way_for_message()?;
        write_fully(io::stderr().as_fd(), &fit_newlines(message.as_bytes()))
    }

    /// Ends a line that a rank has left unfinished where a message would appear.
    pub(super) fn make_way_for_message(&mut self) -> io::Result<()> {
        let mut is_in_line = self.unfinished.remove(&Destination::Ours(Stream::Stderr)).is_some();
        if self.has_screen() && io::stdout().is_terminal() {
            is_in_line |= self.unfinished.remove(&Destination::Ours(Stream::Stdout)).is_some();
        }
        if is_in_line {
            write_fully(io::stderr().as_fd(), &fit_newlines(b"\n"))?;
        }
        Ok(())
    }

    pub(super) fn has_screen(&self) -> bool {
        self.screen.is_some()
    }

    /// Whether the user can still see all these lines on their terminal.
    pub(super) fn is_on_screen(&mut self, lines: &str) -> bool {
        self.screen.as_mut().is_some_and(|screen| screen.has_all(lines))
    }

    fn rule_for(&self, rank: Rank, stream: Stream) -> Option<&OutputRule> {
        self.rules.iter().find(|rule| rule.fits(rank, stream))
    }

    fn file_pattern(&self, rank: Rank, stream: Stream) -> Option<OsString> {
        self.rule_for(rank, stream)?.file.clone()
    }

    /// Returns the file that a rule's pattern names. The first time, the file is made anew.
    fn make_file(&mut self, pattern: &OsStr, rank: Rank, stream: Stream) -> io::Result<PathBuf> {
        let path = self.origin.path(pattern, rank, stream);
        if !self.made.insert(path.clone()) {
            return Ok(path);
        }

        // An earlier writer of a detached job may have begun the file.
        let is_detached = self.directory.as_ref().is_some_and(|directory| directory.is_detached);
        let truncates = !is_detached && !self.is_resumed;
        let create = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            File::options().write(true).create(true).truncate(truncates).open(&path)
        };
        create().map_err(|error| naming(&path, &error))?;
        if let Some(bookmarked) = &mut self.bookmarked {
            bookmarked.note(path.clone())?;
        }
        Ok(path)
    }

    /// `own_label` takes the place of the job's.
    fn write_to(
        &mut self,
        destination: Destination,
        chunk: &Chunk,
        own_label: Option<&str>,
    ) -> io::Result<()> {
        let in_line_of = if chunk.bytes.ends_with(b"\n") {
            self.unfinished.remove(&destination)
        } else {
            self.unfinished.insert(destination.clone(), chunk.rank)
        };
        let pattern = own_label.unwrap_or(&self.label);
        let label = self.origin.fill(pattern.as_bytes(), chunk.rank, chunk.stream);
        let bytes = label::put(&label, chunk, in_line_of);

        match destination {
            Destination::Ours(stream) => self.write_to_own(stream, chunk.rank, &bytes),
            Destination::File(path) => match &mut self.bookmarked {
                Some(bookmarked) => bookmarked.append(path, &bytes),
                None => self.files.append(path, &bytes),
            },
        }
    }

    fn write_to_own(&self, stream: Stream, rank: Rank, bytes: &[u8]) -> io::Result<()> {
        let needs_returns = self.terminal_rank.is_some_and(|owner| owner != rank);
        let bytes = if needs_returns { fit_newlines(bytes) } else { Cow::Borrowed(bytes) };
        match stream {
            Stream::Stdout => write_fully(io::stdout().as_fd(), &bytes),
            Stream::Stderr => write_fully(io::stderr().as_fd(), &bytes),
        }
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
