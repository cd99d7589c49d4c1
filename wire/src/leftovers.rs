//! What the user hears of leftovers: processes that run on after their rank or task has exited 0.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Rank;

/// What the daemon that has the processes says of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftoverNews {
    pub handling: Handling,
    /// Each name, with the pid of one process that has it.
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

/// The same news of one or more hosts, for a front end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftoverNotice {
    pub owner: Owner,
    /// A folded list, as in `host[2-5]`.
    pub hosts: String,
    /// Of several ranks, the pids are those of the first.
    pub news: LeftoverNews,
}

/// What has left the processes running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    Ranks(BTreeSet<Rank>),
    Task(u32),
    /// A command of `ctl exec`.
    Command,
}
