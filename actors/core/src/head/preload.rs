//! Sends a job's files to its hosts, each piece across each link once.

use bytes::Bytes;
use rlaunch_wire::client::{JobState, Reply};
use rlaunch_wire::job::Signal;
use rlaunch_wire::needs::Preload;
use rlaunch_wire::tree::{Ack, Payload, Segment};
use rlaunch_wire::{JobId, PartId, Position, exit};

use super::transfer::Transfer;
use super::{Action, Head};
use crate::text::{count, size};

/// How far sending may run ahead of the slowest disk. A parent may queue this much for each child.
const WINDOW_PIECES: u64 = 6;
const BAR_CHARS: u64 = 20;

#[derive(Debug, Default)]
pub(super) struct Preloading {
    hosts: Transfer<Position>,
    shows_progress: bool,
}

impl Head {
    fn preloading(&mut self, id: JobId) -> Option<(&mut Preloading, &Preload)> {
        let preload = self.ledger.jobs.get(id)?.request.launch.needs.preload.as_ref()?;
        Some((&mut self.attendance.get_mut(&id)?.preloading, preload))
    }

    pub(super) fn join_preload(&mut self, part: PartId) {
        self.attendance_of(part.job()).preloading.hosts.add(part.position);
    }

    pub(super) fn leave_preload(&mut self, part: PartId) {
        let others = self.sessions.parts_on(part.position);
        if let Some((preloading, _)) = self.preloading(part.job())
            && others.iter().all(|other| other.job() != part.job())
        {
            preloading.hosts.remove(part.position);
            self.advance_preload(part.job());
        }
    }

    pub(super) fn handle_preload_ack(&mut self, id: JobId, host: Position, ack: Ack) {
        let Some((Preloading { hosts, .. }, preload)) = self.preloading(id) else { return };
        hosts.handle_ack(host, ack);
        if ack.consumed >= preload.pieces() {
            hosts.remove(host);
        }
        self.advance_preload(id);
    }

    fn advance_preload(&mut self, id: JobId) {
        let Some((Preloading { hosts, shows_progress }, preload)) = self.preloading(id) else {
            return;
        };
        if let Some(number) = hosts.next_request(WINDOW_PIECES, preload.pieces()) {
            self.out.act(Action::ReadPiece(id, self.ledger.jobs[id].request.clone(), number));
        } else if hosts.members().next().is_none() && std::mem::take(shows_progress) {
            self.tell(id, Reply::Progress(None));
        }
    }

    pub(super) fn send_piece(&mut self, id: JobId, number: u64, piece: Result<Bytes, String>) {
        let Some((preloading, _)) = self.preloading(id) else { return };
        match piece {
            Ok(bytes) => {
                let due = preloading.hosts.deliver(number);
                self.send_segment(Payload::Files(id), &due, &Segment::Item(number, bytes));
                self.advance_preload(id);
            }
            Err(why) => self.call_off(id, Signal::TERM, JobState::Failed, exit::FAILED, why),
        }
    }

    pub(super) fn follow_up_preload(&mut self, part: PartId) {
        let preloading = self.preloading(part.job());
        if let Some(probe) = preloading.and_then(|(own, _)| own.hosts.probe(part.position)) {
            self.send_segment(Payload::Files(part.job()), &[part.position], &probe);
        }
    }

    pub(super) fn show_preloads(&mut self) {
        for id in self.ledger.jobs.started.clone() {
            let Some((preloading, preload)) = self.preloading(id) else { continue };
            let Some(stored) = preloading.hosts.stored_by_all() else { continue };
            let bar = "#".repeat((stored * BAR_CHARS / preload.pieces()) as usize);
            let progress = format!(
                "preloading [{bar:width$}] {} of {} to {}",
                size(stored * Preload::PIECE_BYTES),
                size(preload.bytes()),
                count(preloading.hosts.members().count(), "host"),
                width = BAR_CHARS as usize,
            );
            preloading.shows_progress = true;
            self.tell(id, Reply::Progress(Some(progress)));
        }
    }
}
