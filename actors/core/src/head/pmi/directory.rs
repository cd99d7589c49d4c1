//! Which part has which rank of a world.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::pmix::{EventScope, WorldRank};
use rlaunch_wire::{AttemptId, PartId, Position, Rank};

use crate::head::ledger::{Job, Ledger};

#[derive(Debug, Default)]
pub(super) struct RankDirectory {
    /// Only for the worlds that have been asked about.
    runs: BTreeMap<AttemptId, HostsByFirstRank>,
}

/// The first rank of each run of consecutive ranks, with the host that has the run.
type HostsByFirstRank = BTreeMap<Rank, Position>;

impl RankDirectory {
    /// The part that has this rank. For a whole world, any of its parts.
    pub fn holder(&mut self, ledger: &Ledger, wanted: WorldRank) -> Option<PartId> {
        let world = wanted.world;
        let job = job_with(ledger, world)?;
        let Some(rank_in_world) = wanted.rank else {
            return job.parts_of(world).next().map(|(part, _)| part);
        };
        let rank = rank_in_world.checked_add(job.first_rank_of(world))?;

        let runs = self.runs.entry(world).or_insert_with(|| runs_of(job, world));
        let (_, &position) = runs.range(..=rank).next_back()?;
        let part = PartId { attempt: world, position };
        job.parts.get(&part)?.share.contains(rank).then_some(part)
    }

    /// The parts that have any of these ranks, each with the job's numbers for those that it has.
    pub fn holders(&mut self, ledger: &Ledger, named: &[WorldRank]) -> BTreeMap<PartId, Vec<Rank>> {
        let named = BTreeSet::from_iter(named.iter().copied());
        let mut holders = BTreeMap::<PartId, Vec<Rank>>::new();
        for &wanted in &named {
            let world = wanted.world;
            let Some(job) = ledger.jobs.get(world.job) else { continue };
            let Some(rank) = wanted.rank else {
                for (id, part) in job.parts_of(world) {
                    holders.insert(id, part.share.ranks().map(|(rank, _)| rank).collect());
                }
                continue;
            };

            let is_whole_world_named = named.contains(&WorldRank { world, rank: None });
            if !is_whole_world_named && let Some(part) = self.holder(ledger, wanted) {
                holders.entry(part).or_default().push(rank + job.first_rank_of(world));
            }
        }
        holders
    }

    /// The parts in which any of these ranks still runs.
    pub fn living_parts(&mut self, ledger: &Ledger, named: &[WorldRank]) -> Vec<PartId> {
        let mut living = Vec::new();
        for (id, ranks) in self.holders(ledger, named) {
            let Some(part) = ledger.jobs.part(id) else { continue };
            if ranks.iter().any(|rank| !part.fates.contains_key(rank)) {
                living.push(id);
            }
        }
        living
    }

    /// Whether the rank runs. For a whole world, whether each of its ranks does.
    pub fn is_running(&mut self, ledger: &Ledger, wanted: WorldRank) -> bool {
        let Some(holder) = self.holder(ledger, wanted) else { return false };
        let world = wanted.world;
        let job = &ledger.jobs[world.job];
        let Some(rank_in_world) = wanted.rank else {
            let whole_parts = job.parts_of(world).filter(|(_, part)| part.fates.is_empty());
            return whole_parts.count() == job.homes_of(world).len();
        };
        let rank = rank_in_world + job.first_rank_of(world);
        !job.parts[&holder].fates.contains_key(&rank)
    }

    /// The parts that a call of this part reaches with this scope.
    pub fn parts_in(&mut self, ledger: &Ledger, caller: PartId, scope: &EventScope) -> Vec<PartId> {
        match scope {
            EventScope::Procs(named) => self.holders(ledger, named).into_keys().collect(),
            EventScope::Job => ledger.jobs[caller.job()].part_ids(),
            EventScope::JobOnThisHost => {
                ledger.jobs.parts_of_job_on(caller.job(), caller.position).collect()
            }
        }
    }

    pub fn forget_if_ended(&mut self, ledger: &Ledger, world: AttemptId) {
        if job_with(ledger, world).is_none() {
            self.runs.remove(&world);
        }
    }
}

/// The world's job. `None` if the world has ended.
pub(super) fn job_with(ledger: &Ledger, world: AttemptId) -> Option<&Job> {
    ledger.jobs.get(world.job).filter(|job| job.worlds.contains_key(&world))
}

fn runs_of(job: &Job, world: AttemptId) -> HostsByFirstRank {
    let mut runs = BTreeMap::new();
    for (host, share) in job.homes_of(world) {
        for run in &share.runs {
            runs.insert(run.ranks.start, *host);
        }
    }
    runs
}
