//! Which machines hold the ledger. With one head, this table is empty.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rlaunch_wire::Position;
use rlaunch_wire::replica::ReplicaId;
use serde::{Deserialize, Serialize};

/// One of several heads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    pub host: Position,
    pub addresses: Vec<SocketAddr>,
    pub stage: ReplicaStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaStage {
    Serving,
    /// It does not lead, and votes only until another has taken its place.
    Retiring,
    /// It stays in the table until Raft has let it go.
    Dismissed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaTable {
    by_id: BTreeMap<ReplicaId, Replica>,
    /// The highest id that was ever given out.
    ids_used: u64,
}

impl ReplicaTable {
    pub(super) fn set(&mut self, id: ReplicaId, replica: Option<Replica>) {
        self.ids_used = self.ids_used.max(id.0);
        match replica {
            Some(replica) => self.by_id.insert(id, replica),
            None => self.by_id.remove(&id),
        };
    }

    pub fn next_id(&self) -> ReplicaId {
        ReplicaId(self.ids_used + 1)
    }

    pub fn get(&self, id: ReplicaId) -> Option<&Replica> {
        self.by_id.get(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = (ReplicaId, &Replica)> {
        self.by_id.iter().map(|(&id, replica)| (id, replica))
    }

    pub fn on(&self, host: Position) -> impl Iterator<Item = ReplicaId> {
        self.all().filter(move |(_, replica)| replica.host == host).map(|(id, _)| id)
    }

    pub fn at_stage(&self, stage: ReplicaStage) -> impl Iterator<Item = ReplicaId> {
        self.all().filter(move |(_, replica)| replica.stage == stage).map(|(id, _)| id)
    }

    /// A replica that is not in the table counts as dismissed.
    pub fn stage_of(&self, id: ReplicaId) -> ReplicaStage {
        self.get(id).map_or(ReplicaStage::Dismissed, |replica| replica.stage)
    }

    pub(super) fn check_invariants(&self) {
        let newest = self.by_id.keys().next_back();
        assert!(newest < Some(&self.next_id()), "invariant: a replica's id could be used again");
    }
}
