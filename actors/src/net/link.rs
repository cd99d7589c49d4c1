//! Messages in both directions over one QUIC connection, with a stream for each lane.

use std::io;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::RecvStream;
use rlaunch_wire::frame::{self, MAX_FRAME_BYTES};
use rlaunch_wire::tree::Lane;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use super::icmp::Refusals;
use crate::frames::{self, Backlog, Queue};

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

pub(crate) struct Sender([Queue; LANES as usize]);

impl Sender {
    pub fn send(&self, lane: Lane, message: &impl Serialize) {
        let queue = &self.0[lane as usize];
        if queue.bytes() < MAX_QUEUED_BYTES {
            queue.push(message);
        }
    }
}

pub(crate) struct Outgoing([Backlog; LANES as usize]);

/// Dropping it closes the connection.
pub(crate) struct Connection {
    quic: quinn::Connection,
    first_stream: Option<RecvStream>,
    refusal: BoxFuture<'static, ()>,
}

impl Connection {
    pub(super) fn new(
        quic: quinn::Connection,
        first_stream: Option<RecvStream>,
        refusals: &Refusals,
    ) -> Self {
        Self { refusal: refusals.of(quic.remote_address()).boxed(), quic, first_stream }
    }

    /// Returns when the link is lost, or the peer sends something that is not a message. `progress`
    /// hears that more of a long message has come.
    pub async fn run<T: DeserializeOwned>(
        self,
        Outgoing([lease, control, bulk]): Outgoing,
        deliver: impl Fn(T),
        progress: impl Fn(),
    ) {
        let Self { quic, first_stream, refusal } = self;
        tokio::select! {
            // The lanes open in their order, so that they are also accepted and read in it.
            biased;
            _ = write(&quic, lease, 2) => {}
            _ = write(&quic, control, 1) => {}
            _ = write(&quic, bulk, 0) => {}
            _ = read(&quic, first_stream, &deliver, &progress) => {}
            _ = read(&quic, None, &deliver, &progress) => {}
            _ = read(&quic, None, &deliver, &progress) => {}
            () = refusal => {}
        }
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
