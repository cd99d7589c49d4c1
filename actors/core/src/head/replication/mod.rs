//! One of a DVM's several heads. Each holds the ledger, by Raft, and only the leader runs a [`Head`].
//!
//! A deposed leader throws its `Head` away, and the next one resumes from the ledger, as a single head
//! does from its journal.

mod consensus;
mod gate;
mod log;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use rlaunch_wire::Position;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::policy::{NEVER, Tries};
use rlaunch_wire::replica::{PeerBody, PeerMessage, ReplicaId};
use rlaunch_wire::tree::{Down, Up};

use self::consensus::{Consensus, RaftEvent, TICKS_PER_LINK_TIMEOUT};
use self::gate::Gate;
use super::Head;
use super::interface::{HeadAction, HeadInfo, HeadInput, Settings, Standing};
use super::ledger::{Clock, DvmStage, Record, ReplicaStage};
use crate::Time;

pub struct ReplicatedHead {
    settings: Settings,
    info: HeadInfo,
    consensus: Consensus,
    leader: Option<Leader>,
    /// The first replica's, until it has a `Head` to give them to.
    hosts: Option<Vec<HostSpec>>,
    /// Follows the DVM's time from entry to entry, so that no machine's date matters.
    clock: Clock,
    /// The daemons that have asked to attach. A follower keeps them waiting, in case it is elected.
    children: BTreeSet<Position>,
    next_tick: Time,
    /// When it last led, or heard from a leader.
    led: Time,
    /// After SIGTERM or its removal, when it goes even if it has not been dismissed.
    deadline: Time,
    actions: VecDeque<HeadAction>,
    /// `None` unless they are asked for.
    committed: Option<Vec<(u64, Record)>>,
}

struct Leader {
    head: Head,
    gate: Gate,
    standings: BTreeMap<ReplicaId, Standing>,
    /// It has begun to end the DVM, and needs no majority any more.
    is_closing: bool,
}

impl ReplicatedHead {
    /// Stands in for a link timeout that is longer, so that a dead leader is always replaced.
    pub const MAX_TIMEOUT: Duration = Duration::from_secs(60);

    /// Only the first replica is given `hosts`.
    pub fn new(
        now: Time,
        settings: Settings,
        info: HeadInfo,
        hosts: Option<Vec<HostSpec>>,
    ) -> Self {
        let clock =
            Clock { boot: info.boot, reading: now, date: info.date, dvm_time: Time::default() };
        let mut replica = Self {
            consensus: Consensus::new(info.replica, info.identity ^ info.replica.0),
            settings,
            info,
            leader: None,
            hosts,
            clock,
            children: BTreeSet::new(),
            next_tick: now,
            led: now,
            deadline: Time::NEVER,
            actions: VecDeque::new(),
            committed: None,
        };
        replica.advance(now);
        replica
    }

    /// `None` unless it leads.
    pub fn head(&self) -> Option<&Head> {
        self.leader.as_ref().map(|leader| &leader.head)
    }

    pub fn addresses_of(&self, replica: ReplicaId) -> &[SocketAddr] {
        self.consensus.ledger().replicas.get(replica).map_or(&[], |replica| &replica.addresses)
    }

    /// As far as this one knows.
    pub fn voters(&self) -> Vec<ReplicaId> {
        let standings = self.consensus.standings().into_iter();
        standings.filter_map(|(id, standing)| standing.is_voter.then_some(id)).collect()
    }

    /// From here on, for [`Self::take_committed`].
    pub fn keep_committed(&mut self) {
        self.committed.get_or_insert_default();
    }

    /// The records that this replica has applied since the last call, each with its place in the ledger.
    pub fn take_committed(&mut self) -> Vec<(u64, Record)> {
        self.committed.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn poll_action(&mut self) -> Option<HeadAction> {
        self.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Time {
        self.head().map_or(Time::NEVER, Head::poll_timeout).min(self.next_tick)
    }

    pub fn handle(&mut self, now: Time, input: HeadInput) {
        match input {
            HeadInput::Child(child, Up::Attach) => _ = self.children.insert(child),
            HeadInput::ChildLost(child) => _ = self.children.remove(&child),
            HeadInput::Addresses(ref addresses) => self.info.addresses.clone_from(addresses),
            HeadInput::Retire(_) => self.set_deadline(now),
            _ => {}
        }
        match input {
            HeadInput::Peer(message) => self.receive(now, message),
            input => self.tell_head(now, input),
        }
        if self.next_tick <= now {
            self.next_tick = now + self.timeout() / TICKS_PER_LINK_TIMEOUT;
            self.tick(now);
        }
        self.advance(now);
    }

    fn timeout(&self) -> Duration {
        self.settings.policy.link_timeout.min(Self::MAX_TIMEOUT)
    }

    /// It leaves room for the loss of a leader meanwhile.
    fn set_deadline(&mut self, now: Time) {
        self.deadline = self.deadline.min(now + self.timeout() * 4);
    }

    fn is_closing(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.is_closing)
    }

    fn tick(&mut self, now: Time) {
        if self.is_closing() {
            return;
        }
        self.consensus.tick();
        let leader = self.consensus.leader();
        if self.leader.is_some() || leader.is_some() {
            self.led = now;
        }
        leader.into_iter().for_each(|leader| self.redirect_children(leader));
        if self.deadline <= now {
            self.actions.push_back(HeadAction::Resign);
        } else if self.led + self.patience() <= now {
            self.actions.push_back(HeadAction::GiveUp);
        } else if let Some(leader) = leader.filter(|_| self.deadline != Time::NEVER) {
            self.actions.push_back(self.message(leader, PeerBody::Retiring));
        }
    }

    /// They may have been cut off before they heard of this leader.
    fn redirect_children(&mut self, leader: ReplicaId) {
        let ledger = self.consensus.ledger();
        let Some(leader) = ledger.replicas.get(leader) else { return };
        self.actions.extend(self.children.iter().map(|&child| {
            let contact = leader.contact(&ledger.hosts, &self.settings.origin);
            HeadAction::SendDown(child, Down::LeaderIs(contact))
        }));
    }

    /// How long it goes on with no leader: about as long as daemons do, if there is anything to go on for.
    fn patience(&self) -> Duration {
        let (policy, ledger) = (&self.settings.policy, self.consensus.ledger());
        match (&ledger.stage, policy.reconnects) {
            (DvmStage::Running, Tries::Endless) => NEVER,
            (DvmStage::Running, Tries::Limited(rounds)) => {
                policy.lease.saturating_add(policy.max_delay.saturating_mul(rounds))
            }
            _ if ledger.jobs.all_open().next().is_some() => policy.lease,
            _ => self.timeout() * 5,
        }
    }

    fn receive(&mut self, now: Time, PeerMessage { from, to, body }: PeerMessage) {
        if to != self.info.replica || self.is_closing() {
            return;
        }
        match body {
            PeerBody::Log(bytes) | PeerBody::Raft(bytes) => self.consensus.receive(&bytes),
            PeerBody::Retiring => self.tell_head(now, HeadInput::Retire(from)),
            PeerBody::Dismiss => self.actions.push_back(HeadAction::Resign),
            PeerBody::Shutdown => {
                self.actions.extend([HeadAction::StopListening, HeadAction::Resign])
            }
        }
        // It was cut off when it was removed.
        if self.consensus.ledger().replicas.stage_of(from) == ReplicaStage::Dismissed
            && !self.consensus.is_member(from)
        {
            self.dismiss(from);
        }
    }

    /// Only a leader that has been confirmed knows that the replica is not a new one.
    fn dismiss(&mut self, replica: ReplicaId) {
        let dismissal = self.message(replica, PeerBody::Dismiss);
        if let Some(leader) = &mut self.leader {
            leader.gate.hold(dismissal);
        }
    }

    fn message(&self, to: ReplicaId, body: PeerBody) -> HeadAction {
        HeadAction::Peer(PeerMessage { from: self.info.replica, to, body })
    }

    fn tell_head(&mut self, now: Time, input: HeadInput) {
        if let Some(leader) = &mut self.leader {
            leader.head.handle(now, input);
            self.collect_decisions();
        }
    }

    fn collect_decisions(&mut self) {
        let Some(Leader { head, gate, .. }) = &mut self.leader else { return };
        if let records @ [_, ..] = &head.take_records()[..] {
            self.consensus.propose(head.cx.now, records);
            gate.note_batch();
        }
        std::iter::from_fn(|| head.poll_action()).for_each(|action| gate.hold(action));
    }

    fn advance(&mut self, now: Time) {
        loop {
            while !self.is_closing()
                && let Some(event) = self.consensus.poll()
            {
                self.handle_raft_event(now, event);
            }
            let leader = self.leader.as_mut().filter(|leader| !leader.is_closing);
            let Some(round) = leader.and_then(|leader| leader.gate.next_round()) else { break };
            self.consensus.confirm_leadership(round);
        }
        self.release_actions();
    }

    fn release_actions(&mut self) {
        while let Some(leader) = &mut self.leader
            && let Some(action) = leader.gate.release()
        {
            if let HeadAction::StopListening = action {
                leader.is_closing = true;
                leader.gate.open_for_good();
                let others =
                    self.consensus.standings().into_keys().filter(|&id| id != self.info.replica);
                let farewells =
                    Vec::from_iter(others.map(|id| self.message(id, PeerBody::Shutdown)));
                self.actions.extend(farewells);
            }
            self.actions.push_back(action);
        }
    }

    fn handle_raft_event(&mut self, now: Time, event: RaftEvent) {
        match event {
            RaftEvent::Send(message) => self.actions.push_back(HeadAction::Peer(message)),
            RaftEvent::Elected => self.take_over(now),
            RaftEvent::Deposed => {
                self.leader = None;
                let children = std::mem::take(&mut self.children).into_iter();
                self.actions
                    .extend(children.map(|child| HeadAction::SendDown(child, Down::Refuse)));
                self.actions.push_back(HeadAction::StepDown);
            }
            RaftEvent::Committed(first, records) => {
                self.follow_time(now);
                self.leader.iter_mut().for_each(|leader| leader.gate.note_commit());
                if let Some(committed) = &mut self.committed {
                    committed.extend((first..).zip(records));
                }
            }
            RaftEvent::Confirmed(round) => {
                self.leader.iter_mut().for_each(|leader| leader.gate.confirm(round))
            }
            RaftEvent::Reviewed(standings) => {
                if let Some(leader) = self.leader.as_mut().filter(|it| it.standings != standings) {
                    leader.standings.clone_from(&standings);
                    self.tell_head(now, HeadInput::Standings(standings));
                }
            }
            // Those that have yet to learn of this need its vote to elect a leader.
            RaftEvent::Removed(replica) if replica == self.info.replica => self.set_deadline(now),
            RaftEvent::Removed(replica) => self.dismiss(replica),
        }
    }

    fn follow_time(&mut self, now: Time) {
        let dvm_time = self.clock.dvm_time_at(now).max(self.consensus.dvm_time());
        let date = self.clock.date + (now - self.clock.reading);
        self.clock = Clock { boot: self.info.boot, reading: now, date, dvm_time };
    }

    fn take_over(&mut self, now: Time) {
        self.follow_time(now);
        let (settings, info) =
            (self.settings.clone(), HeadInfo { date: self.clock.date, ..self.info.clone() });
        let head = match self.hosts.take() {
            Some(hosts) => Head::new(now, settings, info, hosts),
            None => {
                let mut ledger = self.consensus.ledger().clone();
                ledger.clock = Some(self.clock.clone());
                Head::resume(now, settings, info, ledger)
            }
        };
        let (gate, standings, is_closing) = Default::default();
        self.leader = Some(Leader { head, gate, standings, is_closing });
        self.actions.push_back(HeadAction::StepUp);
        self.collect_decisions();
        for child in self.children.clone() {
            self.tell_head(now, HeadInput::Child(child, Up::Attach));
        }
        if self.deadline != Time::NEVER {
            self.tell_head(now, HeadInput::Retire(self.info.replica));
        }
    }
}
