//! What a job's front end remembers, so that the head's death loses nothing and repeats nothing.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rlaunch_wire::client::{JobControl, JobStatus, Outcome};
use rlaunch_wire::job::Signal;
use rlaunch_wire::{PartId, exit};

/// Far more than anybody sends while one head gives way to the next.
const SIGNALS_KEPT: usize = 16;

/// How long a front end may take to log in again once a fault is over.
const LOGIN_TIME: Duration = Duration::from_secs(10);
/// Stands in for a longer lease, so that the job of a front end that has died unseen is detached in the end.
const LONGEST_FAULT: Duration = Duration::from_secs(600);

/// How long a job waits for a front end that has lost its line. It outlasts any fault that hosts ride out.
pub fn time_to_return(lease: Duration) -> Duration {
    lease.min(LONGEST_FAULT) + LOGIN_TIME
}

/// How the front end of a job that has ended is to exit. If the job was detached while the front end was out
/// of touch, some output is not where the user asked for it, and that is no success.
pub fn front_end_outcome(status: &JobStatus, outcome: Outcome) -> Outcome {
    if !status.detached || outcome.exit_code != 0 {
        return outcome;
    }
    let id = status.id;
    let mut message = format!(
        "job {id} has succeeded, but this command was out of touch for too long and lacks the rest of its output"
    );
    if let Some(directory) = &status.output_dir {
        let directory = directory.display();
        message += &format!(
            "\nthat is in {directory} on the head's machine, and `rlaunch ctl attach {id}` shows it"
        );
    }
    Outcome::failure(exit::FAILED, message)
}

/// Numbers what the front end says, and keeps what a new head may need to hear again.
#[derive(Debug, Default)]
pub struct ControlReplay {
    signals: VecDeque<JobControl>,
    signal_count: u32,
    /// What holds until the job's end.
    lasting: Vec<JobControl>,
}

impl ControlReplay {
    /// Gives the signal its number, and keeps it.
    pub fn signal(&mut self, signal: Signal) -> JobControl {
        self.signal_count += 1;
        let control = JobControl::Signal { number: self.signal_count, signal };
        if self.signals.len() == SIGNALS_KEPT {
            self.signals.pop_front();
        }
        self.signals.push_back(control.clone());
        control
    }

    /// Keeps a request that holds until the job's end, and hands it back.
    pub fn for_good(&mut self, control: JobControl) -> JobControl {
        if !self.lasting.contains(&control) {
            self.lasting.push(control.clone());
        }
        control
    }

    /// What to say again on a new call.
    pub fn again(&self) -> impl Iterator<Item = JobControl> {
        self.signals.iter().chain(&self.lasting).cloned()
    }
}

/// How far each part's output has been written.
#[derive(Debug, Default)]
pub struct Written {
    /// How many items of each part.
    counts: BTreeMap<PartId, u64>,
    /// The counts that the head has yet to hear.
    untold: BTreeMap<PartId, u64>,
}

impl Written {
    /// For a writer that goes on from a bookmark.
    pub fn up_to(counts: BTreeMap<PartId, u64>) -> Self {
        Self { counts, untold: BTreeMap::new() }
    }

    /// Returns whether the item is new. Either way it counts as written from now on.
    pub fn admit(&mut self, part: PartId, number: u64) -> bool {
        let count = self.counts.entry(part).or_default();
        let is_new = number >= *count;
        *count = (number + 1).max(*count);
        self.untold.insert(part, *count);
        is_new
    }

    /// What the head has yet to hear.
    pub fn news(&mut self) -> Option<JobControl> {
        if self.untold.is_empty() {
            return None;
        }
        Some(JobControl::OutputWritten(self.take_untold().into_iter().collect()))
    }

    /// As [`Self::news`], for a writer that puts the counts in a bookmark.
    pub fn take_untold(&mut self) -> BTreeMap<PartId, u64> {
        std::mem::take(&mut self.untold)
    }
}
