//! Carries a job's standard input to the ranks that read it. Each attempt begins at the start.

use rlaunch_wire::client::{Reply, StdinChunk};
use rlaunch_wire::job::Stdin;
use rlaunch_wire::tree::{Ack, Order, Segment, ToDaemon};
use rlaunch_wire::{JobId, PartId, Rank};

use super::Head;
use super::ledger::Change;
use super::transfer::Transfer;

/// How far the front end may read ahead of the slowest rank.
const WINDOW_CHUNKS: u64 = 4;

#[derive(Debug, Default)]
pub(super) struct Input {
    readers: Transfer<PartId>,
    /// What the front end was last told has been consumed.
    consumed: u64,
    /// How many chunks there are in all, with the empty one that ends them.
    chunks: Option<u64>,
}

impl Head {
    pub(super) fn open_stdin(&mut self, id: PartId, stdin: Stdin) {
        if self.ledger.jobs[id.job()].parts[&id].running().any(|rank| stdin.reaches(rank)) {
            self.attendance_of(id.job()).input.readers.add(id);
        }
    }

    pub(super) fn leave_stdin(&mut self, part: PartId) {
        if self.attendance_of(part.job()).input.readers.remove(part) {
            self.request_stdin(part.job());
        }
    }

    /// For a front end that has just come, or come back.
    pub(super) fn request_stdin_afresh(&mut self, id: JobId) {
        self.attendance_of(id).input.readers.forget_requests();
        self.request_stdin(id);
    }

    fn request_stdin(&mut self, id: JobId) {
        let Some(attendance) = self.attendance.get_mut(&id) else { return };
        let Some(attendant) = attendance.attendant else { return };
        let Input { readers, consumed, .. } = &mut attendance.input;
        if let Some(count) = readers.stored_by_all().filter(|count| count != consumed) {
            *consumed = count;
            self.out.reply(attendant, Reply::StdinConsumed(count));
        }
        if let Some(number) = readers.next_request(WINDOW_CHUNKS, u64::MAX) {
            self.out.reply(attendant, Reply::StdinWanted(number));
        }
    }

    pub(super) fn send_stdin(&mut self, id: JobId, chunk: StdinChunk) {
        let StdinChunk { number, bytes, typed_from } = chunk;
        if bytes.is_empty() {
            self.attendance_of(id).input.chunks = Some(number + 1);
        } else if typed_from.is_none() && !self.ledger.jobs[id].has_had_input {
            self.ledger.change_job(id, Change::InputGiven);
        }
        if let Some(first) = typed_from {
            let readers = &mut self.attendance_of(id).input.readers;
            readers.skip_to(first);
            Vec::from_iter(readers.members()).into_iter().for_each(|p| self.follow_up_stdin(p));
        }
        for part in self.attendance_of(id).input.readers.deliver(number) {
            let item = Segment::Item(number, bytes.clone());
            self.send_to(part.position, ToDaemon::Stdin(part.attempt, item));
        }
        self.request_stdin(id);
    }

    pub(super) fn handle_stdin_ack(&mut self, id: PartId, ack: Ack) {
        let Some(attendance) = self.attendance.get_mut(&id.job()) else { return };
        let Input { readers, chunks, .. } = &mut attendance.input;
        // A straggler could ask for chunks that the front end has dropped.
        if readers.stored_by(id) > Some(ack.consumed) {
            return;
        }
        readers.handle_ack(id, ack);
        let job = &self.ledger.jobs[id.job()];
        if chunks.is_some_and(|all| ack.received >= all)
            && job.parts.get(&id).is_some_and(|part| part.is_owed_input)
        {
            self.ledger.change_job(id.job(), Change::InputReplayed(id));
        }
        self.request_stdin(id.job());
    }

    pub(super) fn follow_up_stdin(&mut self, part: PartId) {
        if let Some(probe) = self.attendance_of(part.job()).input.readers.probe(part) {
            self.send_to(part.position, ToDaemon::Stdin(part.attempt, probe));
        }
    }

    pub(super) fn handle_readers_exit(&mut self, part: PartId, rank: Rank) {
        if self.ledger.jobs[part.job()].request.launch.stdin == Stdin::Rank(rank) {
            self.leave_stdin(part);
        }
    }

    pub(super) fn close_stdin(&mut self, id: JobId) {
        let readers = std::mem::take(&mut self.attendance_of(id).input.readers);
        let mut parts = Vec::from_iter(readers.members());
        parts.sort_unstable();
        self.order_parts(&parts, Order::CloseStdin);
    }
}
