//! What a host can tell of its ranks: how they do, where they are, and how they ended.
//!
//! In the answers about a task list, each task's number stands where a rank would.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobId, Rank};

/// How a running rank does, with all its processes summed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    pub job: JobId,
    pub rank: Rank,
    pub pid: u32,
    /// That of the process which does the rank's work, as in `sleeping`.
    pub state: String,
    pub cpu_time: Duration,
    pub rss_bytes: u64,
    /// The time since the rank's last output, or since its start.
    pub since_output: Duration,
}

/// What ranks that have ended have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumption {
    pub cpu_time: Duration,
    /// The peak memory of the largest rank.
    pub max_rss_bytes: u64,
}

impl Consumption {
    pub fn add(&mut self, other: Self) {
        self.cpu_time += other.cpu_time;
        self.max_rss_bytes = self.max_rss_bytes.max(other.max_rss_bytes);
    }
}

/// Where some of a job's ranks are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stacks {
    pub groups: Vec<StackGroup>,
    /// What to do for a better answer.
    pub advice: BTreeSet<String>,
}

/// Ranks that are in the same place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackGroup {
    pub place: Place,
    pub ranks: BTreeSet<Rank>,
    pub hosts: BTreeSet<String>,
    /// The ranks that have shown no life for much of the hang timeout.
    pub silent: BTreeSet<Rank>,
}

/// What a rank is doing, cut down to what like ranks have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// Worded to follow "is", as in `sleeping`.
    pub state: String,
    /// The function to name the place by.
    pub function: Option<String>,
    /// Innermost first, and without those that change from one moment to the next.
    pub frames: Vec<String>,
    /// Whether the rank has begun to speak PMI or PMIx. `None` if that is not known.
    pub has_joined: Option<bool>,
    /// The rank is in a call that waits for other ranks.
    pub is_waiting: bool,
}

/// What a host knows of a rank's failure, besides its status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExitDetails {
    /// The rank had been told to stop.
    pub was_stopped: bool,
    /// Its last error is about a peer that has gone, so it only follows from another rank's failure.
    pub is_echo: bool,
    pub exception: Option<Exception>,
    /// The rank was killed, and the out-of-memory killer has struck on its host since it started.
    pub is_out_of_memory: bool,
}

/// What a rank has written to PyTorch's error file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    /// Its first line.
    pub message: String,
    /// How long ago it was raised.
    pub age: Duration,
}
