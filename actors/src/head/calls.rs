//! The head dials a daemon: to see whether it is there, or to have it start a replica.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::replica::{Call, Recruited, ReplicaId, Roster};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::Contact;
use tokio::time::timeout;

use crate::net::{Endpoint, call};

/// A refusal takes one round trip. Anything slower is no refusal.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// For a handshake and the start of a process, on a host that may be busy.
const RECRUIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether the daemon's host, or a firewall, refuses packets for the daemon's port.
pub(super) async fn is_refused(
    endpoint: Rc<Endpoint>,
    daemon: Contact,
    transport: Transport,
    roster: Roster,
) -> bool {
    let probe = async {
        match endpoint.dial_by(&daemon, transport).await {
            // The daemon hangs up once it has seen where the head is.
            Ok(connection) => {
                call::ask::<Recruited>(connection, Call::Probe(roster)).await.is_some()
            }
            Err(error) => error.is_refusal(),
        }
    };
    timeout(PROBE_TIMEOUT, probe).await.unwrap_or(false)
}

/// Has the daemon start a replica with this on its standard input. Returns where the replica listens.
pub(super) async fn recruit(
    endpoint: Rc<Endpoint>,
    daemon: Contact,
    transports: Vec<Transport>,
    replica: ReplicaId,
    input: Bytes,
) -> Result<Vec<SocketAddr>, String> {
    let dialling = endpoint.dial(&daemon, &transports, |_, _| {});
    let Ok(Some(connection)) = timeout(RECRUIT_TIMEOUT / 2, dialling).await else {
        return Err("the head cannot dial it, and heads need quic or tcp between them\n\
                    open a range of ports and set network.ports, or do without --heads"
            .into());
    };

    let asking = call::ask(connection, Call::Recruit { replica, input });
    match timeout(RECRUIT_TIMEOUT, asking).await {
        Ok(Some(Recruited(result))) => result,
        _ => Err("its daemon did not answer".into()),
    }
}
