//! What a host can tell of its ranks: how they do, where they are, and how they ended.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobId, Rank};

/// Of all the processes of a rank that runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    pub job: JobId,
    pub rank: Rank,
    pub state: String,
    pub cpu_time: Duration,
    pub rss_bytes: u64,
    /// Or since its start.
    pub since_output: Duration,
}

/// Of ranks that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumption {
    pub cpu_time: Duration,
    /// The largest rank's.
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
    /// Those that have shown no life for much of the hang timeout.
    pub silent: BTreeSet<Rank>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// Worded to follow "is", as in `sleeping`.
    pub state: String,
    /// The one to name it by.
    pub function: Option<String>,
    /// Innermost first, and without those that change from one moment to the next.
    pub frames: Vec<String>,
    /// Whether the rank has begun to speak PMI or PMIx. `None` if that is not known.
    pub has_joined: Option<bool>,
    /// It is in a call that waits for other ranks.
    pub is_waiting: bool,
}

/// What a host knows of a rank's failure, besides its status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Autopsy {
    /// It had been told to stop.
    pub was_stopped: bool,
    /// Its last words are about a peer that has gone.
    pub is_echo: bool,
    /// From PyTorch's error file, with how long ago it was raised.
    pub exception: Option<(String, Duration)>,
    /// It was killed, and the out-of-memory killer has struck on its host since it started.
    pub is_out_of_memory: bool,
}
