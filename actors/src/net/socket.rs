//! quinn's UDP socket, with a second try for each send that fails.
//!
//! The kernel reports an ICMP error by failing the socket's next send, whoever that is for. Left
//! alone, a dead parent would cost the first packet to its successor, and a wait for the resend.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, Runtime, UdpPoller};

use super::route::MAX_PACKET_BYTES;

/// All that IPv4 leaves for a UDP datagram, and so for a batch of packets.
const MAX_DATAGRAM_BYTES: u16 = 65_507;

#[derive(Debug)]
pub(super) struct Socket {
    /// For the first try. quinn's own socket would keep its failure from us.
    direct: (UdpSocket, UdpSocketState),
    stock: Arc<dyn AsyncUdpSocket>,
}

impl Socket {
    pub fn new(socket: UdpSocket, runtime: &impl Runtime) -> io::Result<Self> {
        let direct = (socket.try_clone()?, UdpSocketState::new((&socket).into())?);
        Ok(Self { direct, stock: runtime.wrap_udp_socket(socket)? })
    }
}

impl AsyncUdpSocket for Socket {
    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let (socket, state) = &self.direct;
        state.try_send(socket.into(), transmit).or_else(|_| self.stock.try_send(transmit))
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.stock.clone().create_io_poller()
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.stock.poll_recv(cx, buffers, meta)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.stock.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.stock.max_transmit_segments().min((MAX_DATAGRAM_BYTES / MAX_PACKET_BYTES).into())
    }

    fn max_receive_segments(&self) -> usize {
        // This sizes quinn's buffers, and the kernel never joins more than one datagram's worth.
        self.stock.max_receive_segments().min(u16::MAX.div_ceil(MAX_PACKET_BYTES).into())
    }

    fn may_fragment(&self) -> bool {
        self.stock.may_fragment()
    }
}
