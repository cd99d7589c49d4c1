//! Carries a job's output to its output client. The daemons keep it until that has written it.

use std::collections::BTreeMap;

use rlaunch_wire::PartId;
use rlaunch_wire::client::Reply;
use rlaunch_wire::output::Chunk;
use rlaunch_wire::tree::{Ack, Segment, ToDaemon};

use crate::delivery::{Arrival, Inbox};
use crate::head::context::Context;
use crate::head::interface::ClientId;

#[derive(Debug, Default)]
pub(super) struct OutputRelay {
    parts: BTreeMap<PartId, PartOutput>,
    is_discarding: bool,
}

#[derive(Debug, Default)]
struct PartOutput {
    inbox: Inbox,
    /// The front end has been asked whether it has received all of it.
    awaits_receipt: bool,
}

impl OutputRelay {
    pub fn open(&mut self, part: PartId) {
        self.parts.insert(part, PartOutput::default());
    }

    pub fn close(&mut self, part: PartId) {
        self.parts.remove(&part);
    }

    /// Whether the output client has some that it has not written.
    pub fn is_client_behind(&self) -> bool {
        let mut acks = self.parts.values().map(|output| output.inbox.ack());
        !self.is_discarding && acks.any(|ack| ack.consumed < ack.received)
    }

    pub fn receive(
        &mut self,
        cx: &mut Context,
        client: Option<ClientId>,
        part: PartId,
        segment: Segment<Chunk>,
    ) {
        let Some(PartOutput { inbox, .. }) = self.parts.get_mut(&part) else { return };
        match (inbox.accept(segment), client) {
            _ if self.is_discarding => acknowledge(cx, part, Inbox::ACK_ALL),
            (Arrival::Next(chunk), Some(client)) => {
                if cx.ledger.jobs[part.job()].request.transcript.names_hosts() {
                    cx.reply(client, Reply::Host(cx.ledger.hosts.name(part.position).to_owned()));
                }
                if cx.ledger.jobs[part.job()].request.transcript.names_local_ranks()
                    && let Some(own) =
                        cx.ledger.jobs.part(part).and_then(|part| part.share.only(chunk.rank))
                {
                    cx.reply(client, Reply::LocalRank(own.first_local_rank));
                }
                cx.reply(client, Reply::Output(part, inbox.received() - 1, chunk));
            }
            (Arrival::Probed(ack), Some(_)) => acknowledge(cx, part, ack),
            // With nobody to take it, it stays with its daemon until the next client rewinds.
            _ => {}
        }
    }

    /// The part's ranks are gone, and its daemon waits to hear that their output, up to `end`, is
    /// written. A pager must not keep it waiting, so it is enough that the front end has received it.
    pub fn handle_last_chunk(
        &mut self,
        cx: &mut Context,
        front_end: ClientId,
        part: PartId,
        end: u64,
    ) {
        let Some(output) = self.parts.get_mut(&part) else { return };
        if end == output.inbox.received() && !output.awaits_receipt {
            output.awaits_receipt = true;
            cx.reply(front_end, Reply::OutputEnds(part));
        }
    }

    /// The front end holds all of the part's output, written or not.
    pub fn handle_receipt(&mut self, cx: &mut Context, part: PartId) {
        if let Some(output) = self.parts.get(&part) {
            self.handle_written(cx, [(part, output.inbox.received())]);
        }
    }

    pub fn handle_written(
        &mut self,
        cx: &mut Context,
        counts: impl IntoIterator<Item = (PartId, u64)>,
    ) {
        for (part, count) in counts {
            if let Some(PartOutput { inbox, .. }) = self.parts.get_mut(&part) {
                inbox.consume_up_to(count);
                acknowledge(cx, part, inbox.ack());
            }
        }
    }

    pub fn discard(&mut self, cx: &mut Context) {
        self.is_discarding = true;
        self.parts.keys().for_each(|&part| acknowledge(cx, part, Inbox::ACK_ALL));
    }

    /// For a new output client: it gets all that the last one had not written.
    pub fn rewind(&mut self, cx: &mut Context) {
        for (&part, output) in &mut self.parts {
            output.awaits_receipt = false;
            acknowledge(cx, part, output.inbox.rewind());
        }
    }
}

fn acknowledge(cx: &mut Context, part: PartId, ack: Ack) {
    cx.links.send(part.position, ToDaemon::OutputAck(part.attempt, ack));
}
