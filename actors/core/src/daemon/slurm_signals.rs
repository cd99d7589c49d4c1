//! Decides who gives the ranks a signal that Slurm has sent, so that each gets it once.
//!
//! Slurm signals only the step's task with `proctrack/cgroup`, and every process of the step with
//! `proctrack/linuxproc` or `SignalChildrenProcesses`. No setting that a user can read says which,
//! but the daemon can tell by whether it gets the signal too. Slurm may also signal the front end,
//! as on `scancel`, whose copy then comes as an order from the head.

use std::collections::VecDeque;
use std::time::Duration;

use rlaunch_wire::AttemptId;
use rlaunch_wire::job::Signal;
use rlaunch_wire::tree::Order;

use super::interface::SlurmSignal;
use crate::Time;

/// How long a signal is held back, in case Slurm is about to give it to the ranks itself. Slurm
/// signals all nodes at once, and the processes of each in one loop.
pub(super) const HOLD_TIME: Duration = Duration::from_millis(500);
/// The same signal from Slurm and from the head within this time is taken for one request.
const PAIRING_TIME: Duration = Duration::from_secs(2);

/// Call [`Self::poll`] until it returns `None` after each other call, and at [`Self::poll_timeout`].
#[derive(Debug, Default)]
pub(super) struct SlurmSignals {
    reach: Reach,
    /// The signals that are due to the ranks, each with when.
    signals: VecDeque<(Time, Signal)>,
    /// The head's orders to signal or stop ranks, each with when it is due.
    orders: VecDeque<(Time, Order)>,
    /// The signals that parts have had lately from only one of the two sources.
    unpaired: Vec<(Time, Delivery)>,
}

/// Which processes of the step Slurm signals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Reach {
    #[default]
    TaskOnly,
    /// Slurm has signalled this daemon itself, so it signals the ranks too.
    EveryProcess,
}

#[derive(Debug, PartialEq)]
pub(super) enum Due {
    Signal { signal: Signal, reach: Reach },
    Order(Order),
}

/// One signal that one part has had, and from whom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Delivery {
    pub part: AttemptId,
    pub signal: Signal,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Slurm,
    Head,
}

impl SlurmSignals {
    pub fn receive(&mut self, now: Time, signal: SlurmSignal) {
        match signal {
            SlurmSignal::Relayed(_) if self.reach == Reach::EveryProcess => {}
            SlurmSignal::Relayed(signal) => self.signals.push_back((now + HOLD_TIME, signal)),
            SlurmSignal::Direct(signal) => {
                if self.reach == Reach::TaskOnly {
                    // Each of the held signals is about to come directly as well.
                    self.signals.clear();
                    self.reach = Reach::EveryProcess;
                }
                self.signals.push_back((now, signal));
            }
        }
    }

    pub fn hold(&mut self, now: Time, order: Order) {
        self.orders.push_back((now + HOLD_TIME, order));
    }

    /// An order waits for all of Slurm's signals that are known, since one may make it needless.
    pub fn poll_timeout(&self) -> Time {
        let signal = self.signals.front().map(|&(due, _)| due);
        let order = self.orders.front().map(|&(due, _)| due);
        signal.or(order).unwrap_or(Time::NEVER)
    }

    pub fn poll(&mut self, now: Time) -> Option<Due> {
        if now < self.poll_timeout() {
            return None;
        }
        match self.signals.pop_front() {
            Some((_, signal)) => Some(Due::Signal { signal, reach: self.reach }),
            None => self.orders.pop_front().map(|(_, order)| Due::Order(order)),
        }
    }

    /// Records the delivery. Returns whether the part has just had this signal from the other source.
    pub fn is_second_copy(&mut self, now: Time, delivery: Delivery) -> bool {
        self.unpaired.retain(|&(at, _)| now < at + PAIRING_TIME);
        let first_copy = self.unpaired.iter().position(|(_, earlier)| {
            earlier.part == delivery.part
                && earlier.signal == delivery.signal
                && earlier.source != delivery.source
        });
        match first_copy {
            Some(index) => {
                self.unpaired.remove(index);
            }
            None => self.unpaired.push((now, delivery)),
        }
        first_copy.is_some()
    }
}
