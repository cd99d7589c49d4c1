//! How long to wait for the processes that a rank or task has left running, and when to stop them.

use std::time::Duration;

use rlaunch_wire::job::Launch;
use rlaunch_wire::leftovers::Handling;

use crate::Time;

/// The default wait once the output has closed. Experiment trackers take some seconds to flush,
/// while an agent or a server that a program has started on the side never ends.
const DEFAULT_LIMIT: Duration = Duration::from_secs(10);
/// After this long, the user hears what is being waited for.
const TOLD_AFTER: Duration = Duration::from_secs(5);
/// From an exit to the earliest SIGTERM of a failure or a stop. It lets a `tee` write its last
/// lines, and is too short to hold a restart up.
const FLUSH_TIME: Duration = Duration::from_millis(250);
/// A process may become an orphan with no signal to say so. This is how soon it is then found.
const LOOK_PERIOD: Duration = Duration::from_millis(250);

/// The time after one exit. Its owner calls [`Self::advance`] for as long as any process is left:
/// after each other call, and at [`Self::alarm`].
#[derive(Clone, Debug)]
pub struct Linger {
    /// The value of `--linger`, if it was given.
    limit: Option<Duration>,
    /// From SIGTERM to SIGKILL, once the limit is reached.
    grace: Duration,
    exited: Time,
    output_closed: Option<Time>,
    phase: Phase,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The processes may yet end by themselves.
    Waiting {
        /// The user has heard what is being waited for.
        has_told: bool,
    },
    /// The processes are being stopped.
    Ending {
        terminate_at: Time,
        kill_at: Time,
        /// What the user is to hear at the first signal.
        untold: Option<Handling>,
    },
}

/// What is due to the processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Wait,
    Terminate,
    Kill,
}

impl Linger {
    /// For a rank or task of this launch whose first process has just exited. If it has been ordered
    /// to stop, `kill_at` is by that order.
    pub fn after_exit(now: Time, launch: &Launch, is_success: bool, kill_at: Option<Time>) -> Self {
        match kill_at {
            None if is_success => Self::after_success(now, launch.linger, launch.kill_grace),
            None => Self::after_failure(now, now + launch.kill_grace),
            Some(kill_at) => Self::after_failure(now, kill_at),
        }
    }

    /// After an exit with code 0, the processes are waited for.
    fn after_success(now: Time, limit: Option<Duration>, grace: Duration) -> Self {
        let phase = Phase::Waiting { has_told: false };
        Self { limit, grace, exited: now, output_closed: None, phase }
    }

    /// After a failure or a stop, they are not. Nothing is named, since the user hears of the failure itself.
    pub fn after_failure(now: Time, kill_at: Time) -> Self {
        let phase = Phase::Ending { terminate_at: now + FLUSH_TIME, kill_at, untold: None };
        Self { limit: None, grace: Duration::ZERO, exited: now, output_closed: None, phase }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting { .. })
    }

    pub fn is_output_open(&self) -> bool {
        self.output_closed.is_none()
    }

    pub fn note_output_closed(&mut self, now: Time) {
        self.output_closed.get_or_insert(now);
    }

    /// Ends the wait. A kill that is planned for earlier stays so.
    pub fn stop(&mut self, kill_at: Time) {
        match &mut self.phase {
            Phase::Waiting { .. } => {
                let terminate_at = self.exited + FLUSH_TIME;
                let untold = Some(Handling::StoppedEarly);
                self.phase = Phase::Ending { terminate_at, kill_at, untold };
            }
            Phase::Ending { kill_at: planned, .. } => *planned = kill_at.min(*planned),
        }
    }

    /// Returns the step that is due, and what the user is to hear now.
    pub fn advance(&mut self, now: Time) -> (Step, Option<Handling>) {
        if self.is_waiting() && self.deadline() <= now {
            let untold = Some(Handling::StoppedAfter(self.limit.unwrap_or(DEFAULT_LIMIT)));
            self.phase = Phase::Ending { terminate_at: now, kill_at: now + self.grace, untold };
        }
        let waiting = if self.limit.is_none() && self.is_output_open() {
            Handling::AwaitedForOutput
        } else {
            Handling::AwaitedUpTo(self.limit.unwrap_or(DEFAULT_LIMIT))
        };

        match &mut self.phase {
            Phase::Waiting { has_told } if !*has_told && self.exited + TOLD_AFTER <= now => {
                *has_told = true;
                (Step::Wait, Some(waiting))
            }
            Phase::Ending { kill_at, untold, .. } if *kill_at <= now => (Step::Kill, untold.take()),
            Phase::Ending { terminate_at, untold, .. } if *terminate_at <= now => {
                (Step::Terminate, untold.take())
            }
            _ => (Step::Wait, None),
        }
    }

    /// When to call [`Self::advance`] next, given the `now` of its last call.
    pub fn alarm(&self, now: Time) -> Time {
        match self.phase {
            Phase::Waiting { has_told: true } => self.deadline(),
            Phase::Waiting { has_told: false } => self.deadline().min(self.exited + TOLD_AFTER),
            Phase::Ending { terminate_at, kill_at, .. } => {
                let mut alarm = now + LOOK_PERIOD;
                for step_at in [terminate_at, kill_at] {
                    if now < step_at {
                        alarm = alarm.min(step_at);
                    }
                }
                alarm
            }
        }
    }

    /// When the wait ends. By default no process is stopped while another holds the output, since
    /// it may feed that one.
    pub fn deadline(&self) -> Time {
        match (self.limit, self.output_closed) {
            (Some(limit), _) => self.exited + limit,
            (None, Some(closed)) => closed + DEFAULT_LIMIT,
            (None, None) => Time::NEVER,
        }
    }
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::policy::NEVER;

    use super::*;

    const GRACE: Duration = Duration::from_secs(3);

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn by_default_open_output_is_waited_for_and_the_rest_gets_ten_seconds() {
        let mut linger = Linger::after_success(at(0), None, GRACE);
        assert_eq!(linger.alarm(at(0)), at(5));
        assert_eq!(linger.advance(at(5)), (Step::Wait, Some(Handling::AwaitedForOutput)));
        assert_eq!(linger.alarm(at(5)), Time::NEVER);
        assert_eq!(linger.advance(at(1000)), (Step::Wait, None));
        linger.note_output_closed(at(1000));
        assert_eq!(linger.advance(at(1009)), (Step::Wait, None));
        let stopped = Some(Handling::StoppedAfter(DEFAULT_LIMIT));
        assert_eq!(linger.advance(at(1010)), (Step::Terminate, stopped));
        assert_eq!(linger.advance(at(1012)), (Step::Terminate, None));
        assert_eq!(linger.advance(at(1013)), (Step::Kill, None));
    }

    #[test]
    fn steps_only_rise_and_a_stop_is_named_once_and_bounds_the_wait() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let spans = [Duration::ZERO, Duration::from_millis(100), GRACE, NEVER];
            let limit = random.bool().then(|| spans[random.usize(..4)]);
            let grace = spans[random.usize(..4)];
            let mut linger = Linger::after_success(at(0), limit, grace);
            let mut now = at(0);
            let mut bound = limit.map_or(Time::NEVER, |limit| now + limit + grace);
            let mut last_step = Step::Wait;
            let mut stops_named = 0;
            for _ in 0..40 {
                match random.u8(..20) {
                    0 => linger.note_output_closed(now),
                    1 => {
                        linger.stop(now + grace);
                        bound = bound.min(now + grace);
                    }
                    _ => {}
                }
                let (step, told) = linger.advance(now);
                if matches!(told, Some(Handling::StoppedAfter(_) | Handling::StoppedEarly)) {
                    stops_named += 1;
                }
                assert!(last_step <= step, "seed {seed}");
                assert_eq!(stops_named, u32::from(step > Step::Wait), "seed {seed}");
                assert!(now < bound || step == Step::Kill, "seed {seed}");
                assert!(now < linger.alarm(now), "seed {seed}");
                last_step = step;
                now = linger.alarm(now).min(now + Duration::from_millis(random.u64(..2000)));
            }
        }
    }
}
