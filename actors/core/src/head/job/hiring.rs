//! Which hosts a task list still takes runners from.

use std::collections::BTreeMap;

use rlaunch_wire::Position;

use crate::Time;

/// A host gets no more runners once this many crews have failed there.
pub(super) const MAX_FAILURES: u32 = 3;

/// None of this is in the ledger. A new head gives every host another chance.
#[derive(Debug, Default)]
pub(super) struct Hiring {
    /// How many crews have failed on each host, with the last one's exit code and message.
    failures: BTreeMap<Position, (u32, u8, String)>,
    pub hostless_since: Option<Time>,
    /// What an ensemble's front end was last told.
    pub slots: Option<u64>,
}

impl Hiring {
    pub fn add_failures(&mut self, host: Position, count: u32, exit_code: u8, message: String) {
        let earlier = self.failures.get(&host).map_or(0, |&(count, ..)| count);
        self.failures.insert(host, (earlier + count, exit_code, message));
    }

    pub fn forget(&mut self, host: Position) {
        self.failures.remove(&host);
    }

    pub fn is_barred(&self, host: Position) -> bool {
        self.failures.get(&host).is_some_and(|&(count, ..)| count >= MAX_FAILURES)
    }

    /// Each with the exit code and message of its last failure.
    pub fn barred(&self) -> impl Iterator<Item = (Position, u8, &str)> {
        let barred = self.failures.iter().filter(|&(&host, _)| self.is_barred(host));
        barred.map(|(&host, (_, exit_code, message))| (host, *exit_code, &**message))
    }
}
