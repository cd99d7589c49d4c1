//! What a host keeps for a job from one attempt to the next: its files, and its credentials.

use std::collections::BTreeMap;

use bytes::Bytes;
use rlaunch_wire::JobId;
use rlaunch_wire::job::JobSpec;
use rlaunch_wire::stream::Segment;
use rlaunch_wire::tree::{PreloadedPiece, Report, StreamId};

use super::channel::Channel;
use super::{DaemonAction, ResourceAction, ResourceInput};
use crate::stream::{Arrival, Inbox};

#[derive(Debug, Default)]
pub(super) struct JobResources {
    /// The jobs that keep something here, each with the stream of its preloaded files if it has any.
    jobs: BTreeMap<JobId, Option<Inbox>>,
}

impl JobResources {
    /// For each attempt. Tells the head how much of the job's files is here, which starts the rest.
    pub fn open(&mut self, spec: &JobSpec, channel: &mut Channel) {
        let job = spec.id.job;
        let needs = &spec.launch.needs;
        if !needs.outlast_attempts() {
            return;
        }
        let preload = self.jobs.entry(job).or_default();
        if needs.preload.is_some() {
            let inbox = preload.get_or_insert_default();
            channel.acknowledge(StreamId::Preload(job), inbox.ack());
        }
    }

    pub fn receive(&mut self, job: JobId, segment: Segment<Bytes>, channel: &mut Channel) {
        let Some(inbox) = self.preload_of(job) else { return };
        match inbox.accept(segment) {
            Arrival::Next(piece) => {
                channel.act(DaemonAction::Resources(job, ResourceAction::Store(piece)));
            }
            Arrival::Probed(ack) => channel.acknowledge(StreamId::Preload(job), ack),
            Arrival::OutOfTurn => {}
        }
    }

    /// For another host, which the head sends it on to.
    pub fn read_piece(&self, job: JobId, number: u64, channel: &mut Channel) {
        channel.act(DaemonAction::Resources(job, ResourceAction::Read(number)));
    }

    pub fn handle(&mut self, job: JobId, input: ResourceInput, channel: &mut Channel) {
        match input {
            ResourceInput::Stored => {
                if let Some(inbox) = self.preload_of(job) {
                    inbox.consume();
                    channel.acknowledge(StreamId::Preload(job), inbox.ack());
                }
            }
            ResourceInput::Discarded => {
                if let Some(preload) = self.jobs.get_mut(&job) {
                    *preload = None;
                }
            }
            ResourceInput::Read { number, piece } => {
                channel.send_preloaded_piece(PreloadedPiece { job, number, bytes: piece });
            }
            ResourceInput::CleanedUp(warnings) => {
                channel.report(Report::CleanedUp { job, warnings });
            }
        }
    }

    pub fn clean_up(&mut self, job: JobId, channel: &mut Channel) {
        self.jobs.remove(&job);
        channel.act(DaemonAction::Resources(job, ResourceAction::CleanUp));
    }

    pub fn clean_up_all(&mut self, channel: &mut Channel) {
        while let Some((&job, _)) = self.jobs.first_key_value() {
            self.clean_up(job, channel);
        }
    }

    fn preload_of(&mut self, job: JobId) -> Option<&mut Inbox> {
        self.jobs.get_mut(&job)?.as_mut()
    }
}
