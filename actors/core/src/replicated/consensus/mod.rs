//! Drives the `raft` crate, which nothing outside this folder knows.

mod log;
mod membership;
mod pacing;
mod silences;
mod snapshot;
#[cfg(test)]
mod tests;
mod transfers;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use protobuf::Message as _;
use raft::prelude::{ConfChange, ConfChangeType, Entry, EntryType, Message, MessageType};
use raft::{Config, ProgressState, RawNode, StateRole};
use rlaunch_wire::frame;
use rlaunch_wire::replica::{PeerBody, ReplicaId};
use rlaunch_wire::stream::Fragment;
use serde::{Deserialize, Serialize};

use self::log::{Batch, Log};
use self::membership::Step;
use self::pacing::{ELECTION_TICKS, ElectionTimer, ProbeThrottle};
use self::silences::Silences;
pub(super) use self::silences::TICKS_PER_LINK_TIMEOUT;
use self::transfers::Transfers;
use crate::Time;
use crate::head::{Ledger, Presence, Record, ReplicaHealth};
use crate::stream::Splitter;

/// A message takes entries until it has this many bytes.
const MESSAGE_BYTES: u64 = 256 << 10;
/// How many messages with entries may be on their way to one replica. They stay well within a link's queue.
const MAX_MESSAGES_IN_FLIGHT: usize = 64;
/// A learner that lacks no more committed entries than this gets a vote. In a busy DVM it always lacks some.
const CAUGHT_UP_ENTRIES: u64 = 8;

#[derive(Debug)]
pub(super) enum RaftEvent {
    Send {
        to: ReplicaId,
        body: PeerBody,
    },
    /// This replica leads, and its ledger has all that its predecessors have committed.
    Elected,
    Deposed,
    /// A batch has been applied to the ledger.
    Committed {
        records_before: u64,
        records: Vec<Record>,
    },
    /// A majority has answered since this round began.
    Confirmed {
        round: u64,
    },
    /// This replica is no longer one of Raft's members.
    Removed(ReplicaId),
    /// What the leader knows of each member now. It may be no news.
    Health(BTreeMap<ReplicaId, ReplicaHealth>),
}

/// A leader's question whether it still leads. It names the term, so that no answer to an earlier
/// leadership passes for one.
#[derive(Serialize, Deserialize)]
struct Confirmation {
    term: u64,
    round: u64,
}

pub(super) struct Consensus {
    node: RawNode<Log>,
    /// The term for which [`RaftEvent::Elected`] was sent, while this replica leads in it.
    leading_term: Option<u64>,
    splitter: Splitter,
    /// Entries that wait to be proposed. Raft takes none while it hands over.
    unproposed: Vec<Fragment>,
    transfers: Transfers,
    silences: Silences,
    election_timer: ElectionTimer,
    probe_throttle: ProbeThrottle,
    /// The index of the last entry that has changed the members.
    last_member_change: u64,
    /// The members or their health may have changed. Most messages change neither.
    is_review_due: bool,
    events: VecDeque<RaftEvent>,
}

impl Consensus {
    /// The first replica leads at once. Any other waits to be called.
    pub fn new(id: ReplicaId, seed: u64) -> Self {
        let is_first = id == ReplicaId::FIRST;
        let config = Config {
            id: id.0,
            heartbeat_tick: 1,
            election_tick: ELECTION_TICKS.start,
            max_size_per_msg: MESSAGE_BYTES,
            max_inflight_msgs: MAX_MESSAGES_IN_FLIGHT,
            check_quorum: true,
            pre_vote: true,
            ..Config::default()
        };
        let log = if is_first { Log::founded_by(id.0) } else { Log::default() };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, log, &logger).expect("the settings are constants");
        if is_first {
            node.campaign().expect("it is the only voter");
        }
        Self {
            node,
            leading_term: None,
            splitter: Splitter::default(),
            unproposed: Vec::new(),
            transfers: Transfers::default(),
            silences: Silences::default(),
            election_timer: ElectionTimer::new(seed),
            probe_throttle: ProbeThrottle::default(),
            last_member_change: 0,
            is_review_due: false,
            events: VecDeque::new(),
        }
    }

    /// The ledger, as far as it is committed.
    pub fn ledger(&self) -> &Ledger {
        &self.node.store().state().ledger
    }

    /// The DVM's time, as of the last committed batch.
    pub fn dvm_time(&self) -> Time {
        self.node.store().state().dvm_time
    }

    pub fn leads(&self) -> bool {
        self.leading_term.is_some()
    }

    /// Another replica that this one has lately heard from as the leader.
    pub fn other_leader(&self) -> Option<ReplicaId> {
        let leader = ReplicaId(self.node.raft.leader_id);
        (self.silences.presence(leader) == Some(Presence::Heard)).then_some(leader)
    }

    pub fn is_member(&self, id: ReplicaId) -> bool {
        self.node.raft.prs().get(id.0).is_some()
    }

    /// Of each of Raft's members.
    pub fn health(&self) -> BTreeMap<ReplicaId, ReplicaHealth> {
        let tracker = self.node.raft.prs();
        let mut members = BTreeMap::new();
        for (&id, _) in tracker.iter() {
            let is_voter = tracker.conf().voters().contains(id);
            let id = ReplicaId(id);
            members.insert(id, ReplicaHealth { is_voter, presence: self.presence(id) });
        }
        members
    }

    fn presence(&self, id: ReplicaId) -> Presence {
        match self.silences.presence(id).unwrap_or(Presence::Heard) {
            Presence::Heard if !self.knows_members(id) => Presence::Quiet,
            presence => presence,
        }
    }

    /// Until a replica knows the members, it would ask the wrong ones for their votes.
    fn knows_members(&self, id: ReplicaId) -> bool {
        let raft = &self.node.raft;
        let Some(progress) = raft.prs().get(id.0) else { return true };
        id.0 == raft.id || progress.committed_index >= self.last_member_change
    }

    pub fn tick(&mut self) {
        self.election_timer.impose_on(&mut self.node.raft);
        self.silences.tick();
        self.probe_throttle.tick();
        self.tick_transfers();
        self.node.tick();
        self.is_review_due = true;
    }

    /// Takes one of Raft's own messages.
    pub fn receive(&mut self, bytes: &[u8]) {
        let Ok(message) = Message::parse_from_bytes(bytes) else { return };
        let from = ReplicaId(message.from);
        let is_learner = self.node.raft.prs().conf().learners().contains(&message.from);
        if is_learner || self.presence(from) != Presence::Heard {
            self.is_review_due = true;
        }
        self.silences.reset(from);
        // It fails for the answer of a replica that has been removed.
        let _ = self.node.step(message);
    }

    /// The records are committed together, or not at all.
    pub fn propose(&mut self, dvm_time: Time, records: Vec<Record>) {
        let bytes = frame::to_bytes(&Batch { dvm_time, records });
        self.unproposed.extend(self.splitter.split(bytes.into()));
    }

    /// Asks a majority whether this replica still leads. [`RaftEvent::Confirmed`] says that it does.
    pub fn confirm_leadership(&mut self, round: u64) {
        let question = Confirmation { term: self.node.raft.term, round };
        self.node.read_index(frame::to_bytes(&question));
    }

    /// Call it after anything else, until it returns `None`.
    pub fn poll(&mut self) -> Option<RaftEvent> {
        loop {
            self.notice_deposition();
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            if self.leads() && self.node.raft.lead_transferee.is_none() {
                for fragment in std::mem::take(&mut self.unproposed) {
                    let entry = frame::to_bytes(&fragment);
                    self.node.propose(Vec::new(), entry).expect("a leader takes any");
                }
                if std::mem::take(&mut self.is_review_due) {
                    let health = self.health();
                    self.follow_ledger(&health);
                    return Some(RaftEvent::Health(health));
                }
            }
            if !self.node.has_ready() {
                return None;
            }
            self.handle_ready();
        }
    }

    pub fn check_invariants(&self) {
        self.node.store().check_invariants();
        self.ledger().check_invariants();
        self.check_transfers();
        assert!(self.leads() || self.unproposed.is_empty(), "invariant: a follower has proposals");
    }

    /// Whether Raft has this replica as the leader in that term.
    fn is_leader_in(&self, term: u64) -> bool {
        self.node.raft.state == StateRole::Leader && self.node.raft.term == term
    }

    fn notice_deposition(&mut self) {
        if self.leading_term.is_some_and(|term| !self.is_leader_in(term)) {
            self.leading_term = None;
            self.unproposed.clear();
            self.events.push_back(RaftEvent::Deposed);
        }
    }

    /// Takes one step towards the members that the ledger names, or to a leader among them.
    fn follow_ledger(&mut self, members: &BTreeMap<ReplicaId, ReplicaHealth>) {
        let raft = &self.node.raft;
        if raft.has_pending_conf() {
            return;
        }
        let is_caught_up = |id: ReplicaId| {
            let matched = raft.prs().get(id.0).map_or(0, |progress| progress.matched);
            matched > 0 && matched + CAUGHT_UP_ENTRIES >= raft.raft_log.committed
        };
        let table = self.ledger().replicas();
        match membership::next_step(ReplicaId(raft.id), table, members, is_caught_up) {
            Some(Step::HandOver(id)) => self.node.transfer_leader(id.0),
            Some(Step::Remove(id)) => self.propose_change(id, ConfChangeType::RemoveNode),
            Some(Step::AddLearner(id)) => self.propose_change(id, ConfChangeType::AddLearnerNode),
            Some(Step::MakeVoter(id)) => self.propose_change(id, ConfChangeType::AddNode),
            None => {}
        }
    }

    fn propose_change(&mut self, id: ReplicaId, change_type: ConfChangeType) {
        let change = ConfChange { node_id: id.0, change_type, ..ConfChange::default() };
        self.node.propose_conf_change(Vec::new(), change).expect("a leader takes any");
    }

    /// Stores, applies and sends what Raft has ready, in the order that it asks for.
    fn handle_ready(&mut self) {
        let mut ready = self.node.ready();
        if !ready.snapshot().is_empty() {
            let state = self.transfers.take_accepted();
            *self.node.mut_store() = Log::restored(ready.snapshot().get_metadata(), state);
        }
        self.node.mut_store().append(ready.take_entries());
        for answer in ready.take_read_states() {
            if let Ok(Confirmation { term, round }) = frame::from_bytes(&answer.request_ctx)
                && self.leading_term == Some(term)
            {
                self.events.push_back(RaftEvent::Confirmed { round });
            }
        }

        let mut messages = ready.take_messages();
        let mut committed = ready.take_committed_entries();
        messages.extend(ready.take_persisted_messages());
        let mut more = self.node.advance_append(ready);
        messages.extend(more.take_messages());
        committed.extend(more.take_committed_entries());

        for entry in &committed {
            self.apply(entry);
        }
        self.node.advance_apply();
        for message in messages {
            self.send(message);
        }
        let first_needed = self.first_needed_entry();
        self.node.mut_store().compact(first_needed);
    }

    /// The first entry that some follower still lacks. One that is silent must take a snapshot.
    fn first_needed_entry(&self) -> u64 {
        let mut first = u64::MAX;
        if self.leads() {
            for (&id, progress) in self.node.raft.prs().iter() {
                if self.presence(ReplicaId(id)) != Presence::Silent {
                    first = first.min(progress.next_idx.max(progress.pending_snapshot));
                }
            }
        }
        first
    }

    fn apply(&mut self, entry: &Entry) {
        if entry.entry_type != EntryType::EntryNormal {
            self.apply_member_change(entry);
        } else if entry.data.is_empty() {
            self.apply_new_term(entry);
        } else {
            self.apply_fragment(entry);
        }
    }

    fn apply_fragment(&mut self, entry: &Entry) {
        let records_before = self.ledger().length();
        let Some(records) = self.node.mut_store().apply_fragment(entry) else { return };
        if records.iter().any(|record| matches!(record, Record::Replica(..))) {
            self.is_review_due = true;
        }
        self.events.push_back(RaftEvent::Committed { records_before, records });
    }

    /// Each leader begins with an empty entry. Once that is applied, so is all that came before.
    fn apply_new_term(&mut self, entry: &Entry) {
        self.node.mut_store().apply_new_term(entry);
        self.is_review_due = true;
        if self.leads() || !self.is_leader_in(entry.term) {
            return;
        }

        self.leading_term = Some(entry.term);
        let raft = &self.node.raft;
        for (&id, _) in raft.prs().iter() {
            if id != raft.id {
                self.silences.await_answer(ReplicaId(id));
            }
        }
        self.events.push_back(RaftEvent::Elected);
    }

    fn apply_member_change(&mut self, entry: &Entry) {
        let change = ConfChange::parse_from_bytes(&entry.data).expect("a leader has written it");
        let members =
            self.node.apply_conf_change(&change).expect("the last voter is never removed");
        self.node.mut_store().apply_members(entry, members);
        self.last_member_change = entry.index;
        self.is_review_due = true;

        let own = ReplicaId(self.node.raft.id);
        let changed = ReplicaId(change.node_id);
        if change.change_type == ConfChangeType::RemoveNode {
            self.silences.forget(changed);
            self.events.push_back(RaftEvent::Removed(changed));
        } else if changed != own {
            self.silences.reset(changed);
        }

        // Raft lets one that was elected before it had applied its own removal lead for ever.
        if self.node.raft.state == StateRole::Leader && !self.is_member(own) {
            let term = self.node.raft.term;
            self.node.raft.become_follower(term, raft::INVALID_ID);
        }
    }

    fn send(&mut self, mut message: Message) {
        let to = ReplicaId(message.to);
        let body = match message.msg_type {
            MessageType::MsgSnapshot => return self.begin_transfer(message),
            MessageType::MsgAppend => {
                if self.progress_state(to) == Some(ProgressState::Probe) {
                    self.probe_throttle.thin_out(&mut message);
                }
                PeerBody::Entries(encode(&message))
            }
            _ => PeerBody::Raft(encode(&message)),
        };
        self.events.push_back(RaftEvent::Send { to, body });
    }

    /// How a leader is sending its log to that replica.
    fn progress_state(&self, id: ReplicaId) -> Option<ProgressState> {
        self.node.raft.prs().get(id.0).map(|progress| progress.state)
    }
}

fn encode(message: &Message) -> Bytes {
    message.write_to_bytes().expect("a Vec takes any write").into()
}
