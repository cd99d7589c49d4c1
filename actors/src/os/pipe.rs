//! Reads what a process writes, without waiting on its children who may hold the pipe open.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use bytes::Bytes;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// A pipe's default capacity.
const PIPE_BYTES: usize = 64 << 10;
/// That of a pipe which has been found full. A flood then costs a quarter of the wake-ups.
const WIDE_PIPE_BYTES: usize = 256 << 10;
/// Only a few, since all of a user's new pipes are tiny once the others add up to 64 MiB.
static WIDE_PIPES: Semaphore = Semaphore::const_new(16);
/// The most that a user can make a pipe hold by default. Anything past it is a straggler's.
const MAX_LEFTOVER_BYTES: usize = 1 << 20;

/// The reading end of a pipe, socket or pseudo-terminal.
#[derive(Debug)]
pub(crate) struct Source {
    fd: AsyncFd<OwnedFd>,
    /// Once this is set, what is already in the pipe is all there is.
    writer_gone: watch::Receiver<bool>,
    leftover_bytes: usize,
    unread: Bytes,
    widened: Option<SemaphorePermit<'static>>,
}

impl Source {
    pub fn new(fd: OwnedFd, writer_gone: watch::Receiver<bool>) -> io::Result<Self> {
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let fd = super::register(fd, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { fd, writer_gone, leftover_bytes: 0, unread: Bytes::new(), widened: None })
    }

    /// Appends to `bytes`. Returns false at the end, which a pseudo-terminal reports as an error. Safe to cancel.
    pub async fn read(&mut self, bytes: &mut Vec<u8>) -> bool {
        let (before, limit) = (bytes.len(), self.capacity());
        let read = |fd: &OwnedFd| Ok(super::read_onto(fd, bytes, limit)?);
        let is_writer_gone = tokio::select! {
            biased;
            _ = self.writer_gone.wait_for(|&gone| gone) => true,
            _ = self.fd.async_io(Interest::READABLE, read) => false,
        };
        if is_writer_gone && self.leftover_bytes < MAX_LEFTOVER_BYTES {
            // The runtime may not have heard of the last write yet.
            self.leftover_bytes += self.read_now(bytes);
        } else if bytes.len() - before == PIPE_BYTES && self.widened.is_none() {
            let widen = FcntlArg::F_SETPIPE_SZ(WIDE_PIPE_BYTES as i32);
            self.widened = WIDE_PIPES.try_acquire().ok();
            self.widened.as_ref().map(|_| fcntl(self.fd.get_ref(), widen));
        }
        bytes.len() > before
    }

    /// Appends what is in the pipe, without waiting for more, and returns how much that was.
    pub fn read_now(&self, bytes: &mut Vec<u8>) -> usize {
        super::read_onto(self.fd.get_ref(), bytes, self.capacity()).unwrap_or_default()
    }

    fn capacity(&self) -> usize {
        if self.widened.is_some() { WIDE_PIPE_BYTES } else { PIPE_BYTES }
    }

    /// A line without its newline. One longer than `max_bytes` comes in pieces.
    pub async fn read_line(&mut self, max_bytes: usize) -> Option<Bytes> {
        loop {
            let held = &mut self.unread;
            if let Some(end) = memchr::memchr(b'\n', &held[..held.len().min(max_bytes)]) {
                return Some(held.split_to(end + 1).split_to(end));
            } else if held.len() >= max_bytes {
                return Some(held.split_to(max_bytes));
            } else if !self.read_ahead().await {
                return Some(std::mem::take(&mut self.unread)).filter(|line| !line.is_empty());
            }
        }
    }

    pub async fn read_exactly(&mut self, length: usize) -> Option<Bytes> {
        while self.unread.len() < length {
            self.read_ahead().await.then_some(())?;
        }
        Some(self.unread.split_to(length))
    }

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

/// For the writing end of a pipe or socket.
pub(crate) fn has_reader(fd: impl AsFd) -> bool {
    // With nothing asked for, only an error or a hang-up is reported.
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(0)
}

/// Sends one byte and a descriptor over a Unix socket.
pub(crate) fn send_descriptor(socket: impl AsFd, byte: u8, fd: impl AsFd) -> io::Result<()> {
    let (byte, fds) = ([byte], [fd.as_fd().as_raw_fd()]);
    let (bytes, control) = ([IoSlice::new(&byte)], [ControlMessage::ScmRights(&fds)]);
    sendmsg::<()>(socket.as_fd().as_raw_fd(), &bytes, &control, MsgFlags::empty(), None)?;
    Ok(())
}
