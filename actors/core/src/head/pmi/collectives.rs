//! Fences and the other collectives that are under way. A new head makes them again from the
//! unanswered requests.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{Caller, Collective, WorldRank};

type RoundId = u64;

#[derive(Debug, Default)]
pub(super) struct Collectives {
    rounds: BTreeMap<RoundId, Round>,
    /// The parts that each round waits for, by name, so that one that dies can be struck off.
    awaited: BTreeSet<(PartId, RoundId)>,
    joined: BTreeMap<Caller, RoundId>,
    last_id: RoundId,
}

#[derive(Debug)]
struct Round {
    gathering: Gathering,
    /// How many entries it has in [`Collectives::awaited`].
    missing: usize,
}

/// One collective, and the calls that have joined it.
#[derive(Debug)]
pub(super) struct Gathering {
    pub kind: Collective,
    /// Sorted, so that callers who list them in different orders meet.
    pub members: Vec<WorldRank>,
    pub callers: Vec<Caller>,
}

impl Collectives {
    /// Returns the gathering if the caller is its last. If it is the first, `parts_of` says which
    /// parts must follow.
    pub fn join(
        &mut self,
        caller: Caller,
        kind: Collective,
        mut members: Vec<WorldRank>,
        parts_of: impl FnOnce(&[WorldRank]) -> Vec<PartId>,
    ) -> Option<Gathering> {
        members.sort_unstable();
        let known = self.rounds_awaiting(caller.part).find(|id| {
            let gathering = &self.rounds[id].gathering;
            gathering.kind == kind && gathering.members == members
        });
        let id = known.unwrap_or_else(|| {
            let parts = parts_of(&members);
            self.open(Gathering { kind, members, callers: Vec::new() }, &parts)
        });

        self.rounds.get_mut(&id)?.gathering.callers.push(caller);
        self.joined.insert(caller, id);
        self.count_off(caller.part, id)
    }

    /// The part will make no more calls. Returns the gatherings that waited only for it.
    pub fn strike(&mut self, part: PartId) -> Vec<Gathering> {
        let ids = Vec::from_iter(self.rounds_awaiting(part));
        ids.into_iter().filter_map(|id| self.count_off(part, id)).collect()
    }

    /// The caller has run out of time, and may call again.
    pub fn withdraw(&mut self, caller: Caller) {
        let Some(id) = self.joined.remove(&caller) else { return };
        let Some(round) = self.rounds.get_mut(&id) else { return };
        round.gathering.callers.retain(|&known| known != caller);
        if self.awaited.insert((caller.part, id)) {
            round.missing += 1;
        }

        if round.gathering.callers.is_empty() {
            self.rounds.remove(&id);
            self.awaited.retain(|&(_, round)| round != id);
        }
    }

    pub fn check_invariants(&self) {
        let mut all_missing = 0;
        let mut all_callers = 0;
        for (id, round) in &self.rounds {
            let awaited = self.awaited.iter().filter(|(_, round)| round == id).count();
            assert_eq!(round.missing, awaited, "invariant: a collective miscounts its members");
            assert!(round.missing > 0, "invariant: a complete collective is still under way");
            for caller in &round.gathering.callers {
                assert_eq!(self.joined.get(caller), Some(id), "invariant: a caller is not indexed");
            }
            all_missing += round.missing;
            all_callers += round.gathering.callers.len();
        }
        assert_eq!(self.awaited.len(), all_missing, "invariant: a member outlives its collective");
        assert_eq!(self.joined.len(), all_callers, "invariant: a caller outlives its collective");
    }

    fn open(&mut self, gathering: Gathering, parts: &[PartId]) -> RoundId {
        self.last_id += 1;
        let id = self.last_id;
        self.awaited.extend(parts.iter().map(|&part| (part, id)));
        self.rounds.insert(id, Round { gathering, missing: parts.len() });
        id
    }

    fn rounds_awaiting(&self, part: PartId) -> impl Iterator<Item = RoundId> {
        self.awaited.range((part, 0)..=(part, RoundId::MAX)).map(|&(_, id)| id)
    }

    /// Stops waiting for the part. Returns the gathering if that was the last.
    fn count_off(&mut self, part: PartId, id: RoundId) -> Option<Gathering> {
        let round = self.rounds.get_mut(&id)?;
        if self.awaited.remove(&(part, id)) {
            round.missing -= 1;
        }
        if round.missing > 0 {
            return None;
        }

        let gathering = self.rounds.remove(&id)?.gathering;
        for caller in &gathering.callers {
            self.joined.remove(caller);
        }
        Some(gathering)
    }
}
