//! One round of the search for a parent: a staggered race among the candidates.

use std::collections::{BTreeMap, VecDeque};

use rlaunch_wire::Peer;
use rlaunch_wire::transport::Transport;

use super::candidates::Candidate;
use crate::Time;
use crate::daemon::LinkId;

#[derive(Debug)]
pub(super) struct Race {
    /// The candidates that have not been dialled, best first.
    pub waiting: VecDeque<Candidate>,
    pub dials: BTreeMap<LinkId, Dial>,
    pub next_dial: Time,
    pub deadline: Time,
}

/// A link whose other end has not yet said whether it will be the parent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dial {
    pub peer: Peer,
    /// `None` until a transport has connected.
    pub transport: Option<Transport>,
}

impl Race {
    pub fn new(now: Time, deadline: Time, candidates: Vec<Candidate>) -> Self {
        Self { waiting: candidates.into(), dials: BTreeMap::new(), next_dial: now, deadline }
    }

    pub fn poll_timeout(&self) -> Time {
        if self.waiting.is_empty() { self.deadline } else { self.deadline.min(self.next_dial) }
    }

    pub fn has_failed(&self, now: Time) -> bool {
        let has_tried_all = self.waiting.is_empty() && self.dials.is_empty();
        has_tried_all || self.deadline <= now
    }

    /// The peers that have been reached, and have not answered.
    pub fn connected_peers(&self) -> impl Iterator<Item = Peer> {
        self.dials.values().filter(|dial| dial.transport.is_some()).map(|dial| dial.peer)
    }

    pub fn is_dialling(&self, peer: Peer) -> bool {
        self.dials.values().any(|dial| dial.peer == peer)
    }

    /// The candidate to dial now, if the last one has had its head start.
    pub fn pop_due(&mut self, now: Time) -> Option<Candidate> {
        if now < self.next_dial {
            return None;
        }
        self.waiting.pop_front()
    }

    /// How many staggers a dial by these transports has before the next candidate is dialled.
    ///
    /// With several heads, the pipes are a candidate of their own, and may lead to a head that is
    /// being dialled. Two links that come up together displace each other there, so the pipes
    /// wait until each transport has had its turn, as they do with one head.
    pub fn staggers_for(&self, transports: &[Transport]) -> u32 {
        let Some(next) = self.waiting.front() else { return 1 };
        let are_pipes_next = next.transports.iter().all(|transport| transport.is_pipe());
        if are_pipes_next { transports.len() as u32 } else { 1 }
    }

    /// The next candidate need not wait for one that has already answered.
    pub fn end_dial(&mut self, now: Time, link: LinkId) -> Option<Dial> {
        let dial = self.dials.remove(&link)?;
        self.next_dial = now;
        Some(dial)
    }
}
