//! Fences and the other collectives that are under way. A new head makes them again from the
//! unanswered requests.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{Caller, Collective, WorldRank};

#[derive(Debug, Default)]
pub(super) struct Collectives {
    by_id: BTreeMap<u64, Round>,
    /// Parts by name rather than a count, so that one that dies can be struck off.
    awaited: BTreeSet<(PartId, u64)>,
    joined: BTreeMap<Caller, u64>,
    last_id: u64,
}

#[derive(Debug)]
struct Round {
    kind: Collective,
    procs: Vec<WorldRank>,
    callers: Vec<Caller>,
    missing: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct Complete {
    pub kind: Collective,
    pub procs: Vec<WorldRank>,
    pub callers: Vec<Caller>,
}

impl Collectives {
    /// If the caller is the first, `members` says which parts must follow.
    pub fn join(
        &mut self,
        caller: Caller,
        kind: Collective,
        mut procs: Vec<WorldRank>,
        members: impl FnOnce(&[WorldRank]) -> Vec<PartId>,
    ) -> Option<Complete> {
        procs.sort_unstable();
        let is_it = |id: &u64| self.by_id[id].kind == kind && self.by_id[id].procs == procs;
        let known = self.awaiting(caller.part).find(is_it);
        let id = known.unwrap_or_else(|| {
            self.last_id += 1;
            let members = members(&procs);
            self.awaited.extend(members.iter().map(|&part| (part, self.last_id)));
            self.by_id.insert(
                self.last_id,
                Round { kind, procs, callers: Vec::new(), missing: members.len() },
            );
            self.last_id
        });
        self.by_id.get_mut(&id)?.callers.push(caller);
        self.joined.insert(caller, id);
        self.count_off(caller.part, id)
    }

    /// The part will make no more calls.
    pub fn strike(&mut self, part: PartId) -> Vec<Complete> {
        let ids = Vec::from_iter(self.awaiting(part));
        ids.into_iter().filter_map(|id| self.count_off(part, id)).collect()
    }

    /// The caller has run out of time, and may call again.
    pub fn withdraw(&mut self, caller: Caller) {
        let Some(id) = self.joined.remove(&caller) else { return };
        let Some(round) = self.by_id.get_mut(&id) else { return };
        round.callers.retain(|&known| known != caller);
        round.missing += usize::from(self.awaited.insert((caller.part, id)));
        if round.callers.is_empty() {
            self.by_id.remove(&id);
            self.awaited.retain(|&(_, of)| of != id);
        }
    }

    fn awaiting(&self, part: PartId) -> impl Iterator<Item = u64> {
        self.awaited.range((part, 0)..=(part, u64::MAX)).map(|&(_, id)| id)
    }

    fn count_off(&mut self, part: PartId, id: u64) -> Option<Complete> {
        let round = self.by_id.get_mut(&id)?;
        round.missing -= usize::from(self.awaited.remove(&(part, id)));
        if round.missing > 0 {
            return None;
        }
        let Round { kind, procs, callers, .. } = self.by_id.remove(&id)?;
        callers.iter().for_each(|caller| _ = self.joined.remove(caller));
        Some(Complete { kind, procs, callers })
    }
}
