//! Which transports lead from this host to its possible parents, for `rlaunch doctor`.

use std::time::Duration;

use futures_util::future::join_all;
use rlaunch_core::text::fold;
use rlaunch_wire::survey::{Check, Finding, Verdict};
use rlaunch_wire::transport::{DialError, Transport};
use rlaunch_wire::tree::Contact;
use tokio::time::timeout;

use crate::net::Endpoint;

/// Long enough for several lost handshakes.
const DIAL_WAIT: Duration = Duration::from_secs(3);

/// One try to reach one parent by one transport.
struct Dial<'a> {
    parent: &'a str,
    transport: Transport,
    error: Option<DialError>,
}

/// `parents` are nearest first, and `transports` best first.
pub(super) async fn check(
    endpoint: &Endpoint,
    parents: &[(String, Contact)],
    transports: &[Transport],
) -> [Finding; 2] {
    let mut dials = Vec::new();
    for (parent, contact) in parents {
        // A pipe is not dialled, since that would end the link which it may be carrying.
        for &transport in transports.iter().take_while(|transport| !transport.is_pipe()) {
            dials.push(dial(endpoint, parent, contact, transport));
        }
    }
    let dials = join_all(dials).await;
    [check_udp(&dials, transports), check_transport(&dials, transports)]
}

async fn dial<'a>(
    endpoint: &Endpoint,
    parent: &'a str,
    contact: &Contact,
    transport: Transport,
) -> Dial<'a> {
    let error = match timeout(DIAL_WAIT, endpoint.dial_by(contact, transport)).await {
        Ok(dialled) => dialled.err(),
        Err(_) => Some(DialError::TimedOut),
    };
    Dial { parent, transport, error }
}

fn check_udp(dials: &[Dial], transports: &[Transport]) -> Finding {
    let by_quic = dials.iter().filter(|dial| dial.transport == Transport::Quic);
    let failed: Vec<&Dial> = by_quic.filter(|dial| dial.error.is_some()).collect();
    let Some(why) = failed.first().and_then(|dial| dial.error.as_ref()) else {
        return Check::Udp.found(Verdict::Ok, "");
    };

    let has_fallback = transports.len() > 1;
    let verdict = if has_fallback { Verdict::Warning } else { Verdict::Failed };
    let parents = fold(failed.iter().map(|dial| dial.parent));
    let message = format!(
        "no UDP packet got through to {parents} and back ({why})\n\
         for QUIC, open a range of UDP ports between all hosts, and set network.ports"
    );
    Check::Udp.found(verdict, message)
}

/// Names the transport that the daemon's link would have.
fn check_transport(dials: &[Dial], transports: &[Transport]) -> Finding {
    let working = dials.iter().find(|dial| dial.error.is_none()).map(|dial| dial.transport);
    let pipe = transports.iter().copied().find(|transport| transport.is_pipe());
    match working.or(pipe) {
        Some(best) => Check::Transport.found(Verdict::Ok, best.to_string()),
        None => Check::Transport.found(Verdict::Failed, "none of network.transports gets through"),
    }
}
