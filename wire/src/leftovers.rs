//! What the user hears of leftovers: processes that run on after their rank or task has exited 0.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Rank;

/// From the daemon or the runner that has the processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftoverNews {
    pub handling: Handling,
    /// By name, with the pid of one that has it.
    pub processes: BTreeMap<String, u32>,
}

impl LeftoverNews {
    pub fn were_stopped(&self) -> bool {
        matches!(self.handling, Handling::StoppedAfter(_) | Handling::StoppedEarly)
    }
}

/// What rlaunch does about leftovers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Handling {
    /// It waits without a limit, since the output is still open.
    AwaitedForOutput,
    /// It waits for at most this long in all, which may be [`crate::policy::NEVER`].
    AwaitedUpTo(Duration),
    /// It had waited for this long, which was the limit.
    StoppedAfter(Duration),
    /// A failure, a timeout or an order to stop came while it waited.
    StoppedEarly,
}

/// For a front end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftoverNotice {
    pub owner: Owner,
    /// A folded list.
    pub hosts: String,
    /// Of several ranks, the pids are those of the first.
    pub news: LeftoverNews,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    Ranks(BTreeSet<Rank>),
    Task(u32),
    /// Of `ctl exec`.
    Command,
}
