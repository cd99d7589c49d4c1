//! The numbers that `{%}` stands for.

use std::collections::BTreeSet;

#[derive(Debug, Default)]
pub(super) struct JobSlots {
    /// The highest that has ever been taken.
    highest: u32,
    /// Those below it that are free.
    free: BTreeSet<u32>,
}

impl JobSlots {
    /// The lowest that is free, so none is higher than the number of tasks that may run at once.
    pub fn take(&mut self) -> u32 {
        self.free.pop_first().unwrap_or_else(|| {
            self.highest += 1;
            self.highest
        })
    }

    pub fn release(&mut self, job_slot: u32) {
        self.free.insert(job_slot);
    }

    pub fn in_use(&self) -> u32 {
        self.highest - self.free.len() as u32
    }
}
