//! Takes the head's replies about a job, and tells the head how much of its output is written.

use std::io::{self, Read};

use rlaunch_core::output_client::Written;
use rlaunch_core::text::format_message;
use rlaunch_wire::client::{Bookmark, JobControl, JobStatus, Outcome, Reply};
use rlaunch_wire::output::{Chunk, OutputItem, Stream};
use rlaunch_wire::results::Fetched;
use rlaunch_wire::tasks::TaskNumber;
use rlaunch_wire::transcript::Transcript;
use rlaunch_wire::{JobId, PartId};

use super::bookmark::BookmarkedFiles;
use super::directory::OutputDirectory;
use super::fetched::FetchDirectory;
use super::printer::Printer;
use crate::connection::Control;
use crate::front_end::progress::ProgressLine;
use crate::front_end::sink::Sink;
use crate::verbosity::Narrator;

/// A task's output is read from its spool in pieces of this size.
const TASK_PIECE_BYTES: u64 = 256 << 10;

pub struct Output {
    pub printer: Printer,
    fetch_dir: Option<FetchDirectory>,
    /// How the stderr of the rank that failed the job ended.
    stderr_tail: Option<String>,
    progress: ProgressLine,
    narrator: Narrator,
    written: Written,
    control: Control,
}

impl Output {
    pub fn new(
        transcript: &Transcript,
        directory: Option<OutputDirectory>,
        control: Control,
    ) -> Self {
        Self {
            printer: Printer::new(transcript, directory),
            fetch_dir: transcript.fetch_dir.as_ref().map(|path| FetchDirectory::new(path.into())),
            stderr_tail: None,
            progress: ProgressLine::new(),
            narrator: control.narrator(),
            written: Written::default(),
            control,
        }
    }

    /// For a writer that another may have to succeed, and that may itself succeed one.
    pub fn go_on_from(&mut self, Bookmark { token, chunks, lengths }: Bookmark) {
        self.written = Written::up_to(chunks);
        self.printer.bookmarked = Some(BookmarkedFiles::new(token, lengths));
    }

    /// As [`Self::acknowledge`], but with a bookmark only what would outlive this machine counts.
    pub fn save(&mut self) -> io::Result<()> {
        let Some(files) = &mut self.printer.bookmarked else {
            self.acknowledge();
            return Ok(());
        };
        if let Some(bookmark) = files.save(self.written.take_untold())? {
            self.control.send(JobControl::OutputSaved(bookmark));
        }
        Ok(())
    }

    /// Returns whether this item of the part's output is new. Either way it counts as written.
    pub fn admit(&mut self, part: PartId, number: u64) -> bool {
        self.written.admit(part, number)
    }

    /// Lets `--verbose` tell of this job's events. A task list needs it, since it shows no status.
    pub fn narrate(&mut self, job: JobId) {
        self.narrator.follow(job);
    }

    /// Writes the whole of one stream of a finished task to the places that tasks share. Returns its length.
    pub fn write_shared(
        &mut self,
        task: TaskNumber,
        stream: Stream,
        mut source: impl Read,
    ) -> io::Result<usize> {
        let mut length = 0;
        loop {
            let mut bytes = Vec::new();
            source.by_ref().take(TASK_PIECE_BYTES).read_to_end(&mut bytes)?;
            if bytes.is_empty() {
                return Ok(length);
            }
            length += bytes.len();
            self.progress.show(None);
            self.printer.write_shared(&Chunk { rank: task, stream, bytes: bytes.into() })?;
        }
    }

    /// Tells the head how far the writing has come, which gives the hosts room for more.
    fn acknowledge(&mut self) {
        if let Some(news) = self.written.news() {
            self.control.send(news);
        }
    }

    /// Any reply but progress takes the line away.
    fn update_progress(&mut self, reply: &Reply) -> io::Result<()> {
        let Reply::Progress(Some(text)) = reply else {
            self.progress.show(None);
            return Ok(());
        };
        // The progress line would wipe out the one that it is drawn on.
        if self.printer.has_screen() && self.progress.is_due() {
            self.printer.make_way_for_message()?;
        }
        self.progress.show(Some(text));
        Ok(())
    }

    fn write(&mut self, item: &OutputItem) -> io::Result<()> {
        match item {
            OutputItem::Printed(chunk) => self.printer.write(chunk),
            OutputItem::Fetched(fetched) => self.store(fetched),
            // A task list gives these to its farm.
            OutputItem::Tasks(_) => Ok(()),
        }
    }

    fn store(&mut self, fetched: &Fetched) -> io::Result<()> {
        if let Some(directory) = &mut self.fetch_dir
            && let Some(note) = directory.store(&self.printer.origin.host, fetched)?
        {
            self.show(&Reply::Note(note))?;
        }
        Ok(())
    }

    fn handle_status(&mut self, status: &JobStatus) -> io::Result<()> {
        let Some(attempt) = status.attempt else { return Ok(()) };
        self.printer.origin.attempt = attempt;
        self.printer.origin.job_size = status.size;
        self.stderr_tail = status.cause.as_ref().and_then(|cause| cause.stderr.clone());

        if let Some(directory) = self.printer.make_directory_files(status)?
            && status.output_dir.as_deref() != Some(directory.as_os_str())
        {
            self.control.send(JobControl::FilesReady(directory.into()));
        }
        self.printer.make_other_files(status)?;
        if self.printer.bookmarked.is_some() {
            self.save()?;
        }
        Ok(())
    }

    fn finish(&mut self, outcome: &Outcome) -> io::Result<()> {
        if let Some(files) = &self.printer.bookmarked {
            files.finish();
        }
        if outcome.message.is_some() {
            self.printer.make_way_for_message()?;
        }
        Ok(())
    }
}

impl Sink for Output {
    fn show(&mut self, reply: &Reply) -> io::Result<()> {
        self.update_progress(reply)?;
        if let Some(message) = self.narrator.message_for(reply) {
            return self.printer.write_message(&format_message(&message));
        }
        match reply {
            Reply::Host(host) => self.printer.origin.host.clone_from(host),
            Reply::LocalRank(local_rank) => self.printer.origin.local_rank = *local_rank,
            Reply::Output { part, number, item } => {
                let is_new = self.admit(*part, *number);
                if is_new {
                    self.write(item)?;
                }
            }
            Reply::Job(status) => self.handle_status(status)?,
            Reply::Done(outcome) => self.finish(outcome)?,
            _ => {}
        }
        Ok(())
    }

    fn catch_up(&mut self) -> io::Result<()> {
        self.acknowledge();
        Ok(())
    }

    fn is_stderr_tail_in_view(&mut self) -> bool {
        self.stderr_tail.as_ref().is_some_and(|tail| self.printer.is_on_screen(tail))
    }
}
