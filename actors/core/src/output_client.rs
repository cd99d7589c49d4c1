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
    if !status.detached || status.is_detached_list() || outcome.exit_code != 0 {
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

/// How long a front end bears the silence of one of several heads, before it calls again.
#[derive(Clone, Copy, Debug, Default)]
pub struct PulseWait {
    /// What the head asks for. `None` until a pulse has shown that it is one of several.
    usual: Option<Duration>,
    /// Zero unless the last line was given up for its silence.
    prolonged: Duration,
}

impl PulseWait {
    pub fn limit(self) -> Option<Duration> {
        self.usual.map(|usual| usual.max(self.prolonged))
    }

    pub fn hear_pulse(&mut self, patience: Duration) {
        self.usual = Some(patience);
    }

    /// For a line that has fallen silent. It may only have been slow, and each call has the job's
    /// output sent anew, so calls at a fixed rate could keep a slow link full for ever.
    pub fn back_off(&mut self, time_to_return: Duration) {
        let doubled = self.limit().unwrap_or_default().saturating_mul(2);
        self.prolonged = doubled.min(time_to_return / 2);
    }

    /// For a line that has ended in any other way, and for a new head.
    pub fn reset(&mut self) {
        self.prolonged = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_for_a_pulse_doubles_while_it_leaves_time_to_return() {
        let seconds = Duration::from_secs;
        let mut wait = PulseWait::default();
        wait.back_off(seconds(40));
        assert_eq!(wait.limit(), None);

        wait.hear_pulse(seconds(4));
        for expected in [8, 16, 20, 20] {
            wait.back_off(seconds(40));
            assert_eq!(wait.limit(), Some(seconds(expected)));
        }
        wait.reset();
        assert_eq!(wait.limit(), Some(seconds(4)));
    }
}
