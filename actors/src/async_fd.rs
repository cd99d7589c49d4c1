//! Pipes, sockets and pseudo-terminals under the runtime.

use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rlaunch_os as os;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// A pipe's default capacity.
pub(crate) const PIPE_BYTES: usize = 64 << 10;
/// The capacity of a pipe that has been found full. A flood then costs a quarter of the wake-ups.
const WIDE_PIPE_BYTES: usize = 256 << 10;
/// Only a few pipes are widened, since all of a user's new ones are tiny once the others add up to 64 MiB.
static WIDE_PIPES: Semaphore = Semaphore::const_new(16);
/// The most that a user can make a pipe hold by default. Anything past it was written after the
/// writer's end, by a process that it left.
pub(crate) const MAX_LEFTOVER_BYTES: usize = 1 << 20;

/// Lets the runtime wait on a descriptor.
#[allow(unsafe_code)]
pub(crate) fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// Reads what a process writes, without waiting on its children, who may hold the pipe open.
#[derive(Debug)]
pub(crate) struct Source {
    fd: AsyncFd<OwnedFd>,
    /// Once this is set, what is already in the pipe is all there is.
    writer_gone: watch::Receiver<bool>,
    /// How much has been read since the writer went.
    leftover_bytes: usize,
    /// What has been read ahead of a line or a message.
    unread: Bytes,
    widened: Option<SemaphorePermit<'static>>,
}

impl Source {
    pub fn new(fd: OwnedFd, writer_gone: watch::Receiver<bool>) -> io::Result<Self> {
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let fd = register(fd, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { fd, writer_gone, leftover_bytes: 0, unread: Bytes::new(), widened: None })
    }

    /// Appends to `bytes`. Returns false at the end, which a pseudo-terminal reports as an error. Safe to cancel.
    pub async fn read(&mut self, bytes: &mut Vec<u8>) -> bool {
        let before = bytes.len();
        let limit = self.capacity();
        let read = |fd: &OwnedFd| Ok(os::read_onto(fd, bytes, limit)?);
        let is_writer_gone = tokio::select! {
            biased;
            _ = self.writer_gone.wait_for(|&gone| gone) => true,
            _ = self.fd.async_io(Interest::READABLE, read) => false,
        };

        if is_writer_gone && self.leftover_bytes < MAX_LEFTOVER_BYTES {
            // The runtime may not have heard of the last write yet.
            self.leftover_bytes += self.read_now(bytes);
        } else if bytes.len() - before == PIPE_BYTES {
            self.widen();
        }
        bytes.len() > before
    }

    fn widen(&mut self) {
        if self.widened.is_none()
            && let Ok(permit) = WIDE_PIPES.try_acquire()
        {
            self.widened = Some(permit);
            let _ = fcntl(self.fd.get_ref(), FcntlArg::F_SETPIPE_SZ(WIDE_PIPE_BYTES as i32));
        }
    }

    /// Appends what is in the pipe, without waiting for more, and returns how much that was.
    pub fn read_now(&self, bytes: &mut Vec<u8>) -> usize {
        os::read_onto(self.fd.get_ref(), bytes, self.capacity()).unwrap_or_default()
    }

    fn capacity(&self) -> usize {
        if self.widened.is_some() { WIDE_PIPE_BYTES } else { PIPE_BYTES }
    }

    /// A line without its newline. One longer than `max_bytes` comes in pieces.
    pub async fn read_line(&mut self, max_bytes: usize) -> Option<Bytes> {
        loop {
            let searched = &self.unread[..self.unread.len().min(max_bytes)];
            if let Some(end) = memchr::memchr(b'\n', searched) {
                let mut line = self.unread.split_to(end + 1);
                line.truncate(end);
                return Some(line);
            }
            if self.unread.len() >= max_bytes {
                return Some(self.unread.split_to(max_bytes));
            }
            if !self.read_ahead().await {
                let unfinished_line = std::mem::take(&mut self.unread);
                return (!unfinished_line.is_empty()).then_some(unfinished_line);
            }
        }
    }

    /// `None` if the end comes first.
    pub async fn read_exactly(&mut self, length: usize) -> Option<Bytes> {
        while self.unread.len() < length {
            if !self.read_ahead().await {
                return None;
            }
        }
        Some(self.unread.split_to(length))
    }

    /// Returns false at the end.
    async fn read_ahead(&mut self) -> bool {
        let mut unread = Vec::from(std::mem::take(&mut self.unread));
        let has_more = self.read(&mut unread).await;
        self.unread = unread.into();
        has_more
    }

    /// For a socket, or the writing end of a pipe. It gives up when the other side has gone.
    pub async fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let write = |fd: &OwnedFd| Ok(nix::unistd::write(fd, bytes)?);
            tokio::select! {
                written = self.fd.async_io(Interest::WRITABLE, write) => match written {
                    Ok(written) => bytes = &bytes[written..],
                    Err(_) => return,
                },
                _ = self.writer_gone.wait_for(|&gone| gone) => return,
            }
        }
    }
}
