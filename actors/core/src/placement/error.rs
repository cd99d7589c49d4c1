//! Why a job does not fit. `wording/placement.rs` has the sentences.

use rlaunch_wire::Rank;
use rlaunch_wire::tasks::{Resources, TaskNumber};

#[derive(Debug, PartialEq, Eq)]
pub enum PlacementError {
    /// A program has more `ranks` than its hosts together have `room` for.
    TooLittle {
        of: Resource,
        ranks: u64,
        room: u64,
    },
    /// One host has too few slots for the `ranks` that each is to get.
    HostTooSmall {
        host: String,
        ranks: u32,
        room: u32,
    },
    /// No host could take a task of this `size`. `most` has the most of each kind that any has.
    TaskTooLarge {
        task: Option<TaskNumber>,
        size: Resources,
        most: Resources,
    },
    NoSlots,
    OnlySpares {
        spares: u32,
        hosts: usize,
    },
    TooFewHosts {
        wanted: u32,
        hosts: usize,
    },
    TooManyRanks(u64),
    UnknownHost {
        name: String,
        nearest: String,
    },
    /// The `rank` that is to read standard input is not in a job of this `size`.
    NoReader {
        rank: Rank,
        size: usize,
    },
}

impl std::error::Error for PlacementError {}

/// What a job can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Slots,
    /// The hosts' `max_slots`, which limit even a job that oversubscribes.
    MaxSlots,
    Cores,
    Gpus,
}
