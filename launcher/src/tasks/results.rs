//! Writes down finished tasks. The log hears of one only when its output and its files are on the disk.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

use rlaunch_wire::output::Stream;

use super::log::TaskLog;
use crate::transcript::Output;

pub(super) struct Results {
    pub output: Output,
    pub log: Option<TaskLog>,
    /// Those of this process's stdout and stderr that are plain files.
    redirected: Vec<File>,
    /// Since the last commit.
    has_output: bool,
    /// Under `--fetch`, the lines for the log that wait for the files of their tasks.
    awaiting_files: Option<Vec<HeldLine>>,
}

struct HeldLine {
    host: String,
    line: Vec<u8>,
}

impl Results {
    pub fn new(output: Output, log: Option<TaskLog>, fetches: bool) -> io::Result<Self> {
        let mut redirected = Vec::new();
        for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
            let file = File::from(stream.try_clone_to_owned()?);
            if file.metadata()?.is_file() {
                redirected.push(file);
            }
        }
        let awaiting_files = (fetches && log.is_some()).then(Vec::new);
        Ok(Self { output, log, redirected, has_output: false, awaiting_files })
    }

    pub fn begin_task(&mut self, task: u32, host: &str) -> io::Result<()> {
        self.output.begin_task(task, host).inspect_err(|_| self.roll_back())
    }

    pub fn write(&mut self, task: u32, stream: Stream, bytes: impl Read) -> io::Result<()> {
        self.has_output = true;
        self.output.write_task(task, stream, bytes).inspect_err(|_| self.roll_back())
    }

    /// `line` is the task's for the log.
    pub fn end_task(&mut self, host: &str, mut line: impl Read) -> io::Result<()> {
        let mut is_due = self.output.files.are_many();
        if let Some(awaiting_files) = &mut self.awaiting_files {
            let mut held = HeldLine { host: host.to_owned(), line: Vec::new() };
            line.read_to_end(&mut held.line)?;
            awaiting_files.push(held);
        } else if let Some(log) = &mut self.log {
            log.add(line)?;
            is_due |= log.is_flush_due();
        }
        if is_due { self.commit() } else { Ok(()) }
    }

    /// Logs the tasks whose files have come. A resume runs the others again.
    pub fn log_fetched_tasks(&mut self, missing_hosts: &[String]) -> io::Result<()> {
        for HeldLine { host, line } in self.awaiting_files.take().unwrap_or_default() {
            if !missing_hosts.contains(&host) {
                self.end_task(&host, &line[..])?;
            }
        }
        Ok(())
    }

    /// One sync serves all the tasks that have ended since the last, so short tasks stay cheap.
    pub fn commit(&mut self) -> io::Result<()> {
        if self.log.is_some() && std::mem::take(&mut self.has_output) {
            self.sync_output().inspect_err(|_| self.roll_back())?;
        }
        self.output.files.close()?;
        self.log.as_mut().map_or(Ok(()), TaskLog::flush)
    }

    fn sync_output(&self) -> io::Result<()> {
        self.output.files.sync()?;
        self.redirected.iter().try_for_each(File::sync_data)
    }

    /// The tasks that the log lacks run again, and half of their output must not come before the whole.
    fn roll_back(&mut self) {
        if self.log.is_some() {
            self.output.files.roll_back();
        }
    }
}
