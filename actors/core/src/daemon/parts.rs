//! The parts on this host, one for each attempt that it has a share in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rlaunch_wire::AttemptId;
use rlaunch_wire::job::{JobSpec, Signal};
use rlaunch_wire::survey::{Inquirer, Question};

use super::channel::Channel;
use super::part::Part;
use super::{JobAction, Subject};
use crate::Time;

#[derive(Debug, Default)]
pub(super) struct Parts {
    open: BTreeMap<AttemptId, Part>,
    /// The parts of the last incarnation that still have processes.
    fenced: BTreeSet<AttemptId>,
}

impl Parts {
    /// A new head may define a part again.
    pub fn define(&mut self, spec: Arc<JobSpec>) {
        self.open.entry(spec.id).or_insert_with(|| Part::new(spec));
    }

    pub fn get_mut(&mut self, attempt: AttemptId) -> Option<&mut Part> {
        self.open.get_mut(&attempt)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn is_running(&self, attempt: AttemptId) -> bool {
        self.open.get(&attempt).is_some_and(Part::is_running)
    }

    pub fn running(&self) -> Vec<AttemptId> {
        let running = self.open.values().filter(|part| part.is_running());
        running.map(|part| part.spec.id).collect()
    }

    /// The longest grace period of any part that is running.
    pub fn longest_grace(&self) -> Duration {
        let running = self.open.values().filter(|part| part.is_running());
        running.map(|part| part.spec.launch.kill_grace).max().unwrap_or_default()
    }

    pub fn kept_bytes(&self) -> usize {
        self.open.values().map(|part| part.output.kept_bytes()).sum()
    }

    /// For a part that [`Part::is_over`].
    pub fn finish(&mut self, attempt: AttemptId, channel: &mut Channel) {
        if let Some(part) = self.open.remove(&attempt) {
            part.report_end(channel);
        }
    }

    pub fn follow_up(&mut self, is_rerouted: bool, channel: &mut Channel) {
        for part in self.open.values_mut() {
            part.output.follow_up(is_rerouted, channel);
        }
    }

    pub fn tick(&mut self, channel: &mut Channel) {
        for part in self.open.values_mut() {
            part.tick(channel);
        }
    }

    /// Returns the ranks that the question is about. [`Self::end_tracing`] follows one for stacks.
    pub fn begin_inquiry(
        &self,
        now: Time,
        question: &Question,
        channel: &mut Channel,
    ) -> Vec<Subject> {
        if let Question::Stacks { .. } = question {
            channel.tracings += 1;
        }
        let asked = self.open.values().filter(|part| question.is_about(part.spec.id.job));
        asked.flat_map(|part| part.subjects(now)).collect()
    }

    /// The driver has taken the stacks that this inquirer has asked for.
    pub fn end_tracing(&mut self, inquirer: Inquirer, channel: &mut Channel) {
        channel.tracings -= 1;
        for part in self.open.values_mut() {
            part.end_tracing(inquirer, channel);
        }
    }

    /// Kills every part, and forgets all of it but that it has processes.
    pub fn fence(&mut self, channel: &mut Channel) {
        for (attempt, part) in std::mem::take(&mut self.open) {
            if part.is_running() {
                self.fenced.insert(attempt);
                channel.act_on_part(attempt, JobAction::Stop(Signal::KILL));
                channel.act_on_part(attempt, JobAction::Throttle(false));
                channel.act_on_part(attempt, JobAction::GiveUpFetch);
            }
        }
    }

    /// Does nothing unless the part was fenced.
    pub fn note_fenced_part_gone(&mut self, attempt: AttemptId) {
        self.fenced.remove(&attempt);
    }

    pub fn has_fenced_processes(&self) -> bool {
        !self.fenced.is_empty()
    }

    pub fn check_invariants(&self) {
        for (&attempt, part) in &self.open {
            assert_eq!(part.spec.id, attempt, "invariant: a part is filed under another attempt");
            part.check_invariants();
        }
        let runs_twice = self.has_fenced_processes() && !self.is_empty();
        assert!(!runs_twice, "invariant: a part was taken on beside a fenced one");
    }
}
