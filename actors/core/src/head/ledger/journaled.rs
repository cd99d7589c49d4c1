//! The ledger as the head's components have it: they can read it, but change it only by a record.

use std::ops::Deref;

use rlaunch_wire::client::Event;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::{AttemptId, JobId, Position};

use super::exchange::ExchangeStep;
use super::hosts::Host;
use super::job::{Change, World};
use super::{Ledger, Record};
use crate::head::mode::Mode;

/// What a record has done, for those who keep an index of their own.
#[derive(Debug)]
pub enum LedgerEvent {
    /// The job may now hold more or fewer slots on these hosts.
    Claims { job: JobId, hosts: Vec<Position> },
    /// An event for users, with its number.
    Logged { number: u64, event: Event },
}

#[derive(Debug)]
pub struct JournaledLedger {
    ledger: Ledger,
    /// The records that the driver has yet to take. `None` if no other head will ever need them.
    unjournaled: Option<Vec<Record>>,
    events: Vec<LedgerEvent>,
}

impl JournaledLedger {
    pub fn new(ledger: Ledger, mode: Mode) -> Self {
        let unjournaled = mode.survives_head().then(Vec::new);
        Self { ledger, unjournaled, events: Vec::new() }
    }

    /// Applies the record, and keeps it for the driver.
    pub fn commit(&mut self, record: Record) {
        if let Some(records) = &mut self.unjournaled {
            records.push(record.clone());
        }
        if let Some(event) = self.effect_of(&record) {
            self.events.push(event);
        }
        self.ledger.apply(record);
    }

    pub fn change_job(&mut self, id: JobId, change: Change) {
        self.commit(Record::Job(id, change));
    }

    pub fn take_step(&mut self, step: ExchangeStep) {
        self.commit(Record::Exchange(step));
    }

    /// Records the whole host, as `change` leaves it.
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
        let id = self.jobs.next_attempt(job);
        let first_rank = self.jobs[job].next_rank();
        for (_, share) in &mut world.homes {
            for run in &mut share.runs {
                run.ranks.start += first_rank;
                run.ranks.end += first_rank;
            }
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

    /// What other components must hear of a record that is about to be applied.
    fn effect_of(&self, record: &Record) -> Option<LedgerEvent> {
        match record {
            Record::Event(event) => {
                Some(LedgerEvent::Logged { number: self.event_count + 1, event: event.clone() })
            }
            Record::Job(id, change) => {
                let hosts = self.jobs.get(*id)?.hosts_affected_by(change)?;
                Some(LedgerEvent::Claims { job: *id, hosts })
            }
            Record::Ended(status) => {
                let hosts = self.jobs.get(status.id)?.claimed_hosts().collect();
                Some(LedgerEvent::Claims { job: status.id, hosts })
            }
            _ => None,
        }
    }
}

impl Deref for JournaledLedger {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}
