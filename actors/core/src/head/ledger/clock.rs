//! The DVM's own time, which began with its first head. Every [`Time`] in the ledger is in it, so
//! deadlines and restart budgets mean the same after a reboot, or on another machine.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Time;

/// One moment, by three clocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// The boot of the machine to which `reading` belongs.
    pub boot: u64,
    /// By the driver's own clock.
    pub reading: Time,
    pub date: SystemTime,
    pub dvm_time: Time,
}

impl Default for Clock {
    fn default() -> Self {
        let start = Time::default();
        Self { boot: 0, reading: start, date: SystemTime::UNIX_EPOCH, dvm_time: start }
    }
}

impl Clock {
    pub fn dvm_time_at(&self, reading: Time) -> Time {
        self.dvm_time + (reading - self.reading)
    }

    pub fn reading_at(&self, dvm_time: Time) -> Time {
        self.reading + (dvm_time - self.dvm_time)
    }

    pub fn date_at(&self, dvm_time: Time) -> SystemTime {
        self.date + (dvm_time - self.dvm_time)
    }

    /// The DVM's time for a later head. A date can be set, so it counts only between boots.
    pub(super) fn carry_on(&self, boot: u64, reading: Time, date: SystemTime) -> Time {
        if boot == self.boot {
            self.dvm_time_at(reading)
        } else {
            self.dvm_time + date.duration_since(self.date).unwrap_or_default()
        }
    }
}
