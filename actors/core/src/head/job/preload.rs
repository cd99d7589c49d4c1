//! Sends a job's files to its hosts, each piece across each link once.

use std::collections::BTreeSet;

use bytes::Bytes;
use rlaunch_wire::client::Reply;
use rlaunch_wire::needs::Preload;
use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::tree::{Downward, Order};
use rlaunch_wire::{JobId, Position};

use super::audience::Audience;
use crate::head::context::Context;
use crate::head::interface::HeadAction;
use crate::stream::Multicast;
use crate::wording;
use crate::wording::preload::Progress;

/// How far sending may run ahead of the slowest disk. A parent may queue this much for each child.
const WINDOW_PIECES: u64 = 6;

/// The sending end of a job's preloaded files, for all the hosts that lack some.
#[derive(Debug)]
pub(super) struct Preloader {
    job: JobId,
    pieces: u64,
    bytes: u64,
    hosts: Multicast<Position>,
    /// The hosts that have all the files.
    sources: BTreeSet<Position>,
    shows_progress: bool,
}

impl Preloader {
    pub fn new(job: JobId, preload: Option<&Preload>) -> Self {
        Self {
            job,
            pieces: preload.map_or(0, Preload::pieces),
            bytes: preload.map_or(0, Preload::bytes),
            hosts: Multicast::default(),
            sources: BTreeSet::new(),
            shows_progress: false,
        }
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

    /// For a piece that has been read.
    pub fn send(&mut self, cx: &mut Context, audience: &Audience, number: u64, piece: Bytes) {
        let due = self.hosts.deliver(number);
        let segment = Segment::Item { number, item: piece };
        cx.links.send_segment(due, Downward::Preload { job: self.job, segment });
        self.request(cx, audience);
    }

    pub fn follow_up(&self, cx: &mut Context, host: Position) {
        if let Some(segment) = self.hosts.probe(host) {
            cx.links.send_segment([host], Downward::Preload { job: self.job, segment });
        }
    }

    pub fn show_progress(&mut self, cx: &mut Context, audience: &Audience) {
        let Some(stored_pieces) = self.hosts.consumed_by_all() else { return };
        let hosts = self.hosts.receivers().count();
        let progress = Progress { stored_pieces, pieces: self.pieces, bytes: self.bytes, hosts };
        self.shows_progress = true;
        audience.tell(cx, Reply::Progress(Some(wording::preload::progress(&progress))));
    }

    pub fn check_invariants(&self) {
        self.hosts.check_invariants();
    }

    /// Has the next piece read if there is room for it, and ends the progress line after the last.
    fn request(&mut self, cx: &mut Context, audience: &Audience) {
        if let Some(number) = self.hosts.next_request(WINDOW_PIECES, self.pieces) {
            self.read_piece(cx, number);
        } else if self.shows_progress && !self.hosts.has_receivers() {
            self.shows_progress = false;
            audience.tell(cx, Reply::Progress(None));
        }
    }

    fn read_piece(&self, cx: &mut Context, number: u64) {
        let job = self.job;
        let request = cx.ledger.jobs[job].request.clone();
        // Away from the machine that the job came from, its paths may lead nowhere.
        let is_away_from_origin = request.launch.origin != cx.info.host;
        if is_away_from_origin && let Some(&source) = self.sources.first() {
            cx.links.order([source], Order::ReadPiece { job, number });
        } else {
            cx.act(HeadAction::ReadPiece { job, request, number });
        }
    }
}
