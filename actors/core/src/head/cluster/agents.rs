//! The runs of the agent that have not ended, and which of them leads to each keeper.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::{DaemonId, Position};

use crate::head::interface::AgentId;

#[derive(Debug, Default)]
pub(super) struct LiveAgents {
    /// The agent of a daemon that came up lasts as long as its keeper, or its connection.
    all: BTreeSet<AgentId>,
    /// Each host's latest rejoin.
    rejoins: BTreeMap<Position, Rejoin>,
}

/// An agent whose pipes a living keeper has taken in place of its own.
#[derive(Clone, Copy, Debug)]
struct Rejoin {
    agent: AgentId,
    /// The agent that started the keeper. The keeper's daemons still carry its launch number.
    original: AgentId,
}

impl LiveAgents {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn insert(&mut self, agent: AgentId) {
        self.all.insert(agent);
    }

    pub fn remove(&mut self, agent: AgentId) {
        self.all.remove(&agent);
    }

    pub fn take_all(&mut self) -> BTreeSet<AgentId> {
        std::mem::take(&mut self.all)
    }

    pub fn iter(&self) -> impl Iterator<Item = AgentId> {
        self.all.iter().copied()
    }

    pub fn on(&self, host: Position) -> impl Iterator<Item = AgentId> {
        self.all.range(AgentId::all_of(host)).copied()
    }

    pub fn note_rejoin(&mut self, agent: AgentId, original: AgentId) {
        self.rejoins.insert(agent.position, Rejoin { agent, original });
    }

    /// The agent that started the keeper which speaks through this one.
    pub fn original_of(&self, agent: AgentId) -> AgentId {
        match self.rejoins.get(&agent.position) {
            Some(rejoin) if rejoin.agent == agent => rejoin.original,
            _ => agent,
        }
    }

    /// Whether the daemon's pipes lead to this head, which then also hears of the daemon's end.
    pub fn reaches(&self, daemon: DaemonId) -> bool {
        let original = AgentId::from(daemon);
        let current = match self.rejoins.get(&daemon.position) {
            Some(rejoin) if rejoin.original == original => rejoin.agent,
            _ => original,
        };
        self.all.contains(&current)
    }
}
