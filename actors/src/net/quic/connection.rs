//! Messages in both directions over one QUIC connection, with a stream for each lane.

use std::io;
use std::net::SocketAddr;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::{ConnectionError, RecvStream};
use rlaunch_wire::frame::Message;
use tokio::io::AsyncReadExt;

use super::icmp::Refusals;
use crate::frames::QueuedFrames;
use crate::net::addresses::canonical;
use crate::net::link::{Incoming, LinkError, Outgoing, fit_to_link};

/// The first size of a lane's buffer. It grows to fit a larger frame.
const READ_BYTES: usize = 8 << 10;

/// Dropping it closes the connection.
pub(in crate::net) struct QuicConnection {
    quic: quinn::Connection,
    /// The stream that [`Self::await_speech`] has accepted.
    first_stream: Option<RecvStream>,
    /// Completes when the peer's port refuses a packet.
    refusal: BoxFuture<'static, ()>,
}

impl QuicConnection {
    pub(super) fn new(quic: quinn::Connection, refusals: &Refusals) -> Self {
        Self { refusal: refusals.of(quic.remote_address()).boxed(), quic, first_stream: None }
    }

    pub fn peer_address(&self) -> SocketAddr {
        canonical(self.quic.remote_address())
    }

    /// Returns false if the peer hangs up before it has opened a lane.
    pub async fn await_speech(&mut self) -> bool {
        self.first_stream = self.quic.accept_uni().await.ok();
        self.first_stream.is_some()
    }

    pub async fn run<T: Message>(
        self,
        outgoing: Outgoing,
        deliver: impl Fn(T),
        progress: impl Fn(),
    ) -> LinkError {
        let Self { quic, first_stream, refusal } = self;
        let [lease, control, bulk] = outgoing.lanes;
        let lane_end = tokio::select! {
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
        match quic.close_reason() {
            Some(ConnectionError::TimedOut) => LinkError::TimedOut,
            Some(ConnectionError::Reset) => LinkError::Reset,
            Some(ConnectionError::ApplicationClosed(_) | ConnectionError::LocallyClosed) => {
                LinkError::Closed
            }
            Some(error) => LinkError::Protocol(error.to_string()),
            // A peer that drops its connection ends its streams first.
            None => match lane_end {
                Ok(()) => LinkError::Closed,
                Err(error) => error.into(),
            },
        }
    }
}

async fn write(
    quic: &quinn::Connection,
    mut backlog: QueuedFrames,
    priority: i32,
) -> io::Result<()> {
    let mut stream = quic.open_uni().await?;
    stream.set_priority(priority)?;
    while let Some(frame) = backlog.next().await {
        let rate = || {
            let path = quic.stats().path;
            path.cwnd as f64 / path.rtt.as_secs_f64()
        };
        let (message, bulk) = fit_to_link(frame, rate).into_inner();
        stream.write_all_chunks(&mut [message, bulk]).await?;
    }
    Ok(())
}

async fn read<T: Message>(
    quic: &quinn::Connection,
    stream: Option<RecvStream>,
    deliver: &impl Fn(T),
    progress: &impl Fn(),
) -> io::Result<()> {
    let mut stream = match stream {
        Some(stream) => stream,
        None => quic.accept_uni().await?,
    };
    let mut lane = Incoming::new();
    lane.buffer.reserve(READ_BYTES);
    while stream.read_buf(&mut lane.buffer).await? > 0 {
        lane.pass_on(deliver, progress)?;
        // A full buffer grows, or takes back the room of the frames that have gone.
        lane.buffer.reserve(1);
    }
    Ok(())
}
