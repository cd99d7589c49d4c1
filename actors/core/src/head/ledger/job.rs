//! What has been decided about one job.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rlaunch_wire::client::{Cause, JobState};
use rlaunch_wire::job::{JobRequest, Program, Share, Stop};
use rlaunch_wire::needs::Needs;
use rlaunch_wire::pmix::{Role, Server};
use rlaunch_wire::policy::{OnFailure, Recovery};
use rlaunch_wire::tree::KeyValues;
use rlaunch_wire::{AttemptId, PartId, Position, Rank};
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub request: Arc<JobRequest>,
    pub recovery: Recovery,
    /// The hosts from this position on were added after the job came.
    pub hosts_end: u32,
    pub detached: bool,
    pub output_dir: Option<OsString>,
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
    #[serde(default)]
    pub is_let_go: bool,
    /// By Ctrl-Z. Nothing restarts meanwhile.
    #[serde(default)]
    pub is_suspended: bool,
    /// Some rank was sent input from a file or a pipe, which a restart must give again.
    #[serde(default)]
    pub has_had_input: bool,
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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub role: Role,
    pub first_rank: Rank,
    /// This and the next are empty for the job's own ranks, since the job has them.
    pub programs: Vec<Program>,
    pub homes: Vec<(Position, Share)>,
    /// Some rank of it has connected to a PMIx server.
    pub is_served: bool,
    /// A rank that exited without ever joining one.
    pub absentee: Option<Culprit>,
}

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
    pub charges: Vec<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub share: Share,
    pub attempt: u32,
    /// The restarts that its ranks have each had alone.
    pub charges: Vec<Time>,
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
    pub server: Option<Server>,
    /// How many of the job's signals had come when all its hosts were prepared.
    #[serde(default)]
    pub early_signals: Option<u32>,
    /// It is a restart, and has yet to get all the input that an earlier attempt may have had.
    #[serde(default)]
    pub is_owed_input: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It has exited, or ends with its part.
    Settled,
    /// Its daemon has been told to end all that is left of it.
    Clearing,
    Cleared,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub due: Time,
    pub charges: Vec<Time>,
    pub cause: Cause,
    #[serde(default)]
    pub grounds: Grounds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grounds {
    #[default]
    Failure,
    /// A host lacks what the job needs. The job moves at once, or not at all.
    UnfitHost,
    /// The same, before any rank had started, so it is still the same attempt.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub state: JobState,
    pub exit_code: u8,
    pub cause: Cause,
    pub culprit: Option<Culprit>,
    /// If a rank could not be started, all the hosts where that failed in the same words.
    pub unstartable: Vec<Position>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Recovery(Recovery),
    Detached,
    OutputDir(OsString),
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
    Released,
    Left(u32, Culprit),
    Unfinalized(Culprit),
    Verdict(Verdict),
    AlsoUnstartable(Position),
    Pids(PartId, Vec<u32>),
    WorldAdded(AttemptId, World),
    Served(AttemptId),
    Serving(PartId, Server),
    Absent(Culprit),
    Casualties(u32),
    LetGo,
    Ending,
    Prepared(AttemptId),
    InputGiven,
    InputReplayed(PartId),
    Survivor(Culprit),
    Deadline(Time),
    Abandoned,
    Closed,
}

impl Part {
    pub fn running(&self) -> impl Iterator<Item = Rank> {
        self.share.ranks().map(|(rank, _)| rank).filter(|rank| !self.fates.contains_key(rank))
    }
}

impl Job {
    pub(super) fn new(request: Arc<JobRequest>, hosts_end: u32) -> Self {
        let (recovery, detached) = (request.recovery, request.detached);
        Self { request, recovery, detached, hosts_end, ..Self::default() }
    }

    pub(super) fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::Recovery(recovery) => self.recovery = recovery,
            Change::Detached => self.detached = true,
            Change::OutputDir(directory) => self.output_dir = Some(directory),
            Change::Signalled(count) => self.signals = count,
            Change::Suspended(is_suspended) => self.is_suspended = is_suspended,
            Change::Started(start) => self.begin(start),
            Change::PartStarted(part) => self.parts.get_mut(&part)?.has_started = true,
            Change::Fate(part, ranks, fate) => {
                self.parts.get_mut(&part)?.fates.extend(ranks.into_iter().map(|rank| (rank, fate)));
            }
            Change::Stop(Some(part), stop) => self.parts.get_mut(&part)?.stop = Some(stop),
            Change::Stop(None, stop) => {
                self.parts.values_mut().for_each(|part| part.stop = Some(stop))
            }
            Change::PartEnded(part) => {
                self.parts.remove(&part);
                if self.parts_of(part.attempt).next().is_none() {
                    self.worlds.remove(&part.attempt);
                }
            }
            Change::Restart(retry) => {
                // A rank that had failed for good gets another chance with the rest.
                (self.restart, self.verdict) = (Some(retry), None);
                self.reruns.clear();
            }
            Change::Rerun(Culprit { part: last, rank }, retry) => {
                let part = self.parts.get_mut(&last)?;
                let (share, attempt) = (part.share.only(rank)?, part.attempt + 1);
                part.slots -= 1;
                self.reruns.insert(rank, Rerun { last, share, attempt, retry });
            }
            Change::Reran(part, share) => {
                let Rerun { attempt, retry, .. } = self.reruns.remove(&share.ranks().next()?.0)?;
                self.attempt = self.attempt.max(attempt);
                self.parts.insert(part, self.new_part(share, attempt, retry.charges));
            }
            Change::Put(entries) => self.barrier.entries.extend(entries),
            Change::Arrived(position) => drop(self.barrier.arrived.insert(position)),
            Change::Released => {
                self.barrier.released = std::mem::take(&mut self.barrier.entries);
                self.barrier.arrived.clear();
                self.barrier.ordinal += 1;
            }
            Change::Left(entered, culprit) => {
                self.barrier.first_to_leave = Some((entered, culprit))
            }
            Change::Unfinalized(culprit) => self.unfinalized = Some(culprit),
            Change::Verdict(verdict) => self.verdict = Some(verdict),
            Change::AlsoUnstartable(position) => self.verdict.as_mut()?.unstartable.push(position),
            Change::Pids(part, pids) => self.parts.get_mut(&part)?.pids = pids,
            Change::WorldAdded(attempt, world) => self.add_world(attempt, world),
            Change::Served(world) => self.worlds.get_mut(&world)?.is_served = true,
            Change::Serving(part, server) => self.parts.get_mut(&part)?.server = Some(server),
            Change::Absent(culprit) => {
                self.worlds.get_mut(&culprit.part.attempt)?.absentee = Some(culprit);
            }
            Change::Casualties(ranks) => self.casualties += ranks,
            Change::LetGo => self.is_let_go = true,
            Change::Prepared(attempt) => {
                for (_, part) in self.parts.range_mut(parts_in(attempt)) {
                    part.early_signals.get_or_insert(self.signals);
                }
            }
            Change::InputGiven => self.has_had_input = true,
            Change::InputReplayed(part) => self.parts.get_mut(&part)?.is_owed_input = false,
            Change::Survivor(culprit) => self.survivor = Some(culprit),
            Change::Deadline(deadline) => self.deadline = Some(deadline),
            Change::Abandoned => self.is_abandoned = true,
            Change::Closed => self.is_closed = true,
            Change::Ending => {
                (self.is_ending, self.restart) = (true, None);
                self.reruns.clear();
            }
        }
        Some(())
    }

    fn new_part(&self, share: Share, attempt: u32, charges: Vec<Time>) -> Part {
        let reads = |(rank, _)| self.request.launch.stdin.reaches(rank);
        let is_owed_input = self.has_had_input && share.ranks().any(reads);
        Part {
            slots: share.size(),
            share,
            attempt,
            charges,
            signals_before: self.signals,
            has_started: false,
            fates: BTreeMap::new(),
            stop: None,
            pids: Vec::new(),
            server: None,
            early_signals: None,
            is_owed_input,
        }
    }

    fn begin(&mut self, start: Start) {
        self.attempt = self.next_attempt();
        self.restart = None;
        (self.barrier, self.unfinalized) = (Barrier::default(), None);
        for (position, share) in start.homes.iter().cloned() {
            let part = self.new_part(share, self.attempt, Vec::new());
            self.parts.insert(PartId { attempt: start.attempt, position }, part);
        }
        self.worlds.insert(start.attempt, World::default());
        (self.start, self.casualties) = (Some(start), 0);
    }

    /// The number that the next start of all its ranks will have.
    pub fn next_attempt(&self) -> u32 {
        let counts =
            self.restart.as_ref().is_some_and(|retry| retry.grounds != Grounds::FalseStart);
        self.attempt + u32::from(counts)
    }

    fn add_world(&mut self, attempt: AttemptId, world: World) {
        for (position, share) in world.homes.iter().cloned() {
            self.added_ranks += share.size();
            let mut part = self.new_part(share, self.attempt, Vec::new());
            part.is_owed_input = false;
            if let Role::Debugger { .. } = world.role {
                part.slots = 0;
            }
            self.parts.insert(PartId { attempt, position }, part);
        }
        self.worlds.insert(attempt, world);
    }

    pub fn parts_of(&self, attempt: AttemptId) -> impl Iterator<Item = (PartId, &Part)> {
        self.parts.range(parts_in(attempt)).map(|(&id, part)| (id, part))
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
                Cow::Owned(Needs { gpus_per_rank: None, torch: None, ..all.clone() })
            }
            Role::Debugger { .. } => Cow::default(),
        }
    }

    pub fn homes_of(&self, attempt: AttemptId) -> &[(Position, Share)] {
        let own = self.start.as_ref().map_or(&[][..], |start| &start.homes);
        self.added_world(attempt).map_or(own, |world| &world.homes)
    }

    /// A rank that its world's other ranks will wait for in vain.
    pub fn absentee(&self) -> Option<Culprit> {
        let runs = |world| self.parts_of(world).any(|(_, part)| part.running().next().is_some());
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

    /// Whether all its ranks have been told to stop, for good or for a restart.
    pub fn is_stopping(&self) -> bool {
        self.is_ending || self.restart.is_some()
    }

    pub fn is_restarting(&self) -> bool {
        self.restart.is_some() || !self.reruns.is_empty()
    }

    pub fn has_work_left(&self) -> bool {
        self.is_restarting() || self.parts.values().any(|part| part.running().next().is_some())
    }

    /// Whether nothing of the rank's last attempt can still be running.
    pub fn is_clear_for(&self, rank: Rank, rerun: &Rerun) -> bool {
        self.parts.get(&rerun.last).is_none_or(|part| part.fates.get(&rank) == Some(&Fate::Cleared))
    }

    /// The slots that it uses in these worlds, or keeps for a restart.
    pub fn claims(&self, counts: impl Fn(Role) -> bool) -> BTreeMap<Position, u32> {
        let mut claims = BTreeMap::new();
        let parts = self.parts.iter().filter(|(id, _)| counts(self.role_of(id.attempt)));
        let parts = parts.map(|(id, part)| (id.position, part.slots));
        for (position, slots) in parts.chain(self.reruns.values().map(|r| (r.last.position, 1))) {
            *claims.entry(position).or_default() += slots;
        }
        let may_restart =
            self.restart.is_some() || (self.policy() == OnFailure::RestartJob && !self.is_ending);
        for (position, share) in self.start.iter().filter(|_| may_restart).flat_map(|s| &s.homes) {
            let claim: &mut u32 = claims.entry(*position).or_default();
            *claim = share.size().max(*claim);
        }
        claims
    }
}

fn parts_in(attempt: AttemptId) -> RangeInclusive<PartId> {
    let [first, last] = [0, u32::MAX].map(|at| PartId { attempt, position: Position(at) });
    first..=last
}
