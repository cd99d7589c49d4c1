//! Reads standard input as the head asks for it, and gives it again to a rank that restarts.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{SFlag, fstat, stat};
use nix::sys::uio::pread;
use nix::unistd::{Whence, getpgrp, lseek, tcgetpgrp};
use rlaunch_core::stdin::{Lookup, MAX_REPLAY_BYTES, ReplayBuffer};
use rlaunch_os as os;
use rlaunch_wire::client::{JobControl, StdinChunk};
use signal_hook::consts::SIGTTIN;

use crate::connection::Control;
use crate::failure::{Failure, start_thread};

const READ_BYTES: usize = 128 << 10;
/// A shell's `fg` sends no signal to a job that is running, so there is nothing to wait on.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

pub struct StdinForwarder {
    control: Control,
    history: Arc<Mutex<History>>,
    /// Each request has the reading thread read one chunk.
    requests: Sender<()>,
}

struct History {
    buffer: ReplayBuffer,
    /// Where each chunk came from, if standard input is a file.
    extents: Vec<Extent>,
    is_reading: bool,
}

#[derive(Clone, Copy)]
struct Extent {
    offset: u64,
    length: usize,
    crc32: u32,
}

impl StdinForwarder {
    pub fn start(control: Control) -> Result<Self, Failure> {
        // In the background, a read from the terminal then fails instead of stopping us.
        os::ignore_signal(SIGTTIN);
        let is_terminal = io::stdin().is_terminal();
        let buffer = ReplayBuffer::new(is_terminal);
        let history =
            Arc::new(Mutex::new(History { buffer, extents: Vec::new(), is_reading: false }));
        let (requests, requested) = mpsc::channel();
        let forwarder = Self { control: control.clone(), history: history.clone(), requests };
        start_thread(move || {
            for () in requested {
                let offset = lseek(io::stdin(), 0, Whence::SeekCur).ok().map(i64::cast_unsigned);
                match read(is_terminal) {
                    Ok(bytes) => {
                        let chunk = lock(&history).add(offset, bytes);
                        control.send(JobControl::Stdin(chunk));
                    }
                    // The chunk stays unanswered for good, so no rank sees an end.
                    Err(why) => control.send_for_good(JobControl::StdinLost(why)),
                }
            }
        })?;
        // The head then knows that nothing is cut off, should this process die before a rank has started.
        if is_null_device() {
            let end = lock(&forwarder.history).add(None, Bytes::new());
            forwarder.control.send_for_good(JobControl::Stdin(end));
        }
        Ok(forwarder)
    }

    pub fn consume(&self, chunks: u64) {
        lock(&self.history).buffer.consume(chunks);
    }

    /// Sends this chunk, now or once it has been read. Fails if a restarted rank wants what cannot be had again.
    pub fn send(&self, number: u64) -> Result<(), Failure> {
        let mut history = lock(&self.history);
        let chunk = match history.buffer.look_up(number) {
            Lookup::Kept(chunk) => chunk,
            Lookup::Dropped => history.read_again(number)?,
            Lookup::Unread if history.is_reading => return Ok(()),
            Lookup::Unread => {
                history.is_reading = true;
                return self.requests.send(()).map_err(Failure::internal);
            }
        };
        self.control.send(JobControl::Stdin(chunk));
        Ok(())
    }
}

impl History {
    fn add(&mut self, offset: Option<u64>, bytes: Bytes) -> StdinChunk {
        if let Some(offset) = offset {
            let crc32 = crc32fast::hash(&bytes);
            self.extents.push(Extent { offset, length: bytes.len(), crc32 });
        }
        self.is_reading = false;
        self.buffer.push(bytes)
    }

    fn read_again(&self, number: u64) -> Result<StdinChunk, Failure> {
        let refusal = |why: &str| {
            Failure::internal(format!(
                "the restarted job cannot have its standard input again: {why}"
            ))
        };
        let Some(&Extent { offset, length, crc32 }) = self.extents.get(number as usize) else {
            let limit = MAX_REPLAY_BYTES >> 20;
            return Err(refusal(&format!(
                "it came through a pipe, and was over the limit of {limit} MiB\n\
                 save it to a file, and give that with <"
            )));
        };
        let mut bytes = vec![0; length];
        match pread(io::stdin(), &mut bytes, offset.cast_signed()) {
            Ok(read) if read == length && crc32fast::hash(&bytes) == crc32 => {
                Ok(StdinChunk { number, bytes: bytes.into(), typed_from: None })
            }
            Ok(_) => Err(refusal("the file has changed since it was first read")),
            Err(error) => Err(refusal(&os::describe(&error.into()))),
        }
    }
}

fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the user may have meant something for the job: it is a pipe or a file, and is not known to be empty.
pub fn may_hold_input() -> bool {
    let stdin = io::stdin();
    let Ok(file) = fstat(&stdin) else { return false };
    match SFlag::from_bits_truncate(file.st_mode) & SFlag::S_IFMT {
        SFlag::S_IFREG => lseek(&stdin, 0, Whence::SeekCur).is_ok_and(|at| at < file.st_size),
        SFlag::S_IFIFO | SFlag::S_IFSOCK => {
            let mut polled = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut polled, PollTimeout::ZERO);
            polled[0].revents() != Some(PollFlags::POLLHUP)
        }
        _ => false,
    }
}

fn is_null_device() -> bool {
    match (fstat(io::stdin()), stat("/dev/null")) {
        (Ok(input), Ok(null)) => input.st_dev == null.st_dev && input.st_ino == null.st_ino,
        _ => false,
    }
}

/// Empty at the end of the input. An error says why the rest cannot be had, as a clause.
fn read(is_terminal: bool) -> Result<Bytes, String> {
    let stdin = io::stdin();
    let mut bytes = Vec::new();
    loop {
        let _ = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        match os::read_onto(&stdin, &mut bytes, READ_BYTES) {
            // A terminal that has hung up reads as if Ctrl-D had been typed, but no longer passes for one.
            Ok(0) if is_terminal && !stdin.is_terminal() => {
                return Err("the terminal on its standard input was closed".into());
            }
            Ok(_) => return Ok(bytes.into()),
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            Err(Errno::EIO) if tcgetpgrp(&stdin).is_ok_and(|group| group != getpgrp()) => {
                thread::sleep(FOREGROUND_CHECK);
            }
            // `nohup` leaves a descriptor that cannot be read, to mean that there is no input.
            Err(Errno::EBADF) => return Ok(Bytes::new()),
            Err(error) => {
                let error = os::describe(&error.into());
                return Err(format!("its standard input cannot be read: {error}"));
            }
        }
    }
}
