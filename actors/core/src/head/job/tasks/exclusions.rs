//! The hosts on which a task list runs no more tasks.

use std::collections::BTreeMap;

use rlaunch_wire::Position;

use crate::cause::{Exclusion, Failure, Fault};

/// A host gets no more tasks once this many executors have failed there.
const MAX_FAILURES: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Exclusions {
    troubles: BTreeMap<Position, Trouble>,
}

/// What has gone wrong on one host.
#[derive(Debug)]
struct Trouble {
    failures: u32,
    last: Exclusion,
    /// The host has been cordoned or drained since.
    was_out_of_use: bool,
}

impl Exclusions {
    /// An executor has failed on the host.
    pub fn add_failure(&mut self, host: Position, failure: Failure) {
        let weight = match failure.fault {
            Fault::Unstartable(ref error) if error.is_transient => 1,
            // Another try would end the same way.
            Fault::Unstartable(_) | Fault::UnfitHost { .. } => MAX_FAILURES,
            Fault::Drain { .. } => 0,
            _ => 1,
        };
        self.add(host, weight, Exclusion::ExecutorFails(failure.into()));
    }

    pub fn set_aside(&mut self, host: Position, name: &str, exit_code: u8) {
        self.add(host, MAX_FAILURES, Exclusion::TasksFail { host: name.to_owned(), exit_code });
    }

    pub fn forget(&mut self, host: Position) {
        self.troubles.remove(&host);
    }

    /// A host that was taken out of use and is put back has been seen to, so it gets another chance.
    pub fn forget_repaired(&mut self, is_in_use: impl Fn(Position) -> bool) {
        self.troubles.retain(|&host, trouble| {
            let is_back = trouble.was_out_of_use && is_in_use(host);
            trouble.was_out_of_use = !is_in_use(host);
            !is_back
        });
    }

    pub fn contains(&self, host: Position) -> bool {
        self.troubles.get(&host).is_some_and(Trouble::excludes)
    }

    pub fn all(&self) -> Vec<Exclusion> {
        let excluding = self.troubles.values().filter(|trouble| trouble.excludes());
        excluding.map(|trouble| trouble.last.clone()).collect()
    }

    fn add(&mut self, host: Position, weight: u32, last: Exclusion) {
        let earlier = self.troubles.get(&host).map_or(0, |trouble| trouble.failures);
        self.troubles
            .insert(host, Trouble { failures: earlier + weight, last, was_out_of_use: false });
    }
}

impl Trouble {
    fn excludes(&self) -> bool {
        self.failures >= MAX_FAILURES
    }
}
