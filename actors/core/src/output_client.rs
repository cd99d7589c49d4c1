//! What a job's front end remembers, so that the head's death loses nothing and repeats nothing.

use std::collections::{BTreeMap, VecDeque};

use rlaunch_wire::PartId;
use rlaunch_wire::client::JobControl;
use rlaunch_wire::job::Signal;

/// Far more than anybody sends while one head gives way to the next.
const SIGNALS_KEPT: usize = 16;

/// Numbers what the front end says, and keeps what a new head may need to hear again.
#[derive(Debug, Default)]
pub struct ControlReplay {
    signals: VecDeque<JobControl>,
    signal_count: u32,
    standing: Vec<JobControl>,
}

impl ControlReplay {
    pub fn signal(&mut self, signal: Signal) -> JobControl {
        self.signal_count += 1;
        let control = JobControl::Signal(self.signal_count, signal);
        if self.signals.len() == SIGNALS_KEPT {
            self.signals.pop_front();
        }
        self.signals.push_back(control.clone());
        control
    }

    /// For what holds until the job's end.
    pub fn for_good(&mut self, control: JobControl) -> JobControl {
        if !self.standing.contains(&control) {
            self.standing.push(control.clone());
        }
        control
    }

    pub fn again(&self) -> impl Iterator<Item = JobControl> {
        self.signals.iter().chain(&self.standing).cloned()
    }
}

/// How far each part's output has been written.
#[derive(Debug, Default)]
pub struct Written {
    counts: BTreeMap<PartId, u64>,
    untold: BTreeMap<PartId, u64>,
}

impl Written {
    pub fn up_to(counts: BTreeMap<PartId, u64>) -> Self {
        Self { counts, untold: BTreeMap::new() }
    }

    /// Returns whether the chunk is new. Either way it counts as written from now on.
    pub fn admit(&mut self, part: PartId, number: u64) -> bool {
        let count = self.counts.entry(part).or_default();
        let is_new = number >= *count;
        *count = (number + 1).max(*count);
        self.untold.insert(part, *count);
        is_new
    }

    /// What the head has yet to hear.
    pub fn news(&mut self) -> Option<JobControl> {
        let untold = Vec::from_iter(self.take_untold());
        (!untold.is_empty()).then_some(JobControl::OutputWritten(untold))
    }

    pub fn take_untold(&mut self) -> BTreeMap<PartId, u64> {
        std::mem::take(&mut self.untold)
    }
}
