//! What a head says outside the tree: to the other heads of its DVM, and to a daemon that it dials.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::frame::Message;
use crate::tree::{Lane, ReplicaContact};

/// One process that holds a copy of the ledger. It is never used twice, so no vote need be on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReplicaId(pub u64);

impl ReplicaId {
    /// The head on the machine where the DVM was started.
    pub const FIRST: Self = Self(1);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerMessage {
    pub from: ReplicaId,
    pub to: ReplicaId,
    pub body: PeerBody,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PeerBody {
    /// A Raft message that adds to the log, or replaces it.
    Log(Bytes),
    /// Any other Raft message. It may pass those.
    Raft(Bytes),
    /// The sender got SIGTERM.
    Retiring,
    /// The receiver is no longer one of the DVM's heads.
    Dismiss,
    /// The DVM has ended.
    Shutdown,
}

impl PeerMessage {
    pub fn lane(&self) -> Lane {
        if let PeerBody::Log(_) = self.body { Lane::Control } else { Lane::Lease }
    }
}

/// Who the DVM's heads are, in the word of the one that dials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// The dialler's own, since one that was suspended may not know that it has been deposed.
    pub epoch: u32,
    /// Empty with one head.
    pub replicas: Vec<ReplicaContact>,
}

/// The one message on a link that the head has dialled to a daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// The daemon only hangs up.
    Probe(Roster),
    /// Start this replica, with these bytes on its standard input. They hold the DVM's keys, which is why
    /// they cross no relay.
    Recruit(ReplicaId, Bytes),
}

/// Answers [`Call::Recruit`] with where the replica listens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recruited(pub Result<Vec<SocketAddr>, String>);

impl Message for PeerMessage {}
impl Message for Call {}
impl Message for Recruited {}
