//! What a head says outside the tree: to the other heads of its DVM, and to a daemon that it dials.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::frame::Message;
use crate::stream::{Ack, Fragment, Lane, Segment};
use crate::tree::ReplicaContact;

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
    /// A Raft message that adds to the log.
    Entries(Bytes),
    /// Any other Raft message. It is small, and may pass entries and snapshots.
    Raft(Bytes),
    /// Part of a whole ledger, for a replica that lacks entries which the leader no longer has.
    Snapshot {
        transfer: TransferId,
        segment: Segment<Fragment>,
    },
    SnapshotAck {
        transfer: TransferId,
        ack: Ack,
    },
    /// The sender got SIGTERM.
    Retiring,
    /// The receiver is no longer one of the DVM's heads.
    Dismiss,
    /// The DVM has ended.
    Shutdown,
}

/// One sending of a snapshot. A later one has a greater id, whichever leader sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransferId {
    /// The sender's Raft term.
    pub term: u64,
    pub number: u64,
}

impl PeerMessage {
    pub fn lane(&self) -> Lane {
        match self.body {
            PeerBody::Entries(_) | PeerBody::Snapshot { .. } => Lane::Bulk,
            PeerBody::SnapshotAck { .. } => Lane::Control,
            PeerBody::Raft(_) | PeerBody::Retiring | PeerBody::Dismiss | PeerBody::Shutdown => {
                Lane::Lease
            }
        }
    }
}

/// Who the DVM's heads are, according to the head that dials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// The dialler's own epoch, since a head that was suspended may not know that it has been deposed.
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
    Recruit { replica: ReplicaId, input: Bytes },
}

/// Answers [`Call::Recruit`] with where the replica listens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recruited(pub Result<Vec<SocketAddr>, String>);

impl Message for PeerMessage {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        match &mut self.body {
            PeerBody::Entries(bytes) => Some(bytes),
            PeerBody::Snapshot { segment, .. } => Some(&mut segment.item_mut()?.bytes),
            _ => None,
        }
    }
}

impl Message for Call {}
impl Message for Recruited {}
