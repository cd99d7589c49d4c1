//! What passes between an executor's actor and its driver, which are on different threads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};

use nix::sys::eventfd::{EfdFlags, EventFd};
use rlaunch_core::executor::ExecutorInput;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::StartError;
use rlaunch_wire::tasks::TaskReport;

use super::starters::TaskProgram;

pub(super) enum ToDriver {
    /// The host is ready for the tasks.
    Prepared(Box<TaskProgram>),
    Input(ExecutorInput),
}

pub(super) enum FromDriver {
    Report(TaskReport),
    /// For the user.
    Notes(Vec<String>),
    /// The last message.
    Ended {
        error: Option<StartError>,
        consumption: Consumption,
    },
}

/// The actor's end. It never waits.
pub(super) struct Remote {
    messages: mpsc::Sender<ToDriver>,
    bell: Arc<EventFd>,
}

/// The driver's end. Its descriptor is readable when a message has come.
pub(super) struct Inbox {
    messages: mpsc::Receiver<ToDriver>,
    bell: Arc<EventFd>,
}

pub(super) fn open() -> io::Result<(Remote, Inbox)> {
    let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Remote { messages: sender, bell: bell.clone() }, Inbox { messages: receiver, bell }))
}

impl Remote {
    /// A driver that has ended takes no more.
    pub fn send(&self, message: ToDriver) {
        if self.messages.send(message).is_ok() {
            let _ = self.bell.write(1);
        }
    }
}

impl Inbox {
    pub fn take_all(&self) -> Vec<ToDriver> {
        // First, so that it rings again for a message that comes after the last one taken.
        let _ = self.bell.read();
        self.messages.try_iter().collect()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
