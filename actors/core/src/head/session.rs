//! What the head knows of a daemon beyond the ledger. A new head learns it all again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use rlaunch_wire::policy::Tries;
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{DaemonId, PartId, Peer, Position};

use crate::Time;
use crate::delivery::{Inbox, Outbox};

/// Each head numbers its orders above all that its predecessors can have given.
const ORDERS_PER_EPOCH: u64 = 1 << 40;

#[derive(Debug)]
pub(super) struct Session {
    pub id: DaemonId,
    pub heard: Time,
    pub unreachable: bool,
    /// `None` until this head first hears from it.
    pub parent: Option<Peer>,
    pub path: u32,
    /// The last [`Order::Ancestors`], and when it was given.
    pub ancestors: Vec<Contact>,
    pub ancestors_since: Time,
    /// The last [`Order::Respawns`].
    pub respawns: Option<Tries>,
    pub orders: Outbox<Arc<Order>>,
    pub reports: Inbox,
    pub parts: BTreeSet<PartId>,
}

impl Session {
    pub fn new(now: Time, id: DaemonId, epoch: u32, ancestors: Vec<Contact>) -> Self {
        Self {
            id,
            heard: now,
            unreachable: false,
            parent: None,
            path: 0,
            ancestors,
            ancestors_since: now,
            respawns: None,
            orders: Outbox::starting_at(u64::from(epoch) * ORDERS_PER_EPOCH),
            reports: Inbox::default(),
            parts: BTreeSet::new(),
        }
    }
}

/// One for each host that has a member.
#[derive(Debug, Default)]
pub(super) struct Sessions(BTreeMap<Position, Session>);

impl Sessions {
    pub fn of(&mut self, daemon: DaemonId) -> Option<&mut Session> {
        self.get_mut(&daemon.position).filter(|session| session.id == daemon)
    }

    pub fn parts_on(&self, position: Position) -> Vec<PartId> {
        self.get(&position).into_iter().flat_map(|session| session.parts.iter().copied()).collect()
    }
}

impl Deref for Sessions {
    type Target = BTreeMap<Position, Session>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Sessions {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
