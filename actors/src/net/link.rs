//! Messages in both directions over one QUIC connection, with a stream for each lane.

use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::{ConnectionError, RecvStream};
use rlaunch_wire::frame::{self, MAX_FRAME_BYTES};
use rlaunch_wire::tree::Lane;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use super::icmp::Refusals;
use super::route::canonical;
use crate::frames::{self, Backlog, FrameQueue};

pub(super) const LANES: u8 = 3;
/// Past this a lane drops messages, as a broken link would, and their origin sends them again.
const MAX_QUEUED_BYTES: usize = MAX_FRAME_BYTES;
const READ_BYTES: usize = 8 << 10;
/// How often progress within a message is reported: twice in the shortest link timeout.
const PROGRESS_PERIOD: Duration = Duration::from_millis(10);

/// Takes messages from the moment it is made, before there is a connection.
pub(crate) fn sender() -> (Sender, Outgoing) {
    let [lease, control, bulk] = std::array::from_fn(|_| frames::queue());
    (Sender([lease.0, control.0, bulk.0]), Outgoing([lease.1, control.1, bulk.1]))
}

pub(crate) struct Sender([FrameQueue; LANES as usize]);

impl Sender {
    pub fn send(&self, lane: Lane, message: &impl Serialize) {
        let queue = &self.0[lane as usize];
        if queue.bytes() < MAX_QUEUED_BYTES {
            queue.push(message);
        }
    }
}

pub(crate) struct Outgoing([Backlog; LANES as usize]);

/// Why a link has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinkError {
    /// The peer has left, or has chosen another link.
    Closed,
    Refused,
    Reset,
    TimedOut,
    /// The peer sent something that is not a message, or broke QUIC's rules.
    Protocol(String),
}

impl LinkError {
    /// `lane` is what the first lane to end has returned.
    fn of(connection: Option<ConnectionError>, lane: io::Result<()>) -> Self {
        match (connection, lane) {
            (Some(ConnectionError::TimedOut), _) => Self::TimedOut,
            (Some(ConnectionError::Reset), _) => Self::Reset,
            (Some(ConnectionError::ApplicationClosed(_) | ConnectionError::LocallyClosed), _) => {
                Self::Closed
            }
            (Some(error), _) => Self::Protocol(error.to_string()),
            // A peer that drops its connection ends its streams first.
            (None, Ok(())) => Self::Closed,
            (None, Err(error)) if error.kind() == io::ErrorKind::ConnectionReset => Self::Closed,
            (None, Err(error)) => Self::Protocol(error.to_string()),
        }
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "the peer closed it",
            Self::Refused => {
                "its port refuses packets, so the peer has died or a firewall rejects them"
            }
            Self::Reset => "the process at its port does not know this link",
            Self::TimedOut => "no packet came for a whole lease",
            Self::Protocol(what) => return write!(f, "the peer broke the protocol: {what}"),
        })
    }
}

/// Dropping it closes the connection.
pub(crate) struct QuicConnection {
    quic: quinn::Connection,
    first_stream: Option<RecvStream>,
    refusal: BoxFuture<'static, ()>,
}

impl QuicConnection {
    pub(super) fn new(
        quic: quinn::Connection,
        first_stream: Option<RecvStream>,
        refusals: &Refusals,
    ) -> Self {
        Self { refusal: refusals.of(quic.remote_address()).boxed(), quic, first_stream }
    }

    pub fn peer_address(&self) -> SocketAddr {
        canonical(self.quic.remote_address())
    }

    /// Returns when the link is lost, or the peer sends something that is not a message. `progress`
    /// hears that more of a long message has come.
    pub async fn run<T: DeserializeOwned>(
        self,
        Outgoing([lease, control, bulk]): Outgoing,
        deliver: impl Fn(T),
        progress: impl Fn(),
    ) -> LinkError {
        let Self { quic, first_stream, refusal } = self;
        let lane = tokio::select! {
            // The lanes open in their order, so that they are also accepted and read in it.
            biased;
            ended = write(&quic, lease, 2) => ended,
            ended = write(&quic, control, 1) => ended,
            ended = write(&quic, bulk, 0) => ended,
            ended = read(&quic, first_stream, &deliver, &progress) => ended,
            ended = read(&quic, None, &deliver, &progress) => ended,
            ended = read(&quic, None, &deliver, &progress) => ended,
            () = refusal => return LinkError::Refused,
        };
        LinkError::of(quic.close_reason(), lane)
    }

    /// Waits until the peer has hung up.
    pub async fn closed(self) {
        self.quic.closed().await;
    }
}

async fn write(quic: &quinn::Connection, mut backlog: Backlog, priority: i32) -> io::Result<()> {
    let mut stream = quic.open_uni().await?;
    stream.set_priority(priority)?;
    while let Some(frame) = backlog.next().await {
        stream.write_chunk(frame).await?;
    }
    Ok(())
}

async fn read<T: DeserializeOwned>(
    quic: &quinn::Connection,
    stream: Option<RecvStream>,
    deliver: &impl Fn(T),
    progress: &impl Fn(),
) -> io::Result<()> {
    let mut stream = match stream {
        Some(stream) => stream,
        None => quic.accept_uni().await?,
    };
    let (mut buffer, mut reported) = (BytesMut::with_capacity(READ_BYTES), Instant::now());
    while stream.read_buf(&mut buffer).await? > 0 {
        while let Some(message) = frame::take(&mut buffer)? {
            deliver(message);
        }
        if !buffer.is_empty() && reported.elapsed() >= PROGRESS_PERIOD {
            reported = Instant::now();
            progress();
        }
        buffer.reserve(1);
    }
    Ok(())
}
