//! Keeps the ledger on enough machines: picks hosts for new replicas, and lets go of those that are
//! silent or drained. It only writes that down, and `replication/` makes Raft follow the ledger.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::tree::{Contact, Order};
use rlaunch_wire::{Peer, Position};

use super::cluster::Cluster;
use super::context::Context;
use super::events::{HeadEvent, HostEvent};
use super::interface::{HeadAction, Presence, Standing};
use super::ledger::ReplicaStage::{self, Dismissed, Retiring, Serving};
use super::ledger::{Record, Replica};
use crate::Time;
use crate::text::{count, fold_messages};

/// For how many ticks a host is passed over on which no replica could be started.
const RETRY_TICKS: u32 = 20;
/// After this many such hosts, a DVM's start fails: the others are hardly different.
const FAILURES_AT_START: usize = 4;

#[derive(Debug, Default)]
pub struct Replicas {
    /// Empty with one head, and until Raft has told a new leader.
    standings: BTreeMap<ReplicaId, Standing>,
    recruit: Option<(ReplicaId, Position)>,
    /// Until when each host is passed over, and why.
    failures: BTreeMap<Position, (Time, String)>,
    /// Users have been told that there are too few.
    is_short: bool,
    is_due: bool,
}

impl Replicas {
    pub fn start(&mut self, cx: &mut Context) {
        if cx.settings.is_replicated() {
            let addresses = cx.info.addresses.clone();
            record(
                cx,
                cx.info.replica,
                Some(Replica { host: Position::ROOT, addresses, stage: Serving }),
            );
        }
    }

    /// The leader's machine, and those that hold a current copy and are not about to leave.
    pub fn current(&self, cx: &Context) -> impl Iterator<Item = Position> {
        let others = cx.ledger.replicas.all().filter(|&(id, replica)| {
            id != cx.info.replica && replica.stage == Serving && self.is_current(id)
        });
        [cx.own_host()].into_iter().chain(others.map(|(_, replica)| replica.host))
    }

    pub fn are_complete(&self, cx: &Context) -> bool {
        let current = cx.ledger.replicas.at_stage(Serving).filter(|&id| self.is_current(id));
        !cx.settings.is_replicated() || current.count() >= cx.settings.replicas as usize
    }

    fn is_current(&self, id: ReplicaId) -> bool {
        self.standings.get(&id) == Some(&Standing { is_voter: true, presence: Presence::Heard })
    }

    fn is_silent(&self, id: ReplicaId) -> bool {
        self.standings.get(&id).is_some_and(|standing| standing.presence == Presence::Silent)
    }

    /// Whether the DVM would have a head without these machines.
    pub fn can_spare(&self, cx: &Context, cluster: &Cluster, machines: &[Position]) -> bool {
        let serving =
            cx.ledger.replicas.all().filter(|&(id, it)| it.stage == Serving && !self.is_silent(id));
        let mut heirs =
            serving.map(|(_, replica)| replica.host).chain(self.candidates(cx, cluster));
        cx.settings.is_replicated() && heirs.any(|host| !machines.contains(&host))
    }

    pub fn retire_on(&mut self, cx: &mut Context, host: Position) {
        for id in Vec::from_iter(cx.ledger.replicas.on(host)) {
            self.retire(cx, id);
        }
    }

    pub fn handle_sigterm(&mut self, cx: &mut Context, cluster: &Cluster, id: ReplicaId) {
        match id != cx.info.replica || self.can_spare(cx, cluster, &[cx.own_host()]) {
            true => self.retire(cx, id),
            false => cx.end_dvm("the head got SIGTERM"),
        }
    }

    fn retire(&mut self, cx: &mut Context, id: ReplicaId) {
        if let Some(replica) = cx.ledger.replicas.get(id).filter(|it| it.stage == Serving) {
            // Its machine is likely to be shutting down.
            let until = cx.now + cx.settings.policy.tick() * RETRY_TICKS;
            self.failures.insert(replica.host, (until, "a head there has just retired".into()));
            set_stage(cx, id, Retiring);
            self.is_due = true;
        }
    }

    pub fn handle_standings(&mut self, cx: &mut Context, standings: BTreeMap<ReplicaId, Standing>) {
        for (&id, standing) in &standings {
            if standing.is_voter
                && self.standings.get(&id).is_some_and(|old| !old.is_voter)
                && let Some(replica) = cx.ledger.replicas.get(id)
            {
                cx.log_host(
                    EventKind::HeadAdded,
                    replica.host,
                    "it holds a copy of the ledger, and can lead",
                );
            }
        }
        (self.standings, self.is_due) = (standings, true);
    }

    pub fn handle_recruited(
        &mut self,
        cx: &mut Context,
        id: ReplicaId,
        result: Result<Vec<SocketAddr>, String>,
    ) {
        let Some((_, host)) = self.recruit.take_if(|(awaited, _)| *awaited == id) else { return };
        match result {
            Ok(addresses) => record(cx, id, Some(Replica { host, addresses, stage: Serving })),
            Err(why) => {
                let until = cx.now + cx.settings.policy.tick() * RETRY_TICKS;
                self.failures.insert(host, (until, why));
            }
        }
        self.is_due = true;
    }

    pub fn handle_event(&mut self, event: &HeadEvent) {
        self.is_due |= matches!(
            event,
            HeadEvent::Tick(_) | HeadEvent::Host(_, HostEvent::Changed | HostEvent::Rewired)
        );
    }

    /// Returns whether it has looked at anything.
    pub fn step(&mut self, cx: &mut Context, cluster: &Cluster) -> bool {
        // While hosts start, a busy head could pass for a dead one.
        let is_wanted = !self.standings.is_empty() && !cluster.is_starting();
        if !is_wanted || cx.links.down.is_shut_down() || !std::mem::take(&mut self.is_due) {
            return false;
        }
        self.follow_own_addresses(cx);
        let has_doubts =
            cx.ledger.replicas.all().any(|(id, it)| it.stage != Serving || self.is_silent(id));
        let has_candidate =
            (has_doubts || !self.are_complete(cx)) && self.candidates(cx, cluster).next().is_some();
        for (id, replica) in
            Vec::from_iter(cx.ledger.replicas.all().map(|(id, it)| (id, it.clone())))
        {
            self.review(cx, id, &replica, has_candidate);
        }
        let serving =
            cx.ledger.replicas.at_stage(Serving).filter(|&id| !self.is_silent(id)).count();
        if serving >= cx.settings.replicas as usize {
            self.is_short = false;
        } else if self.recruit.is_none() && cx.end_reason().is_none() {
            // One that a new leader has yet to hear from may be the last leader's.
            let is_in_touch = |&host: &Position| cluster.tree().parent_of(host).is_some();
            let candidate = self.candidates(cx, cluster).find(is_in_touch);
            if !has_candidate || (!cx.is_running() && self.failures.len() >= FAILURES_AT_START) {
                self.report_shortage(cx, serving);
            } else if let Some(host) = candidate {
                self.enlist(cx, host);
            }
        }
        true
    }

    fn follow_own_addresses(&self, cx: &mut Context) {
        let (id, addresses) = (cx.info.replica, &cx.info.addresses);
        if let Some(own) = cx.ledger.replicas.get(id).filter(|own| own.addresses != *addresses) {
            let moved = Replica { addresses: addresses.clone(), ..own.clone() };
            record(cx, id, Some(moved));
        }
    }

    /// Takes one replica a step further on its way out, if it is on that way.
    fn review(&mut self, cx: &mut Context, id: ReplicaId, replica: &Replica, has_candidate: bool) {
        let table = &cx.ledger.replicas;
        let is_joining =
            |id| !self.is_silent(id) && !self.standings.get(&id).is_some_and(|it| it.is_voter);
        let may_be_replaced =
            has_candidate || self.recruit.is_some() || table.at_stage(Serving).any(is_joining);
        let why = match replica.stage {
            Dismissed if !self.standings.contains_key(&id) => {
                record(cx, id, None);
                return cx.emit(HeadEvent::ReplicaLeft(replica.host));
            }
            // It was elected just as its predecessor let it go, and may now be the only one left.
            Dismissed if id == cx.info.replica => {
                self.is_due = true;
                return set_stage(cx, id, Retiring);
            }
            Dismissed => return,
            // With nobody to take its place it may as well keep it, unless the others need its vote gone.
            _ if self.is_silent(id)
                && (may_be_replaced || table.all().any(|(_, it)| it.stage != Serving)) =>
            {
                "its head has fallen silent"
            }
            Serving if cx.ledger.hosts.get(replica.host).is_some_and(|host| host.is_draining()) => {
                return self.retire(cx, id);
            }
            Retiring
                if id == cx.info.replica
                    && !may_be_replaced
                    && table.at_stage(Serving).next().is_none() =>
            {
                set_stage(cx, id, Serving);
                return cx.emit(HeadEvent::ReplicaStays(replica.host));
            }
            // Its vote may be needed to remove one that is falling silent.
            Retiring if self.standings.values().any(|it| it.presence == Presence::Quiet) => return,
            Retiring if id != cx.info.replica && (self.are_complete(cx) || !may_be_replaced) => {
                "its head has retired"
            }
            Serving | Retiring => return,
        };
        cx.log_host(EventKind::HeadRemoved, replica.host, why);
        set_stage(cx, id, Dismissed);
        self.is_due = true;
    }

    /// In the user's order.
    fn candidates<'a>(
        &'a self,
        cx: &'a Context,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = Position> {
        let table = &cx.ledger.replicas;
        let has_replica = move |host| table.on(host).any(|id| !self.is_silent(id));
        let fit = cx.ledger.hosts.listed().filter(move |&(position, host)| {
            let machine = if host.spec.is_here { Position::ROOT } else { position };
            cx.is_up(position)
                && position == machine
                && !has_replica(position)
                && !cluster.is_quiet(cx, position)
                && self.failures.get(&position).is_none_or(|&(until, _)| until <= cx.now)
        });
        fit.map(|(position, _)| position)
    }

    fn enlist(&mut self, cx: &mut Context, host: Position) {
        let Some((_, profile)) = &cx.ledger.hosts[host].member else { return };
        let contact = Contact { peer: Peer::Daemon(host), addresses: profile.addresses.clone() };
        let id = cx.ledger.replicas.next_id();
        cx.ledger.commit(Record::Replica(id, None));
        cx.act(HeadAction::Recruit(id, contact));
        self.recruit = Some((id, host));
    }

    fn report_shortage(&mut self, cx: &mut Context, serving: usize) {
        let failures =
            self.failures.iter().filter(|(_, (until, _))| cx.now < *until || !cx.is_running());
        let failures = failures.map(|(&host, (_, why))| (cx.machine_name(host), why.as_str()));
        let mut lines = vec![format!(
            "the DVM has {} of {}, and no other host can hold one",
            serving,
            count(cx.settings.replicas, "head")
        )];
        lines.extend(fold_messages(failures));
        if !cx.is_running() {
            cx.end_dvm(&lines.join("\n"));
        } else if !std::mem::replace(&mut self.is_short, true) {
            cx.log(EventKind::HeadMissing, None, None, lines.join("\n"));
        }
    }
}

fn set_stage(cx: &mut Context, id: ReplicaId, stage: ReplicaStage) {
    let replica = cx.ledger.replicas.get(id).map(|replica| Replica { stage, ..replica.clone() });
    record(cx, id, replica);
}

/// Any of them may be the next leader, so every daemon is told.
fn record(cx: &mut Context, id: ReplicaId, replica: Option<Replica>) {
    cx.ledger.commit(Record::Replica(id, replica));
    let order = Order::Heads(cx.ledger.head, cx.replica_contacts());
    cx.links.order(Vec::from_iter(cx.links.hosts()), order);
}
