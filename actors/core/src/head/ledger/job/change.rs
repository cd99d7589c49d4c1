//! What can happen to a job's entry in the ledger. Each group of its fields has records of its own.

use std::time::SystemTime;

use rlaunch_wire::client::FailureEntry;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{Share, Signal, Stop};
use rlaunch_wire::policy::Recovery;
use rlaunch_wire::results::ResultsReport;
use rlaunch_wire::tasks::{Holding, Tally};
use rlaunch_wire::{AttemptId, PartId, Position};
use serde::{Deserialize, Serialize};

use super::parts::{Culprit, PartChange};
use super::phase::Transition;
use super::restarts::{RestartChange, Retry, Start};
use super::signals::Sender;
use super::stdio::{InputChange, OutputChange};
use super::worlds::{BarrierChange, World, WorldChange};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Phase(Transition),
    PolicyChanged(Recovery),
    Signalled {
        signal: Signal,
        sender: Sender,
    },

    /// All its ranks have been placed. This makes their parts, and is [`Transition::Started`].
    Started(Start),
    /// One rank is to start again alone.
    RerunOrdered {
        culprit: Culprit,
        retry: Retry,
    },
    /// That rank has been placed, as this part.
    RerunStarted {
        part: PartId,
        share: Share,
    },
    WorldAdded(AttemptId, World),
    ExecutorsAdded {
        attempt: AttemptId,
        holdings: Vec<(Position, Holding)>,
    },
    /// An executor was granted more of its host, or has given some back.
    HoldingChanged(PartId, Holding),

    /// All hosts of the attempt are ready for its ranks.
    Prepared(AttemptId),
    Part(PartId, PartChange),
    AllPartsStopped(Stop),
    PartEnded(PartId),

    Restarts(RestartChange),
    Worlds(WorldChange),
    Barrier(BarrierChange),
    Input(InputChange),
    Output(OutputChange),
    Results(PartId, ResultsReport),

    Reached(Milestone, SystemTime),
    Consumed(Consumption),
    FailureSeen(FailureEntry),
    /// A task list's front end has counted its tasks.
    Tallied(Tally),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Milestone {
    Submitted,
    Started,
    Ended,
}

impl Change {
    /// The attempt that this change makes the parts of, if it makes any.
    pub fn new_attempt(&self) -> Option<AttemptId> {
        match *self {
            Self::Started(Start { attempt, .. })
            | Self::RerunStarted { part: PartId { attempt, .. }, .. }
            | Self::WorldAdded(attempt, _)
            | Self::ExecutorsAdded { attempt, .. } => Some(attempt),
            _ => None,
        }
    }
}
