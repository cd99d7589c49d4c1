//! The pieces that a job's entry in the ledger is made of.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rlaunch_wire::client::{Cause, JobState};
use rlaunch_wire::job::{Program, Share, Signal, Stop};
use rlaunch_wire::pmix::{Role, ServerContact};
use rlaunch_wire::tree::KeyValues;
use rlaunch_wire::{AttemptId, PartId, Position, Rank};
use serde::{Deserialize, Serialize};

use crate::Time;

/// A PMIx name space: the job's own ranks, some that they spawned, or its debuggers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub role: Role,
    pub first_rank: Rank,
    /// `programs` and `homes` are empty for the job's own ranks, since the job has them.
    pub programs: Vec<Program>,
    pub homes: Vec<(Position, Share)>,
    #[serde(default)]
    pub process_mapping: Option<String>,
    /// The rank that spawned it has asked that the job's binding not apply.
    pub is_unbound: bool,
    /// Some rank of it has connected to a PMIx server.
    pub is_served: bool,
    /// A rank that exited without ever joining one.
    pub absentee: Option<Culprit>,
}

/// One start of all the job's ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub attempt: AttemptId,
    /// When the job first started.
    pub since: Time,
    pub size: u32,
    pub universe_size: u32,
    pub process_mapping: Option<String>,
    pub homes: Vec<(Position, Share)>,
    /// When the restarts that led here were charged to the budget.
    pub charges: VecDeque<Time>,
    #[serde(default)]
    pub omen: Option<Omen>,
}

/// The ranks of one attempt on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub share: Share,
    pub attempt: u32,
    /// The restarts that its ranks have each had alone.
    pub charges: VecDeque<Time>,
    /// How many of the job's signals came before it.
    pub signals_before: u32,
    pub has_started: bool,
    /// The ranks whose exit no longer counts.
    pub fates: BTreeMap<Rank, Fate>,
    /// It gives up a rank's slot to that rank's rerun.
    pub slots: u32,
    pub stop: Option<Stop>,
    #[serde(default)]
    pub pids: Vec<u32>,
    #[serde(default)]
    pub server: Option<ServerContact>,
    /// How many of the job's signals had come when all its hosts were prepared.
    #[serde(default)]
    pub early_signals: Option<u32>,
    /// Some of its ranks read standard input, and its host has yet to get the end of that.
    #[serde(default)]
    pub is_owed_input: bool,
    /// Under `restart-rank`: the ranks whose output has ended, and has all reached the output client.
    pub delivered: BTreeSet<Rank>,
    /// For a rank that has restarted alone.
    #[serde(default)]
    pub omen: Option<Omen>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It has exited, or ends with its part.
    Settled,
    /// Its daemon has been told to end all that is left of it.
    Clearing,
    Cleared,
}

/// A restart that has been decided on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub due: Time,
    /// When restarts were charged to the budget. A record leaves out the `earlier_charges`.
    pub charges: VecDeque<Time>,
    /// How many of the failed attempt's charges, counted from its last, still count.
    #[serde(default)]
    pub earlier_charges: usize,
    pub cause: Cause,
    #[serde(default)]
    pub grounds: Grounds,
    #[serde(default)]
    pub omen: Option<Omen>,
}

/// The failure before an attempt, which may have been the first sign that hosts are going down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Omen {
    pub at: Time,
    /// `None` after a SIGTERM from outside, which may have reached other hosts too.
    pub host: Option<Position>,
}

/// A signal for the job's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentSignal {
    pub number: u32,
    pub signal: Signal,
    /// `None` unless it came from `rlaunch ctl signal`.
    pub ticket: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Milestone {
    Submitted,
    Started,
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grounds {
    #[default]
    Failure,
    /// A host lacks what the job needs. The job moves at once, or not at all.
    UnfitHost,
    /// A host was unfit before any rank had started, so the attempt keeps its number.
    FalseStart,
}

/// One rank that is to start again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    pub last: PartId,
    pub share: Share,
    pub attempt: u32,
    pub retry: Retry,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Barrier {
    pub ordinal: u32,
    /// Hosts by name rather than a count of children, which a rewire would falsify.
    pub arrived: BTreeSet<Position>,
    pub entries: KeyValues,
    /// The last barrier's, which a host may have missed when its head died.
    pub released: KeyValues,
    /// Of the ranks that are gone, the one that entered the fewest barriers, with that number.
    pub first_to_leave: Option<(u32, Culprit)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    pub part: PartId,
    pub rank: Rank,
}

/// Why a job does not succeed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub state: JobState,
    pub exit_code: u8,
    pub cause: Cause,
    pub culprit: Option<Culprit>,
    /// If a rank could not be started, all the hosts where that failed in the same words.
    pub unstartable: Vec<Position>,
    /// The failure seems to have followed from another, which would take its place.
    #[serde(default)]
    pub is_echo: bool,
    /// When the failure began, if it is a rank's.
    #[serde(default)]
    pub began: Option<Time>,
}

impl Part {
    pub fn running(&self) -> impl Iterator<Item = Rank> {
        self.share.ranks().map(|(rank, _)| rank).filter(|rank| !self.fates.contains_key(rank))
    }

    /// Whether any of its ranks runs.
    pub fn is_busy(&self) -> bool {
        self.fates.len() < self.share.size() as usize
    }
}

impl Retry {
    /// Takes over those of the failed attempt's charges that still count.
    pub(super) fn inherit(&mut self, mut charges: VecDeque<Time>) {
        charges.drain(..charges.len().saturating_sub(std::mem::take(&mut self.earlier_charges)));
        charges.append(&mut self.charges);
        self.charges = charges;
    }
}

impl Verdict {
    /// For an end that is no rank's doing.
    pub fn blameless(state: JobState, exit_code: u8, cause: Cause) -> Self {
        Self {
            state,
            exit_code,
            cause,
            culprit: None,
            unstartable: Vec::new(),
            is_echo: false,
            began: None,
        }
    }
}
