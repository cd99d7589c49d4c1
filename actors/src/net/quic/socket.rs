//! The UDP socket under quinn. Unlike quinn's own, it joins sends and gives each a second try.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, UdpPoller};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio_util::sync::ReusableBoxFuture;

use super::burst::{Burst, MAX_BURST_BYTES};
use super::route::MAX_PACKET_BYTES;

/// The most that quinn hands over at once. At Ethernet's size that is under a quarter of a burst,
/// and a send costs nearly the same however much is in it.
const QUINN_PACKETS: usize = 10;

#[derive(Debug)]
pub(super) struct Socket {
    io: Arc<UdpSocket>,
    state: UdpSocketState,
    burst: Mutex<Burst>,
    /// Rung when a burst has been kept back.
    is_held: Notify,
}

impl Socket {
    pub fn serve(io: Arc<UdpSocket>) -> io::Result<Arc<Self>> {
        let state = UdpSocketState::new((&*io).into())?;
        let socket = Arc::new(Self { io, state, burst: Mutex::default(), is_held: Notify::new() });
        tokio::spawn(socket.clone().send_leftovers());
        Ok(socket)
    }

    /// A burst waits for more only while this thread has other work.
    async fn send_leftovers(self: Arc<Self>) {
        loop {
            self.is_held.notified().await;
            tokio::task::yield_now().await;
            while self.flush(&mut self.burst()).is_err() {
                if self.io.writable().await.is_err() {
                    break;
                }
            }
        }
    }

    fn burst(&self) -> MutexGuard<'_, Burst> {
        self.burst.lock().expect("a panic ends the process")
    }

    fn flush(&self, burst: &mut Burst) -> io::Result<()> {
        burst.flush(|transmit| self.send(transmit))
    }

    /// Fails only if the socket's buffer is full.
    ///
    /// The kernel reports an ICMP error by failing the next send, whoever that is for. With one try,
    /// a dead parent would cost the first packet to its successor, and a wait for the resend.
    fn send(&self, transmit: &Transmit) -> io::Result<()> {
        if self.state.try_send((&*self.io).into(), transmit).is_ok() {
            return Ok(());
        }
        self.io.try_io(Interest::WRITABLE, || self.state.send((&*self.io).into(), transmit))
    }
}

impl AsyncUdpSocket for Socket {
    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let burst = &mut *self.burst();
        if !burst.has_room_for(transmit) {
            self.flush(burst)?;
        }

        // If quinn has handed over all that it can at once, it most likely has more.
        let bytes = transmit.contents.len();
        let is_full_batch = transmit.segment_size.is_some_and(|size| bytes == QUINN_PACKETS * size);
        if is_full_batch && bytes <= MAX_BURST_BYTES / 2 {
            burst.add(transmit);
            self.is_held.notify_one();
            return Ok(());
        }

        if burst.is_empty() {
            return self.send(transmit);
        }
        burst.add(transmit);
        if self.flush(burst).is_err() {
            self.is_held.notify_one();
        }
        Ok(())
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Writable { wait: ReusableBoxFuture::new(writable(self.io.clone())), socket: self })
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.io.poll_recv_ready(cx))?;
            let receive = || self.state.recv((&*self.io).into(), buffers, meta);
            // An ICMP error fails a receive too, and is read from the error queue.
            if let Ok(count) = self.io.try_io(Interest::READABLE, receive) {
                return Poll::Ready(Ok(count));
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.max_gso_segments().min(MAX_BURST_BYTES / usize::from(MAX_PACKET_BYTES))
    }

    fn max_receive_segments(&self) -> usize {
        // This sizes quinn's buffers, and the kernel never joins more than one datagram's worth.
        self.state.gro_segments().min(u16::MAX.div_ceil(MAX_PACKET_BYTES).into())
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }
}

/// One connection's wait for room. tokio's `poll_send_ready` would wake only the last that asked.
#[derive(Debug)]
struct Writable {
    socket: Arc<Socket>,
    wait: ReusableBoxFuture<'static, io::Result<()>>,
}

async fn writable(io: Arc<UdpSocket>) -> io::Result<()> {
    io.writable().await
}

impl UdpPoller for Writable {
    fn poll_writable(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let Self { socket, wait } = self.get_mut();
        let result = ready!(wait.poll(cx));
        wait.set(writable(socket.io.clone()));
        Poll::Ready(result)
    }
}
