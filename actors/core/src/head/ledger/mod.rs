//! All that a head must not forget. It changes only in [`Ledger::apply`], one record at a time, so
//! the same records give the next head the same ledger.
//!
//! These types are the journal's format. A name must stay, and a new field needs a default.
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

use rlaunch_wire::client::{Event, EventKind, Greeting, JobStatus};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::replica::ReplicaId;
use rlaunch_wire::{JobId, Position};
use serde::{Deserialize, Serialize};

pub use self::clock::Clock;
use self::exchange::Exchange;
pub use self::exchange::ExchangeStep;
pub use self::hosts::{Absence, DrainStep, Host, Hosts, Intent};
pub use self::job::{
    Change, Culprit, Fate, Grounds, Job, Milestone, Omen, Retry, Start, SuspicionStep, Verdict,
    World,
};
use self::jobs::JobTable;
pub use self::journaled::{JournaledLedger, LedgerEvent};
pub use self::replicas::{Replica, ReplicaStage, ReplicaTable};

const EVENTS_KEPT: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub(super) head: Greeting,
    pub(super) stage: DvmStage,
    pub(super) hosts: Hosts,
    pub(super) jobs: JobTable,
    pub(super) events: VecDeque<Event>,
    pub(super) event_count: u64,
    #[serde(default)]
    pub(super) exchange: Exchange,
    #[serde(default)]
    pub(super) event_counts: BTreeMap<EventKind, u64>,
    /// The last head's. Release 0.1.0 wrote none.
    #[serde(default)]
    pub(super) clock: Option<Clock>,
    #[serde(default)]
    pub(super) replicas: ReplicaTable,
    /// How many records have made it.
    #[serde(default)]
    length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DvmStage {
    #[default]
    Starting,
    Running,
    /// With the reason.
    Ending(String),
}

/// One decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Stands for all the records before it.
    Snapshot(Box<Ledger>),
    Head(Greeting),
    Stage(DvmStage),
    HostAdded(HostSpec),
    Host(Position, Box<Host>),
    Submitted(Arc<JobRequest>),
    Job(JobId, Change),
    Ended(Box<JobStatus>),
    Event(Event),
    Exchange(ExchangeStep),
    Clock(Clock),
    /// `None` takes it out, or only uses its id up.
    Replica(ReplicaId, Option<Replica>),
}

impl Ledger {
    pub fn replay(records: impl IntoIterator<Item = Record>) -> Self {
        let mut ledger = Self::default();
        records.into_iter().for_each(|record| ledger.apply(record));
        ledger
    }

    /// A DVM that never finished starting is not worth a new head: its user has been told so.
    pub fn can_resume(&self, identity: u64) -> bool {
        self.head.identity == identity && self.stage != DvmStage::Starting
    }

    /// It only ever grows, so it shows whether a journal has lost records.
    pub fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn apply(&mut self, record: Record) {
        self.length += 1;
        match record {
            Record::Snapshot(ledger) => {
                *self = *ledger;
                self.jobs.reindex();
                self.exchange.reindex();
            }
            Record::Clock(clock) => self.clock = Some(clock),
            Record::Replica(id, replica) => self.replicas.set(id, replica),
            Record::Head(head) => self.head = head,
            Record::Stage(stage) => self.stage = stage,
            Record::HostAdded(spec) => self.hosts.insert(spec),
            Record::Host(position, host) => self.hosts.replace(position, *host),
            Record::Submitted(request) => self.jobs.insert(Job::new(request, self.hosts.end())),
            Record::Job(id, change) => {
                match change {
                    Change::PartEnded(part) => self.exchange.forget_part(part),
                    Change::Restart(_) => self.exchange.forget_publications(id),
                    _ => {}
                }
                self.jobs.apply(id, change);
            }
            Record::Ended(status) => {
                self.exchange.forget_publications(status.id);
                self.jobs.retire(*status);
            }
            Record::Exchange(step) => self.exchange.apply(step),
            Record::Event(event) => {
                if self.events.len() == EVENTS_KEPT {
                    self.events.pop_front();
                }
                *self.event_counts.entry(event.kind).or_default() += 1;
                self.events.push_back(event);
                self.event_count += 1;
            }
        }
    }
}
