//! The streams that last as long as one daemon's membership.

use std::sync::Arc;

use rlaunch_wire::DaemonId;
use rlaunch_wire::tree::{Order, PreloadedPiece, Report};

use crate::stream::{MessageReceiver, Outbox};

#[derive(Debug)]
pub(super) struct Session {
    pub daemon: DaemonId,
    pub is_unreachable: bool,
    /// The newest of the paths that the daemon has spoken over.
    pub path: u32,
    pub orders: Outbox<Arc<Order>>,
    pub reports: MessageReceiver<Report>,
    pub preloaded_pieces: MessageReceiver<PreloadedPiece>,
    /// The daemon's calls with a lower serial number are open, or have ended.
    pub calls_opened: u64,
}

impl Session {
    pub fn new(daemon: DaemonId, first_order: u64) -> Self {
        Self {
            daemon,
            is_unreachable: false,
            path: 0,
            orders: Outbox::starting_at(first_order),
            reports: MessageReceiver::default(),
            preloaded_pieces: MessageReceiver::default(),
            calls_opened: 0,
        }
    }

    pub fn check_invariants(&self) {
        self.orders.check_invariants();
        self.reports.check_invariants();
        self.preloaded_pieces.check_invariants();
    }
}
