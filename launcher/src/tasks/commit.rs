//! Writes down finished tasks. The log hears of one only when its output is on the disk.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use super::log::TaskLog;
use super::syncer::Syncer;
use crate::failure::Failure;
use crate::front_end::sink::Waker;
use crate::transcript::Output;
use crate::transcript::directory::STREAMS;
use crate::transcript::task_files::{TaskFiles, TryName};

pub(super) struct Committer {
    /// Without a log, nothing is synced.
    logging: Option<Logging>,
    /// Some output has been written to a shared place since the last commit.
    has_output: bool,
}

struct Logging {
    log: TaskLog,
    syncer: Syncer,
    /// This process's stdout and stderr, where they are plain files.
    stdout: Option<File>,
    stderr: Option<File>,
}

impl Committer {
    pub fn start(log: Option<TaskLog>, waker: Waker) -> Result<Self, Failure> {
        let logging = log.map(|log| Logging::start(log, waker)).transpose()?;
        Ok(Self { logging, has_output: false })
    }

    pub fn log_path(&self) -> Option<&Path> {
        self.logging.as_ref().map(|logging| logging.log.path.as_path())
    }

    pub fn syncs_our_stdout(&self) -> bool {
        self.logging.as_ref().is_some_and(|logging| logging.stdout.is_some())
    }

    pub fn set_log_hold(&mut self, is_on_hold: bool) -> io::Result<()> {
        self.logging.as_mut().map_or(Ok(()), |logging| logging.log.set_hold(is_on_hold))
    }

    /// For a task that has finished. Its line must come after this.
    pub fn add_own_files(&mut self, files: TaskFiles) {
        if let Some(logging) = &mut self.logging {
            logging.syncer.add_files(files.into_unsynced());
        }
    }

    /// Writes a task's whole stdout and stderr to the places that tasks share.
    pub fn write_shared(
        &mut self,
        name: &TryName,
        streams: [impl Read; 2],
        output: &mut Output,
    ) -> io::Result<()> {
        output.printer.begin_shared(name).inspect_err(|_| self.roll_back(output))?;
        for (stream, source) in STREAMS.into_iter().zip(streams) {
            let written = output.write_shared(name.task, stream, source);
            self.has_output |= written.inspect_err(|_| self.roll_back(output))? > 0;
        }
        Ok(())
    }

    /// `line` is what the log is to have of a task whose output has all been given.
    pub fn add_line(&mut self, line: &[u8], output: &mut Output) -> io::Result<()> {
        let mut is_due = output.printer.files.are_many();
        if let Some(Logging { log, syncer, .. }) = &mut self.logging {
            if syncer.is_idle() {
                log.add(line);
            } else {
                syncer.add_line(line);
            }
            is_due |= log.is_flush_due() || syncer.is_full();
        }
        if is_due { self.commit(output) } else { Ok(()) }
    }

    /// One sync serves all the tasks that have ended since the last, so short tasks stay cheap.
    pub fn commit(&mut self, output: &mut Output) -> io::Result<()> {
        if std::mem::take(&mut self.has_output)
            && let Some(logging) = &self.logging
        {
            logging.sync_shared(output).inspect_err(|_| self.roll_back(output))?;
        }
        output.printer.files.close()?;
        match &mut self.logging {
            Some(logging) => logging.write_lines(logging.syncer.is_full()),
            None => Ok(()),
        }
    }

    /// As [`Self::commit`], but waits until the log has every line, and is on the disk itself.
    pub fn commit_all(&mut self, output: &mut Output) -> io::Result<()> {
        self.commit(output)?;
        let Some(logging) = &mut self.logging else { return Ok(()) };
        while !logging.syncer.is_idle() {
            logging.write_lines(true)?;
        }
        logging.log.sync()
    }

    /// The tasks that the log lacks run again, and half of their output must not come before the whole.
    fn roll_back(&self, output: &mut Output) {
        if self.logging.is_some() {
            output.printer.files.roll_back();
        }
    }
}

impl Logging {
    fn start(mut log: TaskLog, waker: Waker) -> Result<Self, Failure> {
        log.start_syncing()?;
        let stdout = as_plain_file(io::stdout())?;
        let stderr = as_plain_file(io::stderr())?;
        Ok(Self { log, syncer: Syncer::start(waker)?, stdout, stderr })
    }

    fn sync_shared(&self, output: &Output) -> io::Result<()> {
        output.printer.files.sync()?;
        for file in self.stdout.iter().chain(&self.stderr) {
            file.sync_data()?;
        }
        Ok(())
    }

    fn write_lines(&mut self, may_wait: bool) -> io::Result<()> {
        self.log.add(&self.syncer.advance(may_wait)?);
        self.log.flush()
    }
}

fn as_plain_file(stream: impl AsFd) -> io::Result<Option<File>> {
    let file = File::from(stream.as_fd().try_clone_to_owned()?);
    Ok(file.metadata()?.is_file().then_some(file))
}
