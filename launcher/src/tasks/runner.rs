//! The process in each slot of a task list. It runs one task after another, and tells the front end.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use rlaunch_actors::daemon::environment::TASK;
use rlaunch_actors::os;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Batch, RunnerNews, Task, TaskEnd, TaskRules};
use rlaunch_wire::{exit, frame};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use crate::failure::{Failure, format_message};

/// As for a rank: how long its children may go on writing once a task has exited.
const LINGER: Duration = Duration::from_millis(250);
/// News is sent at the end of a batch, or when it has this much output.
const NEWS_BYTES: usize = 64 << 10;

struct Runner<'a> {
    name: &'a OsStr,
    path: &'a OsStr,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    /// The signal that has told it to stop.
    stopped_by: Option<i32>,
    news: Vec<RunnerNews>,
    news_bytes: usize,
    front_end: File,
    /// When it is to give back what it has not begun. `None` once it has.
    patience_ends: Option<Instant>,
    /// How long a slow reader has held the task up, which its timeout has yet to allow for.
    held_up: Duration,
}

/// A task's process, which leads a group of its own.
struct Process {
    child: Child,
    outputs: Vec<(Stream, io::PipeReader)>,
    /// The next signal for its group, and when.
    next_signal: Option<(Instant, Signal)>,
    has_timed_out: bool,
    exited: Option<Instant>,
}

pub fn run(name: &OsStr, path: &OsStr) -> Result<(), Failure> {
    nix::sys::prctl::set_name(c"rlaunch-runner").map_err(io::Error::from)?;
    let (reader, writer) = UnixStream::pair()?;
    let all = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let signals = SignalDelivery::with_pipe(reader, writer, SignalOnly, all)?;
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
            let mut fds = [input.as_fd(), self.signals.get_read().as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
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
        self.patience_ends = Some(Instant::now() + Batch::PATIENCE);
        for task in tasks {
            if self.patience_ends.is_none() || self.stopped_by.is_some() {
                break;
            }
            let (started, began) = (SystemTime::now(), Instant::now());
            let (exit_code, ended) = match self.spawn(&task, rules) {
                Ok(process) => self.follow(process, rules)?,
                Err(error) => {
                    let why =
                        format!("cannot run {}: {}", self.name.display(), os::diagnose(&error));
                    self.add_output(Stream::Stderr, format_message(&why).into())?;
                    (exit::CANNOT_RUN, Instant::now())
                }
            };
            // One that was told to stop may exit with 0 before its work is done.
            if self.stopped_by.is_none() {
                self.news.push(RunnerNews::Ended(TaskEnd {
                    exit_code,
                    started,
                    time: ended - began,
                }));
            }
        }
        self.send()
    }

    fn spawn(&self, task: &Task, rules: TaskRules) -> io::Result<Process> {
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
        let next_signal = rules.timeout.map(|timeout| (Instant::now() + timeout, Signal::SIGTERM));
        Ok(Process {
            child,
            outputs: outputs.collect(),
            next_signal,
            has_timed_out: false,
            exited: None,
        })
    }

    /// Returns its exit code, and when it exited.
    fn follow(&mut self, mut process: Process, rules: TaskRules) -> io::Result<(u8, Instant)> {
        let group = Pid::from_raw(process.child.id().cast_signed());
        self.held_up = Duration::ZERO;
        let exited = loop {
            let (now, held_up) = (Instant::now(), std::mem::take(&mut self.held_up));
            process.next_signal.iter_mut().for_each(|(due, _)| *due += held_up);
            if self.patience_ends.take_if(|ends| *ends <= now).is_some() {
                self.news.push(RunnerNews::GivesBack);
                self.send()?;
            }
            if let Some((_, signal)) = process.next_signal.take_if(|(due, _)| *due <= now) {
                let _ = killpg(group, signal);
                process.has_timed_out = true;
                process.next_signal =
                    (signal == Signal::SIGTERM).then_some((now + rules.grace, Signal::SIGKILL));
            }
            // A script dies of a signal at once, while the program that it ran may be saving its work.
            let linger = if process.has_timed_out || self.stopped_by.is_some() {
                rules.grace
            } else {
                LINGER
            };
            match process.exited {
                Some(exited) if process.outputs.is_empty() || exited + linger <= now => {
                    break exited;
                }
                _ => {}
            }
            let alarms = [
                self.patience_ends,
                process.next_signal.map(|(due, _)| due),
                process.exited.map(|at| at + linger),
            ];
            self.wait(&mut process, group, alarms.into_iter().flatten().min())?;
        };
        // Until it is reaped, no other group can have its number.
        let _ = killpg(group, Signal::SIGKILL);
        let status = process.child.wait()?;
        // A slow reader may have used the time up. No pipe holds more than this many reads take.
        (0..16).try_for_each(|_| self.read_ready(&mut process, PollTimeout::ZERO))?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default();
        Ok((if process.has_timed_out { exit::TIMEOUT } else { code as u8 }, exited))
    }

    fn wait(
        &mut self,
        process: &mut Process,
        group: Pid,
        until: Option<Instant>,
    ) -> io::Result<()> {
        let left = until.map(|until| {
            until.saturating_duration_since(Instant::now()) + Duration::from_millis(1)
        });
        self.read_ready(
            process,
            left.map_or(PollTimeout::NONE, |left| left.try_into().unwrap_or(PollTimeout::MAX)),
        )?;
        self.pass_signals_on(Some(group));
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if process.exited.is_none() && waitid(Id::Pid(group), flags) != Ok(WaitStatus::StillAlive) {
            (process.exited, process.next_signal) = (Some(Instant::now()), None);
        }
        Ok(())
    }

    /// Waits for output or a signal.
    fn read_ready(&mut self, process: &mut Process, timeout: PollTimeout) -> io::Result<()> {
        if process.outputs.is_empty() && timeout == PollTimeout::ZERO {
            return Ok(());
        }
        let fds = process
            .outputs
            .iter()
            .map(|(_, pipe)| pipe.as_fd())
            .chain([self.signals.get_read().as_fd()]);
        let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let _ = poll(&mut fds, timeout);
        let events = Vec::from_iter(fds.iter().map(|fd| fd.revents().unwrap_or(PollFlags::POLLIN)));
        for ((stream, pipe), events) in std::mem::take(&mut process.outputs).into_iter().zip(events)
        {
            if events.contains(PollFlags::POLLIN) {
                let mut bytes = Vec::new();
                let _ = os::read_onto(&pipe, &mut bytes, NEWS_BYTES);
                self.add_output(stream, bytes)?;
            }
            process.outputs.extend((events != PollFlags::POLLHUP).then_some((stream, pipe)));
        }
        Ok(())
    }

    fn pass_signals_on(&mut self, group: Option<Pid>) {
        for number in self.signals.pending().filter(|&number| number != SIGCHLD) {
            let _ = group.map(|group| killpg(group, Signal::try_from(number).ok()));
            if ![SIGUSR1, SIGUSR2].contains(&number) {
                self.stopped_by = Some(number);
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
