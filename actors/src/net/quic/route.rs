//! The size of packet that follows from the kernel's route to a peer.

use std::sync::Arc;

use quinn::congestion::CubicConfig;
use quinn::{MtuDiscoveryConfig, TransportConfig};

use super::congestion::TolerantCubicConfig;
use crate::net::addresses::{ETHERNET_MTU, KernelRoute};

/// Output costs more for each packet than for each byte. quinn hands the kernel ten packets at a
/// time, which together must fit in one UDP datagram.
pub(super) const MAX_PACKET_BYTES: u16 = 6500;
/// What QUIC requires of every path.
const MIN_PACKET_BYTES: u16 = 1200;
/// The search for a larger size ends when it could gain less than this.
const MIN_GAIN_BYTES: u16 = 200;

/// Up to Ethernet's size the route is believed, as by TCP, and QUIC falls back if it was wrong.
/// Jumbo frames are probed first, since one switch on the way may not pass them.
pub(super) fn size_packets(route: KernelRoute, transport: &mut TransportConfig) {
    let believed_mtu = if route.is_loop { route.mtu } else { route.mtu.min(ETHERNET_MTU) };
    let largest_packet = packet_bytes(route, route.mtu);

    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(largest_packet).minimum_change(MIN_GAIN_BYTES);
    transport.initial_mtu(packet_bytes(route, believed_mtu)).mtu_discovery_config(Some(discovery));

    // quinn counts its ten first packets at the smallest size. One large one would then wait
    // alone for an acknowledgement, which the peer holds back until it has two.
    let mut cubic = CubicConfig::default();
    cubic.initial_window(10 * u64::from(largest_packet));
    transport.congestion_controller_factory(Arc::new(TolerantCubicConfig { cubic: cubic.into() }));
}

/// What the IP and UDP headers leave of this MTU, within QUIC's bounds.
fn packet_bytes(route: KernelRoute, mtu: u32) -> u16 {
    let headers = if route.to.is_ipv4() { 28 } else { 48 };
    mtu.saturating_sub(headers).clamp(MIN_PACKET_BYTES.into(), MAX_PACKET_BYTES.into()) as u16
}
