//! Carries a job's output to its attendant.

use std::collections::BTreeMap;

use rlaunch_wire::client::Reply;
use rlaunch_wire::job::Chunk;
use rlaunch_wire::tree::{Ack, Segment, ToDaemon};
use rlaunch_wire::{JobId, PartId};

use super::Head;
use crate::delivery::{Arrival, Inbox};

#[derive(Debug, Default)]
pub(super) struct Outputs {
    parts: BTreeMap<PartId, Output>,
    discarding: bool,
}

impl Outputs {
    pub fn open(&mut self, part: PartId) {
        self.parts.insert(part, Output::default());
    }

    pub fn close(&mut self, part: PartId) {
        self.parts.remove(&part);
    }

    /// Whether the attendant has some that it has not written.
    pub fn is_reader_behind(&self) -> bool {
        let mut acks = self.parts.values().map(|output| output.inbox.ack());
        !self.discarding && acks.any(|ack| ack.consumed < ack.received)
    }
}

#[derive(Debug, Default)]
struct Output {
    inbox: Inbox,
    /// All of it had been passed on by the daemon's last tick.
    was_complete: bool,
}

impl Head {
    fn acknowledge_output(&mut self, part: PartId, ack: Ack) {
        self.send_to(part.position, ToDaemon::OutputAck(part.attempt, ack));
    }

    pub(super) fn receive_output(&mut self, part: PartId, segment: Segment<Chunk>) {
        let Some(attendance) = self.attendance.get_mut(&part.job()) else { return };
        let Some(Output { inbox, .. }) = attendance.outputs.parts.get_mut(&part) else { return };
        let ack = match (inbox.accept(segment), attendance.attendant) {
            _ if attendance.outputs.discarding => Inbox::ACK_ALL,
            (Arrival::Next(chunk), Some(attendant)) => {
                return self.out.reply(attendant, Reply::Output(part, inbox.received() - 1, chunk));
            }
            (Arrival::Probed(ack), Some(_)) => ack,
            // With nobody to take it, it stays with its daemon until the next attendant rewinds.
            _ => return,
        };
        self.acknowledge_output(part, ack);
    }

    /// A pager must not keep ranks that are gone from ending. After a whole tick their last output
    /// is safe in its front end, read or not. A scribe is always waited for.
    pub(super) fn handle_waiting_output(&mut self, part: PartId, end: Option<u64>) {
        let Some(attendance) = self.attendance.get_mut(&part.job()) else { return };
        let Some(output) = attendance.outputs.parts.get_mut(&part) else { return };
        let is_read = attendance.attendant.is_some() && !self.ledger.jobs[part.job()].detached;
        let is_complete = is_read && end == Some(output.inbox.received());
        if end.is_none() {
            attendance.held_up = Some(self.now);
        } else if std::mem::replace(&mut output.was_complete, is_complete) && is_complete {
            self.acknowledge_output(part, Inbox::ACK_ALL);
        }
    }

    pub(super) fn consume_output(&mut self, id: JobId, counts: Vec<(PartId, u64)>) {
        for (part, count) in counts {
            if let Some(output) = self.attendance_of(id).outputs.parts.get_mut(&part) {
                output.inbox.consume_up_to(count);
                let ack = output.inbox.ack();
                self.acknowledge_output(part, ack);
            }
        }
    }

    pub(super) fn discard_output(&mut self, id: JobId) {
        self.attendance_of(id).outputs.discarding = true;
        self.acknowledge_all(id, |_| Inbox::ACK_ALL);
    }

    /// For a new attendant: it gets all that the last one had not written.
    pub(super) fn rewind_output(&mut self, id: JobId) {
        self.acknowledge_all(id, Inbox::rewind);
    }

    fn acknowledge_all(&mut self, id: JobId, ack: fn(&mut Inbox) -> Ack) {
        let outputs = self.attendance_of(id).outputs.parts.iter_mut();
        for (part, ack) in
            Vec::from_iter(outputs.map(|(&part, output)| (part, ack(&mut output.inbox))))
        {
            self.acknowledge_output(part, ack);
        }
    }
}
