//! Carries a job's standard input to the ranks that read it. Each attempt begins at the start.

use rlaunch_wire::client::{Reply, StdinChunk};
use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::tree::{Downward, Order};
use rlaunch_wire::{JobId, PartId};

use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::ledger::{Change, InputChange, Job, PartChange};
use crate::stream::Multicast;

/// How far the front end may read ahead of the slowest rank.
const WINDOW_CHUNKS: u64 = 4;

/// The sending end of a job's input, for all the parts that read it.
#[derive(Debug, Default)]
pub(super) struct StdinRelay {
    /// The front end, which has the only copy.
    source: Option<ClientId>,
    readers: Multicast<PartId>,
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

    /// For a chunk that the front end was asked for.
    pub fn send(&mut self, cx: &mut Context, job: JobId, chunk: StdinChunk) {
        let StdinChunk { number, bytes, typed_from } = chunk;
        if bytes.is_empty() {
            self.chunks = Some(number + 1);
            if number == 0 && !cx.ledger.jobs[job].input.is_empty {
                cx.ledger.change_job(job, Change::Input(InputChange::WasEmpty));
            }
        } else if typed_from.is_none() && !cx.ledger.jobs[job].input.was_given {
            cx.ledger.change_job(job, Change::Input(InputChange::Given));
        }
        if let Some(first) = typed_from {
            self.readers.skip_to(first);
            for part in self.readers.receivers() {
                self.follow_up(cx, part);
            }
        }

        let due = self.readers.deliver(number);
        for parts in due.chunk_by(|a, b| a.attempt == b.attempt) {
            let hosts = parts.iter().map(|part| part.position);
            let segment = Segment::Item { number, item: bytes.clone() };
            cx.links.send_segment(hosts, Downward::Stdin { attempt: parts[0].attempt, segment });
        }
        self.request(cx);
    }

    pub fn handle_ack(&mut self, cx: &mut Context, part: PartId, ack: Ack) {
        // A straggler could ask for chunks that the front end has dropped.
        if self.readers.consumed_by(part).is_some_and(|consumed| consumed > ack.consumed) {
            return;
        }
        self.readers.handle_ack(part, ack);
        let has_all = self.chunks.is_some_and(|all| ack.received >= all);
        let was_owed_input = cx.ledger.jobs.part(part).is_some_and(|part| part.is_owed_input);
        if has_all && was_owed_input {
            cx.ledger.change_job(part.job(), Change::Part(part, PartChange::InputDelivered));
        }
        self.request(cx);
    }

    pub fn follow_up(&self, cx: &mut Context, part: PartId) {
        if let Some(segment) = self.readers.probe(part) {
            let probe = Downward::Stdin { attempt: part.attempt, segment };
            cx.links.send_segment([part.position], probe);
        }
    }

    /// Gives the ranks the end of their input.
    pub fn close(&mut self, cx: &mut Context) {
        let readers = std::mem::take(&mut self.readers);
        let mut parts: Vec<PartId> = readers.receivers().collect();
        parts.sort_unstable();
        cx.links.order_parts(&parts, Order::CloseStdin);
    }

    pub fn check_invariants(&self, job: &Job) {
        self.readers.check_invariants();
        for part in self.readers.receivers() {
            assert!(
                job.parts.contains_key(&part),
                "invariant: {part:?} has ended, and reads input"
            );
        }
    }

    /// Tells the front end what it may drop, and asks it for the next chunk that there is room for.
    fn request(&mut self, cx: &mut Context) {
        let Some(source) = self.source else { return };
        if let Some(count) = self.readers.consumed_by_all()
            && count != self.consumed
        {
            self.consumed = count;
            cx.reply(source, Reply::StdinConsumed(count));
        }
        if let Some(number) = self.readers.next_request(WINDOW_CHUNKS, u64::MAX) {
            cx.reply(source, Reply::StdinWanted(number));
        }
    }
}
