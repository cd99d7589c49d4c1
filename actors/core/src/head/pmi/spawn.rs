//! Places the ranks that a rank spawns. They are a new world, and more parts of the same job, so
//! they share its output, its signals and its end.

use std::path::Path;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::env_edit::EnvEdit;
use rlaunch_wire::job::{MAX_RANKS, Program};
use rlaunch_wire::layout::{Demand, HostSlots, Layout, MapBy};
use rlaunch_wire::needs::{FolderUse, When};
use rlaunch_wire::pmix::{Caller, Refusal, Role, SpawnRequest, WorldRank};
use rlaunch_wire::{PartId, Rank};

use crate::head::context::Context;
use crate::head::events::{HeadEvent, PmiEvent};
use crate::head::ledger::{ExchangeStep, Job, World};
use crate::head::scheduler::{Offers, Usage};
use crate::placement::{self, PlacementError};
use crate::wording;

/// Adds the world to the ledger, and has it launched.
pub(super) fn begin(
    cx: &mut Context,
    usage: &Usage,
    caller: Caller,
    request: SpawnRequest,
) -> Result<(), Refusal> {
    let id = caller.part.job();
    let job = &cx.ledger.jobs[id];
    if job.is_stopping() {
        return Err(Refusal::NotStarted);
    }
    let parent_world = caller.part.attempt;
    let parent = request.parent + job.first_rank_of(parent_world);
    let parent_program = program_of(job, caller.part, parent).ok_or(Refusal::NotStarted)?;

    let layout = layout_for(cx, &job.request.layout, &request);
    let mut world = match place(cx, usage, &layout, job.next_rank()) {
        Ok(world) => world,
        Err(error) => {
            let message = wording::pmi::spawn_refused(parent, &error);
            cx.emit(HeadEvent::Pmi(id, PmiEvent::SpawnRefused(message)));
            return Err(refusal_for(&error));
        }
    };
    let parent_in_world = WorldRank { world: parent_world, rank: Some(request.parent) };
    world.role = Role::Spawned { parent: parent_in_world };
    world.is_unbound = request.is_unbound;
    for (program, _) in request.programs {
        world.programs.push(inherit_program(parent_program, program));
    }

    let size = world.homes.iter().map(|(_, share)| share.size()).sum();
    cx.log_job(EventKind::JobSpawned, id, wording::pmi::spawned(parent, size));
    let world = cx.ledger.add_world(id, world);
    cx.ledger.take_step(ExchangeStep::SpawnBegun { world, caller, parent });
    cx.emit(HeadEvent::Pmi(id, PmiEvent::Spawned(world)));
    Ok(())
}

/// `None` if the part has no such rank.
fn program_of(job: &Job, part: PartId, wanted: Rank) -> Option<&Program> {
    let (_, program) = job.parts[&part].share.ranks().find(|&(rank, _)| rank == wanted)?;
    Some(&job.programs_of(part.attempt)[program])
}

fn refusal_for(error: &PlacementError) -> Refusal {
    match error {
        PlacementError::UnknownHost { .. } => Refusal::UnknownHost,
        _ => Refusal::NoRoom,
    }
}

/// What the request leaves open is as in the layout that the job was `given`.
fn layout_for(cx: &Context, given: &Layout, request: &SpawnRequest) -> Layout {
    // Hydra goes on round its hosts, unless the request says where its ranks are to run.
    let names_hosts = request.programs.iter().any(|(_, demand)| !demand.hosts.is_empty());
    let is_free = request.map_by.is_none() && !names_hosts;
    let takes_turns = is_free && given.map_by == MapBy::Cycle && given.oversubscribe;
    let turns = match given.demands.last() {
        Some(last) if takes_turns => last.turns.clone(),
        _ => Vec::new(),
    };

    let mut demands = Vec::new();
    for (_, asked) in &request.programs {
        let mut demand = Demand { turns: turns.clone(), ..asked.clone() };
        if demand.hosts.is_empty() {
            demand.hosts = inherited_hosts(cx, given);
        }
        demands.push(demand);
    }

    let inherits_mapping = takes_turns || given.map_by == MapBy::Node;
    let default_mapping = if inherits_mapping { given.map_by } else { MapBy::Slot };
    let binding = given.binding.filter(|_| !request.is_unbound);
    Layout {
        demands,
        map_by: request.map_by.unwrap_or(default_mapping),
        slots_are_limits: given.slots_are_limits,
        oversubscribe: request.oversubscribe || given.oversubscribe,
        binding: binding.map(|binding| Binding { may_overload: true, ..binding.for_any_number() }),
        ..Layout::default()
    }
}

/// A job that was confined to some hosts spawns on those of them that are up. Empty means any host.
fn inherited_hosts(cx: &Context, given: &Layout) -> Vec<HostSlots> {
    let mut hosts = Vec::new();
    if given.demands.iter().any(|demand| demand.hosts.is_empty()) {
        return hosts;
    }
    for HostSlots { name, .. } in given.demands.iter().flat_map(|demand| &demand.hosts) {
        if cx.ledger.hosts.find(name).is_some_and(|host| cx.is_up(host)) {
            hosts.push(HostSlots::all_of(name));
        }
    }
    hosts
}

/// A world that has only its places.
fn place(
    cx: &Context,
    usage: &Usage,
    layout: &Layout,
    ranks_so_far: Rank,
) -> Result<World, PlacementError> {
    let mut hosts = Offers::new(cx, |host| usage.by_all(host));
    // Most of what is in use is this job's own.
    for offer in &mut hosts.offers {
        offer.rivals = 0;
    }
    let placement = placement::place_after(ranks_so_far, layout, &hosts.offers)?;

    let ranks = placement.hosts.len() as u64 + u64::from(ranks_so_far);
    if ranks > MAX_RANKS.into() {
        return Err(PlacementError::TooManyRanks(ranks));
    }
    Ok(World {
        homes: hosts.homes(&placement),
        process_mapping: placement.process_mapping(&placement.shares()),
        ..World::default()
    })
}

/// The program that was asked for, with its parent's environment and directory beneath its own.
fn inherit_program(parent: &Program, program: Program) -> Program {
    let as_directory = match parent.folder.as_directory {
        When::Always if !program.directory.is_empty() => When::Never,
        inherited => inherited,
    };

    // Edits come last, so the parent's would undo what the request sets.
    let is_kept = |edit: &&EnvEdit| program.env.iter().all(|(name, _)| *name != edit.name);
    let mut env_edits = Vec::from_iter(parent.env_edits.iter().filter(is_kept).cloned());
    env_edits.extend(program.env_edits);

    let mut env = parent.env.clone();
    env.extend(program.env);
    Program {
        env,
        env_edits,
        directory: Path::new(&parent.directory).join(program.directory).into(),
        folder: FolderUse { as_directory, ..program.folder },
        ..program
    }
}
