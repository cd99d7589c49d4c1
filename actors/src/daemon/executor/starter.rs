//! The parent of one try at a time. It spawns the task, reaps, and tells its executor of both.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, setpgid};
use rlaunch_core::executor::LocalSlot;
use rlaunch_os::children::{self, Reaped};
use rlaunch_os::limits::{self, Limit};
use rlaunch_os::signals::{self, Received};
use rlaunch_os::{self as os, CpuMask, Executable, RankSetup, StringList};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::tasks::Task;

use super::channel::{Channel, StarterNews, StarterRequest, TaskSetup};
use crate::daemon::environment::{LOCAL_RANK, TASK};

/// The news of a spawn waits this long for that of the exit, so a short task wakes the executor once.
const SPAWN_NEWS_WAIT_MS: u8 = 2;

/// For a new child of the fork server, which has all signals blocked.
pub(super) fn run(executor: Channel) -> ! {
    // Whatever fails, the executor finds the socket closed.
    let _ = Starter::new(executor).and_then(Starter::serve);
    os::exit(0)
}

struct Starter {
    executor: Channel,
    /// Has SIGCHLD and SIGTERM.
    signals: SignalFd,
    /// Each task's standard input.
    null: File,
    program: Option<Program>,
}

/// A [`TaskSetup`] in the form that a spawn takes.
struct Program {
    setup: TaskSetup,
    env: StringList,
    cpus: Option<CpuMask>,
    limits: Vec<Limit>,
}

impl Starter {
    fn new(mut executor: Channel) -> io::Result<Self> {
        nix::sys::prctl::set_name(c"rlaunch-starter")?;
        // A signal to its parent's group must cost a task no more than one to its parent.
        setpgid(Pid::this(), Pid::this())?;
        children::adopt_orphans()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let signals = SignalFd::with_flags(&(Signal::SIGCHLD | Signal::SIGTERM), flags)?;
        let null = File::open("/dev/null")?;

        let fork_server = Pid::parent().as_raw();
        executor.add(&StarterNews::Forked { pid: Pid::this().as_raw(), fork_server });
        executor.flush(&[])?;
        Ok(Self { executor, signals, null, program: None })
    }

    fn serve(mut self) -> io::Result<()> {
        loop {
            match self.executor.next() {
                Some(StarterRequest::SetUp(setup)) => self.program = Some(Program::new(*setup)?),
                Some(StarterRequest::Spawn { task, slot }) => {
                    match self.spawn(task, slot) {
                        Ok(first) => self.follow(first)?,
                        Err(error) => self.executor.add(&StarterNews::NotSpawned(error.into())),
                    }
                    self.executor.flush(&[])?;
                }
                None => {
                    await_input(&self.executor, PollTimeout::NONE)?;
                    self.executor.receive()?;
                }
            }
        }
    }

    fn spawn(&mut self, task: Task, slot: LocalSlot) -> io::Result<Pid> {
        let Program { setup, env, cpus, limits } =
            self.program.as_ref().expect("a setup comes before the first task");
        // The kernel drops descriptors for which the receiver has no room.
        let [stdout, stderr] = <[OwnedFd; 2]>::try_from(self.executor.take_descriptors())
            .map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))?;

        let own = [(TASK, task.number.to_string()), (LOCAL_RANK, slot.to_string())];
        let mut argv = task.arguments;
        argv.insert(0, setup.name.clone());
        let executable = Executable {
            path: Path::new(&setup.path),
            argv: &argv,
            directory: Path::new(&setup.directory),
            env: &[env, &StringList::of_variables(own)?],
        };
        let before_exec = RankSetup {
            descriptors: &[
                (self.null.as_fd(), libc::STDIN_FILENO),
                (stdout.as_fd(), libc::STDOUT_FILENO),
                (stderr.as_fd(), libc::STDERR_FILENO),
            ],
            umask: setup.umask,
            cpus: cpus.as_ref(),
            limits,
            daemon: Pid::from_raw(setup.daemon),
            is_debugged: false,
            is_traced: false,
            has_terminal: false,
        };
        before_exec.spawn(&executable)
    }

    /// Returns when no child is left.
    fn follow(&mut self, first: Pid) -> io::Result<()> {
        self.executor.add(&StarterNews::Spawned { pid: first.as_raw() });
        await_input(&self.signals, SPAWN_NEWS_WAIT_MS.into())?;

        let mut first = Some(first);
        let mut used = Consumption::default();
        loop {
            if self.read_signals()? {
                while let Some(Reaped { pid, status, consumption }) = children::reap() {
                    used.add(consumption);
                    if first.take_if(|first| *first == pid).is_some() {
                        self.executor.add(&StarterNews::Exited(status));
                    } else if first.is_none() {
                        self.executor.add(&StarterNews::Reaped);
                    }
                }
                if !children::any() {
                    self.executor.add(&StarterNews::Emptied(used));
                    return Ok(());
                }
            }
            self.executor.flush(&[])?;
            await_input(&self.signals, PollTimeout::NONE)?;
        }
    }

    /// Returns whether a child may have exited.
    ///
    /// A task that gets SIGTERM with all of rlaunch may exit 0 before the daemon has acted. The kernel
    /// gives lower signals first, so the executor hears of the SIGTERM before it does of such an exit.
    fn read_signals(&mut self) -> io::Result<bool> {
        while let Some(received) = self.signals.read_signal()?.map(Received::from) {
            if received.is_child_exit() {
                return Ok(true);
            }
            if signals::is_outsider(received.sender) {
                self.executor.add(&StarterNews::Terminated);
            }
        }
        Ok(false)
    }
}

impl Program {
    fn new(mut setup: TaskSetup) -> io::Result<Self> {
        let mut limits = limits::clip(&setup.limits).limits;
        limits.retain(|limit| !limit.is_current());
        Ok(Self {
            env: StringList::of_variables(std::mem::take(&mut setup.env))?,
            cpus: setup.cpus.as_ref().map(CpuMask::of),
            limits,
            setup,
        })
    }
}

fn await_input(fd: impl AsFd, timeout: PollTimeout) -> io::Result<()> {
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], timeout)?;
    Ok(())
}
