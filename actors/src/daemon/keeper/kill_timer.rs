//! Has the kernel kill the daemon when its keeper should have, in case both are stopped. The ranks
//! then get their parent-death signal.

use std::io;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use rlaunch_core::Time;
use rlaunch_wire::policy::Policy;

pub(in crate::daemon) struct KillTimer {
    timer: Timer,
    /// From the keeper's deadline to the kill, which must come before the head's deadline.
    delay: Duration,
}

impl KillTimer {
    pub fn new(policy: &Policy) -> io::Result<Self> {
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        let timer = Timer::new(ClockId::CLOCK_BOOTTIME, kill)?;
        Ok(Self { timer, delay: policy.keeper_margin() / 2 })
    }

    pub fn set(&mut self, keepers_deadline: Time) {
        let since_boot = keepers_deadline + self.delay - Time::default();
        let expiration = Expiration::OneShot(since_boot.into());
        let _ = self.timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME);
    }
}
