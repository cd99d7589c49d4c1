//! All that a head must not forget. It changes only in [`Ledger::apply`], one record at a time, so
//! the same records give the next head the same ledger.
//!
//! These types are the journal's format. A name must stay, and a new field needs a default.

mod exchange;
mod hosts;
mod job;
mod jobs;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

use rlaunch_wire::client::{Event, EventKind, Greeting, JobStatus};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::{JobId, Position};
use serde::{Deserialize, Serialize};

use self::exchange::Exchange;
pub(super) use self::exchange::Step;
pub(super) use self::hosts::{Absence, DrainStep, Host, Hosts, Intent};
pub(super) use self::job::{Change, Culprit, Fate, Grounds, Job, Retry, Start, Verdict, World};
use self::jobs::Jobs;

const EVENTS_KEPT: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub(super) head: Greeting,
    pub(super) stage: Stage,
    pub(super) hosts: Hosts,
    pub(super) jobs: Jobs,
    pub(super) events: VecDeque<Event>,
    pub(super) event_count: u64,
    #[serde(default)]
    pub(super) exchange: Exchange,
    #[serde(default)]
    pub(super) event_counts: BTreeMap<EventKind, u64>,
    /// How many records have made it.
    #[serde(default)]
    length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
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
    Stage(Stage),
    HostAdded(HostSpec),
    Host(Position, Box<Host>),
    Submitted(Arc<JobRequest>),
    Job(JobId, Change),
    Ended(JobStatus),
    Event(Event),
    Exchange(Step),
}

impl Ledger {
    pub fn replay(records: impl IntoIterator<Item = Record>) -> Self {
        let mut ledger = Self::default();
        records.into_iter().for_each(|record| ledger.apply(record));
        ledger
    }

    /// A DVM that never finished starting is not worth a new head: its user has been told so.
    pub fn can_resume(&self, identity: u64) -> bool {
        self.head.identity == identity && self.stage != Stage::Starting
    }

    /// It only ever grows, so it shows whether a journal has lost records.
    pub fn length(&self) -> u64 {
        self.length
    }

    fn apply(&mut self, record: Record) {
        self.length += 1;
        match record {
            Record::Snapshot(ledger) => *self = *ledger,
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
                self.jobs.retire(status);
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

/// A ledger that can be read, but changed only by a record.
#[derive(Debug)]
pub(super) struct Kept {
    ledger: Ledger,
    /// `None` if no other head will ever need them.
    unjournalled: Option<Vec<Record>>,
}

impl Kept {
    pub fn new(ledger: Ledger, journalled: bool) -> Self {
        Self { ledger, unjournalled: journalled.then(Vec::new) }
    }

    pub fn commit(&mut self, record: Record) {
        if let Some(records) = &mut self.unjournalled {
            records.push(record.clone());
        }
        self.ledger.apply(record);
    }

    pub fn change_job(&mut self, id: JobId, change: Change) {
        self.commit(Record::Job(id, change));
    }

    pub fn take_step(&mut self, step: Step) {
        self.commit(Record::Exchange(step));
    }

    pub fn change_host(&mut self, position: Position, change: impl FnOnce(&mut Host)) {
        let mut host = self.hosts[position].clone();
        change(&mut host);
        self.commit(Record::Host(position, host.into()));
    }

    pub fn add_host(&mut self, spec: HostSpec) -> Position {
        let position = self.hosts.position_for(&spec);
        self.commit(Record::HostAdded(spec));
        position
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        self.unjournalled.as_mut().map(std::mem::take).unwrap_or_default()
    }
}

impl Deref for Kept {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}
