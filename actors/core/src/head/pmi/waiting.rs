//! The PMIx calls that cannot be answered yet, by what each waits for.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::Caller;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    /// What a rank of this part has committed.
    Data(PartId),
    /// The start of this part's ranks.
    Start(PartId),
    /// That somebody publishes this key.
    Name(String),
}

#[derive(Debug, Default)]
pub(super) struct WaitingCalls {
    by_caller: BTreeMap<Caller, Awaited>,
    by_awaited: BTreeMap<Awaited, BTreeSet<Caller>>,
}

impl WaitingCalls {
    pub fn insert(&mut self, caller: Caller, awaited: Awaited) {
        self.remove(caller);
        self.by_caller.insert(caller, awaited.clone());
        self.by_awaited.entry(awaited).or_default().insert(caller);
    }

    pub fn remove(&mut self, caller: Caller) {
        let Some(awaited) = self.by_caller.remove(&caller) else { return };
        let is_last = |callers: &mut BTreeSet<_>| callers.remove(&caller) && callers.is_empty();
        if self.by_awaited.get_mut(&awaited).is_some_and(is_last) {
            self.by_awaited.remove(&awaited);
        }
    }

    pub fn take(&mut self, awaited: &Awaited) -> BTreeSet<Caller> {
        let callers = self.by_awaited.remove(awaited).unwrap_or_default();
        callers.iter().for_each(|caller| _ = self.by_caller.remove(caller));
        callers
    }

    pub fn forget_calls_of(&mut self, part: PartId) {
        let calls =
            self.by_caller.range(Caller { part, number: 0 }..=Caller { part, number: u64::MAX });
        Vec::from_iter(calls.map(|(&caller, _)| caller))
            .into_iter()
            .for_each(|caller| self.remove(caller));
    }
}
