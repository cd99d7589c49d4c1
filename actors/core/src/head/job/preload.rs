//! Sends a job's files to its hosts, each piece across each link once.

use std::collections::BTreeSet;

use bytes::Bytes;
use rlaunch_wire::client::Reply;
use rlaunch_wire::needs::Preload;
use rlaunch_wire::tree::{Ack, Order, Payload, Segment};
use rlaunch_wire::{JobId, Position};

use super::audience::Audience;
use crate::head::context::Context;
use crate::head::interface::HeadAction;
use crate::head::links::Transfer;
use crate::text::{count, size};

/// How far sending may run ahead of the slowest disk. A parent may queue this much for each child.
const WINDOW_PIECES: u64 = 6;
const BAR_CHARS: u64 = 20;

#[derive(Debug)]
pub(super) struct Preloader {
    job: JobId,
    pieces: u64,
    bytes: u64,
    hosts: Transfer<Position>,
    /// The hosts that have all the files.
    sources: BTreeSet<Position>,
    shows_progress: bool,
}

impl Preloader {
    pub fn new(job: JobId, preload: Option<&Preload>) -> Self {
        let (pieces, bytes) = preload.map_or((0, 0), |files| (files.pieces(), files.bytes()));
        let (hosts, sources) = Default::default();
        Self { job, pieces, bytes, hosts, sources, shows_progress: false }
    }

    pub fn add(&mut self, host: Position) {
        self.hosts.add(host);
    }

    pub fn remove(&mut self, cx: &mut Context, audience: &Audience, host: Position) {
        self.hosts.remove(host);
        self.request(cx, audience);
    }

    pub fn handle_ack(&mut self, cx: &mut Context, audience: &Audience, host: Position, ack: Ack) {
        self.hosts.handle_ack(host, ack);
        if ack.consumed >= self.pieces {
            self.hosts.remove(host);
            self.sources.insert(host);
        }
        self.request(cx, audience);
    }

    /// The host is lost, and may have been asked for a piece.
    pub fn forget_source(&mut self, cx: &mut Context, audience: &Audience, host: Position) {
        if self.sources.remove(&host) {
            self.hosts.forget_requests();
            self.request(cx, audience);
        }
    }

    pub fn send(&mut self, cx: &mut Context, audience: &Audience, number: u64, piece: Bytes) {
        let due = self.hosts.deliver(number);
        cx.links.send_piece(Payload::Files(self.job), &due, &Segment::Item(number, piece));
        self.request(cx, audience);
    }

    pub fn follow_up(&self, cx: &mut Context, host: Position) {
        if let Some(probe) = self.hosts.probe(host) {
            cx.links.send_piece(Payload::Files(self.job), &[host], &probe);
        }
    }

    pub fn show_progress(&mut self, cx: &mut Context, audience: &Audience) {
        let Some(stored) = self.hosts.stored_by_all() else { return };
        let bar = "#".repeat((stored * BAR_CHARS / self.pieces) as usize);
        let progress = format!(
            "preloading [{bar:width$}] {} of {} to {}",
            size(stored * Preload::PIECE_BYTES),
            size(self.bytes),
            count(self.hosts.members().count(), "host"),
            width = BAR_CHARS as usize,
        );
        self.shows_progress = true;
        audience.tell(cx, Reply::Progress(Some(progress)));
    }

    fn request(&mut self, cx: &mut Context, audience: &Audience) {
        if let Some(number) = self.hosts.next_request(WINDOW_PIECES, self.pieces) {
            let request = cx.ledger.jobs[self.job].request.clone();
            // Away from the machine that the job came from, its paths may lead nowhere.
            match self.sources.first().filter(|_| request.launch.origin != cx.info.host) {
                Some(&source) => cx.links.order([source], Order::ReadPiece(self.job, number)),
                None => cx.act(HeadAction::ReadPiece(self.job, request, number)),
            }
        } else if self.hosts.members().next().is_none() && std::mem::take(&mut self.shows_progress)
        {
            audience.tell(cx, Reply::Progress(None));
        }
    }
}
