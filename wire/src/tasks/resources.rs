//! How much of a host a task takes, and how much of one a list can use.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::TaskNumber;

/// An amount of one host: what a task takes, what a list holds, or what is free.
///
/// The order is only for keys. [`Self::fits_in`] says whether one amount is within another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    /// A task takes one for each of its CPUs.
    pub slots: u32,
    pub gpus: u32,
    /// Reserved, and not enforced.
    pub memory_bytes: u64,
}

impl Resources {
    pub const NONE: Self = Self::slots(0);
    pub const UNLIMITED: Self = Self { slots: u32::MAX, gpus: u32::MAX, memory_bytes: u64::MAX };

    pub const fn slots(slots: u32) -> Self {
        Self { slots, gpus: 0, memory_bytes: 0 }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.slots <= room.slots && self.gpus <= room.gpus && self.memory_bytes <= room.memory_bytes
    }

    /// How many tasks of this size `room` takes at once.
    pub fn count_in(self, room: Self) -> u32 {
        let by_slots = room.slots.checked_div(self.slots).unwrap_or(u32::MAX);
        let by_gpus = room.gpus.checked_div(self.gpus).unwrap_or(u32::MAX);
        let by_memory = room.memory_bytes.checked_div(self.memory_bytes).unwrap_or(u64::MAX);
        by_slots.min(by_gpus).min(by_memory.try_into().unwrap_or(u32::MAX))
    }

    pub fn times(self, count: u32) -> Self {
        Self {
            slots: self.slots.saturating_mul(count),
            gpus: self.gpus.saturating_mul(count),
            memory_bytes: self.memory_bytes.saturating_mul(count.into()),
        }
    }

    /// The lesser of each kind.
    pub fn at_most(self, other: Self) -> Self {
        Self {
            slots: self.slots.min(other.slots),
            gpus: self.gpus.min(other.gpus),
            memory_bytes: self.memory_bytes.min(other.memory_bytes),
        }
    }

    /// The greater of each kind.
    pub fn at_least(self, other: Self) -> Self {
        Self {
            slots: self.slots.max(other.slots),
            gpus: self.gpus.max(other.gpus),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
        }
    }

    /// As much of this amount as up to `at_once` tasks of these sizes could ever use together.
    ///
    /// The head gives a list no more than this, and the list gives back the rest. Applied twice it
    /// changes nothing, so the two never pass slots to and fro.
    pub fn useful_to(self, sizes: &[Self], at_once: u32) -> Self {
        let mut each_alone = Self::NONE;
        let mut largest = Self::NONE;
        for &size in sizes.iter().filter(|size| size.fits_in(self)) {
            each_alone = each_alone + size.times(size.count_in(self).min(at_once));
            largest = largest.at_least(size);
        }
        self.at_most(each_alone).at_most(largest.times(at_once))
    }
}

/// It saturates.
impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            slots: self.slots.saturating_add(other.slots),
            gpus: self.gpus.saturating_add(other.gpus),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }
}

/// It stops at nothing.
impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            slots: self.slots.saturating_sub(other.slots),
            gpus: self.gpus.saturating_sub(other.gpus),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
        }
    }
}

/// What the options and the `#RLAUNCH` line above it say of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskNeeds {
    /// It has at least one slot.
    pub size: Resources,
    /// For each try.
    pub timeout: Option<Duration>,
    /// The user has counted its CPUs, and has not said how tasks are to be bound. It then gets cores
    /// of its own where its host has them free, and is otherwise left unbound.
    pub prefers_own_cores: bool,
}

impl Default for TaskNeeds {
    fn default() -> Self {
        Self { size: Resources::slots(1), timeout: None, prefers_own_cores: false }
    }
}

/// A size, with the first task that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizedTask {
    pub task: TaskNumber,
    pub size: Resources,
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn amounts(least_slots: u32, most: u32) -> impl Strategy<Value = Resources> {
        let kinds = (least_slots..=most, 0..=most / 2, 0..=u64::from(most));
        kinds.prop_map(|(slots, gpus, memory_bytes)| Resources { slots, gpus, memory_bytes })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn what_is_useful_is_stable_and_holds_any_tasks_that_the_whole_holds(
            room in amounts(0, 24),
            sizes in vec(amounts(1, 6), 1..4),
            picks in vec(0..3usize, 1..6),
            at_once in 1..6u32,
        ) {
            let useful = room.useful_to(&sizes, at_once);
            prop_assert_eq!(useful.useful_to(&sizes, at_once), useful);

            let running = picks.iter().take(at_once as usize).map(|pick| sizes[pick % sizes.len()]);
            let used = running.fold(Resources::NONE, Add::add);
            prop_assert_eq!(used.fits_in(useful), used.fits_in(room));
        }
    }
}
