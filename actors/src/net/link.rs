//! Messages in both directions over one QUIC connection, with a stream for each lane.

use std::io;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use quinn::RecvStream;
use rlaunch_wire::frame::MAX_FRAME_BYTES;
use rlaunch_wire::tree::Lane;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::icmp::Refusals;
use crate::frames::{self, Backlog, Queue};

/// Past this a lane drops messages, as a broken link would, and their origin sends them again.
const MAX_QUEUED_BYTES: usize = MAX_FRAME_BYTES;

/// Takes messages from the moment it is made, before there is a connection.
pub(crate) fn sender() -> (Sender, Outgoing) {
    let ((control, control_backlog), (bulk, bulk_backlog)) = (frames::queue(), frames::queue());
    (Sender { control, bulk }, Outgoing { control: control_backlog, bulk: bulk_backlog })
}

pub(crate) struct Sender {
    control: Queue,
    bulk: Queue,
}

impl Sender {
    pub fn send(&self, lane: Lane, message: &impl Serialize) {
        let queue = match lane {
            Lane::Control => &self.control,
            Lane::Bulk => &self.bulk,
        };
        if queue.bytes() < MAX_QUEUED_BYTES {
            queue.push(message);
        }
    }
}

pub(crate) struct Outgoing {
    control: Backlog,
    bulk: Backlog,
}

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

    /// Returns when the link is lost, or the peer sends something that is not a message.
    pub async fn run<T: DeserializeOwned>(self, outgoing: Outgoing, deliver: impl Fn(T)) {
        let Self { quic, first_stream, refusal } = self;
        tokio::select! {
            // The control lane opens first, so that it is also the first to be accepted.
            biased;
            _ = write(&quic, outgoing.control, 1) => {}
            _ = write(&quic, outgoing.bulk, 0) => {}
            _ = read(&quic, first_stream, &deliver) => {}
            _ = read(&quic, None, &deliver) => {}
            () = refusal => {}
        }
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
) -> io::Result<()> {
    let mut messages = frames::read(match stream {
        Some(stream) => stream,
        None => quic.accept_uni().await?,
    });
    while let Some(message) = messages.next().await {
        deliver(message?);
    }
    Ok(())
}
