//! What all of a daemon's components share: the way to the head, to the driver and to the clock.

use std::collections::VecDeque;
use std::net::SocketAddr;

use rlaunch_wire::AttemptId;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::stream::{Ack, Segment};
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{
    JobReport, Origin, PreloadedPiece, ReplicaContact, Report, StreamId, ToHead, Up, Upward,
};

use super::timer::DaemonTimer;
use super::uplink::Uplink;
use super::{DaemonAction, JobAction};
use crate::Time;
use crate::stream::MessageSender;
use crate::time::Timers;

#[derive(Debug)]
pub(super) struct Channel {
    pub origin: Origin,
    pub uplink: Uplink,
    pub actions: VecDeque<DaemonAction>,
    pub timers: Timers<DaemonTimer>,
    /// How many requests for stacks the driver is working on. Its tools stop ranks for a moment.
    pub tracings: u32,
    reports: MessageSender<Report>,
    preloaded_pieces: MessageSender<PreloadedPiece>,
}

/// Towards the driver.
impl Channel {
    pub fn new(now: Time, assignment: Assignment, transports: Vec<Transport>, seed: u64) -> Self {
        Self {
            origin: Origin { daemon: assignment.id, path: 0 },
            uplink: Uplink::new(now, assignment, transports, seed),
            actions: VecDeque::new(),
            timers: Timers::new(),
            tracings: 0,
            reports: MessageSender::default(),
            preloaded_pieces: MessageSender::default(),
        }
    }

    pub fn act(&mut self, action: DaemonAction) {
        self.actions.push_back(action);
    }

    pub fn act_on_part(&mut self, attempt: AttemptId, action: JobAction) {
        self.act(DaemonAction::Job(attempt, action));
    }

    pub fn log(&mut self, message: String) {
        self.act(DaemonAction::Log { is_warning: false, message });
    }

    pub fn warn(&mut self, message: String) {
        self.act(DaemonAction::Log { is_warning: true, message });
    }

    /// The head has dialled from this address.
    pub fn learn_head_address(&mut self, now: Time, address: SocketAddr) {
        let is_new = self.uplink.learn_head_address(now, address);
        if is_new {
            self.act(DaemonAction::HeadMoved(address));
        }
    }

    pub fn learn_replicas(&mut self, now: Time, replicas: Vec<ReplicaContact>) {
        if self.uplink.replicas() != replicas {
            self.uplink.set_replicas(now, replicas.clone(), &mut self.actions);
            self.act(DaemonAction::ReplicasChanged(replicas));
        }
    }

    /// The follower that names the leader may lag, so on its word no other head is forgotten, or
    /// loses the first place.
    pub fn learn_leader(&mut self, now: Time, leader: ReplicaContact) {
        if !self.uplink.replicas().contains(&leader) {
            let mut replicas = self.uplink.replicas().to_vec();
            replicas.push(leader);
            self.learn_replicas(now, replicas);
        }
    }
}

/// Towards the head.
impl Channel {
    /// Without a parent the message is dropped, as it would be on a broken link.
    pub fn send_up(&mut self, message: Up) {
        if let Some(link) = self.uplink.link() {
            self.act(DaemonAction::SendUp(link, message));
        }
    }

    pub fn send(&mut self, message: ToHead) {
        self.send_up(Up::ToHead { origin: self.origin, message });
    }

    /// `name` says which stream the segments belong to.
    pub fn send_segments<T>(
        &mut self,
        segments: impl IntoIterator<Item = Segment<T>>,
        name: impl Fn(Segment<T>) -> Upward,
    ) {
        for segment in segments {
            self.send(ToHead::Segment(name(segment)));
        }
    }

    pub fn acknowledge(&mut self, stream: StreamId, ack: Ack) {
        self.send(ToHead::Ack { stream, ack });
    }

    pub fn report(&mut self, report: Report) {
        let segments = self.reports.push(report);
        self.send_segments(segments, Upward::Reports);
    }

    pub fn report_job(&mut self, attempt: AttemptId, report: JobReport) {
        self.report(Report::Job { attempt, report });
    }

    pub fn handle_reports_ack(&mut self, ack: Ack) {
        let segments = self.reports.handle_ack(ack);
        self.send_segments(segments, Upward::Reports);
    }

    pub fn send_preloaded_piece(&mut self, piece: PreloadedPiece) {
        let segments = self.preloaded_pieces.push(piece);
        self.send_segments(segments, Upward::PreloadedPieces);
    }

    pub fn handle_preloaded_pieces_ack(&mut self, ack: Ack) {
        let segments = self.preloaded_pieces.handle_ack(ack);
        self.send_segments(segments, Upward::PreloadedPieces);
    }

    pub fn follow_up(&mut self, is_rerouted: bool) {
        if self.reports.has_unsent() {
            self.send(ToHead::ReportsWait);
        }
        let segments = self.reports.follow_up(is_rerouted);
        self.send_segments(segments, Upward::Reports);
        let segments = self.preloaded_pieces.follow_up(is_rerouted);
        self.send_segments(segments, Upward::PreloadedPieces);
    }

    /// The last incarnation's streams end with it.
    pub fn begin_incarnation(&mut self) {
        self.origin.daemon.incarnation.term += 1;
        self.reports = MessageSender::default();
        self.preloaded_pieces = MessageSender::default();
    }

    pub fn kept_bytes(&self) -> usize {
        self.reports.kept_bytes() + self.preloaded_pieces.kept_bytes()
    }

    pub fn check_invariants(&self) {
        self.uplink.check_invariants();
        self.reports.check_invariants();
        self.preloaded_pieces.check_invariants();
    }
}
