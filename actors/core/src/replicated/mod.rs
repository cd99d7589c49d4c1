//! One of a DVM's several heads. Each holds the ledger, by Raft, and only the leader runs a [`Head`].
//!
//! A deposed leader throws its `Head` away, and the next one resumes from the ledger, as a single head
//! does from its journal. The `Head` decides which machines hold a replica, and writes that in the
//! ledger. Raft's membership follows.

mod consensus;
mod gate;
mod interface;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::{NEVER, Policy, Tries};
use rlaunch_wire::replica::{PeerBody, PeerMessage, ReplicaId};
use rlaunch_wire::tree::{Down, Up};

use self::consensus::{Consensus, RaftEvent, TICKS_PER_LINK_TIMEOUT};
use self::gate::Gate;
pub use self::interface::{ReplicaAction, ReplicaInput};
use crate::Time;
use crate::head::{
    Clock, Head, HeadAction, HeadInfo, HeadInput, Record, ReplicaHealth, ReplicaStage, Settings,
};

/// Stands in for a link timeout that is longer, so that a dead leader is always replaced.
const MAX_PEER_TIMEOUT: Duration = Duration::from_secs(60);
/// How many peer timeouts a replica that is to leave waits for its dismissal. That leaves room for
/// the loss of a leader meanwhile.
const TIMEOUTS_TO_LEAVE: u32 = 4;
/// How many peer timeouts a replica waits for a leader, in a DVM that has nothing left to do.
const TIMEOUTS_TO_GIVE_UP: u32 = 5;

/// For how long one replica may be silent before the others give it up.
pub fn peer_timeout(policy: &Policy) -> Duration {
    policy.link_timeout.min(MAX_PEER_TIMEOUT)
}

/// Its driver calls [`Self::handle`], carries out all that [`Self::poll_action`] returns, and gives it
/// [`HeadInput::Timeout`] by [`Self::poll_timeout`] at the latest.
pub struct ReplicatedHead {
    settings: Settings,
    info: HeadInfo,
    consensus: Consensus,
    leader: Option<Leader>,
    /// The DVM's hosts. Only the first replica has them, until it has a `Head` to give them to.
    first_hosts: Option<Vec<HostSpec>>,
    /// Follows the DVM's time from entry to entry, so that no machine's date matters.
    clock: Clock,
    /// The daemons that have asked to attach. A follower keeps them waiting, in case it is elected.
    children: BTreeSet<Position>,
    next_tick: Time,
    /// When this replica last led, or heard from a leader.
    last_led: Time,
    /// After SIGTERM or its removal: when this replica exits, even if no leader has dismissed it.
    leave_by: Option<Time>,
    actions: VecDeque<ReplicaAction>,
    /// For [`Self::take_committed`]. `None` unless they are asked for.
    committed: Option<Vec<(u64, Record)>>,
}

/// What a replica has only while it leads.
struct Leader {
    head: Head,
    gate: Gate,
    /// What the head was last told of the replicas.
    health: BTreeMap<ReplicaId, ReplicaHealth>,
    /// The head has begun to end the DVM, and needs no majority any more.
    is_closing: bool,
}

impl ReplicatedHead {
    /// Only the first replica is given `hosts`.
    pub fn new(
        now: Time,
        settings: Settings,
        info: HeadInfo,
        hosts: Option<Vec<HostSpec>>,
    ) -> Self {
        let mut replica = Self {
            consensus: Consensus::new(info.replica, info.identity ^ info.replica.0),
            clock: info.clock(now, Time::default()),
            settings,
            info,
            leader: None,
            first_hosts: hosts,
            children: BTreeSet::new(),
            next_tick: now,
            last_led: now,
            leave_by: None,
            actions: VecDeque::new(),
            committed: None,
        };
        replica.advance(now);
        replica
    }

    pub fn handle(&mut self, now: Time, input: ReplicaInput) {
        match input {
            ReplicaInput::Head(input) => {
                self.remember_for_takeover(&input);
                self.tell_head(now, input);
            }
            ReplicaInput::Peer(message) => self.receive(now, message),
            ReplicaInput::Sigterm => {
                self.begin_leaving(now);
                self.tell_head(now, HeadInput::RetireReplica(self.info.replica));
            }
        }
        if self.next_tick <= now {
            self.next_tick = now + self.peer_timeout() / TICKS_PER_LINK_TIMEOUT;
            self.tick(now);
        }
        self.advance(now);
    }

    pub fn poll_action(&mut self) -> Option<ReplicaAction> {
        self.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Time {
        match self.head() {
            Some(head) => head.poll_timeout().min(self.next_tick),
            None => self.next_tick,
        }
    }

    /// `None` unless this replica leads.
    pub fn head(&self) -> Option<&Head> {
        self.leader.as_ref().map(|leader| &leader.head)
    }

    /// Where a replica can be dialled. Empty for one that the ledger does not have.
    pub fn addresses_of(&self, id: ReplicaId) -> &[SocketAddr] {
        match self.consensus.ledger().replicas().get(id) {
            Some(replica) => &replica.addresses,
            None => &[],
        }
    }

    /// The replicas that have a vote, as far as this one knows.
    pub fn voters(&self) -> Vec<ReplicaId> {
        let members = self.consensus.health().into_iter();
        members.filter(|(_, health)| health.is_voter).map(|(id, _)| id).collect()
    }

    /// Keeps the records that are committed from now on, so that a test can compare replicas.
    pub fn keep_committed(&mut self) {
        self.committed.get_or_insert_default();
    }

    /// The records that this replica has applied since the last call, each with its place in the ledger.
    pub fn take_committed(&mut self) -> Vec<(u64, Record)> {
        self.committed.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// See [`Head::check_invariants`].
    pub fn check_invariants(&self) {
        self.check_replication();
        if let Some(head) = self.head() {
            head.check_invariants();
        }
    }

    /// The invariants of Raft and the gate, without those of the head within.
    pub fn check_replication(&self) {
        self.consensus.check_invariants();
        let Some(leader) = &self.leader else {
            return assert!(!self.consensus.leads(), "invariant: a leader has no head");
        };
        if leader.is_closing {
            return;
        }
        assert!(self.consensus.leads(), "invariant: a follower runs a head");
        leader.gate.check_invariants();
        if leader.gate.is_all_committed() {
            let committed = self.consensus.ledger().length();
            assert_eq!(
                leader.head.ledger().length(),
                committed,
                "invariant: Raft has lost records"
            );
        }
    }

    fn peer_timeout(&self) -> Duration {
        peer_timeout(&self.settings.policy)
    }

    fn is_closing(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.is_closing)
    }

    /// Keeps what a `Head` must be told if this replica is elected later.
    fn remember_for_takeover(&mut self, input: &HeadInput) {
        match input {
            HeadInput::Child(child, Up::Attach) => {
                self.children.insert(*child);
            }
            HeadInput::ChildLost(child) => {
                self.children.remove(child);
            }
            HeadInput::Addresses(addresses) => self.info.addresses.clone_from(addresses),
            _ => {}
        }
    }

    fn begin_leaving(&mut self, now: Time) {
        let deadline = now + self.peer_timeout() * TIMEOUTS_TO_LEAVE;
        self.leave_by.get_or_insert(deadline);
    }

    fn tick(&mut self, now: Time) {
        if self.is_closing() {
            return;
        }
        self.consensus.tick();
        let other_leader = self.consensus.other_leader();
        if self.leader.is_some() || other_leader.is_some() {
            self.last_led = now;
        }
        if let Some(leader) = other_leader {
            self.redirect_children(leader);
        }

        if self.leave_by.is_some_and(|deadline| deadline <= now) {
            self.actions.push_back(ReplicaAction::Resign);
        } else if self.last_led + self.time_without_leader() <= now {
            self.actions.push_back(ReplicaAction::GiveUp);
        } else if self.leave_by.is_some()
            && let Some(leader) = other_leader
        {
            self.actions.push_back(self.message(leader, PeerBody::Retiring));
        }
    }

    /// Daemons that wait here may have been cut off before they heard of this leader.
    fn redirect_children(&mut self, leader: ReplicaId) {
        let ledger = self.consensus.ledger();
        let Some(leader) = ledger.replicas().get(leader) else { return };
        for &child in &self.children {
            let contact = ledger.contact_of(leader, &self.settings.origin);
            let redirect = HeadAction::SendDown(child, Down::LeaderIs(contact));
            self.actions.push_back(ReplicaAction::Head(redirect));
        }
    }

    /// How long a replica goes on with no leader: about as long as daemons do, if there is anything
    /// to go on for.
    fn time_without_leader(&self) -> Duration {
        let policy = &self.settings.policy;
        let ledger = self.consensus.ledger();
        if ledger.is_running() {
            match policy.reconnects {
                Tries::Endless => NEVER,
                Tries::Limited(rounds) => {
                    policy.lease.saturating_add(policy.max_delay.saturating_mul(rounds))
                }
            }
        } else if ledger.has_open_jobs() {
            policy.lease
        } else {
            self.peer_timeout() * TIMEOUTS_TO_GIVE_UP
        }
    }

    fn receive(&mut self, now: Time, PeerMessage { from, to, body }: PeerMessage) {
        if to != self.info.replica || self.is_closing() {
            return;
        }
        match body {
            PeerBody::Entries(bytes) | PeerBody::Raft(bytes) => self.consensus.receive(&bytes),
            PeerBody::Snapshot { transfer, segment } => {
                self.consensus.receive_snapshot(from, transfer, segment);
            }
            PeerBody::SnapshotAck { transfer, ack } => {
                self.consensus.handle_snapshot_ack(from, transfer, ack);
            }
            PeerBody::Retiring => self.tell_head(now, HeadInput::RetireReplica(from)),
            PeerBody::Dismiss => self.actions.push_back(ReplicaAction::Resign),
            PeerBody::Shutdown => {
                self.actions.push_back(ReplicaAction::Head(HeadAction::StopListening));
                self.actions.push_back(ReplicaAction::Resign);
            }
        }

        // A sender that was cut off when it was removed has missed its dismissal.
        let stage = self.consensus.ledger().replicas().stage_of(from);
        if stage == ReplicaStage::Dismissed && !self.consensus.is_member(from) {
            self.dismiss(from);
        }
    }

    /// The dismissal passes the gate, since only a leader that has been confirmed knows that the
    /// replica is not a later leader's recruit.
    fn dismiss(&mut self, replica: ReplicaId) {
        let dismissal = self.message(replica, PeerBody::Dismiss);
        if let Some(leader) = &mut self.leader {
            leader.gate.hold(dismissal);
        }
    }

    fn message(&self, to: ReplicaId, body: PeerBody) -> ReplicaAction {
        ReplicaAction::Send(PeerMessage { from: self.info.replica, to, body })
    }

    /// A follower drops the input.
    fn tell_head(&mut self, now: Time, input: HeadInput) {
        if let Some(leader) = &mut self.leader {
            leader.head.handle(now, input);
            self.collect_decisions();
        }
    }

    /// Proposes the head's new records, and holds its actions back until those are committed.
    fn collect_decisions(&mut self) {
        let Some(Leader { head, gate, .. }) = &mut self.leader else { return };
        let records = head.take_records();
        if !records.is_empty() {
            self.consensus.propose(head.dvm_time(), records);
            gate.note_proposal();
        }
        while let Some(action) = head.poll_action() {
            gate.hold(ReplicaAction::Head(action));
        }
    }

    /// Does all that has become possible.
    fn advance(&mut self, now: Time) {
        while !self.is_closing() {
            if let Some(event) = self.consensus.poll() {
                self.handle_raft_event(now, event);
            } else if let Some(leader) = &mut self.leader
                && let Some(round) = leader.gate.begin_round()
            {
                self.consensus.confirm_leadership(round);
            } else {
                break;
            }
        }
        while let Some(action) = self.leader.as_mut().and_then(|leader| leader.gate.release()) {
            if let ReplicaAction::Head(HeadAction::StopListening) = action {
                self.begin_closing();
            }
            self.actions.push_back(action);
        }
    }

    /// The DVM's end is committed. The other replicas go, and the leader sees the daemons off alone.
    fn begin_closing(&mut self) {
        if let Some(leader) = &mut self.leader {
            leader.is_closing = true;
            leader.gate.open_for_good();
        }
        for id in self.consensus.health().into_keys() {
            if id != self.info.replica {
                self.actions.push_back(self.message(id, PeerBody::Shutdown));
            }
        }
    }

    fn handle_raft_event(&mut self, now: Time, event: RaftEvent) {
        match event {
            RaftEvent::Send { to, body } => self.actions.push_back(self.message(to, body)),
            RaftEvent::Elected => self.step_up(now),
            RaftEvent::Deposed => self.step_down(),
            RaftEvent::Committed { records_before, records } => {
                self.follow_time(now);
                if let Some(leader) = &mut self.leader {
                    leader.gate.note_commit();
                }
                if let Some(committed) = &mut self.committed {
                    committed.extend((records_before..).zip(records));
                }
            }
            RaftEvent::Confirmed { round } => {
                if let Some(leader) = &mut self.leader {
                    leader.gate.confirm(round);
                }
            }
            RaftEvent::Health(health) => {
                if let Some(leader) = &mut self.leader
                    && leader.health != health
                {
                    leader.health.clone_from(&health);
                    self.tell_head(now, HeadInput::ReplicaHealth(health));
                }
            }
            // It stays for a while: replicas that have yet to learn of this need its vote.
            RaftEvent::Removed(id) if id == self.info.replica => self.begin_leaving(now),
            RaftEvent::Removed(id) => self.dismiss(id),
        }
    }

    fn follow_time(&mut self, now: Time) {
        let dvm_time = self.clock.dvm_time_at(now).max(self.consensus.dvm_time());
        let date = self.clock.date + (now - self.clock.reading);
        self.clock = Clock { boot: self.info.boot, reading: now, date, dvm_time };
    }

    fn step_up(&mut self, now: Time) {
        self.follow_time(now);
        let settings = self.settings.clone();
        let info = HeadInfo { date: self.clock.date, ..self.info.clone() };
        let head = if let Some(hosts) = self.first_hosts.take() {
            Head::new(now, settings, info, hosts)
        } else {
            let ledger = self.consensus.ledger().clone();
            Head::resume_at(now, self.clock.dvm_time, settings, info, ledger)
        };
        self.leader = Some(Leader {
            head,
            gate: Gate::default(),
            health: BTreeMap::new(),
            is_closing: false,
        });
        self.actions.push_back(ReplicaAction::StepUp);
        self.collect_decisions();

        for child in self.children.clone() {
            self.tell_head(now, HeadInput::Child(child, Up::Attach));
        }
        if self.leave_by.is_some() {
            self.tell_head(now, HeadInput::RetireReplica(self.info.replica));
        }
    }

    fn step_down(&mut self) {
        self.leader = None;
        for child in std::mem::take(&mut self.children) {
            let refusal = HeadAction::SendDown(child, Down::Refuse);
            self.actions.push_back(ReplicaAction::Head(refusal));
        }
        self.actions.push_back(ReplicaAction::StepDown);
    }
}
