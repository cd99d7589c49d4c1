//! Chooses where PyTorch's ranks meet, on rank 0's host.

use std::io;
use std::net::{Ipv4Addr, TcpListener, ToSocketAddrs};

use rlaunch_os as os;
use rlaunch_wire::needs::Rendezvous;

use crate::daemon::host::HostInfo;

/// Nobody else can take the port for as long as this is kept.
pub(super) struct Reservation {
    pub rendezvous: Rendezvous,
    _listener: TcpListener,
}

/// This may wait for a name server.
pub(super) fn reserve(host: &HostInfo) -> Result<Reservation, String> {
    let explain =
        |error: io::Error| format!("no port is free for MASTER_PORT: {}", os::describe(&error));
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).map_err(explain)?;
    let port = listener.local_addr().map_err(explain)?.port();
    Ok(Reservation { rendezvous: Rendezvous { address: address(host), port }, _listener: listener })
}

/// The host's name, if other hosts can use that. It may be `localhost`, or an alias that only ssh knows.
fn address(host: &HostInfo) -> String {
    match host.addresses.first() {
        Some(own) if host.is_single_machine || !resolves_beyond_loopback(&host.name) => {
            own.ip().to_string()
        }
        _ => host.name.clone(),
    }
}

fn resolves_beyond_loopback(name: &str) -> bool {
    let Ok(mut addresses) = (name, 0).to_socket_addrs() else { return false };
    addresses.any(|address| !address.ip().is_loopback())
}
