//! Links over a keeper's standard streams, one after another. The agent has vouched for both ends.
//!
//! Each side opens a link with an empty packet, and closes it with another.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, sink, stream};
use rlaunch_wire::packet::Packet;
use rlaunch_wire::transport::{DialError, Transport};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::connection::{Carrier, Connection};
use super::stream::StreamConnection;

/// One end of a pair of pipes. Its owner reads and writes the lines.
pub(crate) struct Pipe {
    transport: Transport,
    idle_timeout: Duration,
    lines: UnboundedSender<Vec<u8>>,
    /// The one link that is open.
    current: RefCell<Option<PipeReader>>,
}

/// The lines that the owner of a [`Pipe`] is to write.
pub(crate) type Lines = UnboundedReceiver<Vec<u8>>;

struct PipeReader {
    link: u32,
    /// The number of the packet that must come next.
    next: u32,
    payloads: UnboundedSender<Bytes>,
}

/// Dropping it closes its link.
struct PipeWriter {
    link: u32,
    next: u32,
    lines: UnboundedSender<Vec<u8>>,
}

impl Pipe {
    pub fn new(transport: Transport, idle_timeout: Duration) -> (Self, Lines) {
        let (lines, unwritten) = unbounded_channel();
        (Self { transport, idle_timeout, lines, current: RefCell::default() }, unwritten)
    }

    pub(super) async fn dial(&self) -> Result<Connection, DialError> {
        // Random, since the last daemon's packets may still be in the pipe.
        let link = rlaunch_os::random_seed() as u32;
        let (writer, mut payloads) = self.open(link, 0);
        // The first payload is the head's empty packet.
        if self.lines.is_closed() || payloads.recv().await.is_none() {
            return Err(DialError::Other("its pipes are closed".into()));
        }
        Ok(self.connection(writer, payloads))
    }

    /// For the head's end: as [`Self::receive`], but the line may also begin a new link.
    pub fn accept(&self, line: &[u8]) -> Option<Connection> {
        let packet = Packet::decode(line)?;
        if packet.number > 0 {
            self.deliver(packet);
            return None;
        }
        let (writer, payloads) = self.open(packet.link, 1);
        Some(self.connection(writer, payloads))
    }

    /// A line that is damaged is dropped, and the next packet then ends its link.
    pub fn receive(&self, line: &[u8]) {
        if let Some(packet) = Packet::decode(line) {
            self.deliver(packet);
        }
    }

    /// Ends the link, when there are no more lines.
    pub fn close(&self) {
        self.current.take();
    }

    fn deliver(&self, packet: Packet) {
        let mut current = self.current.borrow_mut();
        let Some(reader) = current.as_mut() else { return };
        if packet.link != reader.link {
            return;
        }

        let is_any_lost = packet.number != reader.next;
        let is_closing = packet.number > 0 && packet.payload.is_empty();
        if is_any_lost || is_closing {
            *current = None;
            return;
        }
        reader.next = successor(packet.number);
        let _ = reader.payloads.send(packet.payload);
    }

    /// Opens a link in the place of any earlier one. `next` is the number of the peer's next packet.
    fn open(&self, link: u32, next: u32) -> (PipeWriter, UnboundedReceiver<Bytes>) {
        let (payloads, received) = unbounded_channel();
        self.current.replace(Some(PipeReader { link, next, payloads }));
        let mut writer = PipeWriter { link, next: 0, lines: self.lines.clone() };
        writer.write(Bytes::new());
        (writer, received)
    }

    fn connection(&self, writer: PipeWriter, mut payloads: UnboundedReceiver<Bytes>) -> Connection {
        let sink = sink::unfold(writer, |mut writer, payload| {
            writer.write(payload);
            std::future::ready(Ok(writer))
        });
        let source = stream::poll_fn(move |cx| payloads.poll_recv(cx)).map(Ok);
        let stream = StreamConnection::new(Box::pin(sink), source.boxed(), self.idle_timeout);
        Connection { transport: self.transport, address: None, carrier: Carrier::Stream(stream) }
    }
}

/// Only a link's first packet has the number 0.
fn successor(number: u32) -> u32 {
    number.checked_add(1).unwrap_or(1)
}

impl PipeWriter {
    fn write(&mut self, payload: Bytes) {
        let mut line = Vec::new();
        Packet { link: self.link, number: self.next, payload }.encode(&mut line);
        self.next = successor(self.next);
        let _ = self.lines.send(line);
    }
}

impl Drop for PipeWriter {
    fn drop(&mut self) {
        self.write(Bytes::new());
    }
}
