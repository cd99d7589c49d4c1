//! The socket between an executor and one of its starters, and the messages on it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use bytes::BytesMut;
use rlaunch_core::binding::Cpus;
use rlaunch_core::executor::LocalSlot;
use rlaunch_os as os;
use rlaunch_wire::frame::{self, Message};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{Environment, ExitStatus, Resource};
use rlaunch_wire::tasks::Task;
use serde::{Deserialize, Serialize};

/// Enough for nearly every message.
const READ_BYTES: usize = 4 << 10;

/// What an executor asks of a starter that runs no try.
#[derive(Serialize, Deserialize)]
pub(super) enum StarterRequest {
    /// For all tasks until the next of these.
    SetUp(Box<TaskSetup>),
    /// It comes with the task's standard output and error.
    Spawn { task: Task, slot: LocalSlot },
}

/// How to start tasks, but for what differs from one to the next.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskSetup {
    pub path: OsString,
    /// The program's `argv[0]`.
    pub name: OsString,
    pub directory: OsString,
    pub env: Environment,
    pub umask: u32,
    pub limits: Vec<(Resource, u64)>,
    pub cpus: Option<Cpus>,
    pub daemon: i32,
}

/// What a starter tells its executor.
#[derive(Serialize, Deserialize)]
pub(super) enum StarterNews {
    /// A starter's first news.
    Forked {
        pid: i32,
        fork_server: i32,
    },
    /// The fork server says this in its place.
    NotForked(SentError),
    Spawned {
        pid: i32,
    },
    /// The last news of its try.
    NotSpawned(SentError),
    /// It has had SIGTERM, and not from its try. Slurm sends that to every process of a step, and so
    /// does a machine that shuts down.
    Terminated,
    /// The try's first process has been reaped.
    Exited(ExitStatus),
    /// Another has been reaped since then, and may have left new orphans.
    Reaped,
    /// The last news of a try: the starter has no child left. All that it has reaped have used this.
    Emptied(Consumption),
}

impl Message for StarterRequest {}
impl Message for StarterNews {}

/// An [`io::Error`] on its way between two processes.
#[derive(Serialize, Deserialize)]
pub(super) enum SentError {
    Errno(i32),
    Other(String),
}

impl From<io::Error> for SentError {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or_else(|| Self::Other(error.to_string()), Self::Errno)
    }
}

impl From<SentError> for io::Error {
    fn from(error: SentError) -> Self {
        match error {
            SentError::Errno(code) => Self::from_raw_os_error(code),
            SentError::Other(message) => Self::other(message),
        }
    }
}

/// Either end of the socket. A write waits for room, and a read waits for nothing.
pub(super) struct Channel {
    socket: UnixStream,
    unsent: Vec<u8>,
    unread: BytesMut,
    /// Those that have come, and have not been taken.
    descriptors: Vec<OwnedFd>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, unsent: Vec::new(), unread: BytesMut::new(), descriptors: Vec::new() }
    }

    /// The message goes with the next [`Self::flush`], so that several cost one wake-up.
    pub fn add(&mut self, message: &impl Message) {
        self.unsent.extend(frame::encode(message));
    }

    pub fn flush(&mut self, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let unsent = mem::take(&mut self.unsent);
        if unsent.is_empty() {
            return Ok(());
        }
        let sent = loop {
            match os::send_with_descriptors(&self.socket, &unsent, descriptors) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.socket.write_all(&unsent[sent..])
    }

    /// Reads once. It fails if the other end has gone.
    pub fn receive(&mut self) -> io::Result<()> {
        let mut bytes = [0; READ_BYTES];
        match os::receive_with_descriptors(&self.socket, &mut bytes, &mut self.descriptors) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                self.unread.extend_from_slice(&bytes[..count]);
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The next message, if all of it has been read.
    pub fn next<T: Message>(&mut self) -> Option<T> {
        frame::take(&mut self.unread).expect("both ends are the same program")
    }

    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        mem::take(&mut self.descriptors)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
