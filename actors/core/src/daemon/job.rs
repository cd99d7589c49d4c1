//! One job on one host: its streams, and what the head hears of its ranks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::job::{Chunk, JobSpec, Share};
use rlaunch_wire::tree::{Ack, JobReport, Segment, ToHead};

use super::channel::Channel;
use super::pmi::PmiServer;
use super::{Action, JobAction, JobInput};
use crate::delivery::{Arrival, Inbox, Outbox};

#[derive(Debug)]
pub(super) struct Job {
    spec: Arc<JobSpec>,
    stage: Stage,
    output: Outbox<Chunk>,
    throttled: bool,
    stdin: Inbox,
    pub pmi: PmiServer,
}

#[derive(Debug, PartialEq, Eq)]
enum Stage {
    Defined,
    Running,
    Finished,
}

impl Job {
    pub fn new(spec: Arc<JobSpec>) -> Self {
        Self {
            pmi: PmiServer::new(spec.clone()),
            spec,
            stage: Stage::Defined,
            output: Outbox::default(),
            throttled: false,
            stdin: Inbox::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.stage == Stage::Running
    }

    pub fn grace_if_running(&self) -> Option<Duration> {
        self.is_running().then_some(self.spec.launch.kill_grace)
    }

    pub fn is_delivered(&self) -> bool {
        self.stage == Stage::Finished && self.output.is_empty()
    }

    pub fn kept_bytes(&self) -> usize {
        self.output.kept_bytes()
    }

    pub fn run(&mut self, share: Share, channel: &mut Channel) {
        self.stage = Stage::Running;
        self.pmi.expect(&share);
        channel.act(Action::Job(self.spec.id, JobAction::Spawn(self.spec.clone(), share)));
    }

    pub fn handle(&mut self, input: JobInput, channel: &mut Channel) {
        let id = self.spec.id;
        match input {
            JobInput::Started { warnings } => {
                channel.report_job(id, JobReport::Started { warnings });
            }
            JobInput::Output(chunk) => {
                let number = self.output.push(chunk.clone(), chunk.bytes.len());
                channel.send(ToHead::Output(id, Segment::Item(number, chunk)));
                self.update_throttle(channel);
            }
            JobInput::Pmi(rank, request) => self.pmi.serve(rank, request, channel),
            JobInput::Exited(rank, status) => self.pmi.handle_exit(rank, status, channel),
            JobInput::StdinConsumed => {
                self.stdin.consume();
                channel.send(ToHead::StdinAck(id, self.stdin.ack()));
            }
            JobInput::Finished => {
                self.stage = Stage::Finished;
                channel.report_job(id, JobReport::Finished { chunks: self.output.sent() });
            }
        }
    }

    pub fn receive_stdin(&mut self, segment: Segment<Bytes>, channel: &mut Channel) {
        let id = self.spec.id;
        match self.stdin.accept(segment) {
            Arrival::Next(bytes) => channel.act(Action::Job(id, JobAction::Stdin(bytes))),
            Arrival::Probed(ack) => channel.send(ToHead::StdinAck(id, ack)),
            Arrival::OutOfTurn => {}
        }
    }

    pub fn handle_output_ack(&mut self, ack: Ack, channel: &mut Channel) {
        let missing = self.output.handle_ack(ack);
        channel.send_all(missing, |segment| ToHead::Output(self.spec.id, segment));
        self.update_throttle(channel);
    }

    pub fn follow_up(&self, rerouted: bool, channel: &mut Channel) {
        let segments = self.output.follow_up(rerouted);
        channel.send_all(segments, |segment| ToHead::Output(self.spec.id, segment));
    }

    fn update_throttle(&mut self, channel: &mut Channel) {
        let full = self.output.kept_bytes() >= self.spec.output_window_bytes as usize;
        if std::mem::replace(&mut self.throttled, full) != full {
            channel.act(Action::Job(self.spec.id, JobAction::Throttle(full)));
        }
    }
}
