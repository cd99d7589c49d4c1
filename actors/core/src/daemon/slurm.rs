//! What a daemon does when Slurm signals its step.
//!
//! SIGTERM means that the step ends, as on `scancel` or at the time limit. The batch script usually
//! dies of the same signal, and Slurm then kills the front end and the head with it. So the daemon
//! sees its ranks through their grace period by itself.

use std::collections::BTreeSet;
use std::time::Duration;

use rlaunch_wire::AttemptId;
use rlaunch_wire::job::{Signal, Stop};
use rlaunch_wire::tree::{Order, Report};

use super::Daemon;
use super::interface::{Departure, SlurmSignal};
use super::membership::Phase;
use super::slurm_signals::{Delivery, Due, Reach, SlurmSignals, Source};
use super::timer::DaemonTimer;
use crate::Time;

/// How long after the head's death Slurm's SIGTERM may still come, if it is why the head has died.
const SIGTERM_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct SlurmStep {
    /// rlaunch's own srun has started this daemon.
    is_own: bool,
    signals: SlurmSignals,
    /// Slurm has sent that step SIGTERM.
    is_ending: bool,
    /// The parts that were running then.
    stopped_parts: BTreeSet<AttemptId>,
    /// Set if the daemon would have left, but for those parts' grace period.
    pub postponed_departure: Option<Departure>,
}

impl SlurmStep {
    pub fn may_yet_get_sigterm(&self, now: Time, refused_since: Time) -> bool {
        self.is_own && now < refused_since + SIGTERM_WAIT
    }
}

impl Daemon {
    /// For a daemon that rlaunch's own srun has started.
    pub fn enter_slurm_step(&mut self) {
        self.slurm.is_own = true;
    }

    pub(super) fn receive_slurm_signal(&mut self, now: Time, signal: SlurmSignal) {
        self.slurm.signals.receive(now, signal);
        self.deliver_due_signals(now);
    }

    /// In a step, an order to signal ranks waits a moment for Slurm to do the same.
    pub(super) fn obey_in_turn(&mut self, now: Time, order: Order) {
        let signals_ranks = match order {
            Order::Signal { attempt, .. } | Order::Stop { attempt, .. } => {
                self.parts.is_running(attempt)
            }
            _ => false,
        };
        if !signals_ranks {
            self.obey(now, order);
        } else if self.slurm.is_own {
            self.slurm.signals.hold(now, order);
            self.deliver_due_signals(now);
        } else {
            self.obey_unless_done(now, order);
        }
    }

    pub(super) fn deliver_due_signals(&mut self, now: Time) {
        while let Some(due) = self.slurm.signals.poll(now) {
            match due {
                Due::Signal { signal: Signal::TERM, reach } => self.end_step(now, reach),
                Due::Signal { signal, reach } => self.pass_on(now, signal, reach),
                Due::Order(order) => self.obey_unless_done(now, order),
            }
        }
        self.channel.timers.set(DaemonTimer::HeldSignal, self.slurm.signals.poll_timeout());
    }

    /// Whether ranks that Slurm has told to stop are still within their grace period.
    pub(super) fn has_ranks_saving(&self) -> bool {
        self.channel.timers.is_set(DaemonTimer::StepEnd)
            && self.slurm.stopped_parts.iter().any(|&attempt| self.parts.is_running(attempt))
    }

    /// Without a head, nobody reads the ranks' output, or tells the daemon to leave.
    pub(super) fn end_step_alone(&mut self) {
        let is_alone = self.contact.is_refused() || self.slurm.postponed_departure.is_some();
        if !self.slurm.is_ending || !is_alone {
            return;
        }
        if self.has_ranks_saving() {
            for attempt in self.parts.running() {
                self.with_part(attempt, |part, channel| part.output.discard_if_full(channel));
            }
        } else {
            let departure = self.slurm.postponed_departure.take();
            self.leave(departure.unwrap_or(Departure::Done));
        }
    }

    /// Gives the ranks a signal from Slurm, unless they have had it.
    fn pass_on(&mut self, now: Time, signal: Signal, reach: Reach) {
        self.channel.log(format!("got {signal} from Slurm"));
        for attempt in self.parts.running() {
            let delivery = Delivery { part: attempt, signal, source: Source::Slurm };
            let is_second_copy = self.slurm.signals.is_second_copy(now, delivery);
            if !is_second_copy && reach == Reach::TaskOnly {
                self.with_part(attempt, |part, channel| part.signals.send_now(signal, channel));
            }
        }
    }

    /// Obeys an order to signal or stop ranks, but for what Slurm has done already.
    fn obey_unless_done(&mut self, now: Time, order: Order) {
        let mut is_second_copy = |part, signal| {
            self.slurm.signals.is_second_copy(now, Delivery { part, signal, source: Source::Head })
        };
        match order {
            // The head may have seen its front end die, and want the ranks killed at once.
            Order::Stop { attempt, .. } if self.slurm.stopped_parts.contains(&attempt) => {}
            Order::Stop { attempt, stop } if is_second_copy(attempt, stop.signal) => {
                self.with_part(attempt, |part, channel| {
                    part.signals.begin_grace(now, stop, channel)
                });
            }
            Order::Signal { attempt, number, signal } if is_second_copy(attempt, signal) => {
                self.with_part(attempt, |part, _| part.signals.skip(number));
            }
            order => self.obey(now, order),
        }
    }

    fn end_step(&mut self, now: Time, reach: Reach) {
        self.channel.log("got SIGTERM from Slurm".into());
        let longest_grace = self.parts.longest_grace();
        for attempt in self.parts.running() {
            self.with_part(attempt, |part, channel| {
                let stop = Stop { signal: Signal::TERM, grace: part.spec.launch.kill_grace };
                match reach {
                    Reach::EveryProcess => part.signals.begin_grace(now, stop, channel),
                    Reach::TaskOnly => part.signals.stop(now, stop, channel),
                }
            });
        }

        // The DVM's other hosts need not be in this allocation.
        if !self.slurm.is_own || self.phase != Phase::Member {
            self.retire(now);
            return;
        }
        self.channel.report(Report::SlurmStepEnds);
        self.slurm.stopped_parts.extend(self.parts.running());
        self.slurm.is_ending = true;

        let deadline = now + longest_grace + self.policy.link_timeout;
        self.channel.timers.set_at_latest(DaemonTimer::StepEnd, deadline);
        // No restart could run beside these ranks, since the step's end is the DVM's.
        self.lease.extend_to(deadline, &mut self.channel);
    }
}
