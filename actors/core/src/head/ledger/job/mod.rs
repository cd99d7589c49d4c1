//! What has been decided about one job.

mod apply;
mod change;
mod claims;
mod facts;
mod results;
mod suspicion;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rlaunch_wire::client::{Bookmark, JobHistory};
use rlaunch_wire::job::{JobKind, JobRequest, Program, Setup, Share};
use rlaunch_wire::needs::{Fabric, Needs};
use rlaunch_wire::pmix::Role;
use rlaunch_wire::policy::{OnFailure, Recovery};
use rlaunch_wire::tasks::Tally;
use rlaunch_wire::{AttemptId, PartId, Position, Rank};
use serde::{Deserialize, Serialize};

pub use self::change::Change;
use self::claims::Claims;
use self::facts::{Barrier, Rerun, SentSignal};
pub use self::facts::{
    Culprit, Fate, Grounds, Milestone, Omen, Part, Retry, Start, Verdict, World,
};
use self::results::Results;
use self::suspicion::Suspicion;
pub use self::suspicion::SuspicionStep;
use super::hosts::Hosts;
use crate::Time;

const NO_INPUT_WHEN_DETACHED: &str = "a rank reads standard input, which --detach does not pass on\n\
    have the program open a file, or give --stdin none for an input that is empty";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub request: Arc<JobRequest>,
    pub recovery: Recovery,
    /// The hosts from this position on were added after the job came.
    pub hosts_end: u32,
    pub detached: bool,
    pub output_dir: Option<OsString>,
    /// How many it has had.
    pub signals: u32,
    /// The last start of all its ranks. `None` while it is queued.
    pub start: Option<Start>,
    /// The highest attempt that any rank has reached.
    pub attempt: u32,
    pub parts: BTreeMap<PartId, Part>,
    /// All ranks are to start again, once no part is left.
    pub restart: Option<Retry>,
    pub reruns: BTreeMap<Rank, Rerun>,
    pub barrier: Barrier,
    /// A rank that began PMI and exited without saying that it was done.
    pub unfinalized: Option<Culprit>,
    /// Under some policies the job runs on with one.
    pub verdict: Option<Verdict>,
    /// Its ranks have been told to stop for good. What they do from here on does not count.
    pub is_ending: bool,
    /// Those that still have a part. A rank that starts again alone belongs to none.
    #[serde(default)]
    pub worlds: BTreeMap<AttemptId, World>,
    #[serde(default)]
    pub added_ranks: u32,
    /// Under ULFM, how many of its own ranks have been lost.
    #[serde(default)]
    pub casualties: u32,
    /// The user has released it, so no later start is held for a debugger either.
    #[serde(default, rename = "is_let_go")]
    pub is_released: bool,
    /// By Ctrl-Z. Nothing restarts meanwhile.
    #[serde(default)]
    pub is_suspended: bool,
    /// Some rank was sent input from a file or a pipe, which a restart must give again.
    #[serde(default)]
    pub has_had_input: bool,
    /// Its standard input ended before the first byte, as `/dev/null` does.
    pub is_input_empty: bool,
    /// Why no more of its standard input will come, as a clause.
    pub input_loss: Option<String>,
    /// A rank with a process that runs on, and cannot be killed.
    #[serde(default)]
    pub survivor: Option<Culprit>,
    /// When its end stops waiting for its hosts.
    #[serde(default)]
    pub deadline: Option<Time>,
    /// That time has passed. Its parts keep their slots until their hosts answer or are lost.
    #[serde(default)]
    pub is_abandoned: bool,
    /// Users have been told that it has ended, though it was abandoned with parts left.
    #[serde(default)]
    pub is_closed: bool,
    /// How many of its signals came from `rlaunch ctl signal`.
    #[serde(default)]
    pub ctl_signals: u32,
    /// A new head sends these again.
    #[serde(default)]
    pub recent_signals: VecDeque<SentSignal>,
    #[serde(default)]
    pub history: JobHistory,
    /// Its verdict is an echo, and its other ranks run on for a moment so that the cause can show.
    #[serde(default)]
    pub awaits_cause: bool,
    #[serde(default)]
    pub suspicion: Suspicion,
    /// How often in a row it has restarted to take more hosts, and when it last did.
    #[serde(default)]
    pub growths: (u32, Time),
    #[serde(default)]
    pub bookmark: Bookmark,
    #[serde(default)]
    pub output_places: Vec<(String, OsString)>,
    #[serde(default)]
    pub tally: Tally,
    pub results: Results,
    #[serde(skip)]
    claims: Claims,
    /// How many parts have a rank that runs.
    #[serde(skip)]
    busy_parts: usize,
}

impl Job {
    pub fn new(request: Arc<JobRequest>, hosts_end: u32) -> Self {
        let (recovery, detached) = (request.recovery, request.detached);
        let input_loss = detached.then(|| NO_INPUT_WHEN_DETACHED.to_owned());
        Self { request, recovery, detached, hosts_end, input_loss, ..Self::default() }
    }

    pub fn kind(&self) -> JobKind {
        self.request.launch.kind
    }

    /// Whether it is a task list that has started, and whose front end has not said that it is over.
    pub fn takes_tasks(&self) -> bool {
        self.kind().is_task_list() && self.start.is_some() && !self.is_ending
    }

    /// For a task list.
    pub fn runners(&self) -> u32 {
        self.parts.values().map(|part| part.slots).sum()
    }

    /// The number that the next start of all its ranks will have.
    pub fn next_attempt(&self) -> u32 {
        let counts =
            self.restart.as_ref().is_some_and(|retry| retry.grounds != Grounds::FalseStart);
        self.attempt + u32::from(counts)
    }

    pub fn parts_of(&self, attempt: AttemptId) -> impl Iterator<Item = (PartId, &Part)> {
        self.parts.range(parts_in(attempt)).map(|(&id, part)| (id, part))
    }

    pub fn part_ids(&self) -> Vec<PartId> {
        self.parts.keys().copied().collect()
    }

    /// A world other than the job's own ranks.
    pub fn added_world(&self, attempt: AttemptId) -> Option<&World> {
        self.worlds.get(&attempt).filter(|world| world.role != Role::Main)
    }

    pub fn role_of(&self, attempt: AttemptId) -> Role {
        self.added_world(attempt).map_or(Role::Main, |world| world.role)
    }

    pub fn first_rank_of(&self, attempt: AttemptId) -> Rank {
        self.added_world(attempt).map_or(0, |world| world.first_rank)
    }

    pub fn programs_of(&self, attempt: AttemptId) -> &[Program] {
        self.added_world(attempt).map_or(&self.request.launch.programs, |world| &world.programs)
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

    pub fn homes_of(&self, attempt: AttemptId) -> &[(Position, Share)] {
        let own = self.start.as_ref().map_or(&[][..], |start| &start.homes);
        self.added_world(attempt).map_or(own, |world| &world.homes)
    }

    /// Whether the world's hosts set the fabric up through PMIx before its ranks start.
    pub fn setup_of(&self, attempt: AttemptId, hosts: &Hosts) -> Setup {
        let has_fabric = || self.homes_of(attempt).iter().any(|&(at, _)| hosts[at].has_fabric);
        match (self.worlds.get(&attempt).map(|world| world.role), self.request.launch.pmix.setup) {
            (None | Some(Role::Debugger { .. }), _) => Setup::Never,
            (_, Setup::Auto) if !has_fabric() => Setup::Never,
            (_, setup) => setup,
        }
    }

    pub fn is_debugger(&self, attempt: AttemptId) -> bool {
        matches!(self.role_of(attempt), Role::Debugger { .. })
    }

    /// The number that the first rank of the next added world will have.
    pub fn next_rank(&self) -> Rank {
        self.start.as_ref().map_or(0, |start| start.size) + self.added_ranks
    }

    /// A rank that its world's other ranks will wait for in vain.
    pub fn absentee(&self) -> Option<Culprit> {
        let runs = |world| self.parts_of(world).any(|(_, part)| part.is_busy());
        self.worlds
            .iter()
            .find_map(|(&id, world)| world.absentee.filter(|_| world.is_served && runs(id)))
    }

    /// For a job of one rank the two kinds of restart are the same, and this one serves PMI.
    pub fn policy(&self) -> OnFailure {
        match (self.recovery.on_failure, &self.start) {
            (OnFailure::RestartRank, Some(Start { size: 1, .. })) => OnFailure::RestartJob,
            (policy, _) => policy,
        }
    }

    /// Whether a host's loss neither fails the job nor runs again the ranks that had finished there.
    pub fn outlives_finished_ranks(&self) -> bool {
        self.policy() == OnFailure::RestartRank && !self.kind().is_task_list()
    }

    /// Whether one rank's failure stops all the others.
    pub fn fails_as_one(&self) -> bool {
        matches!(self.policy(), OnFailure::Abort | OnFailure::RestartJob)
    }

    /// Whether all its ranks have been told to stop, for good or for a restart.
    pub fn is_stopping(&self) -> bool {
        self.is_ending || self.restart.is_some()
    }

    pub fn is_restarting(&self) -> bool {
        self.restart.is_some() || !self.reruns.is_empty()
    }

    pub fn has_work_left(&self) -> bool {
        self.is_restarting() || self.busy_parts > 0
    }

    /// Whether nothing of the rank's last attempt can still be running.
    pub fn is_clear_for(&self, rank: Rank, rerun: &Rerun) -> bool {
        self.parts.get(&rerun.last).is_none_or(|part| part.fates.get(&rank) == Some(&Fate::Cleared))
    }

    /// The slots that it uses on the host, or keeps there for a restart: in all, and for its own ranks.
    pub fn slots_on(&self, host: Position) -> (u32, u32) {
        let claim = self.claims.on(host);
        let may_restart =
            self.restart.is_some() || (self.policy() == OnFailure::RestartJob && !self.is_ending);
        let kept = if may_restart { claim.home } else { 0 };
        ((claim.own + claim.added).max(kept), claim.own.max(kept))
    }

    /// Those on which [`Self::slots_on`] may be more than nothing.
    pub fn claimed_hosts(&self) -> impl Iterator<Item = Position> {
        self.claims.hosts()
    }
}

fn parts_in(attempt: AttemptId) -> RangeInclusive<PartId> {
    let [first, last] = [0, u32::MAX].map(|at| PartId { attempt, position: Position(at) });
    first..=last
}
