//! The process in each slot of a task list. It runs one task after another.
//!
//! A runner has one thread and no runtime. It waits in one `poll` for its daemon's orders
//! (`channel`), for signals (`signals`) and for its task's output (`task`).

mod channel;
mod signals;
mod task;
mod task_processes;

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::text::format_message;
use rlaunch_os::{self as os, children};
use rlaunch_wire::exit;
use rlaunch_wire::job::Signal;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Batch, RunnerNews, RunnerOrder, Task, TaskEnd, TaskRules};

use self::channel::Channel;
use self::signals::Signals;
use self::task::{Program, RunningTask};
use self::task_processes::{Progress, TaskProcesses};

/// `poll` counts whole milliseconds, and must not wake just before a deadline.
const POLL_RESOLUTION: Duration = Duration::from_millis(1);
/// A pipe holds at most 1 MiB by default, which this many reads take.
const READS_TO_EMPTY_A_PIPE: usize = 16;

/// Runs the program at `path`, under `name`, once for each task that the daemon sends.
pub fn run(name: &OsStr, path: &OsStr) -> io::Result<()> {
    nix::sys::prctl::set_name(c"rlaunch-runner")?;
    children::adopt_orphans()?;
    let mut runner = Runner {
        program: Program { name, path },
        signals: Signals::catch()?,
        daemon: Channel::open()?,
        rules: TaskRules::default(),
        waiting: VecDeque::new(),
        give_back_at: Time::NEVER,
        is_retired: false,
        stopped_by: None,
        unkillable: BTreeSet::new(),
    };
    runner.serve()
}

struct Runner<'a> {
    program: Program<'a>,
    signals: Signals,
    daemon: Channel,
    rules: TaskRules,
    /// The tasks of the current batch that have not been begun.
    waiting: VecDeque<Task>,
    give_back_at: Time,
    is_retired: bool,
    stopped_by: Option<Signal>,
    /// What earlier tasks have left that SIGKILL did not end.
    unkillable: BTreeSet<Pid>,
}

impl Runner<'_> {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            if let Some(signal) = self.stopped_by {
                self.daemon.flush()?;
                return signal_hook::low_level::emulate_default_handler(signal.0.into());
            }
            if let Some(task) = self.waiting.pop_front() {
                self.run_task(&task)?;
            } else if self.is_retired {
                self.daemon.add(RunnerNews::Leaves);
                return self.daemon.flush();
            } else {
                self.daemon.flush()?;
                self.wait(None, PollTimeout::NONE)?;
            }
        }
    }

    fn run_task(&mut self, task: &Task) -> io::Result<()> {
        let started = SystemTime::now();
        let began = Instant::now();
        let exit_code = match self.program.spawn(task, self.rules) {
            Ok(running) => self.follow(running)?,
            Err(error) => {
                let name = self.program.name.display();
                let why = format_message(&format!("cannot run {name}: {}", os::diagnose(&error)));
                self.daemon.add_output(task.number, Stream::Stderr, why.into())?;
                exit::CANNOT_RUN
            }
        };

        // A task that was told to stop may exit with 0 before its work is done.
        if self.stopped_by.is_none() {
            let end = TaskEnd { exit_code, started, time: began.elapsed() };
            self.daemon.add(RunnerNews::Ended { task: task.number, end });
        }
        Ok(())
    }

    /// Returns the task's exit code, once nothing of it runs.
    fn follow(&mut self, mut task: RunningTask) -> io::Result<u8> {
        self.daemon.take_time_blocked();
        let mut alarm = task.processes.deadline();
        let exit_code = loop {
            self.wait(Some(&mut task), timeout_until(alarm.min(self.give_back_at)))?;
            // The time in which a slow reader holds a task up does not count towards its timeout.
            task.processes.extend_deadline(self.daemon.take_time_blocked());

            let (progress, leftovers) = task.advance(&mut self.unkillable);
            if let Some(news) = leftovers {
                self.daemon.add(RunnerNews::Leftovers { task: task.number, news });
                self.daemon.flush()?;
            }
            match progress {
                Progress::Waits { alarm: next } => alarm = next,
                Progress::Ended { exit_code } => break exit_code,
            }
            if self.give_back_at <= os::now() {
                self.give_back()?;
            }
        };
        self.read_last_output(&mut task)?;
        Ok(exit_code)
    }

    fn give_back(&mut self) -> io::Result<()> {
        self.give_back_at = Time::NEVER;
        let numbers = self.waiting.drain(..).map(|task| task.number).collect();
        self.daemon.add(RunnerNews::GivesBack(numbers));
        self.daemon.flush()
    }

    /// Takes what is in the pipes of a task that has ended. A stranger may hold them open for ever.
    fn read_last_output(&mut self, task: &mut RunningTask) -> io::Result<()> {
        for _ in 0..READS_TO_EMPTY_A_PIPE {
            let mut pipes = Vec::from_iter(task.pipes().map(for_reading));
            if pipes.is_empty() || poll(&mut pipes, PollTimeout::ZERO) == Ok(0) {
                break;
            }
            let events = events_of(&pipes);
            task.read_output(&events, &mut self.daemon)?;
        }
        Ok(())
    }

    /// Waits for an order, a signal or the task's output, and handles all that has come.
    fn wait(&mut self, mut task: Option<&mut RunningTask>, timeout: PollTimeout) -> io::Result<()> {
        let mut fds = vec![for_reading(self.daemon.as_fd()), for_reading(self.signals.as_fd())];
        if let Some(task) = &task {
            fds.extend(task.pipes().map(for_reading));
        }
        // A signal interrupts it, and nothing is ready then.
        let _ = poll(&mut fds, timeout);
        let mut has_order = fds[0].any() == Some(true);
        let pipe_events = events_of(&fds[2..]);

        if let Some(task) = &mut task {
            task.read_output(&pipe_events, &mut self.daemon)?;
        }
        let mut processes = task.map(|task| &mut task.processes);
        // All orders come first, so that a stop does not overtake a signal that was passed on before it.
        while has_order {
            let order = self.daemon.receive()?;
            self.obey(order, processes.as_deref());
            has_order = poll(&mut [for_reading(self.daemon.as_fd())], PollTimeout::ZERO) == Ok(1);
        }
        for request in self.signals.pending() {
            if request.is_stop {
                self.stopped_by = Some(request.signal);
            }
            if let Some(processes) = &mut processes {
                processes.handle(&request);
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: RunnerOrder, running: Option<&TaskProcesses>) {
        match order {
            RunnerOrder::Run(Batch { rules, tasks }) => {
                self.rules = rules;
                self.waiting.extend(tasks);
                self.give_back_at = os::now() + Batch::PATIENCE;
            }
            RunnerOrder::PassOn(signal) => {
                if let Some(processes) = running {
                    processes.signal(signal);
                }
            }
            RunnerOrder::Retire => self.is_retired = true,
        }
    }
}

fn for_reading(fd: BorrowedFd) -> PollFd {
    PollFd::new(fd, PollFlags::POLLIN)
}

/// An event that nix does not know counts as input.
fn events_of(polled: &[PollFd]) -> Vec<PollFlags> {
    polled.iter().map(|fd| fd.revents().unwrap_or(PollFlags::POLLIN)).collect()
}

fn timeout_until(deadline: Time) -> PollTimeout {
    let left = (deadline - os::now()) + POLL_RESOLUTION;
    left.try_into().unwrap_or(PollTimeout::MAX)
}
