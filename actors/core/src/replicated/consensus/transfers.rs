//! Ties the streams that carry snapshots to Raft, which knows only that one is on its way.

use std::collections::BTreeMap;

use raft::prelude::Message;
use raft::{ProgressState, SnapshotStatus};
use rlaunch_wire::replica::{PeerBody, ReplicaId, TransferId};
use rlaunch_wire::stream::{Ack, Fragment, Segment};

use super::log::State;
use super::snapshot::{SnapshotReceiver, SnapshotSender};
use super::{Consensus, RaftEvent, encode};
use crate::head::Presence;

#[derive(Default)]
pub(super) struct Transfers {
    /// How many this replica has begun to send.
    begun: u64,
    outgoing: BTreeMap<ReplicaId, SnapshotSender>,
    /// The newest that any leader has begun to send here.
    incoming: Option<SnapshotReceiver>,
    /// The state of a snapshot that Raft has accepted, until Raft asks for it to be installed.
    accepted: Option<State>,
}

impl Transfers {
    pub fn take_accepted(&mut self) -> State {
        self.accepted.take().expect("Raft hears of a snapshot only once all of it has come")
    }
}

impl Consensus {
    /// Sends the ledger, and then Raft's message about it.
    pub(super) fn begin_transfer(&mut self, mut message: Message) {
        if !self.is_leader_in(message.term) {
            return;
        }
        // More entries may have been applied since Raft made the message. A newer snapshot does as well.
        let log = self.node.store();
        message.set_snapshot(log.snapshot_header());

        self.transfers.begun += 1;
        let id = TransferId { term: message.term, number: self.transfers.begun };
        let to = ReplicaId(message.to);
        let mut sender = SnapshotSender::new(id, log.state().clone(), encode(&message));
        self.send_segments(to, id, sender.fill_window());
        self.transfers.outgoing.insert(to, sender);
    }

    pub(in crate::replicated) fn handle_snapshot_ack(
        &mut self,
        from: ReplicaId,
        id: TransferId,
        ack: Ack,
    ) {
        if let Some(sender) = self.transfers.outgoing.get_mut(&from)
            && sender.id == id
        {
            let segments = sender.handle_ack(ack);
            self.send_segments(from, id, segments);
        }
    }

    pub(in crate::replicated) fn receive_snapshot(
        &mut self,
        from: ReplicaId,
        id: TransferId,
        segment: Segment<Fragment>,
    ) {
        let incoming = &mut self.transfers.incoming;
        let is_superseded = incoming.as_ref().is_some_and(|receiver| receiver.id > id);
        if is_superseded || id.term < self.node.raft.term {
            return;
        }
        incoming.take_if(|receiver| receiver.id < id);
        let receipt = incoming.get_or_insert_with(|| SnapshotReceiver::new(id)).receive(segment);

        if let Some(ack) = receipt.ack {
            let body = PeerBody::SnapshotAck { transfer: id, ack };
            self.events.push_back(RaftEvent::Send { to: from, body });
        }
        if let Some(snapshot) = receipt.complete {
            self.receive(&snapshot.raft_message);
            // Raft ignores a snapshot that its log has caught up with.
            if self.node.snap().is_some() {
                self.transfers.accepted = Some(snapshot.state);
            }
        }
    }

    /// Probes each transfer that goes on, and tells Raft of those that have ended.
    pub(super) fn tick_transfers(&mut self) {
        let term = self.node.raft.term;
        self.transfers.incoming.take_if(|receiver| receiver.id.term < term);

        for (to, mut sender) in std::mem::take(&mut self.transfers.outgoing) {
            let is_awaited = self.is_leader_in(sender.id.term)
                && self.progress_state(to) == Some(ProgressState::Snapshot);
            if !is_awaited {
                continue;
            }
            if sender.is_done() {
                // The follower's answer to Raft was lost, or has yet to come.
                self.node.report_snapshot(to.0, SnapshotStatus::Finish);
            } else if self.presence(to) == Presence::Silent {
                // The entries after this snapshot are no longer kept for it, so it would be no use.
                self.node.report_snapshot(to.0, SnapshotStatus::Failure);
            } else {
                self.send_segments(to, sender.id, sender.probe());
                self.transfers.outgoing.insert(to, sender);
            }
        }
    }

    pub(super) fn check_transfers(&self) {
        assert!(self.transfers.accepted.is_none(), "invariant: a snapshot was never installed");
        for (&id, progress) in self.node.raft.prs().iter() {
            assert!(
                progress.state != ProgressState::Snapshot
                    || self.transfers.outgoing.contains_key(&ReplicaId(id)),
                "invariant: Raft waits for a snapshot that nobody sends"
            );
        }
    }

    fn send_segments(&mut self, to: ReplicaId, id: TransferId, segments: Vec<Segment<Fragment>>) {
        for segment in segments {
            let body = PeerBody::Snapshot { transfer: id, segment };
            self.events.push_back(RaftEvent::Send { to, body });
        }
    }
}
