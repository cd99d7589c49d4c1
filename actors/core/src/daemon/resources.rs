//! What a host keeps for a job from one attempt to the next: its files, and its credentials.

use std::collections::BTreeMap;

use bytes::Bytes;
use rlaunch_wire::JobId;
use rlaunch_wire::job::JobSpec;
use rlaunch_wire::tree::{Payload, Report, Segment, ToHead};

use super::channel::Channel;
use super::{DaemonAction, ResourceAction, ResourceInput};
use crate::delivery::{Arrival, Inbox};

/// Each with the pieces of its files, if it has any.
#[derive(Debug, Default)]
pub(super) struct JobResources(BTreeMap<JobId, Option<Inbox>>);

impl JobResources {
    pub fn open(&mut self, spec: &JobSpec, channel: &mut Channel) {
        let (id, needs) = (spec.id.job, &spec.launch.needs);
        if needs.outlast_attempts() {
            let pieces = self.0.entry(id).or_default();
            if needs.preload.is_some() {
                channel.send(ToHead::PiecesAck(
                    Payload::Files(id),
                    pieces.get_or_insert_default().ack(),
                ));
            }
        }
    }

    pub fn receive(&mut self, id: JobId, segment: Segment<Bytes>, channel: &mut Channel) {
        let Some(Some(pieces)) = self.0.get_mut(&id) else { return };
        match pieces.accept(segment) {
            Arrival::Next(bytes) => {
                channel.act(DaemonAction::Resources(id, ResourceAction::Store(bytes)))
            }
            Arrival::Probed(ack) => channel.send(ToHead::PiecesAck(Payload::Files(id), ack)),
            Arrival::OutOfTurn => {}
        }
    }

    pub fn handle(&mut self, id: JobId, input: ResourceInput, channel: &mut Channel) {
        match (input, self.0.get_mut(&id)) {
            (ResourceInput::Stored, Some(Some(pieces))) => {
                pieces.consume();
                channel.send(ToHead::PiecesAck(Payload::Files(id), pieces.ack()));
            }
            (ResourceInput::Discarded, Some(pieces)) => *pieces = None,
            (ResourceInput::Read(number, piece), _) => {
                channel.report(Report::Preloaded(id, number, piece))
            }
            (ResourceInput::CleanedUp(warnings), _) => {
                channel.report(Report::CleanedUp(id, warnings))
            }
            _ => {}
        }
    }

    pub fn clean_up(&mut self, id: JobId, channel: &mut Channel) {
        self.0.remove(&id);
        channel.act(DaemonAction::Resources(id, ResourceAction::CleanUp));
    }

    pub fn clean_up_all(&mut self, channel: &mut Channel) {
        std::mem::take(&mut self.0).into_keys().for_each(|id| self.clean_up(id, channel));
    }
}
