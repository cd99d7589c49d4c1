//! What one try of a task has printed, for those who ask before the task has finished.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rlaunch_core::text::{last_lines, size};
use rlaunch_wire::client::Reply;
use rlaunch_wire::output::Stream;

use super::spools::Spool;
use crate::front_end::sink::Sink;
use crate::transcript::Output;
use crate::transcript::directory::STREAMS;
use crate::transcript::files::naming;
use crate::transcript::task_files::{TaskFiles, TryName};
use crate::verbosity;

/// More than the last lines of a stream that a message shows.
const TAIL_BYTES: u64 = 4 << 10;

pub(super) struct TryOutput {
    pub name: TryName,
    pub files: TaskFiles,
    /// What it has printed for shared places: its stdout and its stderr.
    pub spools: [Spool; 2],
    pub state: TryState,
}

pub(super) enum TryState {
    Running,
    /// It was stopped, or lost with its host.
    Interrupted,
    /// With how, as in `exited with code 1`.
    Failed(String),
}

/// What one task has printed so far.
pub(super) struct TaskOutput {
    pub stdout: Printed,
    pub stderr: Printed,
}

/// One stream of that.
pub(super) enum Printed {
    InFile { file: File, length: u64 },
    InSpool(Spool),
}

impl Printed {
    pub fn len(&self) -> u64 {
        match self {
            Self::InFile { length, .. } => *length,
            Self::InSpool(spool) => spool.len(),
        }
    }

    /// Fills the buffer.
    pub fn read_at(self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = self.len().saturating_sub(offset);
        match self {
            Self::InFile { file, .. } => file.read_exact_at(buffer, offset),
            Self::InSpool(spool) => spool.into_tail(rest).read_exact(buffer),
        }
    }
}

impl TryOutput {
    /// How much it has printed that no file of its own has.
    pub fn dropped_bytes(&self) -> u64 {
        let unfiled = STREAMS.into_iter().filter(|&stream| self.files.path(stream).is_none());
        unfiled.map(|stream| self.spools[stream as usize].len()).sum()
    }

    /// Only the try that finishes a task is shown. So this says what is dropped of another, and how its
    /// stderr ended. `sequel` is what has become of the task, as in `runs again`.
    pub fn tell(&self, sequel: &str, output: &mut Output) -> io::Result<()> {
        let dropped_bytes = self.dropped_bytes();
        if dropped_bytes == 0 && !verbosity::is_verbose() {
            return Ok(());
        }
        let TryName { task, host, .. } = &self.name;
        let mut note = format!("task {task}");
        if !host.is_empty() {
            note += &format!(" on {host}");
        }
        let how = match &self.state {
            TryState::Failed(how) => how,
            TryState::Running | TryState::Interrupted => "was interrupted",
        };
        note += &format!(" {how}, and {sequel}");
        if dropped_bytes > 0 {
            let dropped = size(dropped_bytes);
            note += &format!(
                "\nthat try's {dropped} of output is not shown; --output-dir would keep it"
            );
        }

        let mut tail = Vec::new();
        let stderr = self.spools[Stream::Stderr as usize].clone();
        stderr.into_tail(TAIL_BYTES).read_to_end(&mut tail)?;
        let tail = last_lines(&tail);
        if !tail.is_empty() {
            note += &format!("\nits stderr ended with:\n  {}", tail.replace('\n', "\n  "));
        }
        output.show(&Reply::Note(note))
    }
}

/// Takes each stream from its file, or else from its spool.
pub(super) fn read_back(files: &TaskFiles, spools: &[Spool; 2]) -> io::Result<TaskOutput> {
    let read = |stream: Stream| -> io::Result<Printed> {
        match files.path(stream) {
            Some(path) if stream == Stream::Stderr && files.path(Stream::Stdout) == Some(path) => {
                Ok(Printed::InSpool(Spool::default()))
            }
            // Reading a pipe would take the output from the program that it is meant for.
            Some(path) if path.is_file() => {
                let file = File::open(path).map_err(|error| naming(path, &error))?;
                let length = file.metadata()?.len();
                Ok(Printed::InFile { file, length })
            }
            _ => Ok(Printed::InSpool(spools[stream as usize].clone())),
        }
    };
    Ok(TaskOutput { stdout: read(Stream::Stdout)?, stderr: read(Stream::Stderr)? })
}
