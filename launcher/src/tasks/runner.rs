//! The process in each slot of a task list. It runs one task after another, and tells the front end.

mod signals;
mod task_processes;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use rlaunch_actors::daemon::environment::TASK;
use rlaunch_actors::os::{self, children};
use rlaunch_core::Time;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Batch, RunnerNews, Task, TaskEnd, TaskRules};
use rlaunch_wire::{exit, frame};

use self::signals::{Request, Signals};
use self::task_processes::{Progress, TaskProcesses};
use crate::failure::{Failure, format_message};

/// News is sent at the end of a batch, or when it has this much output.
const NEWS_BYTES: usize = 64 << 10;

struct Runner<'a> {
    name: &'a OsStr,
    path: &'a OsStr,
    signals: Signals,
    /// The signal that has told it to stop.
    stopped_by: Option<i32>,
    news: Vec<RunnerNews>,
    news_bytes: usize,
    front_end: File,
    /// When it is to give back what it has not begun. `None` once it has.
    patience_ends: Option<Time>,
    /// How long a slow reader has held the task up, which its timeout has yet to allow for.
    held_up: Duration,
    /// What earlier tasks have left that SIGKILL did not end.
    unkillable: BTreeSet<Pid>,
}

struct RunningTask {
    processes: TaskProcesses,
    /// Those that are still open.
    outputs: Vec<(Stream, io::PipeReader)>,
}

pub fn run(name: &OsStr, path: &OsStr) -> Result<(), Failure> {
    nix::sys::prctl::set_name(c"rlaunch-runner").map_err(io::Error::from)?;
    children::adopt_orphans()?;
    let signals = Signals::catch()?;
    let front_end = io::stdout().as_fd().try_clone_to_owned()?.into();
    let (stopped_by, news, news_bytes, patience_ends, held_up) = Default::default();
    let mut runner = Runner {
        name,
        path,
        signals,
        stopped_by,
        news,
        news_bytes,
        front_end,
        patience_ends,
        held_up,
        unkillable: BTreeSet::new(),
    };
    let mut batches = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    while runner.await_batch(batches.get_ref()) {
        match frame::read(&mut batches) {
            Ok(batch) => runner.run_batch(batch)?,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                runner.news.push(RunnerNews::Leaves);
                return Ok(runner.send()?);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(runner.stopped_by.map_or(Ok(()), signal_hook::low_level::emulate_default_handler)?)
}

impl Runner<'_> {
    /// Returns false if it is to stop instead.
    fn await_batch(&mut self, input: &File) -> bool {
        while self.stopped_by.is_none() {
            let mut fds =
                [input.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut fds, PollTimeout::NONE);
            let has_input = fds[0].any() == Some(true);
            self.pass_signals_on(None);
            if has_input {
                break;
            }
        }
        self.stopped_by.is_none()
    }

    fn run_batch(&mut self, Batch { rules, tasks }: Batch) -> io::Result<()> {
        self.patience_ends = Some(os::now() + Batch::PATIENCE);
        for task in tasks {
            if self.patience_ends.is_none() || self.stopped_by.is_some() {
                break;
            }
            let (started, began) = (SystemTime::now(), Instant::now());
            let exit_code = match self.spawn(&task, rules) {
                Ok(running) => self.follow(running)?,
                Err(error) => {
                    let why =
                        format!("cannot run {}: {}", self.name.display(), os::diagnose(&error));
                    self.add_output(Stream::Stderr, format_message(&why).into())?;
                    exit::CANNOT_RUN
                }
            };
            // One that was told to stop may exit with 0 before its work is done.
            if self.stopped_by.is_none() {
                self.news.push(RunnerNews::Ended(TaskEnd {
                    exit_code,
                    started,
                    time: began.elapsed(),
                }));
            }
        }
        self.send()
    }

    fn spawn(&self, task: &Task, rules: TaskRules) -> io::Result<RunningTask> {
        let (stdout, own_stdout) = io::pipe()?;
        let (stderr, own_stderr) = (!rules.merges_stderr).then(io::pipe).transpose()?.unzip();
        let own_stderr = own_stderr.map_or_else(|| own_stdout.try_clone(), Ok)?;
        let mut command = Command::new(self.path);
        command.arg0(self.name).args(&task.arguments).env(TASK, task.number.to_string());
        let child = command
            .stdin(Stdio::null())
            .stdout(own_stdout)
            .stderr(own_stderr)
            .process_group(0)
            .spawn()?;
        let outputs =
            [(Stream::Stdout, stdout)].into_iter().chain(stderr.map(|it| (Stream::Stderr, it)));
        let first = Pid::from_raw(child.id().cast_signed());
        Ok(RunningTask { processes: TaskProcesses::new(first, rules), outputs: outputs.collect() })
    }

    /// Returns its exit code, once nothing of it runs.
    fn follow(&mut self, mut task: RunningTask) -> io::Result<u8> {
        self.held_up = Duration::ZERO;
        let mut alarm = task.processes.deadline;
        let exit_code = loop {
            let alarm_or_patience = alarm.min(self.patience_ends.unwrap_or(Time::NEVER));
            let wait = (alarm_or_patience - os::now()) + Duration::from_millis(1);
            self.read_ready(&mut task, wait.try_into().unwrap_or(PollTimeout::MAX))?;
            self.pass_signals_on(Some(&mut task.processes));
            task.processes.deadline = task.processes.deadline + std::mem::take(&mut self.held_up);
            let is_output_open = !task.outputs.is_empty();
            let (progress, news) = task.processes.advance(is_output_open, &mut self.unkillable);
            if let Some(news) = news {
                self.news.push(RunnerNews::Leftovers(news));
                self.send()?;
            }
            match progress {
                Progress::Waits { alarm: next } => alarm = next,
                Progress::Ended { exit_code } => break exit_code,
            }
            if self.patience_ends.take_if(|ends| *ends <= os::now()).is_some() {
                self.news.push(RunnerNews::GivesBack);
                self.send()?;
            }
        };
        // No pipe holds more than this many reads take.
        for _ in 0..16 {
            self.read_ready(&mut task, PollTimeout::ZERO)?;
        }
        Ok(exit_code)
    }

    /// Waits for output or a signal.
    fn read_ready(&mut self, task: &mut RunningTask, timeout: PollTimeout) -> io::Result<()> {
        if task.outputs.is_empty() && timeout == PollTimeout::ZERO {
            return Ok(());
        }
        let fds = task.outputs.iter().map(|(_, pipe)| pipe.as_fd()).chain([self.signals.as_fd()]);
        let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let _ = poll(&mut fds, timeout);
        let events = Vec::from_iter(fds.iter().map(|fd| fd.revents().unwrap_or(PollFlags::POLLIN)));
        for ((stream, pipe), events) in std::mem::take(&mut task.outputs).into_iter().zip(events) {
            if events.contains(PollFlags::POLLIN) {
                let mut bytes = Vec::new();
                let _ = os::read_onto(&pipe, &mut bytes, NEWS_BYTES);
                self.add_output(stream, bytes)?;
            }
            if events != PollFlags::POLLHUP {
                task.outputs.push((stream, pipe));
            }
        }
        Ok(())
    }

    fn pass_signals_on(&mut self, mut task: Option<&mut TaskProcesses>) {
        for Request { signal, has_reached_task, is_stop } in self.signals.pending() {
            if is_stop {
                self.stopped_by = Some(signal.0.into());
            }
            let Some(task) = &mut task else { continue };
            if !has_reached_task {
                task.signal(signal);
            } else if is_stop {
                task.note_signalled(signal);
            }
            if is_stop {
                // The daemon kills at the end of the job's grace period, which only it knows for sure.
                task.begin_grace(signal, Time::NEVER);
            }
        }
    }

    fn add_output(&mut self, stream: Stream, mut bytes: Vec<u8>) -> io::Result<()> {
        bytes.shrink_to_fit();
        self.news_bytes += bytes.len();
        self.news.push(RunnerNews::Output(stream, bytes.into()));
        if self.news_bytes >= NEWS_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> io::Result<()> {
        self.news_bytes = 0;
        let began = Instant::now();
        self.front_end.write_all(&RunnerNews::encode(std::mem::take(&mut self.news)))?;
        self.held_up += began.elapsed();
        Ok(())
    }
}
