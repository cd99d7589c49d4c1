//! Which port to listen on, and which of this machine's addresses to offer.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use rlaunch_wire::policy::{Interface, Network};
use socket2::{Domain, Socket, Type};

/// Room for a burst from every child while this process is off the CPU. The kernel clips it to
/// `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

pub(super) fn bind(network: &Network) -> io::Result<UdpSocket> {
    let (socket, ip) = open(network)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    let ports = network.ports.clone().unwrap_or(0..=0);
    for port in ports.clone() {
        match socket.bind(&SocketAddr::new(ip, port).into()) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            Err(error) => {
                let error = crate::os::describe(&error);
                return Err(io::Error::other(format!("cannot listen on UDP port {port}: {error}")));
            }
            Ok(()) => return Ok(socket.into()),
        }
    }
    let (first, last) = ports.into_inner();
    Err(io::Error::other(format!(
        "every UDP port in {first}-{last} is taken\n\
         widen network.ports: the head and each daemon need one"
    )))
}

fn open(network: &Network) -> io::Result<(Socket, IpAddr)> {
    let udp = |domain| Socket::new(domain, Type::DGRAM, None);
    if network.loopback_only {
        return Ok((udp(Domain::IPV4)?, Ipv4Addr::LOCALHOST.into()));
    }
    match udp(Domain::IPV6) {
        Ok(socket) => socket.set_only_v6(false).map(|()| (socket, Ipv6Addr::UNSPECIFIED.into())),
        // Many clusters boot with IPv6 switched off.
        Err(_) => Ok((udp(Domain::IPV4)?, Ipv4Addr::UNSPECIFIED.into())),
    }
}

pub(crate) fn loopback(port: u16) -> Vec<SocketAddr> {
    vec![(Ipv4Addr::LOCALHOST, port).into()]
}

/// Where others may dial this process, IPv4 first.
pub(crate) fn offer(network: &Network, port: u16) -> io::Result<Vec<SocketAddr>> {
    if network.loopback_only {
        return Ok(loopback(port));
    }
    let mut all = if_addrs::get_if_addrs()?;
    // An IPv6 link-local address means nothing without the dialler's own interface number.
    all.retain(|interface| interface.ip().is_ipv4() || !interface.is_link_local());
    let chosen = all.iter().filter(|interface| match &network.interfaces[..] {
        [] => !interface.is_loopback(),
        wanted => wanted.iter().any(|wanted| match wanted {
            Interface::Name(name) => interface.name == *name,
            Interface::Subnet(subnet) => subnet.contains(&interface.ip()),
        }),
    });
    let mut addresses =
        Vec::from_iter(chosen.map(|interface| SocketAddr::new(interface.ip(), port)));
    addresses.sort_by_key(SocketAddr::is_ipv6);
    match (addresses.is_empty(), network.interfaces.is_empty()) {
        (false, _) => Ok(addresses),
        (true, true) => Ok(loopback(port)),
        (true, false) => {
            let mut names = Vec::from_iter(all.iter().map(|interface| interface.name.as_str()));
            names.sort_unstable();
            names.dedup();
            let names = names.join(", ");
            Err(io::Error::other(format!(
                "network.interfaces matches none of its interfaces: {names}"
            )))
        }
    }
}
