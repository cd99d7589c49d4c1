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

/// Up to Ethernet's size the route is believed, as by TCP, and QUIC falls back if it was wrong.
/// Jumbo frames are probed first, since one switch on the way may not pass them.
pub(super) fn size_packets(route: KernelRoute, transport: &mut TransportConfig) {
    let payload_of = |mtu: u32| {
        let headers = if route.to.is_ipv4() { 28 } else { 48 };
        mtu.saturating_sub(headers).clamp(MIN_PACKET_BYTES.into(), MAX_PACKET_BYTES.into()) as u16
    };
    let believed = if route.is_loop { route.mtu } else { route.mtu.min(ETHERNET_MTU) };
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(payload_of(route.mtu)).minimum_change(200);
    transport.initial_mtu(payload_of(believed)).mtu_discovery_config(Some(discovery));
    // quinn counts its ten first packets at the smallest size. One large one would then wait
    // alone for an acknowledgement, which the peer holds back until it has two.
    let mut congestion = CubicConfig::default();
    congestion.initial_window(10 * u64::from(payload_of(route.mtu)));
    transport.congestion_controller_factory(Arc::new(TolerantCubicConfig(congestion.into())));
}
