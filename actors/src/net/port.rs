//! One port number, in UDP and in TCP, that one process after another can serve.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use rlaunch_wire::policy::Network;
use rlaunch_wire::transport::Transport;
use socket2::{Domain, Socket, Type};

use super::quic::ResetKeys;

/// Room for a burst from every child while this process is off the CPU. The kernel clips it to
/// `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// The kernel clips this to `net.core.somaxconn`.
const TCP_BACKLOG: i32 = 4096;
/// How many of the kernel's choices for UDP are tried, until one is free in TCP too.
const TRIES_OF_ANY_PORT: usize = 32;

/// The sockets that a network's transports need, which may be none.
#[derive(Default)]
pub(crate) struct Port {
    pub number: u16,
    pub(super) udp: Option<UdpPort>,
    pub(super) tcp: Option<TcpListener>,
}

pub(super) struct UdpPort {
    pub socket: UdpSocket,
    pub reset_keys: ResetKeys,
}

/// Which sockets a port is to have.
#[derive(Clone, Copy)]
struct Protocols {
    udp: bool,
    tcp: bool,
}

impl Port {
    pub fn bind(network: &Network) -> io::Result<Self> {
        let wanted = Protocols {
            udp: network.transports.contains(&Transport::Quic),
            tcp: network.transports.contains(&Transport::Tcp),
        };
        if let Some(port) = Self::bind_first_free(network, wanted)? {
            return Ok(port);
        }
        // A range that was chosen for UDP alone may be full in TCP.
        if wanted.udp
            && wanted.tcp
            && let Some(port) = Self::bind_first_free(network, Protocols { udp: true, tcp: false })?
        {
            return Ok(port);
        }

        let (first, last) = network.ports.clone().unwrap_or(0..=u16::MAX).into_inner();
        let protocol = if wanted.udp { "UDP" } else { "TCP" };
        Err(io::Error::other(format!(
            "every {protocol} port in {first}-{last} is taken\n\
             widen network.ports: the head and each daemon need one"
        )))
    }

    /// `None` if all the network's ports are taken.
    fn bind_first_free(network: &Network, protocols: Protocols) -> io::Result<Option<Self>> {
        let numbers = match network.ports.clone() {
            Some(range) => Vec::from_iter(range),
            None => vec![0; TRIES_OF_ANY_PORT],
        };
        for number in numbers {
            match Self::bind_at(network, number, protocols) {
                Ok(port) => return Ok(Some(port)),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => {
                    let why = rlaunch_os::describe(&error);
                    return Err(io::Error::other(format!("cannot listen on port {number}: {why}")));
                }
            }
        }
        Ok(None)
    }

    /// With the `number` 0, the kernel chooses one for the first socket.
    fn bind_at(network: &Network, number: u16, protocols: Protocols) -> io::Result<Self> {
        let mut port = Self { number, ..Self::default() };
        if protocols.udp {
            let (socket, ip) = open(network, Type::DGRAM)?;
            socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
            socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
            socket.bind(&SocketAddr::new(ip, port.number).into())?;
            let socket = UdpSocket::from(socket);
            port.number = socket.local_addr()?.port();
            port.udp = Some(UdpPort { socket, reset_keys: ResetKeys::new()? });
        }
        if protocols.tcp {
            let (socket, ip) = open(network, Type::STREAM)?;
            socket.set_reuse_address(true)?;
            socket.bind(&SocketAddr::new(ip, port.number).into())?;
            socket.listen(TCP_BACKLOG)?;
            let socket = TcpListener::from(socket);
            port.number = socket.local_addr()?.port();
            port.tcp = Some(socket);
        }
        Ok(port)
    }
}

/// A socket, and the address to bind it to.
fn open(network: &Network, kind: Type) -> io::Result<(Socket, IpAddr)> {
    let new = |domain| Socket::new(domain, kind.nonblocking(), None);
    if network.loopback_only {
        return Ok((new(Domain::IPV4)?, Ipv4Addr::LOCALHOST.into()));
    }
    match new(Domain::IPV6) {
        Ok(socket) => {
            socket.set_only_v6(false)?;
            Ok((socket, Ipv6Addr::UNSPECIFIED.into()))
        }
        // Many clusters boot with IPv6 switched off.
        Err(_) => Ok((new(Domain::IPV4)?, Ipv4Addr::UNSPECIFIED.into())),
    }
}
