//! What each signal that a runner gets asks of it, which depends on who has sent it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rlaunch_os::signals::{self, Received};
use rlaunch_wire::job::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// Its descriptor is readable when a signal has come, or a child has exited.
pub(super) struct Signals(SignalDelivery<UnixStream, WithRawSiginfo>);

/// A signal that is meant for the runner's task.
pub(super) struct Request {
    pub signal: Signal,
    /// Slurm has sent the signal to every process of the step.
    pub has_reached_task: bool,
    /// The task's result no longer counts, and no other task is to start.
    pub is_stop: bool,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let numbers = signals::request_numbers().chain([SIGCHLD]);
        SignalDelivery::with_pipe(reader, writer, WithRawSiginfo, numbers).map(Self)
    }

    pub fn pending(&mut self) -> Vec<Request> {
        let received = self.0.pending().map(Received::from);
        received.filter(|received| !received.is_child_exit()).map(Request::from).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}

impl From<Received> for Request {
    fn from(received: Received) -> Self {
        let signal = received.signal;
        let has_reached_task = signals::is_slurm(received.sender);
        let is_stop = match i32::from(signal.0) {
            SIGTERM => true,
            // From Slurm, these are what a user has asked `scancel --signal` to tell the tasks.
            SIGHUP | SIGINT | SIGQUIT => !has_reached_task,
            _ => false,
        };
        Self { signal, has_reached_task, is_stop }
    }
}
