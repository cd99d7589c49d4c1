//! Starts a task, and reads its output.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::poll::PollFlags;
use nix::unistd::Pid;
use rlaunch_os as os;
use rlaunch_wire::leftovers::LeftoverNews;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Task, TaskNumber, TaskRules};

use super::channel::{Channel, REPORT_BYTES};
use super::task_processes::{Progress, TaskProcesses};
use crate::daemon::environment::TASK;

/// What every task of the list runs.
pub(super) struct Program<'a> {
    /// Its `argv[0]`.
    pub name: &'a OsStr,
    pub path: &'a OsStr,
}

pub(super) struct RunningTask {
    pub number: TaskNumber,
    pub processes: TaskProcesses,
    /// The outputs that something still holds open.
    outputs: Vec<Output>,
}

struct Output {
    stream: Stream,
    pipe: PipeReader,
}

impl Program<'_> {
    pub fn spawn(&self, task: &Task, rules: TaskRules) -> io::Result<RunningTask> {
        let (pipe, stdout) = io::pipe()?;
        let mut outputs = vec![Output { stream: Stream::Stdout, pipe }];
        let stderr = if rules.merges_stderr {
            stdout.try_clone()?
        } else {
            let (pipe, stderr) = io::pipe()?;
            outputs.push(Output { stream: Stream::Stderr, pipe });
            stderr
        };

        let child = Command::new(self.path)
            .arg0(self.name)
            .args(&task.arguments)
            .env(TASK, task.number.to_string())
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0)
            .spawn()?;
        let processes = TaskProcesses::new(Pid::from_raw(child.id().cast_signed()), rules);
        Ok(RunningTask { number: task.number, processes, outputs })
    }
}

impl RunningTask {
    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.outputs.iter().map(|output| output.pipe.as_fd())
    }

    /// Reads once from each pipe that has output. `events` is what `poll` has said of [`Self::pipes`].
    pub fn read_output(&mut self, events: &[PollFlags], daemon: &mut Channel) -> io::Result<()> {
        for (output, &events) in std::mem::take(&mut self.outputs).into_iter().zip(events) {
            if events.contains(PollFlags::POLLIN) {
                let mut bytes = Vec::new();
                let _ = os::read_onto(&output.pipe, &mut bytes, REPORT_BYTES);
                daemon.add_output(self.number, output.stream, bytes)?;
            }
            let is_empty_and_closed = events == PollFlags::POLLHUP;
            if !is_empty_and_closed {
                self.outputs.push(output);
            }
        }
        Ok(())
    }

    /// See [`TaskProcesses::advance`].
    pub fn advance(&mut self, unkillable: &mut BTreeSet<Pid>) -> (Progress, Option<LeftoverNews>) {
        if self.outputs.is_empty() {
            self.processes.note_output_closed();
        }
        self.processes.advance(unkillable)
    }
}
