//! Works out what PMIx servers are told of a world.

use std::collections::BTreeMap;

use rlaunch_wire::job::Program;
use rlaunch_wire::needs::When;
use rlaunch_wire::pmix::{WorldHost, WorldLayout, WorldProgram, WorldRank};
use rlaunch_wire::{AttemptId, PartId};

use crate::head::context::Context;
use crate::head::ledger::{ExchangeStep, Ledger, World};

/// `None` if the world has ended.
pub(super) fn describe(cx: &mut Context, id: AttemptId) -> Option<WorldLayout> {
    let job = cx.ledger.jobs.get(id.job)?;
    let &World { role, first_rank, .. } = job.worlds.get(&id)?;
    assign_node_ranks(cx, id);

    let job = &cx.ledger.jobs[id.job];
    let node_ids = BTreeMap::from_iter(cx.ledger.hosts.positions().into_iter().zip(0..));
    let mut hosts = Vec::new();
    for &(position, ref share) in job.homes_of(id) {
        let part = PartId { attempt: id, position };
        hosts.push(WorldHost {
            name: cx.ledger.hosts.name(position).to_owned(),
            node_id: node_ids[&position],
            share: share.clone(),
            first_node_rank: cx.ledger.exchange.first_node_ranks.get(&part).copied().unwrap_or(0),
            neighbours: neighbours(&cx.ledger, part),
        });
    }
    hosts.sort_by_key(|host| host.share.host_index);

    let (_, any_part) = job.parts_of(id).next()?;
    Some(WorldLayout {
        id,
        role,
        first_rank,
        attempt: any_part.attempt,
        universe_size: job.start.as_ref()?.universe_size,
        programs: job.programs_of(id).iter().map(describe_program).collect(),
        hosts,
    })
}

fn describe_program(program: &Program) -> WorldProgram {
    let is_same_everywhere = program.folder.as_directory == When::Never;
    WorldProgram {
        command: program.argv.join(" ".as_ref()),
        directory: is_same_everywhere.then(|| program.directory.clone()),
    }
}

/// No two processes of a host may have the same node rank, whichever worlds they are of.
fn assign_node_ranks(cx: &mut Context, world: AttemptId) {
    let mut assigned = Vec::new();
    for (id, part) in cx.ledger.jobs[world.job].parts_of(world) {
        if !cx.ledger.exchange.first_node_ranks.contains_key(&id) {
            assigned.push((id, first_free_node_rank(&cx.ledger, id, part.share.size())));
        }
    }
    if !assigned.is_empty() {
        cx.ledger.take_step(ExchangeStep::NodeRanks(assigned));
    }
}

/// The start of the first gap among the host's node ranks that has room for `wanted` more.
fn first_free_node_rank(ledger: &Ledger, part: PartId, wanted: u32) -> u32 {
    let mut taken = Vec::new();
    for id in ledger.jobs.parts_on(part.position) {
        let Some(&first) = ledger.exchange.first_node_ranks.get(&id) else { continue };
        let Some(other) = ledger.jobs.part(id) else { continue };
        taken.push(first..first + other.share.size());
    }
    taken.sort_by_key(|range| range.start);

    let mut first = 0;
    for range in taken {
        if first + wanted <= range.start {
            break;
        }
        first = range.end;
    }
    first
}

/// The ranks of other worlds that run on the part's host.
fn neighbours(ledger: &Ledger, part: PartId) -> Vec<WorldRank> {
    let mut neighbours = Vec::new();
    for other in ledger.jobs.parts_on(part.position).filter(|&other| other != part) {
        let job = &ledger.jobs[other.job()];
        let Some(world) = job.worlds.get(&other.attempt) else { continue };
        if !job.kind().is_exec() {
            for rank in job.parts[&other].running() {
                let rank_in_world = rank - world.first_rank;
                neighbours.push(WorldRank { world: other.attempt, rank: Some(rank_in_world) });
            }
        }
    }
    neighbours
}
