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

#[derive(Clone, Debug)]
pub(super) struct Refusals(broadcast::Sender<SocketAddr>);

impl Refusals {
    pub fn watch(socket: Arc<UdpSocket>) -> io::Result<Self> {
        setsockopt(&socket, Ipv4RecvErr, &true)?;
        if socket.local_addr()?.is_ipv6() {
            setsockopt(&socket, Ipv6RecvErr, &true)?;
        }
        let refusals = Self(broadcast::Sender::new(64));
        let listeners = refusals.0.clone();
        tokio::spawn(async move {
            while let Ok(refusal) = socket.async_io(Interest::ERROR, || next_error(&socket)).await {
                refusal.map(|address| listeners.send(address));
            }
        });
        Ok(refusals)
    }

    /// Completes when a packet sent to `address` from now on finds nobody there.
    pub fn of(&self, address: SocketAddr) -> impl Future<Output = ()> + use<> {
        let (mut refusals, address) = (self.0.subscribe(), canonical(address));
        async move { while refusals.recv().await != Ok(address) {} }
    }
}

/// Takes one entry from the error queue, and returns its destination if it is a refusal.
fn next_error(socket: &UdpSocket) -> io::Result<Option<SocketAddr>> {
    // The packet's own control messages come along, so the error is not alone in here.
    let mut control = [0; 512];
    let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
    let entry = recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut [], Some(&mut control), flags)?;
    let refused = entry.cmsgs().into_iter().flatten().any(|message| match message {
        ControlMessageOwned::Ipv4RecvErr(error, _) | ControlMessageOwned::Ipv6RecvErr(error, _) => {
            error.ee_errno == libc::ECONNREFUSED as u32
        }
        _ => false,
    });
    Ok(entry.address.filter(|_| refused).and_then(|to| {
        let v4 = to.as_sockaddr_in().map(|&to| SocketAddrV4::from(to).into());
        v4.or(to.as_sockaddr_in6().map(|&to| SocketAddrV6::from(to).into())).map(canonical)
    }))
}
