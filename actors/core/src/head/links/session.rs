//! The two sequences between the head and one daemon.

use std::sync::Arc;

use rlaunch_wire::tree::{Ack, Order, Report, Segment};
use rlaunch_wire::{DaemonId, frame};

use crate::delivery::{Arrival, Inbox, Outbox};

#[derive(Debug)]
pub(super) struct Session {
    pub daemon: DaemonId,
    pub is_unreachable: bool,
    /// The newest of the paths that it has spoken over.
    pub path: u32,
    pub orders: Outbox<Arc<Order>>,
    reports: Inbox,
    /// The start of a large report's frame.
    partial_report: Vec<u8>,
}

impl Session {
    pub fn new(daemon: DaemonId, first_order: u64) -> Self {
        Self {
            daemon,
            is_unreachable: false,
            path: 0,
            orders: Outbox::starting_at(first_order),
            reports: Inbox::default(),
            partial_report: Vec::new(),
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
}
