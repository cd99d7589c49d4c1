//! Carries a job's output to its attendant, and its input the other way.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rlaunch_wire::client::Reply;
use rlaunch_wire::job::{Chunk, Stdin};
use rlaunch_wire::tree::{Ack, Order, Segment, ToDaemon};
use rlaunch_wire::{JobId, PartId, Rank};

use super::Head;
use crate::delivery::{Arrival, Inbox, Outbox};

/// How far the front end may read ahead of the slowest rank.
const STDIN_WINDOW_BYTES: usize = 512 << 10;

#[derive(Debug, Default)]
pub(super) struct Streams {
    outputs: BTreeMap<PartId, Output>,
    discarding: bool,
    /// The parts that take input, and those of them whose window is full.
    readers: BTreeMap<PartId, Outbox<Bytes>>,
    full: BTreeSet<PartId>,
    stdin_requested: bool,
}

#[derive(Debug, Default)]
struct Output {
    inbox: Inbox,
    /// All of it had been passed on by the daemon's last tick.
    was_complete: bool,
}

impl Head {
    fn streams(&mut self, id: JobId) -> Option<&mut Streams> {
        self.attendance.get_mut(&id).map(|attendance| &mut attendance.streams)
    }

    fn send_to(&mut self, part: PartId, message: ToDaemon) {
        if let Some(session) = self.sessions.get(&part.position) {
            self.out.send(session.id, message);
        }
    }

    pub(super) fn open_streams(&mut self, id: PartId, stdin: Stdin) {
        let Some(attendance) = self.attendance.get_mut(&id.job()) else { return };
        let part = &self.ledger.jobs[id.job()].parts[&id];
        attendance.streams.outputs.insert(id, Output::default());
        if part.running().any(|rank| stdin.reaches(rank)) {
            attendance.streams.readers.insert(id, Outbox::default());
        }
        attendance.starting.extend((!part.has_started).then_some(id));
    }

    pub(super) fn close_streams(&mut self, part: PartId) {
        let Some(attendance) = self.attendance.get_mut(&part.job()) else { return };
        attendance.starting.remove(&part);
        attendance.streams.outputs.remove(&part);
        attendance.streams.readers.remove(&part);
        attendance.streams.full.remove(&part);
        self.request_stdin(part.job());
    }

    pub(super) fn receive_output(&mut self, part: PartId, segment: Segment<Chunk>) {
        let Some(attendance) = self.attendance.get_mut(&part.job()) else { return };
        let Some(Output { inbox, .. }) = attendance.streams.outputs.get_mut(&part) else { return };
        let ack = match (inbox.accept(segment), attendance.attendant) {
            _ if attendance.streams.discarding => Inbox::ACK_ALL,
            (Arrival::Next(chunk), Some(attendant)) => {
                return self.out.reply(attendant, Reply::Output(part, inbox.received() - 1, chunk));
            }
            (Arrival::Probed(ack), Some(_)) => ack,
            // With nobody to take it, it stays with its daemon until the next attendant rewinds.
            _ => return,
        };
        self.send_to(part, ToDaemon::OutputAck(part.attempt, ack));
    }

    /// A pager must not keep ranks that are gone from ending. After a whole tick their last output
    /// is safe in its front end, read or not. A scribe is always waited for.
    pub(super) fn handle_waiting_output(&mut self, part: PartId, end: Option<u64>) {
        let Some(attendance) = self.attendance.get_mut(&part.job()) else { return };
        let Some(output) = attendance.streams.outputs.get_mut(&part) else { return };
        let is_read = attendance.attendant.is_some() && !self.ledger.jobs[part.job()].detached;
        let is_complete = is_read && end == Some(output.inbox.received());
        if end.is_none() {
            attendance.held_up = Some(self.now);
        } else if std::mem::replace(&mut output.was_complete, is_complete) && is_complete {
            self.send_to(part, ToDaemon::OutputAck(part.attempt, Inbox::ACK_ALL));
        }
    }

    pub(super) fn consume_output(&mut self, id: JobId, counts: Vec<(PartId, u64)>) {
        for (part, count) in counts {
            if let Some(output) =
                self.streams(id).and_then(|streams| streams.outputs.get_mut(&part))
            {
                output.inbox.consume_up_to(count);
                let ack = output.inbox.ack();
                self.send_to(part, ToDaemon::OutputAck(part.attempt, ack));
            }
        }
    }

    pub(super) fn discard_output(&mut self, id: JobId) {
        self.attendance_of(id).streams.discarding = true;
        self.acknowledge_all(id, |_| Inbox::ACK_ALL);
    }

    /// For a new attendant: it gets all that the last one had not written.
    pub(super) fn rewind_output(&mut self, id: JobId) {
        self.acknowledge_all(id, Inbox::rewind);
    }

    fn acknowledge_all(&mut self, id: JobId, ack: fn(&mut Inbox) -> Ack) {
        let outputs = self.streams(id).into_iter().flat_map(|streams| &mut streams.outputs);
        for (part, ack) in
            Vec::from_iter(outputs.map(|(&part, output)| (part, ack(&mut output.inbox))))
        {
            self.send_to(part, ToDaemon::OutputAck(part.attempt, ack));
        }
    }

    /// Input waits until every host has started, since its lane could overtake the order to.
    pub(super) fn request_stdin(&mut self, id: JobId) {
        let Some(attendance) = self.attendance.get_mut(&id) else { return };
        let streams = &mut attendance.streams;
        let has_room = attendance.starting.is_empty() && streams.full.is_empty();
        if let Some(attendant) =
            attendance.attendant.filter(|_| has_room && !streams.stdin_requested)
            && let Some(consumed) = streams.readers.values().map(Outbox::consumed).min()
        {
            streams.stdin_requested = true;
            self.out.reply(attendant, Reply::StdinWanted(consumed));
        }
    }

    pub(super) fn send_stdin(&mut self, id: JobId, number: u64, bytes: Bytes) {
        let Some(streams) = self.streams(id) else { return };
        streams.stdin_requested = false;
        for (&part, stdin) in &mut streams.readers {
            if stdin.sent() < number {
                // All before it was consumed under the last head.
                *stdin = Outbox::starting_at(number);
            }
            stdin.push(bytes.clone(), bytes.len());
            streams.full.extend((stdin.kept_bytes() >= STDIN_WINDOW_BYTES).then_some(part));
        }
        for part in Vec::from_iter(streams.readers.keys().copied()) {
            self.send_to(part, ToDaemon::Stdin(part.attempt, Segment::Item(number, bytes.clone())));
        }
        self.request_stdin(id);
    }

    pub(super) fn handle_stdin_ack(&mut self, part: PartId, ack: Ack) {
        let Some(streams) = self.streams(part.job()) else { return };
        let Some(stdin) = streams.readers.get_mut(&part) else { return };
        let missing = stdin.handle_ack(ack);
        if stdin.kept_bytes() < STDIN_WINDOW_BYTES {
            streams.full.remove(&part);
        }
        missing
            .into_iter()
            .for_each(|segment| self.send_to(part, ToDaemon::Stdin(part.attempt, segment)));
        self.request_stdin(part.job());
    }

    pub(super) fn follow_up_stdin(&mut self, part: PartId, rerouted: bool) {
        let stdin = self.streams(part.job()).and_then(|streams| streams.readers.get(&part));
        for segment in stdin.map(|stdin| stdin.follow_up(rerouted)).unwrap_or_default() {
            self.send_to(part, ToDaemon::Stdin(part.attempt, segment));
        }
    }

    pub(super) fn handle_readers_exit(&mut self, id: JobId, rank: Rank) {
        if self.ledger.jobs[id].request.launch.stdin == Stdin::Rank(rank) {
            self.attendance_of(id).streams.readers.clear();
        }
    }

    pub(super) fn close_stdin(&mut self, id: JobId) {
        let readers = self.streams(id).map(|streams| std::mem::take(&mut streams.readers));
        self.order_parts(
            &Vec::from_iter(readers.unwrap_or_default().into_keys()),
            Order::CloseStdin,
        );
    }
}
