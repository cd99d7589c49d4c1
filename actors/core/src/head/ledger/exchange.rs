//! What is under way between PMIx servers, across all jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rlaunch_wire::pmix::{Caller, PmixMessage, PmixRequest, Publication, Refusal};
use rlaunch_wire::{AttemptId, JobId, PartId, Rank};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// How many requests each part's server has made.
    requests_heard: BTreeMap<PartId, u64>,
    pub unanswered: BTreeMap<Caller, PmixRequest>,
    /// The messages that some server has yet to confirm, by their numbers.
    pub messages: BTreeMap<u64, PostedMessage>,
    /// The number of the last message that was posted.
    pub message_count: u64,
    /// By key, and by the job that has published it.
    published: BTreeMap<(String, JobId), Publication>,
    /// By the world that each is starting.
    pub spawns: BTreeMap<AttemptId, PendingSpawn>,
    /// The node rank of each part's first rank, for the parts that a server has been told of.
    pub first_node_ranks: BTreeMap<PartId, u32>,
    /// An index of `messages`.
    #[serde(skip)]
    messages_by_part: BTreeSet<(PartId, u64)>,
    /// An index of `published`.
    #[serde(skip)]
    keys_by_job: BTreeMap<JobId, BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PostedMessage {
    pub message: Arc<PmixMessage>,
    /// The parts whose servers have yet to confirm it.
    pub unconfirmed: BTreeSet<PartId>,
}

/// A spawn whose ranks have neither all started nor all gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingSpawn {
    pub caller: Caller,
    /// The job's number for the rank that has called.
    pub parent: Rank,
    /// Once the spawn has failed, its ranks are being stopped.
    pub failure: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExchangeStep {
    Asked { caller: Caller, request: PmixRequest },
    Posted { parts: BTreeSet<PartId>, message: Arc<PmixMessage> },
    Received { part: PartId, number: u64 },
    Published { key: String, job: JobId, publication: Publication },
    Withdrawn { key: String, job: JobId },
    SpawnBegun { world: AttemptId, caller: Caller, parent: Rank },
    SpawnFailed { world: AttemptId, refusal: Refusal },
    SpawnSettled(AttemptId),
    NodeRanks(Vec<(PartId, u32)>),
}

impl Exchange {
    /// Otherwise the server has sent this request again, to a new head.
    pub fn is_new(&self, caller: Caller) -> bool {
        self.requests_heard.get(&caller.part).is_none_or(|&heard| heard <= caller.number)
    }

    pub fn publication(&self, key: &str, job: JobId) -> Option<&Publication> {
        self.published.get(&(key.to_owned(), job))
    }

    /// What any job has published under this key, the oldest job's first.
    pub fn publications_of<'a>(
        &'a self,
        key: &str,
    ) -> impl DoubleEndedIterator<Item = (JobId, &'a Publication)> + use<'a> {
        let of_any_job = (key.to_owned(), JobId(0))..=(key.to_owned(), JobId(u64::MAX));
        self.published.range(of_any_job).map(|((_, job), publication)| (*job, publication))
    }

    pub fn publication_count(&self) -> usize {
        self.published.len()
    }

    pub fn keys_of(&self, job: JobId) -> impl Iterator<Item = &String> {
        self.keys_by_job.get(&job).into_iter().flatten()
    }

    /// The parts that anything is kept for. One may come more than once.
    pub fn known_parts(&self) -> impl Iterator<Item = PartId> {
        self.requests_heard.keys().chain(self.first_node_ranks.keys()).copied()
    }

    pub(super) fn apply(&mut self, step: ExchangeStep) {
        match step {
            ExchangeStep::Asked { caller, request } => {
                self.requests_heard.insert(caller.part, caller.number + 1);
                self.unanswered.insert(caller, request);
            }
            ExchangeStep::Posted { parts, message } => self.post(parts, message),
            ExchangeStep::Received { part, number } => self.confirm(part, number),
            ExchangeStep::Published { key, job, publication } => {
                self.keys_by_job.entry(job).or_default().insert(key.clone());
                self.published.insert((key, job), publication);
            }
            ExchangeStep::Withdrawn { key, job } => self.withdraw(key, job),
            ExchangeStep::SpawnBegun { world, caller, parent } => {
                self.spawns.insert(world, PendingSpawn { caller, parent, failure: None });
            }
            ExchangeStep::SpawnFailed { world, refusal } => {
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

    fn post(&mut self, parts: BTreeSet<PartId>, message: Arc<PmixMessage>) {
        if let PmixMessage::Answer { callers, .. } = &*message {
            for caller in callers {
                self.unanswered.remove(caller);
            }
        }
        self.message_count += 1;
        let number = self.message_count;
        self.messages_by_part.extend(parts.iter().map(|&part| (part, number)));
        self.messages.insert(number, PostedMessage { message, unconfirmed: parts });
    }

    fn confirm(&mut self, part: PartId, number: u64) {
        self.messages_by_part.remove(&(part, number));
        let Some(posted) = self.messages.get_mut(&number) else { return };
        posted.unconfirmed.remove(&part);
        if posted.unconfirmed.is_empty() {
            self.messages.remove(&number);
        }
    }

    fn withdraw(&mut self, key: String, job: JobId) {
        let Some(keys) = self.keys_by_job.get_mut(&job) else { return };
        keys.remove(&key);
        if keys.is_empty() {
            self.keys_by_job.remove(&job);
        }
        self.published.remove(&(key, job));
    }

    pub(super) fn forget_part(&mut self, part: PartId) {
        self.requests_heard.remove(&part);
        self.first_node_ranks.remove(&part);
        while let Some((&caller, _)) = self.unanswered.range(Caller::all_of(part)).next() {
            self.unanswered.remove(&caller);
        }
        let its_messages = (part, 0)..=(part, u64::MAX);
        while let Some(&(_, number)) = self.messages_by_part.range(its_messages.clone()).next() {
            self.confirm(part, number);
        }
    }

    pub(super) fn forget_publications(&mut self, job: JobId) {
        for key in self.keys_by_job.remove(&job).unwrap_or_default() {
            self.published.remove(&(key, job));
        }
    }

    /// Makes the indexes, which a snapshot lacks.
    pub(super) fn reindex(&mut self) {
        for (&number, posted) in &self.messages {
            self.messages_by_part.extend(posted.unconfirmed.iter().map(|&part| (part, number)));
        }
        for (key, job) in self.published.keys() {
            self.keys_by_job.entry(*job).or_default().insert(key.clone());
        }
    }

    pub fn check_invariants(&self) {
        let mut unconfirmed = 0;
        for (&number, posted) in &self.messages {
            assert!(!posted.unconfirmed.is_empty(), "invariant: a PMIx message is kept for nobody");
            for &part in &posted.unconfirmed {
                let is_indexed = self.messages_by_part.contains(&(part, number));
                assert!(is_indexed, "invariant: a PMIx message is not indexed");
            }
            unconfirmed += posted.unconfirmed.len();
        }
        assert_eq!(self.messages_by_part.len(), unconfirmed, "invariant: a stale PMIx message");

        for (key, job) in self.published.keys() {
            let is_indexed = self.keys_by_job.get(job).is_some_and(|keys| keys.contains(key));
            assert!(is_indexed, "invariant: a published key is not indexed");
        }
        let indexed_keys: usize = self.keys_by_job.values().map(BTreeSet::len).sum();
        assert_eq!(indexed_keys, self.published.len(), "invariant: a stale published key");
    }
}
