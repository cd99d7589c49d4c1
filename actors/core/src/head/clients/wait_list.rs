//! The clients that wait for an answer, indexed by what they wait for.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::Position;

use super::pending::{Pending, Topic};
use crate::head::context::Context;
use crate::head::interface::ClientId;

#[derive(Debug, Default)]
pub(super) struct WaitList {
    by_client: BTreeMap<ClientId, Waiter>,
    by_topic: BTreeSet<(Topic, ClientId)>,
}

#[derive(Debug)]
struct Waiter {
    pending: Pending,
    topic: Topic,
}

impl WaitList {
    /// The client must not be on the list.
    pub fn insert(&mut self, client: ClientId, pending: Pending, topic: Topic) {
        self.by_topic.insert((topic, client));
        self.by_client.insert(client, Waiter { pending, topic });
    }

    pub fn remove(&mut self, client: ClientId) -> Option<Pending> {
        let Waiter { pending, topic } = self.by_client.remove(&client)?;
        self.by_topic.remove(&(topic, client));
        Some(pending)
    }

    pub fn get(&self, client: ClientId) -> Option<&Pending> {
        self.by_client.get(&client).map(|waiter| &waiter.pending)
    }

    pub fn get_mut(&mut self, client: ClientId) -> Option<&mut Pending> {
        self.by_client.get_mut(&client).map(|waiter| &mut waiter.pending)
    }

    pub fn clients(&self) -> Vec<ClientId> {
        self.by_client.keys().copied().collect()
    }

    pub fn awaiting(&self, topic: Topic) -> Vec<ClientId> {
        self.between(topic, topic)
    }

    pub fn awaiting_any_host(&self) -> Vec<ClientId> {
        self.between(Topic::Host(Position::ROOT), Topic::Host(Position(u32::MAX)))
    }

    fn between(&self, first: Topic, last: Topic) -> Vec<ClientId> {
        let range = (first, ClientId::FIRST)..=(last, ClientId(u64::MAX));
        self.by_topic.range(range).map(|&(_, client)| client).collect()
    }

    pub fn into_pending(self) -> impl Iterator<Item = (ClientId, Pending)> {
        self.by_client.into_iter().map(|(client, waiter)| (client, waiter.pending))
    }

    pub fn check_invariants(&self, cx: &Context) {
        assert_eq!(self.by_topic.len(), self.by_client.len(), "invariant: one topic for a client");
        for (&client, Waiter { pending, topic }) in &self.by_client {
            let is_indexed = self.by_topic.contains(&(*topic, client));
            assert!(is_indexed, "invariant: {client:?} is found by its topic");
            if let Some(job) = pending.followed_job() {
                assert_eq!(*topic, Topic::Job(job), "invariant: {client:?} hears its job's news");
                let is_open = cx.ledger.jobs.open(job).is_some();
                assert!(is_open, "invariant: {client:?} has been told of job {job}'s end");
            }
        }
    }
}
