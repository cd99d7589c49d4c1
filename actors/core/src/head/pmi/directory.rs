//! Which part has which rank of a world.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::pmix::{EventScope, WorldRank};
use rlaunch_wire::{AttemptId, PartId, Position, Rank};

use crate::head::ledger::Ledger;

/// For each world that has been asked about, the first rank of each run of ranks, with its host.
#[derive(Debug, Default)]
pub(super) struct RankDirectory(BTreeMap<AttemptId, BTreeMap<Rank, Position>>);

impl RankDirectory {
    /// For all of a world's ranks, any of its parts.
    pub fn holder(
        &mut self,
        ledger: &Ledger,
        WorldRank { world, rank }: WorldRank,
    ) -> Option<PartId> {
        let job = ledger.jobs.get(world.job).filter(|job| job.worlds.contains_key(&world))?;
        let Some(rank) = rank else { return job.parts_of(world).next().map(|(part, _)| part) };
        let runs = self.0.entry(world).or_insert_with(|| {
            let homes = job.homes_of(world).iter();
            homes
                .flat_map(|(host, share)| share.runs.iter().map(|run| (run.ranks.start, *host)))
                .collect()
        });
        let rank = rank.checked_add(job.first_rank_of(world))?;
        let part = PartId { attempt: world, position: *runs.range(..=rank).next_back()?.1 };
        job.parts.get(&part)?.share.contains(rank).then_some(part)
    }

    /// The parts that have any of these, each with the job's numbers for those that it has.
    pub fn holders(&mut self, ledger: &Ledger, procs: &[WorldRank]) -> Vec<(PartId, Vec<Rank>)> {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        let procs = BTreeSet::from_iter(procs.iter().copied());
        for &proc @ WorldRank { world, rank } in &procs {
            let Some(job) = ledger.jobs.get(world.job) else { continue };
            match rank {
                None => holders.extend(
                    job.parts_of(world)
                        .map(|(id, part)| (id, part.share.ranks().map(|r| r.0).collect())),
                ),
                Some(_) if procs.contains(&WorldRank { world, rank: None }) => {}
                Some(rank) => {
                    let Some(part) = self.holder(ledger, proc) else { continue };
                    holders.entry(part).or_default().push(rank + job.first_rank_of(world));
                }
            }
        }
        holders.into_iter().collect()
    }

    /// The parts in which any of these still runs.
    pub fn living_parts(&mut self, ledger: &Ledger, procs: &[WorldRank]) -> Vec<PartId> {
        let living = self.holders(ledger, procs).into_iter().filter(|(id, ranks)| {
            ledger
                .jobs
                .part(*id)
                .is_some_and(|part| ranks.iter().any(|rank| !part.fates.contains_key(rank)))
        });
        living.map(|(part, _)| part).collect()
    }

    /// For all of a world's ranks, whether each of them does.
    pub fn is_running(&mut self, ledger: &Ledger, proc: WorldRank) -> bool {
        let Some(holder) = self.holder(ledger, proc) else { return false };
        let job = &ledger.jobs[holder.job()];
        let Some(rank) = proc.rank else {
            let whole = job.parts_of(proc.world).filter(|(_, part)| part.fates.is_empty());
            return whole.count() == job.homes_of(proc.world).len();
        };
        !job.parts[&holder].fates.contains_key(&(rank + job.first_rank_of(proc.world)))
    }

    pub fn parts_in(
        &mut self,
        ledger: &Ledger,
        caller: PartId,
        audience: &EventScope,
    ) -> Vec<PartId> {
        match audience {
            EventScope::Procs(procs) => {
                self.holders(ledger, procs).into_iter().map(|(part, _)| part).collect()
            }
            EventScope::Job => ledger.jobs[caller.job()].part_ids(),
            EventScope::JobOnThisHost => {
                ledger.jobs.parts_of_job_on(caller.job(), caller.position).collect()
            }
        }
    }

    pub fn forget_if_ended(&mut self, ledger: &Ledger, world: AttemptId) {
        if ledger.jobs.get(world.job).is_none_or(|job| !job.worlds.contains_key(&world)) {
            self.0.remove(&world);
        }
    }
}
