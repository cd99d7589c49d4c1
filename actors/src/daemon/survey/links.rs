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

/// `parents` are nearest first.
pub(super) async fn check(
    endpoint: &Endpoint,
    parents: &[(String, Contact)],
    transports: &[Transport],
) -> [Finding; 2] {
    let dial = async |contact, transport| {
        let dialled = timeout(DIAL_WAIT, endpoint.dial_by(contact, transport)).await;
        dialled.unwrap_or(Err(DialError::TimedOut)).map(drop)
    };
    // A pipe is not dialled, since that would end the link which it may be carrying.
    let dialled = Vec::from_iter(transports.iter().copied().take_while(|it| !it.is_pipe()));
    let results = join_all(parents.iter().map(|(_, contact)| {
        join_all(dialled.iter().map(async |&transport| (transport, dial(contact, transport).await)))
    }))
    .await;
    let working = results.iter().flatten().find(|(_, result)| result.is_ok());
    let best = working.map(|&(transport, _)| transport).or(transports.get(dialled.len()).copied());
    let failures = parents.iter().zip(&results).filter_map(|((name, _), results)| {
        let (_, result) = results.iter().find(|(transport, _)| *transport == Transport::Quic)?;
        Some((name.as_str(), result.as_ref().err()?))
    });
    let udp = match failures.clone().next() {
        None => Check::Udp.found(Verdict::Ok, ""),
        Some((_, why)) => Check::Udp.found(
            if transports.len() > 1 { Verdict::Warning } else { Verdict::Failed },
            format!(
                "no UDP packet got through to {} and back ({why})\n\
                 for QUIC, open a range of UDP ports between all hosts, and set network.ports",
                fold(failures.map(|(name, _)| name)),
            ),
        ),
    };
    let transport = match best {
        Some(best) => Check::Transport.found(Verdict::Ok, best.to_string()),
        None => Check::Transport.found(Verdict::Failed, "none of network.transports gets through"),
    };
    [udp, transport]
}
