//! Reads what a process writes, without waiting on its children who may hold the pipe open.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use bytes::BytesMut;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

/// A pipe's default capacity.
const READ_BYTES: usize = 64 << 10;
/// The most that a user can make a pipe hold by default. Anything past it is a straggler's.
const MAX_LEFTOVER_BYTES: usize = 1 << 20;

/// The reading end of a pipe, socket or pseudo-terminal.
#[derive(Debug)]
pub(crate) struct Source {
    fd: AsyncFd<OwnedFd>,
    /// Once this is set, what is already in the pipe is all there is.
    writer_gone: watch::Receiver<bool>,
    leftover_bytes: usize,
    unread: BytesMut,
}

impl Source {
    pub fn new(fd: OwnedFd, writer_gone: watch::Receiver<bool>) -> io::Result<Self> {
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let fd = super::register(fd, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { fd, writer_gone, leftover_bytes: 0, unread: BytesMut::new() })
    }

    /// `None` at the end, which a pseudo-terminal reports as an error. Safe to cancel.
    pub async fn read(&mut self) -> Option<Vec<u8>> {
        let bytes = tokio::select! {
            biased;
            // Asks the kernel, since the runtime may not have heard of the last write yet.
            _ = self.writer_gone.wait_for(|&gone| gone) => {
                let bytes = read_now(self.fd.get_ref()).ok()?;
                let before = self.leftover_bytes;
                self.leftover_bytes += bytes.len();
                (before < MAX_LEFTOVER_BYTES).then_some(bytes)?
            }
            bytes = self.fd.async_io(Interest::READABLE, read_now) => bytes.ok()?,
        };
        (!bytes.is_empty()).then_some(bytes)
    }

    /// What is in the pipe, without waiting for more.
    pub fn read_now(&self) -> Option<Vec<u8>> {
        read_now(self.fd.get_ref()).ok().filter(|bytes| !bytes.is_empty())
    }

    /// A line without its newline. One longer than `max_bytes` comes in pieces.
    pub async fn read_line(&mut self, max_bytes: usize) -> Option<BytesMut> {
        loop {
            let held = &mut self.unread;
            if let Some(end) = memchr::memchr(b'\n', &held[..held.len().min(max_bytes)]) {
                return Some(held.split_to(end + 1).split_to(end));
            } else if held.len() >= max_bytes {
                return Some(held.split_to(max_bytes));
            }
            match self.read().await {
                Some(bytes) => self.unread.extend_from_slice(&bytes),
                None => return Some(self.unread.split()).filter(|line| !line.is_empty()),
            }
        }
    }

    pub async fn read_exactly(&mut self, length: usize) -> Option<BytesMut> {
        while self.unread.len() < length {
            let bytes = self.read().await?;
            self.unread.extend_from_slice(&bytes);
        }
        Some(self.unread.split_to(length))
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

fn read_now(fd: &OwnedFd) -> io::Result<Vec<u8>> {
    Ok(super::read_once(fd, READ_BYTES)?)
}
