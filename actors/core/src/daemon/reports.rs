//! A daemon's reports to the head, in one sequence. A large one goes in pieces, a few at a time.

use std::collections::VecDeque;

use bytes::Bytes;
use rlaunch_wire::frame;
use rlaunch_wire::tree::{Ack, Report, Segment};

use crate::delivery::{Outbox, PIECE_BYTES, WINDOW_PIECES};

#[derive(Debug, Default)]
pub(super) struct Reports {
    outbox: Outbox<Report>,
    /// They wait for a piece before them, or are pieces that the window has no room for.
    unsent: VecDeque<Report>,
    /// The sequence numbers of the pieces that are on their way.
    in_flight: VecDeque<u64>,
}

impl Reports {
    pub fn kept_bytes(&self) -> usize {
        self.outbox.kept_bytes()
    }

    /// This and the next two return what to send now.
    pub fn push(&mut self, report: Report) -> Vec<Segment<Report>> {
        if frame::size(&report) <= PIECE_BYTES {
            self.unsent.push_back(report);
        } else {
            let mut rest = Bytes::from(frame::encode(&report));
            while !rest.is_empty() {
                let bytes = rest.split_to(rest.len().min(PIECE_BYTES));
                self.unsent.push_back(Report::Piece { bytes, is_last: rest.is_empty() });
            }
        }
        self.fill_window()
    }

    pub fn handle_ack(&mut self, ack: Ack) -> Vec<Segment<Report>> {
        let mut segments = self.outbox.handle_ack(ack);
        self.in_flight.retain(|&number| number >= self.outbox.received());
        segments.extend(self.fill_window());
        segments
    }

    pub fn follow_up(&mut self, rerouted: bool) -> Vec<Segment<Report>> {
        self.outbox.follow_up(rerouted)
    }

    fn fill_window(&mut self) -> Vec<Segment<Report>> {
        let mut segments = Vec::new();
        while (self.in_flight.len() as u64) < WINDOW_PIECES
            && let Some(report) = self.unsent.pop_front()
        {
            let number = self.outbox.push(report.clone(), 0);
            self.in_flight.extend(matches!(report, Report::Piece { .. }).then_some(number));
            segments.push(Segment::Item(number, report));
        }
        segments
    }
}
