//! What the head knows of a daemon beyond the ledger. A new head learns it all again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use rlaunch_wire::client::LINK_DROPS_WINDOW;
use rlaunch_wire::policy::Tries;
use rlaunch_wire::tree::{Ack, Contact, Order, Report, Segment};
use rlaunch_wire::{AttemptId, DaemonId, PartId, Peer, Position, frame};

use crate::Time;
use crate::delivery::{Arrival, Inbox, Outbox};

/// Each head numbers its orders above all that its predecessors can have given.
pub(super) const ORDERS_PER_EPOCH: u64 = 1 << 40;

#[derive(Debug)]
pub(super) struct Session {
    pub id: DaemonId,
    pub heard: Time,
    pub unreachable: bool,
    /// While it is silent, when to dial it again.
    pub next_probe: Time,
    /// How often it has lost its link in all, and when it did so lately.
    drops: Option<u32>,
    recent_drops: VecDeque<(Time, u32)>,
    /// `None` until this head first hears from it.
    pub parent: Option<Peer>,
    pub path: u32,
    /// The last [`Order::Ancestors`], and when it was given.
    pub ancestors: Vec<Contact>,
    pub ancestors_since: Time,
    /// The last [`Order::Respawns`].
    pub respawns: Option<Tries>,
    pub orders: Outbox<Arc<Order>>,
    /// The numbers of those that it has yet to get, for each attempt.
    pub large_orders: BTreeMap<Option<AttemptId>, BTreeSet<u64>>,
    reports: Inbox,
    /// The start of a large report's frame.
    partial_report: Vec<u8>,
    pub parts: BTreeSet<PartId>,
}

impl Session {
    pub fn new(now: Time, id: DaemonId, epoch: u32, ancestors: Vec<Contact>) -> Self {
        Self {
            id,
            heard: now,
            unreachable: false,
            next_probe: now,
            drops: None,
            recent_drops: VecDeque::new(),
            parent: None,
            path: 0,
            ancestors,
            ancestors_since: now,
            respawns: None,
            orders: Outbox::starting_at(u64::from(epoch) * ORDERS_PER_EPOCH),
            large_orders: BTreeMap::new(),
            reports: Inbox::default(),
            partial_report: Vec::new(),
            parts: BTreeSet::new(),
        }
    }

    /// Returns the report that is now whole, and the answer to send.
    pub fn receive_report(&mut self, segment: Segment<Report>) -> (Option<Report>, Option<Ack>) {
        if self.reports.is_skipped_by(&segment) {
            self.partial_report = Vec::new();
        }
        let (report, wants_ack) = match self.reports.accept(segment) {
            Arrival::Next(Report::Piece { bytes, is_last }) => {
                self.partial_report.extend(bytes);
                // Not consumed yet, so that the daemon keeps all its pieces for a new head.
                if !is_last {
                    return (None, Some(self.reports.ack()));
                }
                (frame::read(&mut &std::mem::take(&mut self.partial_report)[..]).ok(), true)
            }
            Arrival::Next(report) => (Some(report), false),
            Arrival::Probed(ack) => return (None, Some(ack)),
            Arrival::OutOfTurn => return (None, None),
        };
        self.reports.consume_up_to(self.reports.received());
        (report, wants_ack.then(|| self.reports.ack()))
    }

    /// Takes the daemon's own count. Drops from before this session do not count.
    pub fn count_drops(&mut self, now: Time, total: u32) {
        let known = *self.drops.get_or_insert(total);
        if total > known {
            self.drops = Some(total);
            self.recent_drops.retain(|&(at, _)| now < at + LINK_DROPS_WINDOW);
            self.recent_drops.push_back((now, total - known));
        }
    }

    pub fn recent_drops(&self, now: Time) -> u32 {
        let recent = self.recent_drops.iter().filter(|&&(at, _)| now < at + LINK_DROPS_WINDOW);
        recent.map(|&(_, drops)| drops).sum()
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
