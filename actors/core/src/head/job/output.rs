//! Carries a job's output to its output client. The daemons keep it until that has written it.

use std::collections::BTreeMap;

use rlaunch_wire::PartId;
use rlaunch_wire::client::Reply;
use rlaunch_wire::output::OutputItem;
use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::tree::StreamId;

use super::reader_pace::ReaderPace;
use crate::Time;
use crate::head::context::Context;
use crate::head::interface::ClientId;
use crate::head::ledger::Job;
use crate::stream::{Arrival, Inbox};

/// The receiving ends of a job's output streams, one for each part.
#[derive(Debug, Default)]
pub(super) struct OutputRelay {
    parts: BTreeMap<PartId, PartOutput>,
    /// Nobody takes the output any more.
    is_discarding: bool,
}

#[derive(Debug)]
struct PartOutput {
    inbox: Inbox,
    /// `None` where replies go out at once. Any unwritten output then waits for the reader.
    pace: Option<Box<ReaderPace>>,
    /// The front end has been asked whether it has received all of it.
    awaits_receipt: bool,
}

impl OutputRelay {
    pub fn open(&mut self, cx: &Context, part: PartId, window_bytes: usize) {
        let is_delayed = cx.settings.mode.delays_replies();
        let pace = is_delayed.then(|| Box::new(ReaderPace::new(window_bytes)));
        self.parts
            .insert(part, PartOutput { inbox: Inbox::default(), pace, awaits_receipt: false });
    }

    pub fn close(&mut self, part: PartId) {
        self.parts.remove(&part);
    }

    /// Whether the output client has some that it has not written.
    pub fn is_client_behind(&self) -> bool {
        !self.is_discarding && self.parts.values().any(|output| output.inbox.is_reader_behind())
    }

    /// Whether it is the output client that holds the hosts up.
    pub fn awaits_slow_client(&self, now: Time) -> bool {
        let is_slow =
            |output: &PartOutput| output.pace.as_ref().is_none_or(|pace| pace.is_slow(now));
        self.is_client_behind() && self.parts.values().any(is_slow)
    }

    pub fn receive(
        &mut self,
        cx: &mut Context,
        client: Option<ClientId>,
        part: PartId,
        segment: Segment<OutputItem>,
    ) {
        let Some(output) = self.parts.get_mut(&part) else { return };
        let arrival = output.inbox.accept(segment);
        if self.is_discarding {
            acknowledge(cx, part, Ack::ALL);
            return;
        }
        // With nobody to take it, it stays with its daemon until the next client rewinds.
        let Some(client) = client else { return };

        match arrival {
            Arrival::Next(item) => {
                tell_source(cx, client, part, &item);
                let number = output.inbox.received() - 1;
                if let Some(pace) = &mut output.pace {
                    pace.note_passed_on(cx.now, number, &item);
                }
                cx.reply(client, Reply::Output { part, number, item });
            }
            Arrival::Probed(ack) => acknowledge(cx, part, ack),
            Arrival::OutOfTurn => {}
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

    /// The output client has written this many items of each part.
    pub fn handle_written(
        &mut self,
        cx: &mut Context,
        counts: impl IntoIterator<Item = (PartId, u64)>,
    ) {
        for (part, count) in counts {
            if let Some(PartOutput { inbox, pace, .. }) = self.parts.get_mut(&part) {
                inbox.consume_up_to(count);
                if let Some(pace) = pace {
                    pace.note_written(cx.now, count);
                }
                acknowledge(cx, part, inbox.ack());
            }
        }
    }

    /// Lets the daemons drop all that they keep, and all that is still to come.
    pub fn discard(&mut self, cx: &mut Context) {
        self.is_discarding = true;
        for &part in self.parts.keys() {
            acknowledge(cx, part, Ack::ALL);
        }
    }

    /// For a new output client: it gets all that the last one had not written.
    pub fn rewind(&mut self, cx: &mut Context) {
        for (&part, output) in &mut self.parts {
            output.awaits_receipt = false;
            if let Some(pace) = &mut output.pace {
                pace.note_rewind(cx.now);
            }
            acknowledge(cx, part, output.inbox.rewind());
        }
    }

    pub fn check_invariants(&self, job: &Job) {
        for (part, output) in &self.parts {
            assert!(job.parts.contains_key(part), "invariant: {part:?} has ended, and has output");
            output.inbox.check_invariants();
        }
    }
}

/// Says where the next item is from, as far as the job's transcript needs to know.
fn tell_source(cx: &mut Context, client: ClientId, part: PartId, item: &OutputItem) {
    let transcript = &cx.ledger.jobs[part.job()].request.transcript;
    let names_hosts = transcript.names_hosts();
    let names_local_ranks = transcript.names_local_ranks();

    if names_hosts {
        let host = cx.ledger.hosts.name(part.position).to_owned();
        cx.reply(client, Reply::Host(host));
    }
    if names_local_ranks
        && let OutputItem::Printed(chunk) = item
        && let Some(part) = cx.ledger.jobs.part(part)
        && let Some(own_share) = part.share.only(chunk.rank)
    {
        cx.reply(client, Reply::LocalRank(own_share.first_local_rank));
    }
}

fn acknowledge(cx: &mut Context, part: PartId, ack: Ack) {
    cx.links.acknowledge(part.position, StreamId::Output(part.attempt), ack);
}
