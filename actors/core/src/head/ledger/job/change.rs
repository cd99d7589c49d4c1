//! What can happen to a job's entry in the ledger.

use std::ffi::OsString;
use std::time::SystemTime;

use rlaunch_wire::client::{Bookmark, FailureEntry};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{Share, Signal, Stop};
use rlaunch_wire::pmix::ServerContact;
use rlaunch_wire::policy::Recovery;
use rlaunch_wire::results::ResultsReport;
use rlaunch_wire::tasks::Tally;
use rlaunch_wire::tree::KeyValues;
use rlaunch_wire::{AttemptId, PartId, Position, Rank};
use serde::{Deserialize, Serialize};

use super::facts::{Culprit, Fate, Milestone, Retry, Start, Verdict, World};
use super::suspicion::SuspicionStep;
use crate::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Recovery(Recovery),
    Detached,
    OutputDir(OsString),
    /// The front end has sent this many.
    Signalled(u32),
    Suspended(bool),
    Started(Start),
    PartStarted(PartId),
    Fate(PartId, Vec<Rank>, Fate),
    /// One part, or all.
    Stop(Option<PartId>, Stop),
    PartEnded(PartId),
    Restart(Retry),
    Rerun(Culprit, Retry),
    Reran(PartId, Share),
    Put(KeyValues),
    Arrived(Position),
    #[serde(rename = "Released")]
    BarrierReleased,
    Left(u32, Culprit),
    Unfinalized(Culprit),
    Verdict(Verdict),
    AlsoUnstartable(Position),
    Pids(PartId, Vec<u32>),
    WorldAdded(AttemptId, World),
    Served(AttemptId),
    Serving(PartId, ServerContact),
    Absent(Culprit),
    Casualties(u32),
    #[serde(rename = "LetGo")]
    ReleasedByUser,
    Ending,
    Prepared(AttemptId),
    InputGiven,
    InputIsEmpty,
    /// This part's host has all of standard input.
    InputDelivered(PartId),
    InputLost(String),
    OutputDelivered(Culprit),
    Survivor(Culprit),
    Deadline(Time),
    Abandoned,
    Closed,
    /// Without a ticket, it is the one that [`Self::Signalled`] has just counted.
    SignalSent(Signal, Option<u64>),
    Reached(Milestone, SystemTime),
    Consumed(Consumption),
    Results(PartId, ResultsReport),
    Failure(FailureEntry),
    AwaitsCause(bool),
    Suspicion(SuspicionStep),
    /// It restarts to take more hosts, for this many times in a row.
    Grows(u32, Time),
    /// With the host that has written it.
    OutputSaved(Bookmark, String),
    /// More runners for a task list.
    Hired(AttemptId, Vec<(Position, Share)>),
    Tallied(Tally),
}
