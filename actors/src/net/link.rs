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
    if may_pay && let Some(compressed) = frame::compress(&frame) {
        return compressed;
    }
    frame
}

/// The two ends of a link's queues. They take messages before there is a connection.
pub(crate) fn sender() -> (Sender, Outgoing) {
    let (lease, queued_leases) = frames::queue();
    let (control, queued_control) = frames::queue();
    let (bulk, queued_bulk) = frames::queue();
    let sender = Sender { lanes: [lease, control, bulk] };
    let outgoing = Outgoing { lanes: [queued_leases, queued_control, queued_bulk] };
    (sender, outgoing)
}

/// Dropping it ends the link.
pub(crate) struct Sender {
    lanes: [FrameQueue; LANES as usize],
}

impl Sender {
    pub fn send(&self, lane: Lane, message: impl Message) {
        let queue = &self.lanes[lane as usize];
        if queue.bytes() < MAX_QUEUED_BYTES {
            queue.push(message);
        }
    }
}

/// What a connection is to send.
pub(crate) struct Outgoing {
    /// In order of priority, which is that of [`Lane`].
    pub(super) lanes: [QueuedFrames; LANES as usize],
}

/// What has come on one lane.
pub(super) struct Incoming {
    pub buffer: BytesMut,
    /// When progress was last reported.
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
