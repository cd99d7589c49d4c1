//! A daemon's way to the head, and to its driver and clock.

use std::collections::VecDeque;

use rlaunch_wire::AttemptId;
use rlaunch_wire::bootstrap::Assignment;
use rlaunch_wire::transport::Transport;
use rlaunch_wire::tree::{JobReport, Origin, ReplicaContact, Report, Segment, ToHead, Up};

use super::DaemonAction;
use super::reports::Reports;
use super::timer::DaemonTimer;
use super::uplink::Uplink;
use crate::Time;
use crate::time::Timers;

#[derive(Debug)]
pub(super) struct Channel {
    pub origin: Origin,
    pub uplink: Uplink,
    pub reports: Reports,
    pub actions: VecDeque<DaemonAction>,
    pub timers: Timers<DaemonTimer>,
    /// How many requests for stacks the driver is working on. Its tools stop ranks for a moment.
    pub tracings: u32,
}

impl Channel {
    pub fn new(now: Time, assignment: Assignment, transports: Vec<Transport>, seed: u64) -> Self {
        Self {
            origin: Origin { daemon: assignment.id, path: 0 },
            uplink: Uplink::new(now, assignment, transports, seed),
            reports: Reports::default(),
            actions: VecDeque::new(),
            timers: Timers::new(),
            tracings: 0,
        }
    }

    pub fn act(&mut self, action: DaemonAction) {
        self.actions.push_back(action);
    }

    pub fn log(&mut self, message: String) {
        self.act(DaemonAction::Log { is_warning: false, message });
    }

    pub fn warn(&mut self, message: String) {
        self.act(DaemonAction::Log { is_warning: true, message });
    }

    /// Without a parent the message is dropped, as it would be on a broken link.
    pub fn send_up(&mut self, message: Up) {
        if let Some(link) = self.uplink.link() {
            self.act(DaemonAction::SendUp(link, message));
        }
    }

    pub fn send(&mut self, message: ToHead) {
        self.send_up(Up::ToHead(self.origin, message));
    }

    pub fn send_all<T>(&mut self, segments: Vec<Segment<T>>, wrap: impl Fn(Segment<T>) -> ToHead) {
        segments.into_iter().for_each(|segment| self.send(wrap(segment)));
    }

    pub fn report(&mut self, report: Report) {
        let segments = self.reports.push(report);
        self.send_all(segments, ToHead::Report);
    }

    pub fn report_job(&mut self, job: AttemptId, report: JobReport) {
        self.report(Report::Job(job, report));
    }

    pub fn learn_replicas(&mut self, now: Time, replicas: Vec<ReplicaContact>) {
        if self.uplink.replicas() != replicas {
            self.uplink.set_replicas(now, replicas.clone(), &mut self.actions);
            self.act(DaemonAction::ReplicasChanged(replicas));
        }
    }

    /// The follower that names it may lag, so on its word no other is forgotten, or loses the first place.
    pub fn learn_leader(&mut self, now: Time, leader: ReplicaContact) {
        let known = self.uplink.replicas();
        if !known.contains(&leader) {
            self.learn_replicas(now, [known, &[leader]].concat());
        }
    }

    pub fn begin_term(&mut self) {
        self.origin.daemon.incarnation.term += 1;
        self.reports = Reports::default();
    }
}
