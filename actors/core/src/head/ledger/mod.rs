//! All that a head must not forget. It changes only in [`Ledger::apply`], one record at a time, so
//! the same records give the next head the same ledger.
//!
//! Only heads of one binary exchange records, so these types may change freely.
//! Fields that serde skips are indexes: kept up record by record, and made again from a snapshot.

mod clock;
mod exchange;
mod hosts;
mod job;
mod jobs;
mod journaled;
mod replicas;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use rlaunch_wire::client::{Event, EventKind, Greeting, JobStatus};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::tree::ReplicaContact;
use rlaunch_wire::{JobId, Position};
use serde::{Deserialize, Serialize};

pub use self::clock::Clock;
use self::exchange::Exchange;
pub use self::exchange::ExchangeStep;
pub use self::hosts::{
    Absence, DrainStep, Host, Hosts, Intent, JobCordon, Member, PlannedEviction,
};
pub use self::job::*;
use self::jobs::JobTable;
pub use self::journaled::{JournaledLedger, LedgerEvent};
pub use self::replicas::{Replica, ReplicaStage, ReplicaTable};
use crate::Time;

/// How many of the newest events `rlaunch ctl events` can show.
const EVENTS_KEPT: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The DVM's identity, and the epoch of its newest head.
    pub(super) head: Greeting,
    pub(super) stage: DvmStage,
    pub(super) hosts: Hosts,
    pub(super) jobs: JobTable,
    pub(super) events: VecDeque<Event>,
    /// How many events there have ever been.
    pub(super) event_count: u64,
    /// The same count, by kind.
    pub(super) event_counts: BTreeMap<EventKind, u64>,
    pub(super) exchange: Exchange,
    /// The moment at which the newest head was made.
    clock: Clock,
    pub(super) replicas: ReplicaTable,
    /// How many records have made the ledger.
    length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DvmStage {
    #[default]
    Starting,
    Running,
    /// With the reason, as users are told it.
    Ending(String),
}

/// One decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Stands for all the records before it, together with the `SnapshotJob`s that follow.
    Snapshot(Box<Ledger>),
    /// An unfinished job that the snapshot before it has left out.
    SnapshotJob(JobId, Box<Job>),
    /// A new head has begun.
    Head(Greeting),
    Stage(DvmStage),
    HostAdded(HostSpec),
    /// Replaces all that is known of the host.
    Host(Position, Box<Host>),
    Submitted(Arc<JobRequest>),
    Job(JobId, Change),
    /// Only this status is kept of the job from now on.
    Ended(Box<JobStatus>),
    Event(Event),
    Exchange(ExchangeStep),
    /// A new head's clocks, from which the next goes on.
    Clock(Clock),
    /// `None` takes the replica out, or uses up the id of one that is yet to be started.
    Replica(ReplicaId, Option<Replica>),
}

impl Ledger {
    pub fn replay(records: impl IntoIterator<Item = Record>) -> Self {
        let mut ledger = Self::default();
        for record in records {
            ledger.apply(record);
        }
        ledger
    }

    /// A snapshot: records that give this ledger again, whatever came before them. Each unfinished
    /// job has its own, since a long queue of jobs with their environments can be of any size.
    pub fn into_records(mut self) -> impl Iterator<Item = Record> {
        let jobs = self.jobs.take_unfinished();
        // Each job's record counts, so a snapshot that lacks any gives a ledger that is too short.
        self.length -= jobs.len() as u64;

        let jobs = jobs.into_iter().map(|(id, job)| Record::SnapshotJob(id, Box::new(job)));
        std::iter::once(Record::Snapshot(Box::new(self))).chain(jobs)
    }

    /// A DVM that never finished starting is not worth a new head: its user has been told so.
    pub fn can_resume(&self, identity: u64) -> bool {
        self.head.identity == identity && self.stage != DvmStage::Starting
    }

    /// How many records have made the ledger. That only ever grows, so it shows whether a journal has lost records.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Whether the DVM has started, and is not ending.
    pub fn is_running(&self) -> bool {
        self.stage == DvmStage::Running
    }

    /// Whether users have yet to be told of some job's end.
    pub fn has_open_jobs(&self) -> bool {
        self.jobs.all_open().next().is_some()
    }

    pub fn replicas(&self) -> &ReplicaTable {
        &self.replicas
    }

    /// `origin` names the first machine, which need not be a host.
    pub fn contact_of(&self, replica: &Replica, origin: &str) -> ReplicaContact {
        let host = self.hosts.get(replica.host).map_or(origin, |host| &host.spec.name);
        ReplicaContact { host: host.to_owned(), addresses: replica.addresses.clone() }
    }

    /// The DVM's time for a head that takes over, given the clocks of its machine.
    pub(super) fn dvm_time_at(&self, boot: u64, reading: Time, date: SystemTime) -> Time {
        // This machine's date may be behind the last one's.
        let date = self.events.back().map_or(date, |last| last.time.max(date));
        self.clock.carry_on(boot, reading, date)
    }

    /// Checks the parts that no component of the head checks. See [`Head::check_invariants`].
    ///
    /// [`Head::check_invariants`]: super::Head::check_invariants
    pub fn check_invariants(&self) {
        let kept = self.event_count.min(EVENTS_KEPT as u64);
        assert_eq!(self.events.len() as u64, kept, "invariant: events were lost, or are too many");
        let by_kind: u64 = self.event_counts.values().sum();
        assert_eq!(by_kind, self.event_count, "invariant: events are miscounted by kind");
        self.replicas.check_invariants();
    }

    pub fn apply(&mut self, record: Record) {
        self.length += 1;
        match record {
            Record::Snapshot(ledger) => {
                *self = *ledger;
                self.jobs.reindex();
                self.exchange.reindex();
            }
            Record::SnapshotJob(id, job) => self.jobs.restore(id, *job),
            Record::Clock(clock) => self.clock = clock,
            Record::Replica(id, replica) => self.replicas.set(id, replica),
            Record::Head(head) => self.head = head,
            Record::Stage(stage) => self.stage = stage,
            Record::HostAdded(spec) => self.hosts.insert(spec),
            Record::Host(position, host) => self.hosts.replace(position, *host),
            Record::Submitted(request) => self.jobs.insert(Job::new(request, self.hosts.end())),
            Record::Job(id, change) => self.apply_to_job(id, change),
            Record::Ended(status) => {
                self.exchange.forget_publications(status.id);
                self.jobs.retire(*status);
            }
            Record::Exchange(step) => self.exchange.apply(step),
            Record::Event(event) => self.add_event(event),
        }
    }

    fn apply_to_job(&mut self, id: JobId, change: Change) {
        match change {
            Change::PartEnded(part) => self.exchange.forget_part(part),
            Change::Phase(Transition::RestartOrdered(_)) => self.exchange.forget_publications(id),
            _ => {}
        }
        self.jobs.apply(id, change);
    }

    fn add_event(&mut self, event: Event) {
        self.event_count += 1;
        *self.event_counts.entry(event.kind).or_default() += 1;
        if self.events.len() == EVENTS_KEPT {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }
}
