//! Who is in the tree, and where: what daemons and heads say of themselves.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::cpus::Shape;
use crate::transport::Transport;
use crate::{DaemonId, Peer, ProcessId};

/// Who sent a message up. Relays learn their routes down from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub daemon: DaemonId,
    /// Rises whenever the daemon's way to the head changes, which exposes stragglers on the old way.
    pub path: u32,
}

/// A daemon asks the head for a new lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renewal {
    pub origin: Origin,
    pub parent: Peer,
    pub transport: Transport,
    /// When it asked, by its own clock. Nobody else can read that.
    pub stamp: u64,
    /// How often this daemon has lost its link to a parent.
    pub drops: u32,
}

/// What a daemon tells the head about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub addresses: Vec<SocketAddr>,
    pub pid: u32,
    /// Whether its network needs each job to be set up.
    pub has_fabric: bool,
    pub shape: Shape,
    /// The path of its log.
    pub log: Option<String>,
    pub process: ProcessId,
    /// The transports that it may use, best first.
    pub transports: Vec<Transport>,
}

/// A possible parent, and where to dial it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub peer: Peer,
    pub addresses: Vec<SocketAddr>,
}

/// One of several heads, as daemons know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaContact {
    pub host: String,
    pub addresses: Vec<SocketAddr>,
}
