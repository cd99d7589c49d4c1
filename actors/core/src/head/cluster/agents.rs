//! The runs of the agent that have not ended, and which of them leads to each keeper.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::{DaemonId, Position};

use crate::head::interface::AgentId;

#[derive(Debug, Default)]
pub(super) struct LiveAgents {
    /// That of a daemon which came up lasts as long as its keeper, or its connection.
    all: BTreeSet<AgentId>,
    rejoins: BTreeMap<Position, Rejoin>,
}

/// An agent whose pipes a living keeper has taken in place of its own.
#[derive(Clone, Copy, Debug)]
struct Rejoin {
    agent: AgentId,
    /// The agent that started that keeper, by which its daemons go.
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

    pub fn on(&self, host: Position) -> impl Iterator<Item = AgentId> {
        self.all.range(AgentId::all_of(host)).copied()
    }

    pub fn note_rejoin(&mut self, agent: AgentId, original: AgentId) {
        self.rejoins.insert(agent.position, Rejoin { agent, original });
    }

    /// The agent that started the keeper which speaks through this one.
    pub fn original_of(&self, agent: AgentId) -> AgentId {
        let rejoin = self.rejoins.get(&agent.position).filter(|rejoin| rejoin.agent == agent);
        rejoin.map_or(agent, |rejoin| rejoin.original)
    }

    /// Whether the daemon's pipes lead to this head, which then also hears of its end.
    pub fn reaches(&self, daemon: DaemonId) -> bool {
        let rejoin = self.rejoins.get(&daemon.position);
        let rejoin = rejoin.filter(|rejoin| rejoin.original == daemon.into());
        self.all.contains(&rejoin.map_or(daemon.into(), |rejoin| rejoin.agent))
    }
}
