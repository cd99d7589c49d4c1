//! What has been decided about one job. Its life cycle is in `phase.rs`.

mod apply;
mod change;
mod claims;
mod invariants;
mod parts;
mod phase;
mod restarts;
mod results;
mod signals;
mod stdio;
mod suspicion;
#[cfg(test)]
mod tests;
mod worlds;

use std::borrow::Cow;
use std::sync::Arc;

use rlaunch_wire::client::JobHistory;
use rlaunch_wire::job::{JobKind, JobRequest, Program, Setup, Share, Signal, Stop};
use rlaunch_wire::needs::{Fabric, Needs};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::policy::{OnFailure, Recovery};
use rlaunch_wire::tasks::Tally;
use rlaunch_wire::{AttemptId, PartId, Position, Rank};
use serde::{Deserialize, Serialize};

pub use self::change::{Change, Milestone};
pub use self::claims::HeldSlots;
use self::claims::{Claims, Holder};
use self::parts::Parts;
pub use self::parts::{Culprit, Fate, Part, PartChange};
pub use self::phase::{JobResult, Phase, Transition};
use self::restarts::Restarts;
pub use self::restarts::{
    Charge, Growths, Precursor, RestartChange, Retry, Start, Survivor, Track,
};
use self::results::Results;
pub use self::signals::Sender;
use self::signals::Signals;
use self::stdio::{Input, Output};
pub use self::stdio::{InputChange, OutputChange};
pub use self::suspicion::SuspicionStep;
use self::worlds::{Barrier, Worlds};
pub use self::worlds::{BarrierChange, Departure, World, WorldChange};
use super::hosts::Hosts;
use crate::cause::{Grounds, InputLoss};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub request: Arc<JobRequest>,
    /// The request's, until `rlaunch ctl set` changes it.
    pub recovery: Recovery,
    /// The hosts from this position on were added after the job came.
    hosts_end: u32,

    pub phase: Phase,
    /// Where its ranks were last placed. `None` for a job that has never left the queue.
    pub start: Option<Start>,
    /// The highest attempt that any rank has reached.
    pub attempt: u32,
    /// Ranks beyond those of the start: spawned ones and debuggers.
    pub added_ranks: u32,
    pub parts: Parts,

    pub restarts: Restarts,
    pub worlds: Worlds,
    pub barrier: Barrier,
    pub signals: Signals,
    pub input: Input,
    pub output: Output,
    pub results: Results,
    pub history: JobHistory,
    pub tally: Tally,

    #[serde(skip)]
    claims: Claims,
    /// A transition came that its phase does not allow. That is a bug in the head, and ends the job.
    has_had_illegal_transition: bool,
}

impl Job {
    pub fn new(request: Arc<JobRequest>, hosts_end: u32) -> Self {
        let mut job = Self { recovery: request.recovery, hosts_end, ..Self::default() };
        if request.starts_with_writer() {
            job.output.is_detached = true;
            job.input.loss = Some(InputLoss::SubmittedDetached);
        }
        job.request = request;
        job
    }

    pub fn kind(&self) -> JobKind {
        self.request.launch.kind
    }

    /// Whether the host was added after the job came.
    pub fn is_latecomer(&self, host: Position) -> bool {
        host.0 >= self.hosts_end
    }

    /// Stops ranks with this signal, and the job's own grace period.
    pub fn stop_with(&self, signal: Signal) -> Stop {
        Stop { signal, grace: self.request.launch.kill_grace }
    }

    /// Whether all its ranks have been told to stop, or are gone, for good or for a restart.
    pub fn is_stopping(&self) -> bool {
        self.phase.is_ending() || self.phase.retry().is_some()
    }

    /// Whether all its ranks, or some, are to start again.
    pub fn is_restarting(&self) -> bool {
        self.phase.retry().is_some() || !self.restarts.reruns.is_empty()
    }

    /// Whether it is a task list that has started, and whose front end has not said that it is over.
    pub fn takes_tasks(&self) -> bool {
        self.kind().is_task_list() && matches!(self.phase, Phase::Running { .. })
    }

    /// Whether anything of it runs, or is yet to. A list has tasks to do even while it has no executor.
    pub fn has_work_left(&self) -> bool {
        self.phase == Phase::Queued
            || self.parts.is_any_busy()
            || self.is_restarting()
            || self.takes_tasks()
    }

    /// Whether it has no part, and will have no more.
    pub fn is_over(&self) -> bool {
        self.parts.is_empty() && !self.has_work_left()
    }

    /// What a rank's failure leads to. `None` for a task list, whose front end retries tasks.
    pub fn policy(&self) -> Option<OnFailure> {
        if self.kind().is_task_list() {
            return None;
        }
        let is_single = self.start.as_ref().is_some_and(|start| start.size == 1);
        Some(match self.recovery.on_failure {
            // For one rank the two kinds of restart are the same, and this one serves PMI.
            OnFailure::RestartRank if is_single => OnFailure::RestartJob,
            policy => policy,
        })
    }

    pub fn restarts_as_one(&self) -> bool {
        self.policy() == Some(OnFailure::RestartJob)
    }

    /// If so, a host's loss neither fails the job nor runs again the ranks that had finished there.
    pub fn restarts_ranks_alone(&self) -> bool {
        self.policy() == Some(OnFailure::RestartRank)
    }

    /// Whether one rank's failure stops all the others.
    pub fn fails_as_one(&self) -> bool {
        matches!(self.policy(), Some(OnFailure::Abort | OnFailure::RestartJob))
    }

    /// Whether its ranks have read input that nobody is left to give again.
    pub fn lacks_input_for_restart(&self) -> bool {
        self.output.is_detached && self.input.was_given
    }

    /// The number that the next start of all its ranks will have.
    pub fn next_attempt(&self) -> u32 {
        match self.phase.retry() {
            Some(Retry { grounds: Grounds::FalseStart(_), .. }) | None => self.attempt,
            Some(_) => self.attempt + 1,
        }
    }

    /// The number that the next added rank will have.
    pub fn next_rank(&self) -> Rank {
        self.start.as_ref().map_or(0, |start| start.size) + self.added_ranks
    }

    pub fn parts_of(&self, attempt: AttemptId) -> impl Iterator<Item = (PartId, &Part)> {
        self.parts.of_attempt(attempt)
    }

    pub fn part_ids(&self) -> Vec<PartId> {
        self.parts.keys().copied().collect()
    }

    /// The parts of its own ranks, without those of spawned ranks and debuggers.
    pub fn own_parts(&self) -> impl Iterator<Item = (PartId, &Part)> {
        let parts = self.parts.iter().map(|(&id, part)| (id, part));
        parts.filter(|(id, _)| self.added_world(id.attempt).is_none())
    }

    /// The slots that its parts use.
    pub fn slots(&self) -> u32 {
        self.parts.values().map(|part| part.slots).sum()
    }

    /// Where its last start has put its ranks.
    pub fn homes(&self) -> &[(Position, Share)] {
        self.start.as_ref().map_or(&[], |start| &start.homes)
    }

    /// A world other than the job's own ranks.
    pub fn added_world(&self, attempt: AttemptId) -> Option<&World> {
        self.worlds.get(&attempt).filter(|world| world.role != Role::Main)
    }

    pub fn role_of(&self, attempt: AttemptId) -> Role {
        self.added_world(attempt).map_or(Role::Main, |world| world.role)
    }

    pub fn is_debugger(&self, attempt: AttemptId) -> bool {
        matches!(self.role_of(attempt), Role::Debugger { .. })
    }

    pub fn first_rank_of(&self, attempt: AttemptId) -> Rank {
        self.added_world(attempt).map_or(0, |world| world.first_rank)
    }

    pub fn programs_of(&self, attempt: AttemptId) -> &[Program] {
        self.added_world(attempt).map_or(&self.request.launch.programs, |world| &world.programs)
    }

    pub fn homes_of(&self, attempt: AttemptId) -> &[(Position, Share)] {
        self.added_world(attempt).map_or(self.homes(), |world| &world.homes)
    }

    pub fn needs_of(&self, attempt: AttemptId) -> Cow<'_, Needs> {
        let all = &self.request.launch.needs;
        match self.role_of(attempt) {
            Role::Main => Cow::Borrowed(all),
            Role::Spawned { .. } => {
                let fabric = Fabric { health: Vec::new(), ..all.fabric.clone() };
                Cow::Owned(Needs { fabric, gpus_per_rank: None, torch: None, ..all.clone() })
            }
            Role::Debugger { .. } => Cow::default(),
        }
    }

    /// Whether the world's hosts set the fabric up through PMIx before its ranks start.
    pub fn setup_of(&self, attempt: AttemptId, hosts: &Hosts) -> Setup {
        if !self.worlds.contains_key(&attempt) || self.is_debugger(attempt) {
            return Setup::Never;
        }
        let has_fabric = || self.homes_of(attempt).iter().any(|&(host, _)| hosts[host].has_fabric);
        match self.request.launch.pmix.setup {
            Setup::Auto if !has_fabric() => Setup::Never,
            setup => setup,
        }
    }

    pub fn slots_on(&self, host: Position) -> HeldSlots {
        let claim = self.claims.on(host);
        let may_restart =
            self.phase.retry().is_some() || (self.restarts_as_one() && !self.phase.was_stopped());
        let kept = if may_restart { claim.home } else { 0 };
        HeldSlots { all: (claim.own + claim.added).max(kept), own: claim.own.max(kept) }
    }

    /// The hosts on which [`Self::slots_on`] may be more than nothing.
    pub fn claimed_hosts(&self) -> impl Iterator<Item = Position> {
        self.claims.hosts()
    }

    fn holder_of(&self, attempt: AttemptId) -> Holder {
        match self.added_world(attempt) {
            Some(_) => Holder::AddedRanks,
            None => Holder::OwnRanks,
        }
    }
}
