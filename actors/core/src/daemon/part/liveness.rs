//! Takes the pulse of a part's ranks, and decides whose silence counts against them.

use std::collections::BTreeSet;

use rlaunch_wire::Rank;
use rlaunch_wire::survey::Inquirer;
use rlaunch_wire::tree::JobReport;

use super::Part;
use crate::Time;
use crate::daemon::Subject;
use crate::daemon::channel::Channel;
use crate::daemon::timer::PartTimer;

impl Part {
    /// What is known of each rank or task that runs.
    pub fn subjects(&self, now: Time) -> impl Iterator<Item = Subject> {
        let ranks = self.pmi.running().map(move |rank| Subject {
            job: self.spec.id.job,
            rank,
            is_task: false,
            pid: self.observations.pid(rank),
            has_joined: self.pmi.has_joined(rank),
            is_in_barrier: self.pmi.is_in_barrier(rank),
            is_silent: self.watchdog.as_ref().is_some_and(|watchdog| watchdog.is_silent(rank)),
            since_output: now - self.observations.last_output(rank),
        });
        ranks.chain(self.tasks.subjects(self.spec.id.job, now))
    }

    /// Stacks have been taken on this host, for a user or before a timeout.
    pub fn end_tracing(&mut self, inquirer: Inquirer, channel: &mut Channel) {
        let could_pass_for_hang = self.watchdog.as_mut().is_some_and(|it| it.end_tracing());
        let is_for_user = matches!(inquirer, Inquirer::Client(_));
        if could_pass_for_hang && is_for_user {
            self.report(JobReport::HeldUp, channel);
        }
        // The tools may have ended with a SIGCONT.
        self.signals.suspend_again(channel);
    }

    pub(super) fn plan_pulse(&self, now: Time, channel: &mut Channel) {
        if let Some(watchdog) = &self.watchdog
            && self.signals.last_stop().is_none()
        {
            channel.timers.set_at_latest(self.timer(PartTimer::Pulse), now + watchdog.period());
        }
    }

    /// `alive` are the ranks that have shown life since the last pulse.
    pub(super) fn handle_pulse(
        &mut self,
        now: Time,
        alive: &BTreeSet<Rank>,
        channel: &mut Channel,
    ) {
        let Some(watchdog) = &mut self.watchdog else { return };
        let is_traced = channel.tracings > 0;
        if is_traced {
            watchdog.count_traced_pulse();
        }
        let is_held_up = self.output.has_stalled_since_last_pulse() || self.signals.is_suspended();

        if !alive.is_empty() || is_held_up || self.pmi.holds_any() {
            watchdog.note_life();
        }
        if watchdog.is_life_report_due() {
            channel.report_job(self.spec.id, JobReport::Alive);
        }

        watchdog.forget_silence_of(alive);
        if !is_held_up && !is_traced {
            for rank in self.pmi.unhindered().filter(|rank| !alive.contains(rank)) {
                let has_hung = watchdog.count_silent_pulse(rank);
                if has_hung {
                    self.observations.note_hang(rank);
                    channel.report_job(self.spec.id, JobReport::Hung(rank));
                }
            }
        }
        self.plan_pulse(now, channel);
    }
}
