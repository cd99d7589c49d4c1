//! What is under way between PMIx servers, across all jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rlaunch_wire::pmix::{Caller, Mail, Publication, Request};
use rlaunch_wire::{JobId, PartId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// How many requests each server has made.
    pub heard: BTreeMap<PartId, u64>,
    pub unanswered: BTreeMap<Caller, Request>,
    /// By its number, with the parts that have yet to confirm it.
    pub mail: BTreeMap<u64, (BTreeSet<PartId>, Arc<Mail>)>,
    pub mail_count: u64,
    pub published: BTreeMap<(String, JobId), Publication>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Asked(Caller, Request),
    Posted(BTreeSet<PartId>, Arc<Mail>),
    Received(PartId, u64),
    Published((String, JobId), Publication),
    Withdrawn((String, JobId)),
}

impl Exchange {
    pub(super) fn apply(&mut self, step: Step) {
        match step {
            Step::Asked(caller, request) => {
                self.heard.insert(caller.part, caller.number + 1);
                self.unanswered.insert(caller, request);
            }
            Step::Posted(parts, mail) => {
                if let Mail::Answer(callers, _) = &*mail {
                    callers.iter().for_each(|caller| drop(self.unanswered.remove(caller)));
                }
                self.mail_count += 1;
                self.mail.insert(self.mail_count, (parts, mail));
            }
            Step::Received(part, number) => self.strike(part, number..=number),
            Step::Published(key, publication) => drop(self.published.insert(key, publication)),
            Step::Withdrawn(key) => drop(self.published.remove(&key)),
        }
    }

    pub(super) fn forget_part(&mut self, part: PartId) {
        self.heard.remove(&part);
        let calls = Caller { part, number: 0 }..=Caller { part, number: u64::MAX };
        self.unanswered.extract_if(calls, |_, _| true).for_each(drop);
        self.strike(part, 0..=u64::MAX);
    }

    pub(super) fn forget_publications(&mut self, job: JobId) {
        self.published.retain(|(_, publisher), _| *publisher != job);
    }

    fn strike(&mut self, part: PartId, numbers: std::ops::RangeInclusive<u64>) {
        let delivered =
            self.mail.extract_if(numbers, |_, (to, _)| to.remove(&part) && to.is_empty());
        delivered.for_each(drop);
    }
}
