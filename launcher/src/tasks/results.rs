//! Writes down finished tasks. The log hears of one only when its output and its files are on the disk.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::TaskNumber;

use super::log::TaskLog;
use crate::transcript::Output;

pub(super) struct Results {
    pub output: Output,
    pub log: Option<TaskLog>,
    /// Those of this process's stdout and stderr that are plain files.
    redirected: Vec<File>,
    /// Some output has been written since the last commit.
    has_output: bool,
}

impl Results {
    pub fn new(output: Output, log: Option<TaskLog>) -> io::Result<Self> {
        let mut redirected = Vec::new();
        for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
            let file = File::from(stream.try_clone_to_owned()?);
            if file.metadata()?.is_file() {
                redirected.push(file);
            }
        }
        Ok(Self { output, log, redirected, has_output: false })
    }

    pub fn begin_task(&mut self, task: TaskNumber, host: &str) -> io::Result<()> {
        self.output.printer.begin_task(task, host).inspect_err(|_| self.roll_back())
    }

    pub fn write(&mut self, task: TaskNumber, stream: Stream, bytes: impl Read) -> io::Result<()> {
        self.has_output = true;
        self.output.write_task(task, stream, bytes).inspect_err(|_| self.roll_back())
    }

    /// `line` is what the log is to have of the task.
    pub fn end_task(&mut self, line: impl Read) -> io::Result<()> {
        let mut is_due = self.output.printer.files.are_many();
        if let Some(log) = &mut self.log {
            log.add(line)?;
            is_due |= log.is_flush_due();
        }
        if is_due { self.commit() } else { Ok(()) }
    }

    /// One sync serves all the tasks that have ended since the last, so short tasks stay cheap.
    pub fn commit(&mut self) -> io::Result<()> {
        if self.log.is_some() && self.has_output {
            self.has_output = false;
            self.sync_output().inspect_err(|_| self.roll_back())?;
        }
        self.output.printer.files.close()?;
        if let Some(log) = &mut self.log {
            log.flush()?;
        }
        Ok(())
    }

    fn sync_output(&self) -> io::Result<()> {
        self.output.printer.files.sync()?;
        for file in &self.redirected {
            file.sync_data()?;
        }
        Ok(())
    }

    /// The tasks that the log lacks run again, and half of their output must not come before the whole.
    fn roll_back(&mut self) {
        if self.log.is_some() {
            self.output.printer.files.roll_back();
        }
    }
}
