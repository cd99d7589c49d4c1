//! What the kernel knows of the way to a peer, and the size of packet that follows from it.

use std::net::SocketAddr;
use std::sync::Arc;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::IpMtu;
use nix::{getsockopt_impl, sockopt_impl};
use quinn::congestion::CubicConfig;
use quinn::{MtuDiscoveryConfig, TransportConfig};
use socket2::{Domain, Socket, Type};

/// Output costs more for each packet than for each byte. quinn hands the kernel ten packets at a
/// time, which together must fit in one UDP datagram.
pub(super) const MAX_PACKET_BYTES: u16 = 6500;
/// What QUIC requires of every path.
const MIN_PACKET_BYTES: u16 = 1200;
const ETHERNET_MTU: u32 = 1500;

sockopt_impl!(Ipv6Mtu, GetOnly, libc::IPPROTO_IPV6, libc::IPV6_MTU, libc::c_int);

#[derive(Clone, Copy, Debug)]
pub(super) struct KernelRoute {
    pub to: SocketAddr,
    /// It leads to this machine.
    is_loop: bool,
    mtu: u32,
}

impl KernelRoute {
    pub fn find(to: SocketAddr) -> Option<Self> {
        let to = canonical(to);
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM, None).ok()?;
        socket.connect(&to.into()).ok()?;
        let from = socket.local_addr().ok()?.as_socket()?;
        let mtu =
            if to.is_ipv4() { getsockopt(&socket, IpMtu) } else { getsockopt(&socket, Ipv6Mtu) };
        Some(Self {
            to,
            is_loop: from.ip() == to.ip(),
            mtu: mtu.map_or(ETHERNET_MTU, i32::cast_unsigned),
        })
    }

    /// One that leads back here goes last: it is most likely a container bridge that every host has.
    pub fn find_all(addresses: &[SocketAddr]) -> Vec<Self> {
        let mut routes = Vec::from_iter(addresses.iter().copied().filter_map(Self::find));
        routes.sort_by_key(|route| route.is_loop);
        routes
    }

    /// Up to Ethernet's size the route is believed, as by TCP, and QUIC falls back if it was wrong.
    /// Jumbo frames are probed first, since one switch on the way may not pass them.
    pub fn size_packets(self, transport: &mut TransportConfig) {
        let believed = if self.is_loop { self.mtu } else { self.mtu.min(ETHERNET_MTU) };
        let mut discovery = MtuDiscoveryConfig::default();
        discovery.upper_bound(self.payload_of(self.mtu)).minimum_change(200);
        transport.initial_mtu(self.payload_of(believed)).mtu_discovery_config(Some(discovery));
        // quinn counts its ten first packets at the smallest size. One large one would then wait
        // alone for an acknowledgement, which the peer holds back until it has two.
        let mut congestion = CubicConfig::default();
        congestion.initial_window(10 * u64::from(self.payload_of(self.mtu)));
        transport.congestion_controller_factory(Arc::new(congestion));
    }

    fn payload_of(self, mtu: u32) -> u16 {
        let headers = if self.to.is_ipv4() { 28 } else { 48 };
        mtu.saturating_sub(headers).clamp(MIN_PACKET_BYTES.into(), MAX_PACKET_BYTES.into()) as u16
    }
}

/// A dual-stack socket shows IPv4 peers in IPv6 form.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
