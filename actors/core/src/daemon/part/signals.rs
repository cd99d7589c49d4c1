//! Gives a part's ranks the job's signals, each once, and the order to stop.

use rlaunch_wire::AttemptId;
use rlaunch_wire::job::{Signal, Stop};

use crate::Time;
use crate::daemon::JobAction;
use crate::daemon::channel::Channel;
use crate::daemon::timer::{DaemonTimer, PartTimer};

#[derive(Debug)]
pub(in crate::daemon) struct PartSignals {
    attempt: AttemptId,
    have_ranks_started: bool,
    /// The number of the last of the job's signals that has come.
    last_number: u32,
    /// These wait for the last rank to start, so that all get them.
    held: Vec<NumberedSignal>,
    /// How many of the job's signals came while its hosts were being prepared. No rank gets those.
    withheld: u32,
    is_suspended: bool,
    last_stop: Option<Stop>,
}

#[derive(Debug)]
struct NumberedSignal {
    number: u32,
    signal: Signal,
}

impl PartSignals {
    pub fn new(attempt: AttemptId) -> Self {
        Self {
            attempt,
            have_ranks_started: false,
            last_number: 0,
            held: Vec::new(),
            withheld: 0,
            is_suspended: false,
            last_stop: None,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    /// The last order to stop.
    pub fn last_stop(&self) -> Option<Stop> {
        self.last_stop
    }

    pub fn withhold_up_to(&mut self, number: u32) {
        self.withheld = number;
    }

    /// All the ranks have started.
    pub fn handle_start(&mut self, channel: &mut Channel) {
        self.have_ranks_started = true;
        self.release_held(channel);
    }

    /// For the job's signal with this number, which a new head may repeat.
    pub fn send(&mut self, number: u32, signal: Signal, channel: &mut Channel) {
        if number <= self.last_number {
            return;
        }
        self.last_number = number;

        if matches!(signal, Signal::STOP | Signal::CONT) {
            self.is_suspended = signal == Signal::STOP;
            channel.act_on_part(self.attempt, JobAction::Signal(signal));
            return;
        }
        self.held.push(NumberedSignal { number, signal });
        if self.have_ranks_started {
            self.release_held(channel);
        }
    }

    /// The ranks have had the job's signal with this number from Slurm.
    pub fn skip(&mut self, number: u32) {
        self.last_number = self.last_number.max(number);
    }

    /// Ranks that are still starting have nothing to save, and no handler yet, so they never get it.
    pub fn send_now(&self, signal: Signal, channel: &mut Channel) {
        if self.have_ranks_started {
            channel.act_on_part(self.attempt, JobAction::Signal(signal));
        }
    }

    /// For when something else may have woken ranks that the user has suspended.
    pub fn suspend_again(&self, channel: &mut Channel) {
        if self.is_suspended && self.last_stop.is_none() {
            channel.act_on_part(self.attempt, JobAction::Signal(Signal::STOP));
        }
    }

    pub fn stop(&mut self, now: Time, stop: Stop, channel: &mut Channel) {
        let is_repeat = self.last_stop.is_some_and(|last| last.signal == stop.signal);
        if !is_repeat {
            channel.act_on_part(self.attempt, JobAction::Stop(stop.signal));
        }
        self.time_grace(now, stop, channel);
    }

    /// As [`Self::stop`], for ranks that have had the signal already.
    pub fn begin_grace(&mut self, now: Time, stop: Stop, channel: &mut Channel) {
        channel.act_on_part(self.attempt, JobAction::BeginGrace(stop.signal));
        self.time_grace(now, stop, channel);
    }

    fn time_grace(&mut self, now: Time, stop: Stop, channel: &mut Channel) {
        self.last_stop = Some(stop);
        let timer = DaemonTimer::Part(self.attempt, PartTimer::Grace);
        channel.timers.set_at_latest(timer, now + stop.grace);
    }

    fn release_held(&mut self, channel: &mut Channel) {
        for NumberedSignal { number, signal } in self.held.drain(..) {
            if number > self.withheld {
                channel.act_on_part(self.attempt, JobAction::Signal(signal));
            }
        }
    }
}
