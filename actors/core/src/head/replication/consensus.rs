//! Drives the `raft` crate. This and `log.rs` are the only files that know it.

use std::collections::{BTreeMap, VecDeque};

use protobuf::Message as _;
use raft::prelude::{ConfChange, ConfChangeType, Entry, EntryType, Message, MessageType};
use raft::{Config, ProgressState, RawNode, SnapshotStatus, StateRole};
use rlaunch_wire::replica::{PeerBody, PeerMessage, ReplicaId};

use super::log::{self, Log};
use crate::Time;
use crate::head::interface::{Presence, Standing};
use crate::head::ledger::ReplicaStage::{Dismissed, Serving};
use crate::head::ledger::{Ledger, Record};

pub(super) const TICKS_PER_LINK_TIMEOUT: u32 = 20;
/// There is a new leader by the time that daemons give the old one up.
const ELECTION_TICKS: std::ops::Range<usize> = 10..16;
const QUIET_TICKS: u32 = 15;
/// Of entries that are on their way to one replica. They stay well within a link's queue.
const MAX_MESSAGES_IN_FLIGHT: usize = 64;
const PROBE_BYTES_PER_TICK: u32 = 8 << 10;

#[derive(Debug)]
pub(super) enum RaftEvent {
    Send(PeerMessage),
    /// This replica leads, and its ledger has all that its predecessors have committed.
    Elected,
    Deposed,
    /// With how many records came before them.
    Committed(u64, Vec<Record>),
    /// A majority has answered since this round began.
    Confirmed(u64),
    Removed(ReplicaId),
    /// How the replicas stand with the leader now.
    Reviewed(BTreeMap<ReplicaId, Standing>),
}

pub(super) struct Consensus {
    node: RawNode<Log>,
    /// The term in which it was elected, while that lasts.
    reign: Option<u64>,
    /// Raft takes none while it hands over. Each with whether it ends its batch.
    unproposed: VecDeque<(Vec<u8>, bool)>,
    /// In ticks, so that a pause of this process counts against nobody.
    silences: BTreeMap<u64, u32>,
    /// For how many more ticks each replica's probes carry no entries.
    probe_pauses: BTreeMap<u64, u32>,
    /// The index of the last entry that has changed the members.
    reconfigured: u64,
    /// Raft would draw this from an ambient source. With the term that it was drawn for.
    election_ticks: (u64, usize),
    rng: fastrand::Rng,
    /// The members or their standings may have changed. A leader handles far more messages than that.
    is_review_due: bool,
    events: VecDeque<RaftEvent>,
}

impl Consensus {
    /// The first replica leads at once. Any other waits to be called.
    pub fn new(ReplicaId(id): ReplicaId, seed: u64) -> Self {
        let is_first = id == ReplicaId::FIRST.0;
        let config = Config {
            id,
            heartbeat_tick: 1,
            election_tick: ELECTION_TICKS.start,
            max_size_per_msg: log::ENTRY_BYTES as u64,
            max_inflight_msgs: MAX_MESSAGES_IN_FLIGHT,
            check_quorum: true,
            pre_vote: true,
            ..Config::default()
        };
        let log = if is_first { Log::founded_by(id) } else { Log::default() };
        let node = RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()));
        let (reign, unproposed, silences, events) = Default::default();
        let mut consensus = Self {
            node: node.expect("the settings are constants"),
            reign,
            unproposed,
            silences,
            probe_pauses: BTreeMap::new(),
            reconfigured: 0,
            election_ticks: (0, ELECTION_TICKS.start),
            rng: fastrand::Rng::with_seed(seed),
            is_review_due: false,
            events,
        };
        if is_first {
            consensus.node.campaign().expect("it is the only voter");
        }
        consensus
    }

    /// As far as it is committed.
    pub fn ledger(&self) -> &Ledger {
        &self.node.store().ledger
    }

    pub fn dvm_time(&self) -> Time {
        self.node.store().dvm_time
    }

    /// Another replica that it has lately heard from as the leader.
    pub fn leader(&self) -> Option<ReplicaId> {
        let leader = self.node.raft.leader_id;
        self.silences.get(&leader).filter(|&&ticks| ticks < QUIET_TICKS).map(|_| ReplicaId(leader))
    }

    pub fn is_member(&self, ReplicaId(id): ReplicaId) -> bool {
        self.node.raft.prs().get(id).is_some()
    }

    pub fn tick(&mut self) {
        let raft = &mut self.node.raft;
        // Two that have drawn the same must not split the vote for ever, and a pre-vote takes no term.
        if self.election_ticks.0 != raft.term || raft.election_elapsed == 0 {
            self.election_ticks = (raft.term, self.rng.usize(ELECTION_TICKS));
        }
        raft.set_randomized_election_timeout(self.election_ticks.1);
        self.silences.values_mut().for_each(|ticks| *ticks = ticks.saturating_add(1));
        self.probe_pauses.retain(|_, ticks| {
            *ticks = ticks.saturating_sub(1);
            *ticks > 0
        });
        self.follow_snapshots();
        self.node.tick();
        self.is_review_due = true;
    }

    /// If one is lost, the entries that follow it are refused, and another is sent. Until the next tick
    /// refusals count for nothing, or each one that was already on its way would cost a snapshot.
    fn follow_snapshots(&mut self) {
        let progress = self.node.raft.prs().iter();
        let sent = progress.filter(|(_, it)| it.state == ProgressState::Snapshot);
        for id in Vec::from_iter(sent.map(|(&id, _)| id)) {
            self.node.report_snapshot(id, SnapshotStatus::Finish);
        }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        if let Ok(message) = Message::parse_from_bytes(bytes) {
            self.is_review_due |= self.presence(message.from) != Presence::Heard
                || self.node.raft.prs().conf().learners().contains(&message.from);
            self.silences.insert(message.from, 0);
            // It fails for the answer of a replica that has been removed.
            let _ = self.node.step(message);
        }
    }

    pub fn propose(&mut self, now: Time, records: &[Record]) {
        self.unproposed.extend(log::entries_of(now, records));
    }

    /// The term is part of the question, so that no answer to an earlier leadership passes for one.
    pub fn confirm_leadership(&mut self, round: u64) {
        self.node.read_index([self.node.raft.term, round].map(u64::to_le_bytes).concat());
    }

    pub fn standings(&self) -> BTreeMap<ReplicaId, Standing> {
        let progress = self.node.raft.prs();
        let standings = progress.iter().map(|(&id, _)| {
            let is_voter = progress.conf().voters().contains(id);
            (ReplicaId(id), Standing { is_voter, presence: self.presence(id) })
        });
        standings.collect()
    }

    fn presence(&self, id: u64) -> Presence {
        match self.silences.get(&id).copied().unwrap_or_default() {
            ..QUIET_TICKS if self.knows_members(id) => Presence::Heard,
            ..TICKS_PER_LINK_TIMEOUT => Presence::Quiet,
            _ => Presence::Silent,
        }
    }

    /// Until it does, it would ask the wrong ones for their votes.
    fn knows_members(&self, id: u64) -> bool {
        let raft = &self.node.raft;
        id == raft.id || raft.prs().get(id).is_none_or(|it| it.committed_index >= self.reconfigured)
    }

    pub fn poll(&mut self) -> Option<RaftEvent> {
        loop {
            let raft = &self.node.raft;
            let leads = |term| term == raft.term && raft.state == StateRole::Leader;
            if self.reign.take_if(|term| !leads(*term)).is_some() {
                self.unproposed.clear();
                self.events.push_back(RaftEvent::Deposed);
            }
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            if self.reign.is_some() && self.node.raft.lead_transferee.is_none() {
                for (piece, is_last) in std::mem::take(&mut self.unproposed) {
                    self.node.propose(vec![is_last.into()], piece).expect("a leader takes any");
                }
                if std::mem::take(&mut self.is_review_due) {
                    let standings = self.standings();
                    self.follow_ledger(&standings);
                    return Some(RaftEvent::Reviewed(standings));
                }
            }
            if !self.node.has_ready() {
                return None;
            }
            self.handle_ready();
        }
    }

    /// Takes one step towards the members that the ledger names, or to a leader among them.
    fn follow_ledger(&mut self, standings: &BTreeMap<ReplicaId, Standing>) {
        let (raft, table) = (&self.node.raft, &self.node.store().ledger.replicas);
        let own = ReplicaId(raft.id);
        let is_caught_up = |id: ReplicaId| {
            raft.prs()
                .get(id.0)
                .is_some_and(|it| it.matched > 0 && it.matched + 8 >= raft.raft_log.committed)
        };
        let is_voter = |id, is_voter| {
            standings.get(&id) == Some(&Standing { is_voter, presence: Presence::Heard })
        };
        // Without the silent ones first, the rest might be no majority.
        let mut dismissed =
            standings.iter().filter(|(id, _)| **id != own && table.stage_of(**id) == Dismissed);
        let removal =
            dismissed.clone().find(|(_, it)| it.presence != Presence::Heard).or(dismissed.next());
        let serving = || table.at_stage(Serving);
        let heir = serving()
            .find(|&id| is_voter(id, true))
            .filter(|_| table.get(own).is_some_and(|own| own.stage != Serving));
        let change = (removal.map(|(&id, _)| (id, ConfChangeType::RemoveNode)))
            .or(serving()
                .find(|id| !standings.contains_key(id))
                .map(|id| (id, ConfChangeType::AddLearnerNode)))
            .or(serving()
                .find(|&id| is_voter(id, false) && is_caught_up(id))
                .map(|id| (id, ConfChangeType::AddNode)));
        if raft.has_pending_conf() {
        } else if let Some(ReplicaId(heir)) = heir {
            self.node.transfer_leader(heir);
        } else if let Some((ReplicaId(node_id), change_type)) = change {
            let change = ConfChange { node_id, change_type, ..ConfChange::default() };
            self.node.propose_conf_change(Vec::new(), change).expect("a leader takes any");
        }
    }

    fn handle_ready(&mut self) {
        let mut ready = self.node.ready();
        if !ready.snapshot().is_empty() {
            self.node.mut_store().restore(ready.snapshot());
        }
        self.node.mut_store().append(ready.take_entries());
        for state in ready.take_read_states() {
            if let ([term, round], _) = state.request_ctx.as_chunks()
                && self.reign == Some(u64::from_le_bytes(*term))
            {
                self.events.push_back(RaftEvent::Confirmed(u64::from_le_bytes(*round)));
            }
        }
        let (mut messages, mut committed) = (ready.take_messages(), ready.take_committed_entries());
        messages.extend(ready.take_persisted_messages());
        let mut more = self.node.advance_append(ready);
        messages.extend(more.take_messages());
        committed.extend(more.take_committed_entries());
        committed.iter().for_each(|entry| self.apply(entry));
        self.node.advance_apply();
        messages.into_iter().for_each(|message| self.send(message));

        let progress = self.node.raft.prs().iter().filter(|_| self.reign.is_some());
        let heard = progress.filter(|(id, _)| self.presence(**id) != Presence::Silent);
        let needed = heard.map(|(_, it)| it.next_idx.max(it.pending_snapshot)).min();
        self.node.mut_store().compact(needed.unwrap_or(u64::MAX));
    }

    fn apply(&mut self, entry: &Entry) {
        let is_batch = entry.entry_type == EntryType::EntryNormal;
        let data = is_batch.then(|| (&entry.data[..], entry.context[..] == [1]));
        let length = self.ledger().length();
        let records = self.node.mut_store().apply(entry.index, data);
        let is_about_replicas = |record: &Record| matches!(record, Record::Replica(..));
        self.is_review_due |= records.as_ref().is_none_or(|all| all.iter().any(is_about_replicas));
        self.events.extend(records.map(|records| RaftEvent::Committed(length, records)));
        let raft = &self.node.raft;
        if !is_batch {
            let change =
                ConfChange::parse_from_bytes(&entry.data).expect("a leader has written it");
            let members =
                self.node.apply_conf_change(&change).expect("the last voter is never removed");
            (self.node.mut_store().members, self.reconfigured) = (members, entry.index);
            match change.change_type {
                ConfChangeType::RemoveNode => {
                    self.silences.remove(&change.node_id);
                    self.events.push_back(RaftEvent::Removed(ReplicaId(change.node_id)));
                }
                _ => _ = self.silences.insert(change.node_id, 0),
            }
            let raft = &mut self.node.raft;
            self.silences.remove(&raft.id);
            // Raft lets one that was elected before it had applied its own removal lead for ever.
            if raft.state == StateRole::Leader && raft.prs().get(raft.id).is_none() {
                raft.become_follower(raft.term, raft::INVALID_ID);
            }
        } else if raft.state == StateRole::Leader && entry.term == raft.term && self.reign.is_none()
        {
            self.reign = Some(entry.term);
            // Followers have no reason to hear from each other, so each is given time to answer. Until
            // it has, it does not count as current.
            for (&id, _) in raft.prs().iter().filter(|(id, _)| **id != raft.id) {
                let ticks = self.silences.entry(id).or_insert(QUIET_TICKS);
                *ticks = if *ticks == 0 { 0 } else { QUIET_TICKS };
            }
            self.events.push_back(RaftEvent::Elected);
        }
    }

    /// Raft repeats an unanswered probe at each heartbeat, entries and all, which would choke a slow link.
    fn thin_out_probe(&mut self, message: &mut Message) {
        let progress = self.node.raft.prs().get(message.to);
        if progress.is_some_and(|it| it.state == ProgressState::Probe) {
            match self.probe_pauses.entry(message.to).or_default() {
                pause @ 0 => *pause = message.compute_size() / PROBE_BYTES_PER_TICK,
                _ => message.entries.clear(),
            }
        }
    }

    fn send(&mut self, mut message: Message) {
        if message.msg_type == MessageType::MsgAppend {
            self.thin_out_probe(&mut message);
        }
        let bytes = message.write_to_bytes().expect("a Vec takes any write").into();
        let body = match message.msg_type {
            MessageType::MsgAppend | MessageType::MsgSnapshot => PeerBody::Log(bytes),
            _ => PeerBody::Raft(bytes),
        };
        let (from, to) = (ReplicaId(self.node.raft.id), ReplicaId(message.to));
        self.events.push_back(RaftEvent::Send(PeerMessage { from, to, body }));
    }
}
