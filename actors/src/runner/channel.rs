//! A runner's end of the socket to its daemon.
//!
//! News is gathered, so that a batch of short tasks costs one report. A write blocks while the
//! daemon holds output back, and the task then blocks in its own write: that bounds the memory.

use std::io::{self, Write};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rlaunch_os as os;
use rlaunch_wire::frame;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{RunnerNews, RunnerOrder, RunnerReport, TaskNumber};

use crate::daemon::environment::PMI_FD;

/// A report goes out once it has this much output, which is what a pipe holds.
pub(super) const REPORT_BYTES: usize = 64 << 10;

pub(super) struct Channel {
    socket: UnixStream,
    /// The news and the output of the next report.
    news: Vec<RunnerNews>,
    output: Vec<u8>,
    time_blocked: Duration,
}

impl Channel {
    /// The socket has the number at which a rank finds its PMI socket. Tasks do not inherit it.
    pub fn open() -> io::Result<Self> {
        let socket = os::claim_descriptor(PMI_FD)?.into();
        Ok(Self { socket, news: Vec::new(), output: Vec::new(), time_blocked: Duration::ZERO })
    }

    /// Reads nothing past the order, so `poll` tells whether another has come.
    pub fn receive(&mut self) -> io::Result<RunnerOrder> {
        frame::read(&mut self.socket)
    }

    pub fn add(&mut self, news: RunnerNews) {
        self.news.push(news);
    }

    pub fn add_output(
        &mut self,
        task: TaskNumber,
        stream: Stream,
        bytes: Vec<u8>,
    ) -> io::Result<()> {
        self.add(RunnerNews::Output { task, stream, length: bytes.len() });
        // In a flood each read fills a report, and is never copied.
        if self.output.is_empty() {
            self.output = bytes;
        } else {
            self.output.extend_from_slice(&bytes);
        }
        if self.output.len() >= REPORT_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Sends the news that has been gathered, if there is any.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.news.is_empty() {
            return Ok(());
        }
        let news = mem::take(&mut self.news);
        let output = mem::take(&mut self.output).into();
        let (message, bulk) = frame::of(RunnerReport { news, output }).into_inner();

        let began = Instant::now();
        self.socket.write_all(&message)?;
        self.socket.write_all(&bulk)?;
        self.time_blocked += began.elapsed();
        Ok(())
    }

    /// How long writes have taken since the last call.
    pub fn take_time_blocked(&mut self) -> Duration {
        mem::take(&mut self.time_blocked)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
