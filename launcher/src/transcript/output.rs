//! Where a job's output goes, and what is put before its lines.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use memchr::memchr_iter;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rlaunch_core::output_client::Written;
use rlaunch_wire::client::{Bookmark, JobControl, JobStatus, Outcome, Reply};
use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::transcript::{OutputRule, Transcript, names_place};
use rlaunch_wire::{JobId, PartId, Rank};

use super::bookmark::BookmarkedFiles;
use super::directory::{self, OutputDirectory};
use super::fetched::FetchDirectory;
use super::files::{OpenFiles, keep_earlier, naming};
use super::pattern::{self, Provenance};
use super::screen::Screen;
use crate::connection::Control;
use crate::failure::format_message;
use crate::front_end::progress::ProgressLine;
use crate::front_end::sink::Sink;
use crate::front_end::terminal::fit_newlines;
use crate::verbosity::Narrator;

const TASK_PIECE_BYTES: u64 = 256 << 10;

pub struct Output {
    /// A pattern, which may be empty.
    label: String,
    rules: Vec<OutputRule>,
    directory: Option<OutputDirectory>,
    fetch_dir: Option<FetchDirectory>,
    /// Under `--pty`, the rank whose output has come through a terminal already.
    pub terminal_rank: Option<Rank>,
    /// An earlier run of the task list has written output, all of which must stay.
    pub is_resumed: bool,
    pub files: OpenFiles,
    /// In their place, for a writer that another may have to succeed.
    bookmarked: Option<BookmarkedFiles>,
    /// The rules' files that have been made.
    made: HashSet<PathBuf>,
    /// An earlier writer may have begun them.
    keeps_files: bool,
    /// For each destination that ends in an unfinished line, whose line that is.
    unfinished: HashMap<Destination, Rank>,
    /// Of the next output.
    host: String,
    /// Of the next output, if a pattern asks for it. A task's is its number.
    local_rank: u32,
    node_rank: u32,
    attempt: u32,
    /// How many ranks or tasks there are, or 0 if that is not known.
    pub job_size: u32,
    /// `None` unless stderr is a terminal.
    screen: Option<Screen>,
    /// How the stderr of the rank that failed the job ended.
    last_words: Option<String>,
    progress: ProgressLine,
    narrator: Narrator,
    written: Written,
    control: Control,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Destination {
    Ours(Stream),
    InDirectory(Rank, Stream),
    File(PathBuf),
}

impl Output {
    pub fn new(
        transcript: &Transcript,
        directory: Option<OutputDirectory>,
        control: Control,
    ) -> Self {
        let time = if transcript.timestamp { "%t " } else { "" };
        let rank = if transcript.label { "[%r] " } else { "" };
        Self {
            label: format!("{time}{}", transcript.label_format.as_deref().unwrap_or(rank)),
            rules: transcript.rules.clone(),
            keeps_files: directory.as_ref().is_some_and(|directory| directory.is_detached),
            directory,
            fetch_dir: transcript.fetch_dir.as_ref().map(|path| FetchDirectory::new(path.into())),
            terminal_rank: None,
            is_resumed: false,
            files: OpenFiles::default(),
            bookmarked: None,
            made: HashSet::new(),
            unfinished: HashMap::new(),
            host: String::new(),
            local_rank: 0,
            node_rank: transcript.node_rank,
            attempt: 0,
            job_size: 0,
            screen: io::stderr().is_terminal().then(Screen::default),
            last_words: None,
            progress: ProgressLine::new(),
            narrator: control.narrator(),
            written: Written::default(),
            control,
        }
    }

    /// Tells the head how far the writing has come, which gives the hosts room for more.
    fn acknowledge(&mut self) {
        if let Some(news) = self.written.news() {
            self.control.say(|_| news);
        }
    }

    pub fn go_on_from(&mut self, Bookmark { token, chunks, lengths }: Bookmark) {
        self.written = Written::up_to(chunks);
        self.bookmarked = Some(BookmarkedFiles::new(token, lengths));
    }

    /// As [`Self::acknowledge`], but with a bookmark only what would outlive this machine counts.
    pub fn save(&mut self) -> io::Result<()> {
        match &mut self.bookmarked {
            Some(files) => {
                let news = files.save(self.written.take_untold())?;
                self.control.say(|_| news.map(JobControl::OutputSaved));
            }
            None => self.acknowledge(),
        }
        Ok(())
    }

    /// Returns whether the chunk is new. Either way it counts as written.
    pub fn admit(&mut self, part: PartId, number: u64) -> bool {
        self.written.admit(part, number)
    }

    /// For a task list, whose status it is not shown: `--verbose` tells of this job's events.
    pub fn narrate(&mut self, job: JobId) {
        self.narrator.follow(job);
    }

    /// A task goes by its number wherever a rank would.
    pub fn begin_task(&mut self, task: u32, host: &str) -> io::Result<()> {
        host.clone_into(&mut self.host);
        self.local_rank = task;
        if let Some(directory) = &self.directory {
            directory.begin_task(task, self.is_resumed)?;
        }
        // A task that prints nothing has its files too.
        for stream in [Stream::Stdout, Stream::Stderr] {
            if let Some(pattern) = self.rule_for(task, stream).and_then(|rule| rule.file.clone()) {
                self.file_for(&pattern, task, stream)?;
            }
        }
        Ok(())
    }

    pub fn write_task(
        &mut self,
        task: u32,
        stream: Stream,
        mut source: impl Read,
    ) -> io::Result<()> {
        loop {
            let mut bytes = Vec::new();
            if (&mut source).take(TASK_PIECE_BYTES).read_to_end(&mut bytes)? == 0 {
                // No more of it can come, and a long list must leave nothing behind.
                self.unfinished.remove(&Destination::InDirectory(task, stream));
                return Ok(());
            }
            self.progress.show(None);
            self.write(&Chunk { rank: task, stream, bytes: bytes.into() })?;
        }
    }

    /// A rank that prints nothing has its files too, unless their names wait for its host's.
    fn make_files(&mut self, status: &JobStatus) -> io::Result<()> {
        if let Some(directory) = &mut self.directory {
            let ranks = status.size + status.added_ranks;
            directory.make_room(ranks, status.output_dir.is_none())?;
            if status.output_dir.as_deref() != Some(directory.path.as_os_str()) {
                self.control.say(|_| JobControl::FilesReady(directory.path.clone().into()));
            }
            if let Some(files) = &mut self.bookmarked {
                files.enter_directory(&directory.path)?;
                directory::files(&directory.path, 0..ranks)
                    .try_for_each(|(_, path)| files.note(path))?;
            }
        }
        let ranks = if self.rules.is_empty() { 0 } else { status.size };
        for (rank, stream) in
            (0..ranks).flat_map(|rank| [(rank, Stream::Stdout), (rank, Stream::Stderr)])
        {
            let pattern = self.rule_for(rank, stream).and_then(|rule| rule.file.clone());
            if let Some(pattern) = pattern.filter(|pattern| !names_place(pattern.as_bytes())) {
                self.file_for(&pattern, rank, stream)?;
            }
        }
        if self.bookmarked.is_some() { self.save() } else { Ok(()) }
    }

    fn rule_for(&self, rank: Rank, stream: Stream) -> Option<&OutputRule> {
        self.rules
            .iter()
            .find(|rule| rule.stream == stream && rule.rank.is_none_or(|own| own == rank))
    }

    fn fill(&self, pattern: &[u8], rank: Rank, stream: Stream) -> Vec<u8> {
        let Self { ref host, local_rank, node_rank, attempt, job_size, .. } = *self;
        let from = Provenance { rank, local_rank, node_rank, stream, host, attempt, job_size };
        pattern::fill(pattern, &from)
    }

    /// The first time, it is made anew.
    fn file_for(&mut self, pattern: &OsStr, rank: Rank, stream: Stream) -> io::Result<PathBuf> {
        let path = PathBuf::from(OsString::from_vec(self.fill(pattern.as_bytes(), rank, stream)));
        if self.made.insert(path.clone()) {
            if self.is_resumed && pattern::names_rank(pattern.as_bytes()) {
                keep_earlier(&path)?;
            }
            let truncates = !self.keeps_files && !self.is_resumed;
            let made = fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| {
                File::options().write(true).create(true).truncate(truncates).open(&path)
            });
            made.map_err(|error| naming(&path, &error))?;
            self.bookmarked.iter_mut().try_for_each(|files| files.note(path.clone()))?;
        }
        Ok(path)
    }

    fn make_way_for_message(&mut self) -> io::Result<()> {
        let mut is_in_line = self.unfinished.remove(&Destination::Ours(Stream::Stderr)).is_some();
        if self.screen.is_some() && io::stdout().is_terminal() {
            is_in_line |= self.unfinished.remove(&Destination::Ours(Stream::Stdout)).is_some();
        }
        if is_in_line { write_fully(io::stderr().as_fd(), &fit_newlines(b"\n")) } else { Ok(()) }
    }

    fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let rule = self.rule_for(chunk.rank, chunk.stream).cloned();
        if let Some(pattern) = rule.as_ref().and_then(|rule| rule.file.as_ref()) {
            let path = self.file_for(pattern, chunk.rank, chunk.stream)?;
            self.write_to(Destination::File(path), chunk, None)?;
        }
        let destination = match self.directory {
            _ if rule.as_ref().is_some_and(|rule| !rule.is_shown) => return Ok(()),
            Some(_) => Destination::InDirectory(chunk.rank, chunk.stream),
            None => Destination::Ours(chunk.stream),
        };
        if let (Destination::Ours(_), Some(screen)) = (&destination, &mut self.screen) {
            screen.add(&chunk.bytes);
        }
        self.write_to(destination, chunk, rule.and_then(|rule| rule.label))
    }

    fn write_to(
        &mut self,
        destination: Destination,
        chunk: &Chunk,
        label: Option<String>,
    ) -> io::Result<()> {
        let interrupted = match chunk.bytes.ends_with(b"\n") {
            true => self.unfinished.remove(&destination),
            false => self.unfinished.insert(destination.clone(), chunk.rank),
        };
        let label =
            self.fill(label.as_ref().unwrap_or(&self.label).as_bytes(), chunk.rank, chunk.stream);
        let labelled = (!label.is_empty()).then(|| put_label(&label, chunk, interrupted));
        let bytes = labelled.as_deref().unwrap_or(&chunk.bytes);
        let shown = || match self.terminal_rank {
            Some(rank) if rank != chunk.rank => fit_newlines(bytes),
            _ => bytes.into(),
        };
        let path = match (destination, &self.directory) {
            (Destination::File(path), _) => path,
            (_, Some(directory)) => directory::file(&directory.path, chunk.rank, chunk.stream),
            (Destination::Ours(Stream::Stdout), _) => {
                return write_fully(io::stdout().as_fd(), &shown());
            }
            _ => return write_fully(io::stderr().as_fd(), &shown()),
        };
        match &mut self.bookmarked {
            Some(files) => files.append(path, bytes),
            None => self.files.append(path, bytes),
        }
    }
}

impl Sink for Output {
    fn show(&mut self, reply: &Reply) -> io::Result<()> {
        // The progress line would wipe out the one that it is drawn on.
        if matches!(reply, Reply::Progress(Some(_)))
            && self.screen.is_some()
            && self.progress.is_due()
        {
            self.make_way_for_message()?;
        }
        self.progress.show(if let Reply::Progress(text) = reply { text.as_deref() } else { None });
        if let Some(message) = self.narrator.message_for(reply) {
            self.make_way_for_message()?;
            return write_fully(
                io::stderr().as_fd(),
                &fit_newlines(format_message(&message).as_bytes()),
            );
        }
        match *reply {
            Reply::Host(ref host) => self.host.clone_from(host),
            Reply::LocalRank(local_rank) => self.local_rank = local_rank,
            Reply::Output(part, number, ref chunk) if self.written.admit(part, number) => {
                match self.fetch_dir.as_mut().filter(|_| chunk.stream == Stream::Files) {
                    Some(directory) => {
                        if let Some(note) = directory.store(&self.host, &chunk.bytes)? {
                            self.show(&Reply::Note(note))?;
                        }
                    }
                    None => self.write(chunk)?,
                }
            }
            Reply::Job(ref status) if let Some(attempt) = status.attempt => {
                self.attempt = attempt;
                self.job_size = status.size;
                self.last_words = status.cause.as_ref().and_then(|cause| cause.stderr.clone());
                self.make_files(status)?
            }
            Reply::Done(Outcome { ref message, .. }) => {
                self.bookmarked.iter().for_each(BookmarkedFiles::finish);
                message.as_ref().map_or(Ok(()), |_| self.make_way_for_message())?
            }
            _ => {}
        }
        Ok(())
    }

    fn catch_up(&mut self) -> io::Result<()> {
        self.acknowledge();
        Ok(())
    }

    fn are_last_words_in_view(&mut self) -> bool {
        self.screen
            .as_mut()
            .zip(self.last_words.as_ref())
            .is_some_and(|(screen, words)| screen.has_all(words))
    }
}

/// `unfinished` is the rank in whose line the destination stands.
fn put_label(label: &[u8], chunk: &Chunk, unfinished: Option<Rank>) -> Vec<u8> {
    let mut labelled = Vec::with_capacity(chunk.bytes.len() * 2);
    if unfinished.is_some_and(|rank| rank != chunk.rank) {
        labelled.push(b'\n');
    }
    let (mut start, last) = (0, chunk.bytes.len().saturating_sub(1));
    let ends = memchr_iter(b'\n', &chunk.bytes[..last]).map(|newline| newline + 1);
    for end in ends.chain([chunk.bytes.len()]).filter(|&end| end > 0) {
        if start > 0 || unfinished != Some(chunk.rank) {
            labelled.extend(label);
        }
        labelled.extend(&chunk.bytes[start..end]);
        start = end;
    }
    labelled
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
