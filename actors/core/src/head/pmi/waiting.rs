//! The PMIx calls that cannot be answered yet, by what each waits for.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::PartId;
use rlaunch_wire::pmix::{Answer, Caller};

use crate::head::ledger::Ledger;

/// How far serving a call has got.
pub(super) enum Progress {
    Done(Answer),
    /// The call is to be served again when this may have happened.
    Awaits(Awaited),
    /// The call has joined a collective or begun a spawn, whose end will answer it.
    UnderWay,
}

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
        let Some(callers) = self.by_awaited.get_mut(&awaited) else { return };
        callers.remove(&caller);
        if callers.is_empty() {
            self.by_awaited.remove(&awaited);
        }
    }

    /// Removes and returns the calls that wait for this.
    pub fn take(&mut self, awaited: &Awaited) -> BTreeSet<Caller> {
        let callers = self.by_awaited.remove(awaited).unwrap_or_default();
        for caller in &callers {
            self.by_caller.remove(caller);
        }
        callers
    }

    pub fn forget_calls_of(&mut self, part: PartId) {
        let calls = self.by_caller.range(Caller::all_of(part));
        let callers = Vec::from_iter(calls.map(|(&caller, _)| caller));
        for caller in callers {
            self.remove(caller);
        }
    }

    pub fn check_invariants(&self, ledger: &Ledger) {
        let mut waiting = 0;
        for (awaited, callers) in &self.by_awaited {
            assert!(!callers.is_empty(), "invariant: nobody waits for {awaited:?}");
            for caller in callers {
                let indexed = self.by_caller.get(caller);
                assert_eq!(indexed, Some(awaited), "invariant: a waiting call is not indexed");
                let is_open = ledger.exchange.unanswered.contains_key(caller);
                assert!(is_open, "invariant: a call waits though it has been answered");
            }
            waiting += callers.len();
        }
        assert_eq!(self.by_caller.len(), waiting, "invariant: a call waits for nothing");
    }
}
