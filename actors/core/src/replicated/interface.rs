//! What a replica's driver tells it, and what it asks its driver to do.

use rlaunch_wire::replica::PeerMessage;
use rlaunch_wire::stream::Lane;

use crate::head::{HeadAction, HeadInput};

#[derive(Debug)]
pub enum ReplicaInput {
    /// For the [`Head`](crate::head::Head) that this replica runs while it leads.
    Head(HeadInput),
    Peer(PeerMessage),
    /// This process got SIGTERM.
    Sigterm,
}

impl ReplicaInput {
    /// Whether leases, links or an election depend on it. It may then pass any other input that is waiting.
    pub fn is_urgent(&self) -> bool {
        match self {
            Self::Head(input) => input.is_urgent(),
            Self::Peer(message) => message.lane() == Lane::Lease,
            Self::Sigterm => false,
        }
    }
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every action is the large one")]
pub enum ReplicaAction {
    /// What a single head's driver would do too.
    Head(HeadAction),
    Send(PeerMessage),
    /// This replica has begun to lead.
    StepUp,
    /// This replica no longer leads, so its clients must find the one that does.
    StepDown,
    /// Exit, and leave the agents running.
    Resign,
    /// Exit, and end the agents on other hosts: no replica has led for too long.
    GiveUp,
}
