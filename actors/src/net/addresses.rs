//! Which of this machine's addresses to offer, and what the kernel knows of the way to a peer's.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::IpMtu;
use nix::{getsockopt_impl, sockopt_impl};
use rlaunch_wire::policy::{Interface, Network};
use socket2::{Domain, Socket, Type};

pub(super) const ETHERNET_MTU: u32 = 1500;

sockopt_impl!(Ipv6Mtu, GetOnly, libc::IPPROTO_IPV6, libc::IPV6_MTU, libc::c_int);

/// What the kernel knows of the way to one address.
#[derive(Clone, Copy, Debug)]
pub(super) struct KernelRoute {
    pub to: SocketAddr,
    /// The address is this machine's own.
    pub is_loop: bool,
    pub mtu: u32,
}

impl KernelRoute {
    /// `None` if there is no route. Connecting a UDP socket sends nothing.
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

    /// A route that leads back here goes last: its address is most likely that of a container bridge
    /// that every host has.
    pub fn find_all(addresses: &[SocketAddr]) -> Vec<Self> {
        let mut routes = Vec::from_iter(addresses.iter().copied().filter_map(Self::find));
        routes.sort_by_key(|route| route.is_loop);
        routes
    }
}

/// A dual-stack socket shows IPv4 peers in IPv6 form.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

pub(crate) fn loopback(port: u16) -> Vec<SocketAddr> {
    vec![(Ipv4Addr::LOCALHOST, port).into()]
}

/// Where others may dial this process. There is at least one. It may wait for a name server.
pub(crate) fn offer(network: &Network, port: u16) -> io::Result<Vec<SocketAddr>> {
    if network.loopback_only {
        return Ok(loopback(port));
    }
    let mut addresses = Vec::new();
    for (name, own_port) in &network.advertised {
        let resolved = (name.as_str(), own_port.unwrap_or(port)).to_socket_addrs();
        let explain = |error| io::Error::other(format!("network.advertise names {name}: {error}"));
        addresses.extend(resolved.map_err(explain)?);
    }
    // A name server may turn its list round each time.
    addresses.sort_unstable();
    addresses.extend(of_interfaces(network, port)?);
    Ok(addresses)
}

/// The addresses of the interfaces that the user has chosen, IPv4 first.
fn of_interfaces(network: &Network, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut all = if_addrs::get_if_addrs()?;
    // An IPv6 link-local address means nothing without the dialler's own interface number.
    all.retain(|interface| interface.ip().is_ipv4() || !interface.is_link_local());

    let mut addresses = Vec::new();
    for interface in &all {
        if is_chosen(interface, &network.interfaces) {
            addresses.push(SocketAddr::new(interface.ip(), port));
        }
    }
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if !addresses.is_empty() {
        return Ok(addresses);
    }
    if network.interfaces.is_empty() {
        return Ok(loopback(port));
    }

    let names = BTreeSet::from_iter(all.iter().map(|interface| interface.name.as_str()));
    let names = Vec::from_iter(names).join(", ");
    Err(io::Error::other(format!("network.interfaces matches none of its interfaces: {names}")))
}

fn is_chosen(interface: &if_addrs::Interface, choices: &[Interface]) -> bool {
    if choices.is_empty() {
        return !interface.is_loopback();
    }
    choices.iter().any(|choice| match choice {
        Interface::Name(name) => interface.name == *name,
        Interface::Subnet(subnet) => subnet.contains(&interface.ip()),
    })
}
