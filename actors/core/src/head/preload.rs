//! Sends a job's files to its hosts, each piece across each link once.
//!
//! The hosts keep in step, so that they can share pieces. One that has missed some, or has come
//! late, is served first until it has caught up. Nobody keeps a piece: the files are read again.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rlaunch_wire::client::{JobState, Reply};
use rlaunch_wire::job::Signal;
use rlaunch_wire::needs::Preload;
use rlaunch_wire::tree::{Ack, Down, Segment};
use rlaunch_wire::{JobId, PartId, Position, exit};

use super::{Action, Head};
use crate::text::{count, size};

/// How far sending may run ahead of the slowest disk. A parent may queue this much for each child.
const WINDOW_PIECES: u64 = 6;
const BAR_CHARS: u64 = 20;

#[derive(Debug, Default)]
pub(super) struct Transfer {
    /// The hosts that have yet to say what they have.
    unheard: BTreeSet<Position>,
    receivers: BTreeMap<Position, Receiver>,
    /// The same hosts, in the order of each count.
    by_sent: BTreeSet<(u64, Position)>,
    by_stored: BTreeSet<(u64, Position)>,
    is_reading: bool,
    shows_progress: bool,
}

#[derive(Clone, Copy, Debug)]
struct Receiver {
    sent: u64,
    stored: u64,
}

impl Transfer {
    fn remove(&mut self, host: Position) -> Option<Receiver> {
        let receiver = self.receivers.remove(&host)?;
        self.by_sent.remove(&(receiver.sent, host));
        self.by_stored.remove(&(receiver.stored, host));
        Some(receiver)
    }

    fn insert(&mut self, host: Position, receiver: Receiver) {
        self.receivers.insert(host, receiver);
        self.by_sent.insert((receiver.sent, host));
        self.by_stored.insert((receiver.stored, host));
    }

    fn next_piece(&self) -> Option<u64> {
        let (&(sent, _), &(stored, _)) = self.by_sent.first().zip(self.by_stored.first())?;
        (self.unheard.is_empty() && !self.is_reading && sent < stored + WINDOW_PIECES)
            .then_some(sent)
    }
}

impl Head {
    fn transfer(&mut self, id: JobId) -> Option<(&mut Transfer, &Preload)> {
        let preload = self.ledger.jobs.get(id)?.request.launch.needs.preload.as_ref()?;
        Some((&mut self.attendance.get_mut(&id)?.transfer, preload))
    }

    pub(super) fn join_transfer(&mut self, part: PartId) {
        let transfer = &mut self.attendance_of(part.job()).transfer;
        if !transfer.receivers.contains_key(&part.position) {
            transfer.unheard.insert(part.position);
        }
    }

    pub(super) fn leave_transfer(&mut self, part: PartId) {
        let others = self.sessions.parts_on(part.position);
        if let Some((transfer, _)) = self.transfer(part.job())
            && others.iter().all(|other| other.job() != part.job())
        {
            transfer.unheard.remove(&part.position);
            transfer.remove(part.position);
            self.advance_transfer(part.job());
        }
    }

    pub(super) fn handle_pieces_ack(&mut self, id: JobId, host: Position, ack: Ack) {
        let Some((transfer, preload)) = self.transfer(id) else { return };
        let sent = match (transfer.unheard.remove(&host), transfer.remove(host)) {
            (_, Some(known)) if !ack.missing => known.sent.max(ack.received),
            (true, _) | (_, Some(_)) => ack.received,
            (false, None) => return,
        };
        if ack.consumed < preload.pieces() {
            transfer.insert(host, Receiver { sent, stored: ack.consumed });
        }
        self.advance_transfer(id);
    }

    fn advance_transfer(&mut self, id: JobId) {
        let Some((transfer, preload)) = self.transfer(id) else { return };
        if let Some(number) = transfer.next_piece().filter(|&next| next < preload.pieces()) {
            transfer.is_reading = true;
            self.out.act(Action::ReadPiece(id, self.ledger.jobs[id].request.clone(), number));
        } else if transfer.receivers.is_empty() && std::mem::take(&mut transfer.shows_progress) {
            self.tell(id, Reply::Progress(None));
        }
    }

    pub(super) fn send_piece(&mut self, id: JobId, number: u64, piece: Result<Bytes, String>) {
        let Some((transfer, _)) = self.transfer(id) else { return };
        let bytes = match piece {
            Ok(bytes) => bytes,
            Err(why) => {
                return self.call_off(id, Signal::TERM, JobState::Failed, exit::FAILED, why);
            }
        };
        transfer.is_reading = false;
        let due = transfer.by_sent.range((number, Position::ROOT)..(number + 1, Position::ROOT));
        let due = Vec::from_iter(due.map(|&(_, host)| host));
        for &host in &due {
            let Some(receiver) = transfer.remove(host) else { continue };
            transfer.insert(host, Receiver { sent: number + 1, ..receiver });
        }
        self.send_segment(id, &due, &Segment::Item(number, bytes));
        self.advance_transfer(id);
    }

    /// A probe travels behind the pieces, so its answer tells whether any were lost.
    pub(super) fn follow_up_preload(&mut self, part: PartId) {
        let Some((transfer, _)) = self.transfer(part.job()) else { return };
        let sent = transfer.receivers.get(&part.position).map(|receiver| receiver.sent);
        if let Some(sent) = sent.or(transfer.unheard.contains(&part.position).then_some(0)) {
            self.send_segment(part.job(), &[part.position], &Segment::Probe(0..sent));
        }
    }

    fn send_segment(&mut self, id: JobId, hosts: &[Position], segment: &Segment<Bytes>) {
        let targets = hosts.iter().filter_map(|host| Some((self.sessions.get(host)?.id, ())));
        self.out.multicast(targets, |targets| Down::Piece(targets, id, segment.clone()));
    }

    pub(super) fn show_transfers(&mut self) {
        for id in self.ledger.jobs.started.clone() {
            let Some((transfer, preload)) = self.transfer(id) else { continue };
            let Some(&(stored, _)) = transfer.by_stored.first() else { continue };
            let bar = "#".repeat((stored * BAR_CHARS / preload.pieces()) as usize);
            let progress = format!(
                "preloading [{bar:width$}] {} of {} to {}",
                size(stored * Preload::PIECE_BYTES),
                size(preload.bytes()),
                count(transfer.receivers.len(), "host"),
                width = BAR_CHARS as usize,
            );
            transfer.shows_progress = true;
            self.tell(id, Reply::Progress(Some(progress)));
        }
    }
}
