//! What a list asks of the head, and what the head lets it hold.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::{Resources, SizedTask};
use crate::PartId;
use crate::client::Outcome;

/// What the head needs to know of a list before it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskLayout {
    /// The sizes that no other task's size contains, as far as the list was read beforehand.
    pub largest: Vec<SizedTask>,
    /// How many GPUs the job's environment lets it choose from. `None` means all that a host has.
    pub listed_gpus: Option<u32>,
    /// The absolute path of its log. A resume waits for what an earlier run with that log has left running.
    pub log: Option<OsString>,
}

/// How much of one host a list may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub resources: Resources,
    /// How much of that is taken by tasks of sizes that are no longer wanted, as the front end has
    /// last said. Tasks that wait need their room beside it.
    pub finishing: Resources,
    /// No task may start while this many run there. It is 0 on a host that is cordoned or draining.
    pub at_once: u32,
    /// Counts the head's grants. The head ignores a front end that gives back part of an earlier one,
    /// since the later grant tells it that it has all of that again.
    pub grant: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Executor {
    pub part: PartId,
    pub host: String,
    pub holding: Holding,
}

/// What the head tells a list's front end about where tasks can run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ListNews {
    /// The first news on each call. Any other executor has left, and what the front end last said
    /// may be lost.
    All(Vec<Executor>),
    /// These executors are new, or have a new grant.
    Granted(Vec<Executor>),
    /// Nothing of this executor runs any more.
    Left(PartId),
    /// No host that is left could take a task of this size. The list is to end like this.
    NoHostFor { size: Resources, outcome: Outcome },
    /// For an ensemble, which has no executors: how many slots its hosts have.
    Slots(u64),
}
