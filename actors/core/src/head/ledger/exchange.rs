//! What is under way between PMIx servers, across all jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rlaunch_wire::pmix::{Caller, PmixMessage, PmixRequest, Publication, Refusal};
use rlaunch_wire::{AttemptId, JobId, PartId, Rank};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// How many requests each server has made.
    pub heard: BTreeMap<PartId, u64>,
    pub unanswered: BTreeMap<Caller, PmixRequest>,
    /// By its number, with the parts that have yet to confirm it.
    #[serde(rename = "mail")]
    pub messages: BTreeMap<u64, (BTreeSet<PartId>, Arc<PmixMessage>)>,
    #[serde(rename = "mail_count")]
    pub message_count: u64,
    pub published: BTreeMap<(String, JobId), Publication>,
    /// By the world that each is starting.
    pub spawns: BTreeMap<AttemptId, PendingSpawn>,
    /// For the parts that a server has been told of.
    pub first_node_ranks: BTreeMap<PartId, u32>,
    #[serde(skip)]
    messages_by_part: BTreeSet<(PartId, u64)>,
    #[serde(skip)]
    keys_by_job: BTreeMap<JobId, BTreeSet<String>>,
}

/// A spawn whose ranks have neither all started nor all gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingSpawn {
    pub caller: Caller,
    /// The job's number for the rank that has called.
    pub parent: Rank,
    /// Once it has one, its ranks are being stopped.
    pub failure: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExchangeStep {
    Asked(Caller, PmixRequest),
    Posted(BTreeSet<PartId>, Arc<PmixMessage>),
    Received(PartId, u64),
    Published((String, JobId), Publication),
    Withdrawn((String, JobId)),
    SpawnBegun { world: AttemptId, caller: Caller, parent: Rank },
    SpawnFailed(AttemptId, Refusal),
    SpawnSettled(AttemptId),
    NodeRanks(Vec<(PartId, u32)>),
}

impl Exchange {
    pub(super) fn apply(&mut self, step: ExchangeStep) {
        match step {
            ExchangeStep::Asked(caller, request) => {
                self.heard.insert(caller.part, caller.number + 1);
                self.unanswered.insert(caller, request);
            }
            ExchangeStep::Posted(parts, message) => {
                if let PmixMessage::Answer(callers, _) = &*message {
                    callers.iter().for_each(|caller| drop(self.unanswered.remove(caller)));
                }
                self.message_count += 1;
                self.messages_by_part.extend(parts.iter().map(|&part| (part, self.message_count)));
                self.messages.insert(self.message_count, (parts, message));
            }
            ExchangeStep::Received(part, number) => self.strike(part, number..=number),
            ExchangeStep::Published(key, publication) => {
                self.keys_by_job.entry(key.1).or_default().insert(key.0.clone());
                self.published.insert(key, publication);
            }
            ExchangeStep::Withdrawn(key) => {
                self.published.remove(&key);
                let emptied =
                    |_: &_, keys: &mut BTreeSet<_>| keys.remove(&key.0) && keys.is_empty();
                self.keys_by_job.extract_if(key.1..=key.1, emptied).for_each(drop);
            }
            ExchangeStep::SpawnBegun { world, caller, parent } => {
                self.spawns.insert(world, PendingSpawn { caller, parent, failure: None });
            }
            ExchangeStep::SpawnFailed(world, refusal) => {
                if let Some(spawn) = self.spawns.get_mut(&world) {
                    spawn.failure = Some(refusal);
                }
            }
            ExchangeStep::SpawnSettled(world) => {
                self.spawns.remove(&world);
            }
            ExchangeStep::NodeRanks(firsts) => self.first_node_ranks.extend(firsts),
        }
    }

    pub(super) fn reindex(&mut self) {
        let messages = self.messages.iter();
        self.messages_by_part = messages
            .flat_map(|(&number, (to, _))| to.iter().map(move |&part| (part, number)))
            .collect();
        for (key, job) in self.published.keys() {
            self.keys_by_job.entry(*job).or_default().insert(key.clone());
        }
    }

    pub fn keys_of(&self, job: JobId) -> impl Iterator<Item = &String> {
        self.keys_by_job.get(&job).into_iter().flatten()
    }

    pub(super) fn forget_part(&mut self, part: PartId) {
        self.heard.remove(&part);
        self.first_node_ranks.remove(&part);
        let calls = Caller { part, number: 0 }..=Caller { part, number: u64::MAX };
        self.unanswered.extract_if(calls, |_, _| true).for_each(drop);
        self.strike(part, 0..=u64::MAX);
    }

    pub(super) fn forget_publications(&mut self, job: JobId) {
        for key in self.keys_by_job.remove(&job).unwrap_or_default() {
            self.published.remove(&(key, job));
        }
    }

    fn strike(&mut self, part: PartId, numbers: std::ops::RangeInclusive<u64>) {
        let struck = (part, *numbers.start())..=(part, *numbers.end());
        for (_, number) in self.messages_by_part.extract_if(struck, |_| true) {
            let is_last = |_: &_, (to, _): &mut (BTreeSet<_>, _)| to.remove(&part) && to.is_empty();
            self.messages.extract_if(number..=number, is_last).for_each(drop);
        }
    }
}
