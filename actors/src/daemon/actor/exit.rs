//! The daemon's last steps.

use std::net::SocketAddr;

use rlaunch_core::daemon::{Departure, FIRST_CONTACT_TIMEOUT};
use rlaunch_core::text::span;
use rlaunch_os as os;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::transport::{DialError, Transport};

use super::DaemonActor;
use crate::daemon::keeper;
use crate::daemon::processes::{ProcessRequest, Processes};

/// How many of the head's addresses an error lists.
const ADDRESSES_NAMED: usize = 3;

impl DaemonActor {
    pub(super) fn exit(&self, departure: Departure) {
        if let Departure::NeverReached { addresses, errors } = &departure {
            keeper::tell_head(&Notice::Failed(explain_isolation(addresses, errors)));
        }

        // To drop a replica ends it. At the DVM's end it may finish its work.
        let replica = self.replica.borrow_mut().take();
        let finishing_replica = replica.filter(|_| departure == Departure::DvmEnded);

        let endpoint = self.endpoint.clone();
        let processes = self.processes.clone();
        let preparer = self.preparer.clone();
        let callers = self.callers.clone();
        actix::spawn(async move {
            if let Some(replica) = finishing_replica {
                // If the replica leads, it waits for this daemon's link to close.
                endpoint.close().await;
                replica.finish().await;
            }
            // Whatever else takes long, no rank may outlive the lease.
            let _ = processes.send(ProcessRequest::EndEverything).await;
            if let Some(callers) = callers {
                callers.flush().await;
            }
            endpoint.close().await;
            for warning in preparer.clean_up(None).await {
                Processes::log_warning(&processes, &warning).await;
            }
            os::exit(0)
        });
    }
}

/// Why a new daemon never reached the head at these addresses.
fn explain_isolation(head: &[SocketAddr], errors: &[(Transport, DialError)]) -> String {
    let mut tried: Vec<String> =
        head.iter().take(ADDRESSES_NAMED).map(ToString::to_string).collect();
    if head.len() > ADDRESSES_NAMED {
        tried.push(format!("{} more", head.len() - ADDRESSES_NAMED));
    }
    let causes: Vec<String> =
        errors.iter().map(|(transport, error)| format!("{transport}: {error}")).collect();
    let mut message = format!(
        "the agent worked, but its daemon did not reach the head at {} within {} ({})",
        tried.join(", "),
        span(FIRST_CONTACT_TIMEOUT),
        causes.join("; "),
    );

    let seems_blocked = errors.iter().any(|(transport, error)| {
        !transport.is_pipe() && matches!(error, DialError::Refused | DialError::TimedOut)
    });
    if seems_blocked {
        message += "\na firewall may be in the way: open a range of ports and set network.ports";
    }
    message
}
