//! Where a list's tasks print to. A task goes by its number wherever a rank would.
//!
//! A file in the output directory, or one whose pattern has the number, is the task's own. The printer
//! only names those. It writes to the places that tasks share, so it keeps nothing for each task.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::tasks::TaskNumber;

use super::{Destination, Printer};
use crate::transcript::directory::{self, STREAMS};
use crate::transcript::pattern::{Origin, names_attempt, names_task};
use crate::transcript::task_files::{TaskFiles, TryName};

impl Printer {
    pub fn expect_tasks(&mut self, total: Option<u64>) {
        self.origin.job_size = total.and_then(|total| total.try_into().ok()).unwrap_or(0);
    }

    /// For a list that is resumed: the files that tasks share are appended to.
    pub fn keep_earlier_output(&mut self) {
        self.is_resumed = true;
    }

    /// Names the try's own files, and does not make them.
    pub fn own_files(&self, name: &TryName) -> TaskFiles {
        let task = name.task;
        let mut files = TaskFiles::new(task, self.origin_of(name));
        for stream in STREAMS {
            if let Some(pattern) = self.pattern_for(task, stream)
                && names_task(pattern.as_bytes())
            {
                let path = files.origin().path(pattern, task, stream);
                files.add(stream, path, &self.label, names_attempt(pattern.as_bytes()));
            }
            if let Some(directory) = &self.directory
                && self.is_shown(task, stream)
            {
                let label = self.shown_label(task, stream).unwrap_or(&self.label);
                files.add(stream, directory::file(&directory.path, task, stream), label, false);
            }
        }
        files
    }

    /// Whether this stream goes to any place that tasks share.
    pub fn shares(&self, task: TaskNumber, stream: Stream) -> bool {
        self.shared_pattern(task, stream).is_some() || self.goes_to_our_stream(task, stream)
    }

    pub fn shares_any(&self, task: TaskNumber) -> bool {
        STREAMS.into_iter().any(|stream| self.shares(task, stream))
    }

    /// Whether tasks print to this process's own stdout.
    pub fn shows_tasks_stdout(&self) -> bool {
        self.goes_to_our_stream(1, Stream::Stdout)
    }

    pub fn shared_file(&self, name: &TryName, stream: Stream) -> Option<PathBuf> {
        let pattern = self.shared_pattern(name.task, stream)?;
        Some(self.origin_of(name).path(pattern, name.task, stream))
    }

    /// Call it before [`Self::write_shared`]. It makes the shared files, even if nothing is printed.
    pub fn begin_shared(&mut self, name: &TryName) -> io::Result<()> {
        self.origin = self.origin_of(name);
        for stream in STREAMS {
            if let Some(pattern) = self.shared_pattern(name.task, stream).map(OsStr::to_owned) {
                self.make_file(&pattern, name.task, stream)?;
            }
        }
        Ok(())
    }

    pub(in crate::transcript) fn write_shared(&mut self, chunk: &Chunk) -> io::Result<()> {
        let Chunk { rank: task, stream, .. } = *chunk;
        if let Some(pattern) = self.shared_pattern(task, stream).map(OsStr::to_owned) {
            let path = self.make_file(&pattern, task, stream)?;
            self.write_to(Destination::File(path), chunk, None)?;
        }
        if self.goes_to_our_stream(task, stream) {
            let label = self.shown_label(task, stream).map(str::to_owned);
            self.show(chunk, label.as_deref())?;
        }
        Ok(())
    }

    fn origin_of(&self, name: &TryName) -> Origin {
        Origin {
            host: name.host.clone(),
            local_rank: name.task,
            attempt: name.attempt,
            ..self.origin
        }
    }

    fn pattern_for(&self, task: TaskNumber, stream: Stream) -> Option<&OsStr> {
        self.rule_for(task, stream)?.file.as_deref()
    }

    fn shared_pattern(&self, task: TaskNumber, stream: Stream) -> Option<&OsStr> {
        self.pattern_for(task, stream).filter(|pattern| !names_task(pattern.as_bytes()))
    }

    fn is_shown(&self, task: TaskNumber, stream: Stream) -> bool {
        self.rule_for(task, stream).is_none_or(|rule| rule.is_shown)
    }

    fn goes_to_our_stream(&self, task: TaskNumber, stream: Stream) -> bool {
        self.directory.is_none() && self.is_shown(task, stream)
    }

    fn shown_label(&self, task: TaskNumber, stream: Stream) -> Option<&str> {
        self.rule_for(task, stream)?.label.as_deref()
    }
}
