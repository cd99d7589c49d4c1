//! What all of the head's components share: the time, the ledger, and the ways out.

use std::collections::VecDeque;
use std::fmt::Display;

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
    /// What the driver has yet to take. Messages for the tree wait in `links`.
    pub actions: VecDeque<HeadAction>,
    /// What the components have yet to be told.
    events: Vec<HeadEvent>,
}

impl Context {
    /// For a DVM's first head. `reading` is the time by the driver's own clock.
    pub fn first(reading: Time, settings: Settings, info: HeadInfo) -> Self {
        let clock = info.clock(reading, Time::default());
        Self::new(clock, settings, info, Ledger::default(), 0)
    }

    /// For a head that takes over with its predecessor's ledger.
    pub fn successor(clock: Clock, settings: Settings, info: HeadInfo, ledger: Ledger) -> Self {
        let epoch = ledger.head.epoch + 1;
        Self::new(clock, settings, info, ledger, epoch)
    }

    fn new(clock: Clock, settings: Settings, info: HeadInfo, ledger: Ledger, epoch: u32) -> Self {
        let mut ledger = JournaledLedger::new(ledger, settings.mode);
        ledger.commit(Record::Head(Greeting { identity: info.identity, epoch }));
        ledger.commit(Record::Clock(clock.clone()));

        let now = clock.dvm_time;
        let mut timers = Timers::new();
        timers.set(HeadTimer::Tick, now + settings.policy.tick());
        Self {
            now,
            clock,
            settings,
            info,
            ledger,
            links: Links::new(epoch),
            timers,
            actions: VecDeque::new(),
            events: Vec::new(),
        }
    }

    /// Asks the driver to do something.
    pub fn act(&mut self, action: HeadAction) {
        self.actions.push_back(action);
    }

    /// `client` may be `None`, as for a job whose front end has gone. The reply is then dropped.
    pub fn reply(&mut self, client: impl Into<Option<ClientId>>, reply: Reply) {
        match client.into() {
            Some(client) if is_remote(client) => self.links.reply(client, reply),
            Some(client) => self.act(HeadAction::Reply(client, reply)),
            None => {}
        }
    }

    /// Tells the other components.
    pub fn emit(&mut self, event: HeadEvent) {
        self.events.push(event);
    }

    /// The ledger's events come first, so that indexes are up to date when any other is handled.
    pub fn take_events(&mut self) -> Vec<HeadEvent> {
        let of_ledger = self.ledger.take_events().into_iter().map(HeadEvent::Ledger);
        // This takes over the ledger's vector, where a chain would allocate another.
        let mut events: Vec<HeadEvent> = of_ledger.collect();
        events.append(&mut self.events);
        events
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

    pub fn log_host(&mut self, kind: EventKind, host: Position, message: impl Display) {
        self.log(kind, Some(host), None, message.to_string());
    }

    pub fn log_job(&mut self, kind: EventKind, job: JobId, message: impl Display) {
        self.log(kind, None, Some(job), message.to_string());
    }

    /// Notes the date at which the job has come this far.
    pub fn mark(&mut self, job: JobId, milestone: Milestone) {
        let date = self.clock.date_at(self.now);
        self.ledger.change_job(job, Change::Reached(milestone, date));
    }

    pub fn is_running(&self) -> bool {
        self.ledger.is_running()
    }

    /// Why the DVM is ending, if it is.
    pub fn end_reason(&self) -> Option<&str> {
        match &self.ledger.stage {
            DvmStage::Ending(reason) => Some(reason),
            DvmStage::Starting | DvmStage::Running => None,
        }
    }

    /// Ends every job, and then the DVM. Only the first cause counts.
    pub fn end_dvm(&mut self, cause: impl Display) {
        if self.end_reason().is_none() {
            let reason = cause.to_string();
            self.ledger.commit(Record::Stage(DvmStage::Ending(reason.clone())));
            self.emit(HeadEvent::Dvm(DvmEvent::Ending(reason)));
        }
    }

    /// The job that a DVM which is not a standing one was made for, and ends with.
    pub fn own_job(&self) -> Option<JobId> {
        if self.settings.mode.is_standing() { None } else { Some(JobId(1)) }
    }

    pub fn host_state(&self, position: Position) -> HostState {
        let host = &self.ledger.hosts[position];
        if host.member.is_none() {
            return match host.absence {
                Absence::Starting => HostState::Starting,
                Absence::Returning | Absence::Lost => HostState::Lost,
                Absence::Drained => HostState::Drained,
                Absence::Quarantined => HostState::Quarantined,
            };
        }
        if self.links.is_unreachable(position) {
            return HostState::Unreachable;
        }
        match host.intent {
            Intent::Serve => HostState::Up,
            Intent::Cordon => HostState::Cordoned,
            Intent::Drain(_) => HostState::Draining,
        }
    }

    pub fn is_up(&self, position: Position) -> bool {
        self.host_state(position) == HostState::Up
    }

    /// The machine that this head runs on, which is among the hosts only if the user has listed it.
    pub fn own_host(&self) -> Position {
        self.ledger.replicas.get(self.info.replica).map_or(Position::ROOT, |own| own.host)
    }

    /// The name under which the user listed the machine. The first machine may have none but its own.
    pub fn machine_name(&self, position: Position) -> &str {
        self.ledger.hosts.get(position).map_or(&self.settings.origin, |host| &host.spec.name)
    }

    pub fn peer_name(&self, peer: Peer) -> &str {
        match peer {
            Peer::Daemon(position) => self.machine_name(position),
            Peer::Head => self.machine_name(self.own_host()),
        }
    }

    /// This replica first, and then in the order in which it would hand over. Empty with one head.
    pub fn replica_contacts(&self) -> Vec<ReplicaContact> {
        let mut replicas: Vec<_> = self.ledger.replicas.all().collect();
        replicas.sort_by_key(|(id, replica)| {
            (*id != self.info.replica, replica.stage != ReplicaStage::Serving)
        });
        let origin = &self.settings.origin;
        replicas.iter().map(|(_, replica)| self.ledger.contact_of(replica, origin)).collect()
    }

    /// Whether the DVM's fate hangs on this client: the front end that made it, for as long as no
    /// other head could go on without it, and no output writer would have its job's end to record.
    pub fn is_owner(&self, client: ClientId) -> bool {
        let own_job = self.own_job().and_then(|id| self.ledger.jobs.get(id));
        let is_for_detached_list = own_job.is_some_and(|job| job.request.is_detached_list());
        let could_go_on = self.settings.mode.head_can_move() || is_for_detached_list;
        client == ClientId::FIRST && !(could_go_on && self.is_running())
    }
}
