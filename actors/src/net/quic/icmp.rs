//! Hears "port unreachable". A killed QUIC peer is silent, and this is the reset that TCP would get.

use std::io;
use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::sys::socket::sockopt::{Ipv4RecvErr, Ipv6RecvErr};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::broadcast;

use crate::net::addresses::canonical;

/// A listener that falls this far behind misses refusals, and notices the silence instead.
const REFUSALS_KEPT: usize = 64;

/// The addresses that refuse one socket's packets.
#[derive(Clone, Debug)]
pub(super) struct Refusals {
    listeners: broadcast::Sender<SocketAddr>,
}

impl Refusals {
    pub fn watch(socket: Arc<UdpSocket>) -> io::Result<Self> {
        setsockopt(&socket, Ipv4RecvErr, &true)?;
        if socket.local_addr()?.is_ipv6() {
            setsockopt(&socket, Ipv6RecvErr, &true)?;
        }
        let listeners = broadcast::Sender::new(REFUSALS_KEPT);
        tokio::spawn(broadcast_refusals(socket, listeners.clone()));
        Ok(Self { listeners })
    }

    /// Completes when a packet sent to `address` from now on finds nobody there.
    pub fn of(&self, address: SocketAddr) -> impl Future<Output = ()> + use<> {
        let mut refusals = self.listeners.subscribe();
        let address = canonical(address);
        async move { while refusals.recv().await != Ok(address) {} }
    }
}

async fn broadcast_refusals(socket: Arc<UdpSocket>, listeners: broadcast::Sender<SocketAddr>) {
    while let Ok(refusal) = socket.async_io(Interest::ERROR, || next_error(&socket)).await {
        if let Some(address) = refusal {
            let _ = listeners.send(address);
        }
    }
}

/// Takes one entry from the error queue, and returns its destination if it is a refusal.
fn next_error(socket: &UdpSocket) -> io::Result<Option<SocketAddr>> {
    // The packet's own control messages come along, so the error is not alone in here.
    let mut control = [0; 512];
    let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
    let entry = recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut [], Some(&mut control), flags)?;

    let is_refused = entry.cmsgs().is_ok_and(|mut messages| messages.any(is_refusal));
    match entry.address {
        Some(destination) if is_refused => Ok(ip_address(&destination).map(canonical)),
        _ => Ok(None),
    }
}

fn is_refusal(message: ControlMessageOwned) -> bool {
    match message {
        ControlMessageOwned::Ipv4RecvErr(error, _) | ControlMessageOwned::Ipv6RecvErr(error, _) => {
            error.ee_errno == libc::ECONNREFUSED as u32
        }
        _ => false,
    }
}

fn ip_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    if let Some(&v4) = address.as_sockaddr_in() {
        return Some(SocketAddrV4::from(v4).into());
    }
    let &v6 = address.as_sockaddr_in6()?;
    Some(SocketAddrV6::from(v6).into())
}
