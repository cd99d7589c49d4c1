//! Three lanes over one ordered flow of packets, such as TCP or a pipe.

use std::io;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::stream::{BoxStream, Peekable};
use futures_util::{FutureExt, Sink, SinkExt, StreamExt};
use rlaunch_wire::frame::{Frame, Message};
use rlaunch_wire::packet::MAX_PAYLOAD_BYTES;
use rlaunch_wire::tree::Lane;

use super::flow::Flow;
use super::link::{Incoming, LANES, LinkError, Outgoing, fit_to_link};
use crate::frames::QueuedFrames;
use crate::os;

/// A packet's first byte is its lane's number, or this before a count of the bytes received.
const RECEIPT: u8 = LANES;

pub(super) type PacketSink = Pin<Box<dyn Sink<Bytes, Error = io::Error> + Send>>;

pub(super) struct StreamConnection {
    sink: PacketSink,
    source: Peekable<BoxStream<'static, io::Result<Bytes>>>,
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

    pub async fn await_speech(&mut self) -> Option<()> {
        Pin::new(&mut self.source).peek().await?.as_ref().ok().map(drop)
    }

    pub async fn run<T: Message>(
        self,
        outgoing: Outgoing,
        deliver: impl Fn(T),
        progress: impl Fn(),
    ) -> LinkError {
        let Self { sink, mut source, idle_timeout } = self;
        let flow = Mutex::new(Flow::new(os::now()));
        let read = async {
            let mut lanes: [_; LANES as usize] = std::array::from_fn(|_| Incoming::new());
            while let Some(packet) = tokio::time::timeout(idle_timeout, source.next()).await? {
                let mut packet = packet?;
                match packet.try_get_u8()? {
                    RECEIPT => lock(&flow).take_receipt(os::now(), packet.try_get_u64_le()?),
                    lane => {
                        let lane = lanes.get_mut(usize::from(lane));
                        let lane = lane.ok_or(io::ErrorKind::InvalidData)?;
                        lock(&flow).count_arrival(packet.len());
                        lane.buffer.extend_from_slice(&packet);
                        lane.pass_on(&deliver, &progress)?;
                    }
                }
            }
            Ok(())
        };
        let ended = tokio::select! {
            biased;
            ended = read => ended,
            ended = write(sink, outgoing, &flow) => ended,
        };
        ended.map_or_else(LinkError::from, |()| LinkError::Closed)
    }
}

async fn write(mut sink: PacketSink, outgoing: Outgoing, flow: &Mutex<Flow>) -> io::Result<()> {
    let mut lanes =
        outgoing.0.map(|backlog| Unsent { backlog, rest: Bytes::new().chain(Bytes::new()) });
    loop {
        let mut next = std::future::poll_fn(|cx| poll_packet(&mut lanes, &mut lock(flow), cx));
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
        return Poll::Ready(Some([&[RECEIPT][..], &received.to_le_bytes()].concat()));
    }
    let now = os::now();
    for (number, lane) in (0..).zip(lanes) {
        let room = if number == Lane::Lease as u8 { usize::MAX } else { flow.room(now) };
        if let Poll::Ready(packet) = lane.poll_packet(number, room, flow.rate(), cx) {
            flow.count_departure(now, packet.as_ref().map_or(0, |packet| packet.len() - 1));
            return Poll::Ready(packet);
        }
    }
    Poll::Pending
}

struct Unsent {
    backlog: QueuedFrames,
    /// Of a frame that has begun to leave.
    rest: Frame,
}

impl Unsent {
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
        let limit = MAX_PAYLOAD_BYTES.min(room.saturating_add(1));
        let mut packet = Vec::with_capacity(limit.min(1 + self.rest.remaining()));
        packet.push(lane);
        while packet.len() < limit {
            // The reader has made room for this frame alone, and would have to move it.
            let has_bulk = self.rest.last_ref().has_remaining();
            packet.put((&mut self.rest).take(limit - packet.len()));
            match (!has_bulk && !self.rest.has_remaining()).then(|| self.backlog.poll_next(cx)) {
                Some(Poll::Ready(Some(frame))) => self.rest = fit_to_link(frame, || rate),
                _ => break,
            }
        }
        if packet.len() > 1 { Poll::Ready(Some(packet)) } else { Poll::Pending }
    }
}

fn lock(flow: &Mutex<Flow>) -> std::sync::MutexGuard<'_, Flow> {
    flow.lock().expect("a panic ends the process")
}
