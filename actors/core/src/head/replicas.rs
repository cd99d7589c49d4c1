//! Keeps the ledger on enough machines: picks hosts for new replicas, and lets go of those that are
//! silent or drained. It only writes that down, and [`crate::replicated`] makes Raft follow the ledger.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use super::causes::{EndCause, HeadNote, HeadShortage, PassedOver};
use super::cluster::Cluster;
use super::context::Context;
use super::events::{HeadEvent, HostEvent};
use super::interface::{HeadAction, Presence, ReplicaHealth};
use super::ledger::ReplicaStage::{self, Dismissed, Retiring, Serving};
use super::ledger::{Record, Replica};
use crate::Time;

/// For how many ticks a host is passed over, after a replica has retired or failed to start there.
const PASS_OVER_TICKS: u32 = 20;
/// After this many such hosts, a DVM's start fails: the others are hardly different.
const FAILURES_AT_START: usize = 4;

#[derive(Debug, Default)]
pub struct Replicas {
    /// Of each of Raft's members. Empty with one head, and until Raft has told a new leader.
    health: BTreeMap<ReplicaId, ReplicaHealth>,
    /// The replica that a daemon has been asked to start. There is one at a time.
    recruit: Option<Recruit>,
    passed_over: BTreeMap<Position, Exclusion>,
    /// Users have been told that there are too few heads.
    has_reported_shortage: bool,
    /// Something has changed that [`Self::step`] must look at.
    is_review_due: bool,
}

#[derive(Debug)]
struct Recruit {
    id: ReplicaId,
    host: Position,
}

#[derive(Debug)]
struct Exclusion {
    until: Time,
    why: PassedOver,
}

impl Replicas {
    /// Puts a new DVM's first head in the ledger.
    pub fn start(&mut self, cx: &mut Context) {
        if cx.settings.mode.elects_leader() {
            let addresses = cx.info.addresses.clone();
            let first = Replica { host: Position::ROOT, addresses, stage: Serving };
            record(cx, cx.info.replica, Some(first));
        }
    }

    /// The leader's machine, and those that hold a current copy and are not about to leave.
    pub fn current(&self, cx: &Context) -> impl Iterator<Item = Position> {
        let others = cx.ledger.replicas.all().filter(|&(id, replica)| {
            id != cx.info.replica && replica.stage == Serving && self.is_current(id)
        });
        std::iter::once(cx.own_host()).chain(others.map(|(_, replica)| replica.host))
    }

    /// Whether as many machines hold a current copy as were asked for.
    pub fn are_complete(&self, cx: &Context) -> bool {
        let mode = cx.settings.mode;
        let current = cx.ledger.replicas.at_stage(Serving).filter(|&id| self.is_current(id));
        !mode.elects_leader() || current.count() >= mode.heads() as usize
    }

    /// Whether the DVM would have a head without these machines.
    pub fn can_spare(&self, cx: &Context, cluster: &Cluster, machines: &[Position]) -> bool {
        if !cx.settings.mode.head_can_move() {
            return false;
        }
        let stays = |host: Position| !machines.contains(&host);
        self.serving(cx).any(|replica| stays(replica.host))
            || self.candidates(cx, cluster).any(stays)
    }

    pub fn retire_on(&mut self, cx: &mut Context, host: Position) {
        let replicas: Vec<ReplicaId> = cx.ledger.replicas.on(host).collect();
        for id in replicas {
            self.retire(cx, id);
        }
    }

    pub fn handle_sigterm(&mut self, cx: &mut Context, cluster: &Cluster, id: ReplicaId) {
        if id == cx.info.replica && !self.can_spare(cx, cluster, &[cx.own_host()]) {
            cx.end_dvm(EndCause::Sigterm);
        } else {
            self.retire(cx, id);
        }
    }

    pub fn handle_health(&mut self, cx: &mut Context, health: BTreeMap<ReplicaId, ReplicaHealth>) {
        for (&id, new) in &health {
            let was_learner = self.health.get(&id).is_some_and(|old| !old.is_voter);
            if was_learner
                && new.is_voter
                && let Some(replica) = cx.ledger.replicas.get(id)
            {
                cx.log_host(EventKind::HeadAdded, replica.host, HeadNote::Added);
            }
        }
        self.health = health;
        self.is_review_due = true;
    }

    pub fn handle_recruited(
        &mut self,
        cx: &mut Context,
        id: ReplicaId,
        result: Result<Vec<SocketAddr>, String>,
    ) {
        let Some(Recruit { host, .. }) = self.recruit.take_if(|recruit| recruit.id == id) else {
            return;
        };
        match result {
            Ok(addresses) => record(cx, id, Some(Replica { host, addresses, stage: Serving })),
            Err(error) => self.pass_over(cx, host, PassedOver::RecruitFailed(error)),
        }
        self.is_review_due = true;
    }

    pub fn handle_event(&mut self, event: &HeadEvent) {
        if let HeadEvent::Tick(_) | HeadEvent::Host(_, HostEvent::Changed | HostEvent::Rewired) =
            event
        {
            self.is_review_due = true;
        }
    }

    /// Returns whether it has looked at anything.
    pub fn step(&mut self, cx: &mut Context, cluster: &Cluster) -> bool {
        // While hosts start, a busy head could pass for a dead one.
        let is_too_early = self.health.is_empty() || cluster.is_starting();
        if is_too_early || cx.links.down.is_shut_down() || !self.is_review_due {
            return false;
        }
        self.is_review_due = false;
        follow_own_addresses(cx);

        // The search for a candidate looks at every host, so it is left out while all is well.
        let is_sound =
            |(id, replica): (_, &Replica)| replica.stage == Serving && !self.is_silent(id);
        let is_all_well = cx.ledger.replicas.all().all(is_sound) && self.are_complete(cx);
        let has_candidate = !is_all_well && self.candidates(cx, cluster).next().is_some();

        let ids: Vec<ReplicaId> = cx.ledger.replicas.all().map(|(id, _)| id).collect();
        for id in ids {
            self.review(cx, id, has_candidate);
        }
        self.fill_vacancy(cx, cluster, has_candidate);
        true
    }

    pub fn check_invariants(&self, cx: &Context) {
        let table = &cx.ledger.replicas;
        if !cx.settings.mode.elects_leader() {
            let has_none = table.all().next().is_none() && self.health.is_empty();
            assert!(has_none, "invariant: a DVM with one head has replicas");
        }
        if let Some(recruit) = &self.recruit {
            assert!(recruit.id < table.next_id(), "invariant: a recruit's id could be used again");
            assert!(table.get(recruit.id).is_none(), "invariant: a recruit has a place already");
        }
    }

    fn is_current(&self, id: ReplicaId) -> bool {
        self.health.get(&id).is_some_and(ReplicaHealth::is_current)
    }

    fn is_silent(&self, id: ReplicaId) -> bool {
        self.health.get(&id).is_some_and(|health| health.presence == Presence::Silent)
    }

    /// Whether it is on its way to having a vote.
    fn is_joining(&self, id: ReplicaId) -> bool {
        let is_voter = self.health.get(&id).is_some_and(|health| health.is_voter);
        !is_voter && !self.is_silent(id)
    }

    /// The replicas that count towards the number wanted.
    fn serving<'a>(&self, cx: &'a Context) -> impl Iterator<Item = &'a Replica> {
        let all = cx.ledger.replicas.all();
        all.filter(|&(id, replica)| replica.stage == Serving && !self.is_silent(id))
            .map(|(_, replica)| replica)
    }

    fn retire(&mut self, cx: &mut Context, id: ReplicaId) {
        if let Some(&Replica { host, stage: Serving, .. }) = cx.ledger.replicas.get(id) {
            self.pass_over(cx, host, PassedOver::JustRetired);
            self.set_stage(cx, id, Retiring);
        }
    }

    fn pass_over(&mut self, cx: &Context, host: Position, why: PassedOver) {
        let until = cx.now + cx.settings.policy.tick() * PASS_OVER_TICKS;
        self.passed_over.insert(host, Exclusion { until, why });
    }

    /// Takes one replica a step further on its way out, if it is on that way.
    fn review(&mut self, cx: &mut Context, id: ReplicaId, has_candidate: bool) {
        let table = &cx.ledger.replicas;
        let Some(&Replica { host, stage, .. }) = table.get(id) else { return };
        let may_be_replaced = has_candidate
            || self.recruit.is_some()
            || table.at_stage(Serving).any(|other| self.is_joining(other));
        // With nobody to take its place, a silent one keeps it, unless another is leaving: the rest
        // might then be no majority.
        let is_any_leaving = table.all().any(|(_, replica)| replica.stage != Serving);
        let must_go = self.is_silent(id) && (may_be_replaced || is_any_leaving);
        let is_draining = cx.ledger.hosts.get(host).is_some_and(|host| host.is_draining());

        match stage {
            Dismissed => self.review_dismissed(cx, id, host),
            _ if must_go => self.dismiss(cx, id, host, HeadNote::FellSilent),
            Serving if is_draining => self.retire(cx, id),
            Serving => {}
            Retiring => self.review_retiring(cx, id, host, may_be_replaced),
        }
    }

    fn review_dismissed(&mut self, cx: &mut Context, id: ReplicaId, host: Position) {
        let has_left_raft = !self.health.contains_key(&id);
        if has_left_raft {
            record(cx, id, None);
            cx.emit(HeadEvent::ReplicaLeft(host));
        } else if id == cx.info.replica {
            // It was elected just as its predecessor let it go, and may now be the only one left.
            self.set_stage(cx, id, Retiring);
        }
    }

    fn review_retiring(
        &mut self,
        cx: &mut Context,
        id: ReplicaId,
        host: Position,
        may_be_replaced: bool,
    ) {
        if id == cx.info.replica {
            // A leader is dismissed only by its successor.
            let is_last = cx.ledger.replicas.at_stage(Serving).next().is_none();
            if is_last && !may_be_replaced {
                change_stage(cx, id, Serving);
                cx.emit(HeadEvent::ReplicaStays(host));
            }
            return;
        }

        // Its vote may be needed to remove one that is falling silent.
        let is_any_quiet = self.health.values().any(|health| health.presence == Presence::Quiet);
        let awaits_replacement = may_be_replaced && !self.are_complete(cx);
        if !is_any_quiet && !awaits_replacement {
            self.dismiss(cx, id, host, HeadNote::Retired);
        }
    }

    fn dismiss(&mut self, cx: &mut Context, id: ReplicaId, host: Position, why: HeadNote) {
        cx.log_host(EventKind::HeadRemoved, host, why);
        self.set_stage(cx, id, Dismissed);
    }

    fn set_stage(&mut self, cx: &mut Context, id: ReplicaId, stage: ReplicaStage) {
        change_stage(cx, id, stage);
        self.is_review_due = true;
    }

    /// Recruits a replica if there are too few, or says that none can be had.
    fn fill_vacancy(&mut self, cx: &mut Context, cluster: &Cluster, has_candidate: bool) {
        let serving = self.serving(cx).count();
        if serving >= cx.settings.mode.heads() as usize {
            self.has_reported_shortage = false;
            return;
        }
        if self.recruit.is_some() || cx.end_reason().is_some() {
            return;
        }
        let has_start_failed = !cx.is_running() && self.passed_over.len() >= FAILURES_AT_START;
        if !has_candidate || has_start_failed {
            return self.report_shortage(cx, serving);
        }

        // A host that a new leader has yet to hear from may be the last leader's.
        let is_in_touch = |&host: &Position| cluster.tree().parent_of(host).is_some();
        let candidate = self.candidates(cx, cluster).find(is_in_touch);
        if let Some(host) = candidate {
            self.recruit_on(cx, host);
        }
    }

    /// The hosts that could take a new replica, in the user's order.
    fn candidates<'a>(
        &'a self,
        cx: &'a Context,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = Position> {
        let fit = cx.ledger.hosts.listed().filter(move |&(position, host)| {
            let is_first_machine_again = host.spec.is_here && position != Position::ROOT;
            let has_replica = || cx.ledger.replicas.on(position).any(|id| !self.is_silent(id));
            let exclusion = self.passed_over.get(&position);
            cx.is_up(position)
                && !is_first_machine_again
                && !has_replica()
                && !cluster.is_quiet(cx, position)
                && exclusion.is_none_or(|exclusion| exclusion.until <= cx.now)
        });
        fit.map(|(position, _)| position)
    }

    fn recruit_on(&mut self, cx: &mut Context, host: Position) {
        let Some(member) = &cx.ledger.hosts[host].member else { return };
        let contact =
            Contact { peer: Peer::Daemon(host), addresses: member.profile.addresses.clone() };
        let id = cx.ledger.replicas.next_id();
        cx.ledger.commit(Record::Replica(id, None));
        cx.act(HeadAction::Recruit { replica: id, contact });
        self.recruit = Some(Recruit { id, host });
    }

    fn report_shortage(&mut self, cx: &mut Context, serving: usize) {
        if self.has_reported_shortage && cx.is_running() {
            return;
        }
        let mut passed_over = Vec::new();
        for (&host, exclusion) in &self.passed_over {
            if cx.now < exclusion.until || !cx.is_running() {
                passed_over.push((cx.machine_name(host).to_owned(), exclusion.why.clone()));
            }
        }
        let shortage = HeadShortage { serving, wanted: cx.settings.mode.heads(), passed_over };

        if cx.is_running() {
            self.has_reported_shortage = true;
            cx.log(EventKind::HeadMissing, None, None, shortage.to_string());
        } else {
            cx.end_dvm(EndCause::TooFewHeads(shortage));
        }
    }
}

fn follow_own_addresses(cx: &mut Context) {
    let id = cx.info.replica;
    if let Some(own) = cx.ledger.replicas.get(id)
        && own.addresses != cx.info.addresses
    {
        let moved = Replica { addresses: cx.info.addresses.clone(), ..own.clone() };
        record(cx, id, Some(moved));
    }
}

fn change_stage(cx: &mut Context, id: ReplicaId, stage: ReplicaStage) {
    let replica = cx.ledger.replicas.get(id).map(|replica| Replica { stage, ..replica.clone() });
    record(cx, id, replica);
}

/// Any replica may be the next leader, so every daemon is told of each change.
fn record(cx: &mut Context, id: ReplicaId, replica: Option<Replica>) {
    cx.ledger.commit(Record::Replica(id, replica));
    let order = Order::Heads { greeting: cx.ledger.head, replicas: cx.replica_contacts() };
    let hosts: Vec<Position> = cx.links.hosts().collect();
    cx.links.order(hosts, order);
}
