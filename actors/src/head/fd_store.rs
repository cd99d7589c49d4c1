//! Descriptors that a head leaves with its keeper, so that they stay open when it dies.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use rlaunch_os as os;
use rlaunch_os::{has_reader, send_descriptor};

/// How long a keeper that is behind may hold its head up.
const WRITE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) enum FdKind {
    /// An agent's standard input. Its end tells the daemon that the DVM is over.
    AgentInput,
    /// A control socket that replaces one which was deleted.
    Listener,
}

pub(super) fn open() -> io::Result<(FdSender, FdStore)> {
    let (heads_end, keepers_end) = UnixStream::pair()?;
    heads_end.set_write_timeout(Some(WRITE_TIMEOUT))?;
    let store = FdStore { socket: keepers_end, inputs: Vec::new(), open_inputs: 0, listener: None };
    Ok((FdSender(Arc::new(heads_end)), store))
}

/// The head's end.
#[derive(Clone)]
pub(super) struct FdSender(Arc<UnixStream>);

impl FdSender {
    /// A failure is ignored: a keeper that is dead or stopped could not start another head anyway.
    pub fn store(&self, kind: FdKind, fd: impl AsFd) {
        let _ = send_descriptor(&*self.0, kind as u8, fd);
    }
}

/// The keeper's end.
pub(super) struct FdStore {
    socket: UnixStream,
    inputs: Vec<OwnedFd>,
    /// How many of `inputs` had a reader at the last look.
    open_inputs: usize,
    listener: Option<UnixListener>,
}

impl FdStore {
    /// Takes in all that has come, without waiting.
    pub fn collect(&mut self) {
        while let Ok((kind, fd)) = os::receive_descriptor(&self.socket) {
            let Some(fd) = fd else { continue };
            if kind == FdKind::Listener as u8 {
                self.listener = Some(fd.into());
            } else {
                self.inputs.push(fd);
            }
        }

        // Closes the inputs of agents that have ended. Waiting for growth by half keeps that linear.
        if self.inputs.len() > self.open_inputs * 3 / 2 {
            self.inputs.retain(|input| has_reader(input));
            self.open_inputs = self.inputs.len();
        }
    }

    pub fn take_listener(&mut self) -> Option<UnixListener> {
        self.listener.take()
    }
}

impl AsFd for FdStore {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
