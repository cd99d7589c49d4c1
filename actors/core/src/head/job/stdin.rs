//! Carries a job's standard input to the ranks that read it. Each attempt begins at the start.

use rlaunch_wire::client::{Reply, StdinChunk};
use rlaunch_wire::tree::{Ack, Order, Segment, ToDaemon};
use rlaunch_wire::{JobId, PartId};

use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::ledger::Change;
use crate::head::links::Transfer;

/// How far the front end may read ahead of the slowest rank.
const WINDOW_CHUNKS: u64 = 4;

#[derive(Debug, Default)]
pub(super) struct StdinRelay {
    /// The front end, which has the only copy.
    source: Option<ClientId>,
    readers: Transfer<PartId>,
    /// What the front end was last told has been consumed.
    consumed: u64,
    /// How many chunks there are in all, with the empty one that ends them.
    chunks: Option<u64>,
}

impl StdinRelay {
    pub fn set_source(&mut self, cx: &mut Context, source: Option<ClientId>) {
        self.source = source;
        self.readers.forget_requests();
        self.request(cx);
    }

    pub fn add_reader(&mut self, part: PartId) {
        self.readers.add(part);
    }

    pub fn remove_reader(&mut self, cx: &mut Context, part: PartId) {
        if self.readers.remove(part) {
            self.request(cx);
        }
    }

    pub fn send(&mut self, cx: &mut Context, job: JobId, chunk: StdinChunk) {
        let StdinChunk { number, bytes, typed_from } = chunk;
        if bytes.is_empty() {
            self.chunks = Some(number + 1);
            if number == 0 && !cx.ledger.jobs[job].is_input_empty {
                cx.ledger.change_job(job, Change::InputIsEmpty);
            }
        } else if typed_from.is_none() && !cx.ledger.jobs[job].has_had_input {
            cx.ledger.change_job(job, Change::InputGiven);
        }
        if let Some(first) = typed_from {
            self.readers.skip_to(first);
            self.readers.members().for_each(|part| self.follow_up(cx, part));
        }
        for part in self.readers.deliver(number) {
            let item = Segment::Item(number, bytes.clone());
            cx.links.send(part.position, ToDaemon::Stdin(part.attempt, item));
        }
        self.request(cx);
    }

    pub fn handle_ack(&mut self, cx: &mut Context, part: PartId, ack: Ack) {
        // A straggler could ask for chunks that the front end has dropped.
        if self.readers.stored_by(part) > Some(ack.consumed) {
            return;
        }
        self.readers.handle_ack(part, ack);
        if self.chunks.is_some_and(|all| ack.received >= all)
            && cx.ledger.jobs.part(part).is_some_and(|part| part.is_owed_input)
        {
            cx.ledger.change_job(part.job(), Change::InputDelivered(part));
        }
        self.request(cx);
    }

    pub fn follow_up(&self, cx: &mut Context, part: PartId) {
        if let Some(probe) = self.readers.probe(part) {
            cx.links.send(part.position, ToDaemon::Stdin(part.attempt, probe));
        }
    }

    /// Gives the ranks the end of their input.
    pub fn close(&mut self, cx: &mut Context) {
        let mut parts = Vec::from_iter(std::mem::take(&mut self.readers).members());
        parts.sort_unstable();
        cx.links.order_parts(&parts, Order::CloseStdin);
    }

    fn request(&mut self, cx: &mut Context) {
        let Some(source) = self.source else { return };
        if let Some(count) = self.readers.stored_by_all().filter(|&count| count != self.consumed) {
            self.consumed = count;
            cx.reply(source, Reply::StdinConsumed(count));
        }
        if let Some(number) = self.readers.next_request(WINDOW_CHUNKS, u64::MAX) {
            cx.reply(source, Reply::StdinWanted(number));
        }
    }
}
