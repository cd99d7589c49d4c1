//! Reads what the running tasks print.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rlaunch_core::executor::LocalSlot;
use rlaunch_os as os;
use rlaunch_wire::output::Stream;

use crate::async_fd::{MAX_LEFTOVER_BYTES, PIPE_BYTES};

/// How many pipes are read before the driver next looks at its orders, and so at the throttle.
const PIPES_AT_ONCE: usize = 8;
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// One of a slot's two streams.
pub(super) type PipeId = (LocalSlot, Stream);

/// The pipes that something still holds open. Its descriptor is readable when one that is watched is.
pub(super) struct TaskOutputs {
    epoll: Epoll,
    pipes: BTreeMap<PipeId, Pipe>,
}

struct Pipe {
    fd: OwnedFd,
    is_watched: bool,
}

impl TaskOutputs {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, pipes: BTreeMap::new() })
    }

    /// The pipes are not watched yet. Those of a task that ends at once never are.
    pub fn add(&mut self, slot: LocalSlot, readers: Vec<(Stream, OwnedFd)>) {
        for (stream, fd) in readers {
            fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("any pipe takes this flag");
            self.pipes.insert((slot, stream), Pipe { fd, is_watched: false });
        }
    }

    pub fn watch(&mut self, slot: LocalSlot) -> io::Result<()> {
        for (index, stream) in (0..).zip(STREAMS) {
            if let Some(pipe) = self.pipes.get_mut(&(slot, stream))
                && !pipe.is_watched
            {
                let token = u64::from(slot) << 1 | index;
                self.epoll.add(&pipe.fd, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
                pipe.is_watched = true;
            }
        }
        Ok(())
    }

    /// Some of the pipes that have output or have ended. The others come first next time.
    pub fn ready(&self) -> Vec<PipeId> {
        let mut events = [EpollEvent::empty(); PIPES_AT_ONCE];
        let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or_default();
        let tokens = events[..count].iter().map(EpollEvent::data);
        tokens.map(|token| ((token >> 1) as LocalSlot, STREAMS[token as usize & 1])).collect()
    }

    /// Reads once. Nothing comes of a pipe that is empty, and one that has ended is closed.
    pub fn read(&mut self, id: PipeId) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(pipe) = self.pipes.get(&id) {
            match os::read_onto(&pipe.fd, &mut bytes, PIPE_BYTES) {
                Ok(1..) | Err(Errno::EAGAIN) => {}
                Ok(0) | Err(_) => self.close(id),
            }
        }
        bytes
    }

    pub fn is_open(&self, slot: LocalSlot) -> bool {
        STREAMS.iter().any(|&stream| self.pipes.contains_key(&(slot, stream)))
    }

    /// Takes what is in the pipes of a try that has ended, and closes them. A stranger may hold them
    /// open for ever.
    pub fn finish(&mut self, slot: LocalSlot) -> Vec<(Stream, Vec<u8>)> {
        let mut pieces = Vec::new();
        for stream in STREAMS {
            for _ in 0..MAX_LEFTOVER_BYTES / PIPE_BYTES {
                let bytes = self.read((slot, stream));
                let may_have_more = bytes.len() == PIPE_BYTES;
                if !bytes.is_empty() {
                    pieces.push((stream, bytes));
                }
                if !may_have_more {
                    break;
                }
            }
            self.close((slot, stream));
        }
        pieces
    }

    fn close(&mut self, id: PipeId) {
        if let Some(pipe) = self.pipes.remove(&id)
            && pipe.is_watched
        {
            // To close it would not do while a child that another thread spawns has a copy.
            let _ = self.epoll.delete(&pipe.fd);
        }
    }
}

impl AsFd for TaskOutputs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
