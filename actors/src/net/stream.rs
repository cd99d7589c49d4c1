//! Three lanes over one ordered flow of packets, such as TCP or a pipe.

use std::io;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::stream::{BoxStream, Peekable};
use futures_util::{FutureExt, Sink, SinkExt, StreamExt};
use rlaunch_os as os;
use rlaunch_wire::frame::{Frame, Message};
use rlaunch_wire::packet::MAX_PAYLOAD_BYTES;
use rlaunch_wire::tree::Lane;

use super::flow::Flow;
use super::link::{Incoming, LANES, LinkError, Outgoing, fit_to_link};
use crate::frames::QueuedFrames;

/// A packet's first byte is its lane's number. This in its place begins a count of the bytes received.
const RECEIPT: u8 = LANES;

pub(super) type PacketSink = Pin<Box<dyn Sink<Bytes, Error = io::Error> + Send>>;
type PacketSource = Peekable<BoxStream<'static, io::Result<Bytes>>>;

pub(super) struct StreamConnection {
    sink: PacketSink,
    source: PacketSource,
    /// The core decides when a link is dead. This only frees those that it has given up.
    idle_timeout: Duration,
}

impl StreamConnection {
    pub fn new(
        sink: PacketSink,
        source: BoxStream<'static, io::Result<Bytes>>,
        idle_timeout: Duration,
    ) -> Self {
        Self { sink, source: source.peekable(), idle_timeout }
    }

    /// Returns false if the peer hangs up before it has sent a packet.
    pub async fn await_speech(&mut self) -> bool {
        let first_packet = Pin::new(&mut self.source).peek().await;
        matches!(first_packet, Some(Ok(_)))
    }

    pub async fn run<T: Message>(
        self,
        outgoing: Outgoing,
        deliver: impl Fn(T),
        progress: impl Fn(),
    ) -> LinkError {
        let Self { sink, source, idle_timeout } = self;
        let flow = Mutex::new(Flow::new(os::now()));
        let ended = tokio::select! {
            biased;
            ended = read(source, idle_timeout, &flow, deliver, progress) => ended,
            ended = write(sink, outgoing, &flow) => ended,
        };
        match ended {
            Ok(()) => LinkError::Closed,
            Err(error) => error.into(),
        }
    }
}

async fn read<T: Message>(
    mut source: PacketSource,
    idle_timeout: Duration,
    flow: &Mutex<Flow>,
    deliver: impl Fn(T),
    progress: impl Fn(),
) -> io::Result<()> {
    let mut lanes: [_; LANES as usize] = std::array::from_fn(|_| Incoming::new());
    while let Some(packet) = tokio::time::timeout(idle_timeout, source.next()).await? {
        let mut packet = packet?;
        let kind = packet.try_get_u8()?;
        if kind == RECEIPT {
            lock(flow).take_receipt(os::now(), packet.try_get_u64_le()?);
            continue;
        }
        let lane = lanes.get_mut(usize::from(kind)).ok_or(io::ErrorKind::InvalidData)?;
        lock(flow).count_arrival(packet.len());
        lane.buffer.extend_from_slice(&packet);
        lane.pass_on(&deliver, &progress)?;
    }
    Ok(())
}

async fn write(mut sink: PacketSink, outgoing: Outgoing, flow: &Mutex<Flow>) -> io::Result<()> {
    let mut lanes = outgoing.lanes.map(Unsent::new);
    loop {
        let mut next = std::future::poll_fn(|cx| poll_packet(&mut lanes, &mut lock(flow), cx));
        // Packets that are ready together leave together.
        let packet = match (&mut next).now_or_never() {
            Some(packet) => packet,
            None => {
                sink.flush().await?;
                next.await
            }
        };
        let Some(packet) = packet else { return sink.flush().await };
        sink.feed(packet.into()).await?;
    }
}

/// The most urgent packet that may be sent now. `None` once the link's sender is gone.
fn poll_packet(lanes: &mut [Unsent], flow: &mut Flow, cx: &mut Context) -> Poll<Option<Vec<u8>>> {
    flow.wake_on_news(cx.waker());
    if let Some(received) = flow.receipt_due() {
        let mut receipt = vec![RECEIPT];
        receipt.put_u64_le(received);
        return Poll::Ready(Some(receipt));
    }

    let now = os::now();
    for (number, lane) in (0..).zip(lanes) {
        let room = if number == Lane::Lease as u8 { usize::MAX } else { flow.room(now) };
        match lane.poll_packet(number, room, flow.rate(), cx) {
            Poll::Ready(Some(packet)) => {
                // The lane's number does not count.
                flow.count_departure(now, packet.len() - 1);
                return Poll::Ready(Some(packet));
            }
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Pending => {}
        }
    }
    Poll::Pending
}

/// What one lane has yet to send.
struct Unsent {
    backlog: QueuedFrames,
    /// The rest of a frame that has begun to leave.
    rest: Frame,
}

impl Unsent {
    fn new(backlog: QueuedFrames) -> Self {
        Self { backlog, rest: Bytes::new().chain(Bytes::new()) }
    }

    /// A packet with at most `room` bytes of this lane. `rate` is the link's, in bytes a second.
    fn poll_packet(
        &mut self,
        lane: u8,
        room: usize,
        rate: f64,
        cx: &mut Context,
    ) -> Poll<Option<Vec<u8>>> {
        if !self.rest.has_remaining() {
            let Some(frame) = ready!(self.backlog.poll_next(cx)) else { return Poll::Ready(None) };
            self.rest = fit_to_link(frame, || rate);
        }
        if room == 0 {
            return Poll::Pending;
        }

        let limit = MAX_PAYLOAD_BYTES.min(room.saturating_add(1));
        let mut packet = Vec::with_capacity(limit.min(1 + self.rest.remaining()));
        packet.push(lane);
        while packet.len() < limit {
            let has_bulk = self.rest.last_ref().has_remaining();
            packet.put((&mut self.rest).take(limit - packet.len()));
            // Nothing follows bulk data in a packet: the reader has made room for that frame alone,
            // and would have to move it.
            if has_bulk || self.rest.has_remaining() {
                break;
            }
            let Poll::Ready(Some(frame)) = self.backlog.poll_next(cx) else { break };
            self.rest = fit_to_link(frame, || rate);
        }
        Poll::Ready(Some(packet))
    }
}

fn lock(flow: &Mutex<Flow>) -> MutexGuard<'_, Flow> {
    flow.lock().expect("a panic ends the process")
}
