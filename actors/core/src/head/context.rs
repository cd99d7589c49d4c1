//! What all of the head's components share: the time, the ledger, and the ways out.

use std::collections::VecDeque;

use rlaunch_wire::client::{Event, EventKind, Greeting, HostState, Reply};
use rlaunch_wire::tree::ReplicaContact;
use rlaunch_wire::{JobId, Peer, Position};

use super::events::{DvmEvent, HeadEvent};
use super::interface::{ClientId, HeadAction, HeadInfo, Settings};
use super::ledger::{
    Absence, Change, Clock, DvmStage, Intent, JournaledLedger, Ledger, Milestone, Record,
    ReplicaStage,
};
use super::links::{Links, is_remote};
use super::timer::HeadTimer;
use crate::Time;
use crate::time::Timers;

#[derive(Debug)]
pub struct Context {
    /// In the DVM's time, like all the timers.
    pub now: Time,
    pub clock: Clock,
    pub settings: Settings,
    pub info: HeadInfo,
    pub ledger: JournaledLedger,
    pub links: Links,
    pub timers: Timers<HeadTimer>,
    pub actions: VecDeque<HeadAction>,
    events: Vec<HeadEvent>,
}

impl Context {
    /// `ledger` is the last head's, if there was one.
    pub fn new(reading: Time, settings: Settings, info: HeadInfo, ledger: Option<Ledger>) -> Self {
        let epoch = ledger.as_ref().map_or(0, |ledger| ledger.head.epoch + 1);
        let now = ledger.as_ref().map_or(Time::default(), |ledger| {
            // This machine's date may be behind the last one's.
            let date = ledger.events.back().map_or(info.date, |last| last.time.max(info.date));
            // Release 0.1.0 used its machine's clock as it was.
            ledger.clock.as_ref().map_or(reading, |last| last.carry_on(info.boot, reading, date))
        });
        let clock = Clock { boot: info.boot, reading, date: info.date, dvm_time: now };
        let has_successors = settings.standing || settings.is_replicated();
        let mut ledger = JournaledLedger::new(ledger.unwrap_or_default(), has_successors);
        ledger.commit(Record::Head(Greeting { identity: info.identity, epoch }));
        ledger.commit(Record::Clock(clock.clone()));
        let mut timers = Timers::new();
        timers.set(HeadTimer::Tick, now + settings.policy.tick());
        let (links, actions, events) = (Links::new(epoch), VecDeque::new(), Vec::new());
        Self { now, clock, settings, info, ledger, links, timers, actions, events }
    }

    pub fn act(&mut self, action: HeadAction) {
        self.actions.push_back(action);
    }

    /// A job whose front end has gone has nobody to reply to.
    pub fn reply(&mut self, client: impl Into<Option<ClientId>>, reply: Reply) {
        match client.into() {
            Some(client) if is_remote(client) => self.links.reply(client, &reply),
            Some(client) => self.act(HeadAction::Reply(client, reply)),
            None => {}
        }
    }

    /// Tells the other components.
    pub fn emit(&mut self, event: HeadEvent) {
        self.events.push(event);
    }

    /// The ledger's come first, so that indexes are up to date when any other is handled.
    pub fn take_events(&mut self) -> Vec<HeadEvent> {
        let of_ledger = self.ledger.take_events().into_iter().map(HeadEvent::Ledger);
        of_ledger.chain(self.events.drain(..)).collect()
    }

    /// Adds to what `rlaunch ctl events` shows.
    pub fn log(
        &mut self,
        kind: EventKind,
        host: Option<Position>,
        job: Option<JobId>,
        message: String,
    ) {
        let time = self.clock.date_at(self.now);
        let host = host.map(|position| self.machine_name(position).to_owned());
        self.ledger.commit(Record::Event(Event { time, kind, message, host, job }));
    }

    pub fn log_host(&mut self, kind: EventKind, host: Position, message: impl Into<String>) {
        self.log(kind, Some(host), None, message.into());
    }

    pub fn log_job(&mut self, kind: EventKind, job: JobId, message: impl Into<String>) {
        self.log(kind, None, Some(job), message.into());
    }

    pub fn mark(&mut self, job: JobId, milestone: Milestone) {
        self.ledger.change_job(job, Change::Reached(milestone, self.clock.date_at(self.now)));
    }

    pub fn is_running(&self) -> bool {
        self.ledger.stage == DvmStage::Running
    }

    /// Why the DVM is ending, if it is.
    pub fn end_reason(&self) -> Option<&str> {
        if let DvmStage::Ending(reason) = &self.ledger.stage { Some(reason) } else { None }
    }

    /// Ends every job, and then the DVM. Only the first reason counts.
    pub fn end_dvm(&mut self, reason: &str) {
        if self.end_reason().is_none() {
            self.ledger.commit(Record::Stage(DvmStage::Ending(reason.to_owned())));
            self.emit(HeadEvent::Dvm(DvmEvent::Ending(reason.to_owned())));
        }
    }

    /// The job that a DVM which is not a standing one was made for, and ends with.
    pub fn own_job(&self) -> Option<JobId> {
        (!self.settings.standing).then_some(JobId(1))
    }

    pub fn host_state(&self, position: Position) -> HostState {
        let host = &self.ledger.hosts[position];
        match (host.member.is_some(), host.intent, host.absence) {
            (true, ..) if self.links.is_unreachable(position) => HostState::Unreachable,
            (true, Intent::Serve, _) => HostState::Up,
            (true, Intent::Cordon, _) => HostState::Cordoned,
            (true, Intent::Drain(_), _) => HostState::Draining,
            (false, _, Absence::Starting) => HostState::Starting,
            (false, _, Absence::Returning | Absence::Lost) => HostState::Lost,
            (false, _, Absence::Drained) => HostState::Drained,
            (false, _, Absence::Quarantined) => HostState::Quarantined,
        }
    }

    pub fn is_up(&self, position: Position) -> bool {
        self.host_state(position) == HostState::Up
    }

    /// The machine that this head runs on, which is among the hosts only if the user has listed it.
    pub fn own_host(&self) -> Position {
        self.ledger.replicas.get(self.info.replica).map_or(Position::ROOT, |own| own.host)
    }

    /// A head goes by the name under which the user listed its machine.
    pub fn machine_name(&self, position: Position) -> &str {
        self.ledger.hosts.get(position).map_or(&self.settings.origin, |host| &host.spec.name)
    }

    pub fn peer_name(&self, peer: Peer) -> &str {
        self.machine_name(if let Peer::Daemon(position) = peer {
            position
        } else {
            self.own_host()
        })
    }

    /// This one first, and then in the order in which it would hand over. Empty with one head.
    pub fn replica_contacts(&self) -> Vec<ReplicaContact> {
        let mut replicas = Vec::from_iter(self.ledger.replicas.all());
        replicas
            .sort_by_key(|(id, it)| (*id != self.info.replica, it.stage != ReplicaStage::Serving));
        replicas
            .iter()
            .map(|(_, it)| it.contact(&self.ledger.hosts, &self.settings.origin))
            .collect()
    }

    /// Whether the DVM's fate hangs on this client: the front end that made it, for as long as no
    /// other head could go on without it.
    pub fn is_owner(&self, client: ClientId) -> bool {
        client == ClientId::FIRST && !(self.settings.is_replicated() && self.is_running())
    }
}
