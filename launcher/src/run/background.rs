//! Moves this command into the background, once it has said whether its work has begun.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use rlaunch_os as os;
use rlaunch_wire::{exit, job};

use crate::failure::Failure;

pub(super) enum Fork {
    /// The process that the user's shell waits for, with how it is to exit.
    Caller(Result<(), Failure>),
    Worker(Worker),
}

/// The process that goes on. Until [`Self::let_caller_go`] it has the caller's terminal and
/// streams, hears Ctrl-C, and dies with the caller, whose exit code is its own.
pub(super) struct Worker {
    to_caller: PipeWriter,
}

/// No thread may have started yet. In the caller, it returns once that is to exit.
pub(super) fn fork() -> io::Result<Fork> {
    let (from_worker, to_caller) = io::pipe()?;
    if let Some(worker) = os::fork()? {
        drop(to_caller);
        return Ok(Fork::Caller(await_worker(worker, from_worker)));
    }
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // Whoever reads a pipe of the caller's would wait for its end as long as this process runs.
    os::close_inherited_descriptors()?;
    Ok(Fork::Worker(Worker { to_caller }))
}

fn await_worker(worker: Pid, mut from_worker: PipeReader) -> Result<(), Failure> {
    if from_worker.read_exact(&mut [0]).is_ok() {
        return Ok(());
    }
    match waitpid(worker, None).map_err(io::Error::from)? {
        WaitStatus::Exited(_, 0) => Ok(()),
        WaitStatus::Exited(_, code) => Err(Failure::silent(code as u8)),
        WaitStatus::Signaled(_, signal, _) => {
            Err(Failure::silent(exit::by_signal(job::Signal(signal as u8))))
        }
        _ => Err(Failure::silent(exit::FAILED)),
    }
}

impl Worker {
    /// The caller exits with 0. From here on, this process's messages go to `log`.
    pub fn let_caller_go(mut self, log: &File) -> io::Result<()> {
        setsid()?;
        prctl::set_pdeathsig(None)?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&null)?;
        dup2_stdout(&null)?;
        dup2_stderr(log)?;
        // A caller that was killed just now has shown the job's id, so the job goes on.
        let _ = self.to_caller.write_all(&[0]);
        Ok(())
    }
}
