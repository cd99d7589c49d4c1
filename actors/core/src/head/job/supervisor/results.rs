//! Follows the fetching of a job's files, and lets it finish when the job has been called off.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::client::Reply;
use rlaunch_wire::job::Signal;
use rlaunch_wire::output::{Chunk, Stream};
use rlaunch_wire::results::ResultsReport;
use rlaunch_wire::tree::Segment;
use rlaunch_wire::{PartId, Position};

use super::{CONFIRMATION_WAIT, Supervisor};
use crate::head::context::Context;
use crate::head::ledger::Change;
use crate::text::fold;

/// How long a fetch may bring nothing before a job that was called off stops waiting for it. In
/// this time a link of 70 kbit/s carries one piece of a file.
const STALL_TIME: Duration = Duration::from_secs(30);

impl Supervisor {
    pub(super) fn handle_results(&mut self, cx: &mut Context, part: PartId, report: ResultsReport) {
        if matches!(report, ResultsReport::Fetched(_)) {
            self.fetch_progress.last = Some(cx.now);
        }
        cx.ledger.change_job(self.id, Change::Results(part, report));
    }

    pub(super) fn note_fetch_progress(&mut self, cx: &Context, segment: &Segment<Chunk>) {
        if let Segment::Item(_, Chunk { stream: Stream::Files, .. }) = segment {
            self.fetch_progress.last = Some(cx.now);
        }
    }

    /// For when all ranks have started. A front end must be able to name the places of their
    /// files, even if it hears no more from the head.
    pub(super) fn tell_places(&self, cx: &mut Context) {
        if !cx.ledger.jobs[self.id].results.places().is_empty() {
            self.audience.tell_status(cx);
        }
    }

    /// Whether a deadline for the job's end should be put off, because its files are coming.
    pub(in crate::head::job) fn is_fetching(&self, cx: &Context) -> bool {
        let job = &cx.ledger.jobs[self.id];
        let mut stops = job.parts.values().filter_map(|part| part.stop);
        if job.is_abandoned || stops.any(|stop| stop.signal == Signal::KILL) {
            return false;
        }
        let last_piece = self.fetch_progress.last;
        if self.fetching_hosts(cx).is_empty() {
            // The last of them still has to clean up, and to say so.
            return last_piece.is_some_and(|at| cx.now < at + CONFIRMATION_WAIT);
        }
        let last = self.last_life.max(last_piece.unwrap_or_default());
        cx.now < last + STALL_TIME || self.output.is_client_behind()
    }

    pub(super) fn announce_fetch(&mut self, cx: &mut Context) {
        let hosts = self.fetching_hosts(cx);
        if hosts.is_empty() || self.fetch_progress.is_announced {
            return;
        }
        self.fetch_progress.is_announced = true;
        let note = format!(
            "still fetching files from {}; Ctrl-C twice, or `rlaunch ctl kill --signal KILL`, leaves them there",
            fold(hosts.iter().map(|&host| cx.ledger.hosts.name(host)))
        );
        self.audience.tell(cx, Reply::Note(note));
    }

    /// Those where ranks have ended whose files have not all come.
    fn fetching_hosts(&self, cx: &Context) -> BTreeSet<Position> {
        let job = &cx.ledger.jobs[self.id];
        let mut hosts = BTreeSet::new();
        for (&id, part) in &job.parts {
            if !part.is_busy() && job.results.awaits_fetch(id) {
                hosts.insert(id.position);
            }
        }
        hosts
    }
}
