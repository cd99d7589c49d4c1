//! What all transports have in common: lanes of messages, and the ways in which a link ends.

use std::io;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use rlaunch_wire::frame::{self, Frame, MAX_FRAME_BYTES, Message};
use rlaunch_wire::tree::Lane;

use crate::frames::{self, FrameQueue, QueuedFrames};

pub(super) const LANES: u8 = 3;
/// Past this a lane drops messages, as a broken link would, and their origin sends them again.
const MAX_QUEUED_BYTES: usize = MAX_FRAME_BYTES;
/// How often progress within a message is reported: twice in the shortest link timeout.
const PROGRESS_PERIOD: Duration = Duration::from_millis(10);
/// In bytes a second. On a faster link, compression would take longer than the bytes that it saves.
const SLOW_RATE: f64 = 40e6;
/// A smaller frame fills no packet anyway.
const MIN_COMPRESSED_BYTES: usize = 1 << 10;

/// Compresses the frame if that pays on a link of this rate, in bytes a second.
pub(super) fn fit_to_link(frame: Frame, rate: impl FnOnce() -> f64) -> Frame {
    let may_pay = frame.remaining() >= MIN_COMPRESSED_BYTES && rate() < SLOW_RATE;
    may_pay.then(|| frame::compress(&frame)).flatten().unwrap_or(frame)
}

/// Takes messages from the moment it is made, before there is a connection.
pub(crate) fn sender() -> (Sender, Outgoing) {
    let [lease, control, bulk] = std::array::from_fn(|_| frames::queue());
    (Sender([lease.0, control.0, bulk.0]), Outgoing([lease.1, control.1, bulk.1]))
}

pub(crate) struct Sender([FrameQueue; LANES as usize]);

impl Sender {
    pub fn send(&self, lane: Lane, message: impl Message) {
        let queue = &self.0[lane as usize];
        if queue.bytes() < MAX_QUEUED_BYTES {
            queue.push(message);
        }
    }
}

pub(crate) struct Outgoing(pub(super) [QueuedFrames; LANES as usize]);

/// What has come on one lane.
pub(super) struct Incoming {
    pub buffer: BytesMut,
    reported: Instant,
}

impl Incoming {
    pub fn new() -> Self {
        Self { buffer: BytesMut::new(), reported: Instant::now() }
    }

    /// Hands over each whole message, and reports progress on the rest.
    pub fn pass_on<T: Message>(
        &mut self,
        deliver: &impl Fn(T),
        progress: &impl Fn(),
    ) -> io::Result<()> {
        while let Some(message) = frame::take(&mut self.buffer)? {
            deliver(message);
        }
        if !self.buffer.is_empty() && self.reported.elapsed() >= PROGRESS_PERIOD {
            self.reported = Instant::now();
            progress();
        }
        Ok(())
    }
}

/// Why a link has ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LinkError {
    /// The peer has left, or has chosen another link.
    #[error("the peer closed it")]
    Closed,
    #[error("its port refuses packets, so the peer has died or a firewall rejects them")]
    Refused,
    #[error("the process at its port does not know this link")]
    Reset,
    #[error("no packet came for a whole lease")]
    TimedOut,
    /// The peer sent something that is not a message, or broke its transport's rules.
    #[error("the peer broke the protocol: {0}")]
    Protocol(String),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            ConnectionReset | BrokenPipe | UnexpectedEof => Self::Closed,
            TimedOut | HostUnreachable | NetworkUnreachable => Self::TimedOut,
            _ => Self::Protocol(error.to_string()),
        }
    }
}
