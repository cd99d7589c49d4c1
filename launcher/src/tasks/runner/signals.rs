//! What each signal that a runner gets asks of it, which depends on who has sent it and how.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rlaunch_actors::os::signals::{self, Received};
use rlaunch_wire::job::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// Its descriptor is readable when a signal has come, or a child has exited.
pub(super) struct Signals(SignalDelivery<UnixStream, WithRawSiginfo>);

pub(super) struct Request {
    pub signal: Signal,
    /// Slurm has sent it to every process of the step.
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
        received.filter(|received| !received.is_child_exit()).map(request_of).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}

/// The daemon queues the signals that are only to be passed on.
fn request_of(Received { signal, sender, is_queued }: Received) -> Request {
    let has_reached_task = signals::is_slurm(sender);
    let is_stop = match i32::from(signal.0) {
        _ if is_queued => false,
        SIGTERM => true,
        SIGHUP | SIGINT | SIGQUIT => !has_reached_task,
        _ => false,
    };
    Request { signal, has_reached_task, is_stop }
}
