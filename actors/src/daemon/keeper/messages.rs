//! What a daemon tells its keeper, and what both tell the head through their agent.

use std::io::{self, Write};
use std::net::SocketAddr;

use rlaunch_core::Time;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::Tries;
use rlaunch_wire::tree::ReplicaContact;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(in crate::daemon) enum ToKeeper {
    Lease {
        /// When to kill the daemon, unless it has sent a later deadline.
        deadline: Time,
        /// How many more daemons the keeper may start.
        respawns: Tries,
    },
    /// Where the next daemon is to look for the head first.
    HeadAt(SocketAddr),
    /// The heads that the next daemon is to know.
    Replicas(Vec<ReplicaContact>),
}

pub(in crate::daemon) fn tell_head(notice: &Notice) {
    // The agent may be long gone, and the head has other ways to find out.
    let _ = io::stdout().write_all(notice.encode().as_bytes());
}
