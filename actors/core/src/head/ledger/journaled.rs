//! The ledger as the head's components have it: they can read it, but change it only by a record.

use std::ops::Deref;

use rlaunch_wire::client::Event;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::{AttemptId, JobId, Position};

use super::exchange::ExchangeStep;
use super::hosts::Host;
use super::job::{Change, World};
use super::{Ledger, Record};

/// What a record has done, for those who keep an index of their own.
#[derive(Debug)]
pub enum LedgerEvent {
    /// The job may now hold more or fewer slots on these hosts.
    Claims(JobId, Vec<Position>),
    /// An event for users, with its number.
    Logged(u64, Event),
}

#[derive(Debug)]
pub struct JournaledLedger {
    ledger: Ledger,
    /// `None` if no other head will ever need them.
    unjournaled: Option<Vec<Record>>,
    events: Vec<LedgerEvent>,
}

impl JournaledLedger {
    pub fn new(ledger: Ledger, has_journal: bool) -> Self {
        Self { ledger, unjournaled: has_journal.then(Vec::new), events: Vec::new() }
    }

    pub fn commit(&mut self, record: Record) {
        if let Some(records) = &mut self.unjournaled {
            records.push(record.clone());
        }
        self.events.extend(self.effect_of(&record));
        self.ledger.apply(record);
    }

    pub fn change_job(&mut self, id: JobId, change: Change) {
        self.commit(Record::Job(id, change));
    }

    pub fn take_step(&mut self, step: ExchangeStep) {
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

    /// The ranks in `homes` count from 0. They get the job's next numbers.
    pub fn add_world(&mut self, job: JobId, mut world: World) -> AttemptId {
        let (id, first_rank) = (self.jobs.next_attempt(job), self.jobs[job].next_rank());
        for run in world.homes.iter_mut().flat_map(|(_, share)| &mut share.runs) {
            run.ranks = run.ranks.start + first_rank..run.ranks.end + first_rank;
        }
        self.change_job(job, Change::WorldAdded(id, World { first_rank, ..world }));
        id
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        self.unjournaled.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn take_events(&mut self) -> Vec<LedgerEvent> {
        std::mem::take(&mut self.events)
    }

    /// For a record that is about to be applied.
    fn effect_of(&self, record: &Record) -> Option<LedgerEvent> {
        let (id, change) = match record {
            Record::Event(event) => {
                return Some(LedgerEvent::Logged(self.event_count + 1, event.clone()));
            }
            Record::Job(id, change) => (*id, Some(change)),
            Record::Ended(status) => (status.id, None),
            _ => return None,
        };
        let job = self.jobs.get(id)?;
        let hosts = match change {
            Some(Change::PartEnded(part)) => vec![part.position],
            Some(Change::Reran(part, share)) => {
                vec![part.position, job.reruns.get(&share.ranks().next()?.0)?.last.position]
            }
            Some(Change::WorldAdded(_, world)) => world.homes.iter().map(|home| home.0).collect(),
            Some(Change::Hired(_, homes)) => homes.iter().map(|home| home.0).collect(),
            Some(Change::Started(start)) => {
                job.claimed_hosts().chain(start.homes.iter().map(|home| home.0)).collect()
            }
            None | Some(Change::Recovery(_) | Change::Restart(_) | Change::Ending) => {
                job.claimed_hosts().collect()
            }
            Some(_) => return None,
        };
        Some(LedgerEvent::Claims(id, hosts))
    }
}

impl Deref for JournaledLedger {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}
