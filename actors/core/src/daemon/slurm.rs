//! What a daemon does when Slurm signals its step.
//!
//! SIGTERM means that the step ends, as on `scancel` or at the time limit. The batch script usually
//! dies of the same signal, and Slurm then kills the front end and the head with it. So the daemon
//! sees its ranks through their grace period by itself.

use std::time::Duration;

use rlaunch_wire::AttemptId;
use rlaunch_wire::job::{Signal, Stop};
use rlaunch_wire::tree::{Order, Report};

use super::interface::{Departure, SlurmSignal};
use super::job::RunningPart;
use super::slurm_signals::{Delivery, Due, Source};
use super::timer::DaemonTimer;
use super::{Daemon, Phase};
use crate::Time;

/// How long after the head's death Slurm's SIGTERM may still come, if it is why the head has died.
const SIGTERM_WAIT: Duration = Duration::from_secs(2);

impl Daemon {
    /// For a daemon that rlaunch's own srun has started.
    pub fn enter_slurm_step(&mut self) {
        self.is_in_slurm_step = true;
    }

    pub(super) fn receive_slurm_signal(&mut self, now: Time, signal: SlurmSignal) {
        self.slurm_signals.receive(now, signal);
        self.deliver_due_signals(now);
    }

    /// In a step, an order to signal ranks waits a moment for Slurm to do the same.
    pub(super) fn obey_in_turn(&mut self, now: Time, order: Order) {
        let is_for_ranks = match order {
            Order::Signal(id, ..) | Order::Stop(id, _) => {
                self.jobs.get(&id).is_some_and(RunningPart::is_running)
            }
            _ => false,
        };
        if !is_for_ranks {
            self.obey(now, order);
        } else if self.is_in_slurm_step {
            self.slurm_signals.hold(now, order);
            self.deliver_due_signals(now);
        } else {
            self.obey_unless_done(now, order);
        }
    }

    pub(super) fn deliver_due_signals(&mut self, now: Time) {
        while let Some(due) = self.slurm_signals.poll(now) {
            match due {
                Due::Signal { signal: Signal::TERM, has_reached_ranks } => {
                    self.end_step(now, has_reached_ranks)
                }
                Due::Signal { signal, has_reached_ranks } => {
                    self.pass_on(now, signal, has_reached_ranks)
                }
                Due::Order(order) => self.obey_unless_done(now, order),
            }
        }
        self.channel.timers.set(DaemonTimer::HeldSignal, self.slurm_signals.poll_timeout());
    }

    fn running_parts(&self) -> Vec<AttemptId> {
        self.jobs.iter().filter(|(_, part)| part.is_running()).map(|(&id, _)| id).collect()
    }

    fn pass_on(&mut self, now: Time, signal: Signal, has_reached_ranks: bool) {
        self.channel.log(format!("got {signal} from Slurm"));
        for id in self.running_parts() {
            let delivery = Delivery { part: id, signal, source: Source::Slurm };
            let is_second_copy = self.slurm_signals.is_second_copy(now, delivery);
            if !is_second_copy && !has_reached_ranks {
                self.with_job(id, |part, channel| part.signal_now(signal, channel));
            }
        }
    }

    fn obey_unless_done(&mut self, now: Time, order: Order) {
        let mut is_second_copy = |part, signal| {
            self.slurm_signals.is_second_copy(now, Delivery { part, signal, source: Source::Head })
        };
        match order {
            // The head may have seen its front end die, and want the ranks killed at once.
            Order::Stop(id, _) if self.stopped_by_slurm.contains(&id) => {}
            Order::Stop(id, stop) if is_second_copy(id, stop.signal) => {
                self.with_job(id, |part, channel| part.begin_grace(now, stop, channel))
            }
            Order::Signal(id, number, signal) if is_second_copy(id, signal) => {
                self.with_job(id, |part, _| part.skip_signal(number))
            }
            order => self.obey(now, order),
        }
    }

    fn end_step(&mut self, now: Time, has_reached_ranks: bool) {
        self.channel.log("got SIGTERM from Slurm".into());
        let mut longest_grace = Duration::ZERO;
        for id in self.running_parts() {
            let stop = Stop { signal: Signal::TERM, grace: self.jobs[&id].spec.launch.kill_grace };
            longest_grace = longest_grace.max(stop.grace);
            self.with_job(id, |part, channel| {
                if has_reached_ranks {
                    part.begin_grace(now, stop, channel)
                } else {
                    part.stop(now, stop, channel)
                }
            });
        }
        // The DVM's other hosts need not be in this allocation.
        if !self.is_in_slurm_step || self.phase != Phase::Member {
            return self.retire(now);
        }
        self.channel.report(Report::SlurmStepEnds);
        self.stopped_by_slurm.extend(self.running_parts());
        self.is_step_ending = true;
        let deadline = now + longest_grace + self.policy.link_timeout;
        self.channel.timers.set_at_latest(DaemonTimer::StepEnd, deadline);
        // No restart could run beside these ranks, since the step's end is the DVM's.
        self.lease_end = self.lease_end.max(deadline);
        self.feed_keeper(self.lease_end);
    }

    /// Whether ranks that Slurm has told to stop are still within their grace period.
    pub(super) fn has_ranks_saving(&self) -> bool {
        let is_running = |id| self.jobs.get(id).is_some_and(RunningPart::is_running);
        self.channel.timers.is_set(DaemonTimer::StepEnd)
            && self.stopped_by_slurm.iter().any(is_running)
    }

    pub(super) fn may_yet_get_sigterm(&self, now: Time, refused_since: Time) -> bool {
        self.is_in_slurm_step && now < refused_since + SIGTERM_WAIT
    }

    /// Without a head, nobody reads the ranks' output, or tells the daemon to leave.
    pub(super) fn end_step_alone(&mut self) {
        let is_alone = self.refused_since.is_some() || self.postponed_departure.is_some();
        if !self.is_step_ending || !is_alone {
            return;
        }
        if self.has_ranks_saving() {
            for id in self.running_parts() {
                self.with_job(id, RunningPart::discard_output_if_full);
            }
        } else {
            let departure = self.postponed_departure.take();
            self.leave(departure.unwrap_or(Departure::Done));
        }
    }
}
