//! Chooses where PyTorch's ranks meet, on rank 0's host.

use std::net::{Ipv4Addr, TcpListener, ToSocketAddrs};

use rlaunch_wire::needs::Rendezvous;

use crate::daemon::host::HostInfo;
use crate::os;

/// The port stays free for as long as the listener is kept. This may wait for a name server.
pub(super) fn choose(host: &HostInfo) -> Result<(Rendezvous, TcpListener), String> {
    let reserve = || {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        Ok((listener.local_addr()?.port(), listener))
    };
    let (port, listener) = reserve()
        .map_err(|error| format!("no port is free for MASTER_PORT: {}", os::describe(&error)))?;
    Ok((Rendezvous { address: address(host), port }, listener))
}

/// A listed name may be `localhost`, or an alias that only ssh knows.
fn address(host: &HostInfo) -> String {
    let leads_here = || {
        let mut found = (&*host.name, 0).to_socket_addrs().into_iter().flatten();
        found.any(|address| !address.ip().is_loopback())
    };
    match host.addresses.first() {
        Some(own) if host.is_single_machine || !leads_here() => own.ip().to_string(),
        _ => host.name.clone(),
    }
}
