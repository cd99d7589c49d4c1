use std::sync::Arc;

use rlaunch_wire::Position;
use rlaunch_wire::frame::MAX_FRAME_BYTES;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::replica::PeerMessage;
use rlaunch_wire::stream::Lane;

use super::*;
use crate::head::{Replica, ReplicaStage};

const LEADER: ReplicaId = ReplicaId::FIRST;
const RECRUIT: ReplicaId = ReplicaId(2);

/// A leader, a replica that has yet to join it, and the messages between them.
struct Pair {
    leader: Consensus,
    recruit: Consensus,
    in_flight: VecDeque<PeerMessage>,
    tickets: u64,
    /// Of all the snapshots' segments that were sent.
    snapshot_bytes: usize,
}

impl Pair {
    fn new() -> Self {
        let mut pair = Self {
            leader: Consensus::new(LEADER, 1),
            recruit: Consensus::new(RECRUIT, 2),
            in_flight: VecDeque::new(),
            tickets: 0,
            snapshot_bytes: 0,
        };
        pair.poll();
        pair.name_replica(LEADER);
        pair
    }

    fn name_replica(&mut self, id: ReplicaId) {
        let host = Position(id.0 as u32);
        let replica = Replica { host, addresses: Vec::new(), stage: ReplicaStage::Serving };
        self.propose(Record::Replica(id, Some(replica)));
    }

    fn submit(&mut self, bytes: usize) {
        self.tickets += 1;
        let name = Some("x".repeat(bytes));
        let request = JobRequest { ticket: self.tickets, name, ..JobRequest::default() };
        self.propose(Record::Submitted(Arc::new(request)));
    }

    fn propose(&mut self, record: Record) {
        self.leader.propose(Time::from_micros(self.tickets), vec![record]);
        self.poll();
    }

    fn poll(&mut self) {
        for (from, node) in [(LEADER, &mut self.leader), (RECRUIT, &mut self.recruit)] {
            while let Some(event) = node.poll() {
                let RaftEvent::Send { to, body } = event else { continue };
                let message = PeerMessage { from, to, body };
                let bytes = frame::size(&message);
                let limit = if message.lane() == Lane::Bulk { 2 * MESSAGE_BYTES } else { 1000 };
                assert!(bytes as u64 <= limit, "{bytes} bytes on {:?}", message.lane());
                if let PeerBody::Snapshot { .. } = message.body {
                    self.snapshot_bytes += bytes;
                }
                self.in_flight.push_back(message);
            }
            node.check_invariants();
        }
    }

    /// One tick at both ends. Then the messages that are on their way arrive, unless they are lost.
    fn step(&mut self, mut is_lost: impl FnMut(&PeerMessage) -> bool) {
        self.leader.tick();
        self.recruit.tick();
        self.poll();
        for message in std::mem::take(&mut self.in_flight) {
            if is_lost(&message) {
                continue;
            }
            let PeerMessage { from, to, body } = message;
            let node = if to == LEADER { &mut self.leader } else { &mut self.recruit };
            match body {
                PeerBody::Entries(bytes) | PeerBody::Raft(bytes) => node.receive(&bytes),
                PeerBody::Snapshot { transfer, segment } => {
                    node.receive_snapshot(from, transfer, segment);
                }
                PeerBody::SnapshotAck { transfer, ack } => {
                    node.handle_snapshot_ack(from, transfer, ack);
                }
                other => panic!("consensus never sends {other:?}"),
            }
            self.poll();
        }
    }

    #[track_caller]
    fn step_until_recruit_is_current(&mut self) {
        for _ in 0..1000 {
            self.step(|_| false);
            let in_flight: usize = self.in_flight.iter().map(frame::size).sum();
            assert!(in_flight < MAX_FRAME_BYTES / 2, "a link's queue would overflow");

            let is_voter = self.leader.health()[&RECRUIT].is_current();
            let log = &self.leader.node.raft.raft_log;
            if is_voter && self.recruit.node.raft.raft_log.applied == log.last_index() {
                assert!(self.leader.ledger() == self.recruit.ledger());
                assert_eq!(self.leader.dvm_time(), self.recruit.dvm_time());
                return;
            }
        }
        panic!("the recruit never catches up");
    }
}

#[test]
fn a_ledger_larger_than_any_frame_is_sent_once_in_small_messages() {
    let mut pair = Pair::new();
    for _ in 0..750 {
        pair.submit(100_000);
    }
    pair.name_replica(RECRUIT);
    pair.step_until_recruit_is_current();
    assert!((MAX_FRAME_BYTES..80_000_000).contains(&pair.snapshot_bytes));
}

#[test]
fn a_record_larger_than_any_frame_is_committed() {
    let mut pair = Pair::new();
    pair.name_replica(RECRUIT);
    pair.step_until_recruit_is_current();
    let length = pair.recruit.ledger().length();

    pair.submit(MAX_FRAME_BYTES + 1);
    pair.step_until_recruit_is_current();
    assert_eq!(pair.recruit.ledger().length(), length + 1);
}

#[test]
fn a_snapshot_arrives_through_losses_while_the_ledger_grows() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pair = Pair::new();
        for _ in 0..20 {
            pair.submit(rng.usize(..300_000));
        }
        pair.name_replica(RECRUIT);
        for _ in 0..20 {
            pair.submit(rng.usize(..100_000));
            pair.step(|message| message.lane() != Lane::Lease && rng.u8(..10) == 0);
        }
        pair.step_until_recruit_is_current();
    }
}

#[test]
fn a_snapshot_for_a_replica_that_falls_silent_is_begun_again_when_it_answers() {
    let mut pair = Pair::new();
    for _ in 0..50 {
        pair.submit(100_000);
    }
    pair.name_replica(RECRUIT);
    while pair.snapshot_bytes == 0 {
        pair.step(|_| false);
    }
    pair.step(|_| false);

    for _ in 0..2 * TICKS_PER_LINK_TIMEOUT {
        pair.submit(100_000);
        pair.step(|_| true);
    }
    let sent = pair.snapshot_bytes;
    pair.step(|_| true);
    assert_eq!(pair.snapshot_bytes, sent, "nothing is sent to a silent replica");
    pair.step_until_recruit_is_current();
}
