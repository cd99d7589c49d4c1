//! Places the ranks that a rank spawns. They are a new world, and more parts of the same job, so
//! they share its output, its signals and its end.

use std::path::Path;

use rlaunch_wire::Rank;
use rlaunch_wire::client::EventKind;
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::env_edit::EnvEdit;
use rlaunch_wire::job::{MAX_RANKS, Program};
use rlaunch_wire::layout::{Demand, Layout, MapBy};
use rlaunch_wire::needs::{FolderUse, When};
use rlaunch_wire::pmix::{Caller, Refusal, Role, SpawnRequest, WorldRank};

use crate::head::context::Context;
use crate::head::events::{HeadEvent, PmiEvent};
use crate::head::ledger::{ExchangeStep, World};
use crate::head::scheduler::{Offers, Usage};
use crate::placement::{self, PlacementError};
use crate::text::count;

/// Adds the world to the ledger, and has it launched.
pub(super) fn begin(
    cx: &mut Context,
    usage: &Usage,
    caller: Caller,
    request: SpawnRequest,
) -> Result<(), Refusal> {
    let from = caller.part;
    let id = from.job();
    let job = &cx.ledger.jobs[id];
    let parent = request.parent + job.first_rank_of(from.attempt);
    let own = job.parts[&from].share.ranks().find(|&(rank, _)| rank == parent);
    let (_, program) = own.filter(|_| !job.is_stopping()).ok_or(Refusal::NotStarted)?;
    let model = &job.programs_of(from.attempt)[program];

    let layout = layout_for(cx, &job.request.layout, &request);
    let placed = match place(cx, usage, &layout, job.next_rank()) {
        Ok(placed) => placed,
        Err(why) => {
            let message = format!("rank {parent} could not spawn: {why}");
            cx.emit(HeadEvent::Pmi(id, PmiEvent::SpawnRefused(message)));
            return Err(match why {
                PlacementError::UnknownHost { .. } => Refusal::UnknownHost,
                _ => Refusal::NoRoom,
            });
        }
    };
    let size: u32 = placed.homes.iter().map(|(_, share)| share.size()).sum();
    let programs = request.programs.into_iter().map(|(program, _)| inherit_program(model, program));
    let world = World {
        role: Role::Spawned {
            parent: WorldRank { world: from.attempt, rank: Some(request.parent) },
        },
        programs: programs.collect(),
        is_unbound: request.is_unbound,
        ..placed
    };
    cx.log_job(EventKind::JobSpawned, id, format!("rank {parent} spawned {}", count(size, "rank")));
    let world = cx.ledger.add_world(id, world);
    cx.ledger.take_step(ExchangeStep::SpawnBegun { world, caller, parent });
    cx.emit(HeadEvent::Pmi(id, PmiEvent::Spawned(world)));
    Ok(())
}

/// What the request leaves open is as in the layout that the job was `given`.
fn layout_for(cx: &Context, given: &Layout, request: &SpawnRequest) -> Layout {
    let asked = || request.programs.iter().map(|(_, demand)| demand);
    // As under Hydra, which goes on round its hosts.
    let is_free = request.map_by.is_none() && asked().all(|demand| demand.hosts.is_empty());
    let takes_turns = is_free && given.map_by == MapBy::Cycle && given.oversubscribe;
    let turns = given.demands.last().filter(|_| takes_turns).map_or(&[][..], |last| &last.turns);
    let demands = asked().map(|demand| Demand { turns: turns.to_vec(), ..demand.clone() });
    let binding = given.binding.filter(|_| !request.is_unbound);
    Layout {
        demands: demands.map(|demand| inherit_hosts(cx, given, demand)).collect(),
        map_by: request.map_by.unwrap_or(match given.map_by {
            inherited if takes_turns || inherited == MapBy::Node => inherited,
            _ => MapBy::Slot,
        }),
        slots_are_limits: given.slots_are_limits,
        oversubscribe: request.oversubscribe || given.oversubscribe,
        binding: binding.map(|binding| Binding { may_overload: true, ..binding.for_any_number() }),
        ..Layout::default()
    }
}

fn place(
    cx: &Context,
    usage: &Usage,
    layout: &Layout,
    ranks_so_far: Rank,
) -> Result<World, PlacementError> {
    let mut hosts = Offers::new(cx, |host| usage.by_all(host));
    // Most of what is in use is this job's own.
    hosts.offers.iter_mut().for_each(|offer| offer.rivals = 0);
    let placement = placement::place_after(ranks_so_far, layout, &hosts.offers)?;
    match placement.hosts.len() as u64 + u64::from(ranks_so_far) {
        ranks if ranks > MAX_RANKS.into() => Err(PlacementError::TooManyRanks(ranks)),
        _ => Ok(World {
            homes: hosts.homes(&placement),
            process_mapping: placement.process_mapping(&placement.shares()),
            ..World::default()
        }),
    }
}

fn inherit_program(parent: &Program, program: Program) -> Program {
    let as_directory = match parent.folder.as_directory {
        When::Always if !program.directory.is_empty() => When::Never,
        inherited => inherited,
    };
    // Edits come last, so the parent's would undo what the request sets.
    let is_kept = |edit: &&EnvEdit| program.env.iter().all(|(name, _)| *name != edit.name);
    let inherited_edits = parent.env_edits.iter().filter(is_kept).cloned();
    Program {
        env_edits: inherited_edits.chain(program.env_edits).collect(),
        argv: program.argv,
        pmi_keys: program.pmi_keys,
        fallbacks: program.fallbacks,
        env: [parent.env.clone(), program.env].concat(),
        directory: Path::new(&parent.directory).join(program.directory).into(),
        folder: FolderUse { as_directory, ..program.folder },
    }
}

/// A job that was confined to some hosts spawns on those.
fn inherit_hosts(cx: &Context, job: &Layout, mut demand: Demand) -> Demand {
    if demand.hosts.is_empty() && job.demands.iter().all(|own| !own.hosts.is_empty()) {
        let hosts = job.demands.iter().flat_map(|own| &own.hosts).map(|(name, _)| name);
        let up = hosts.filter(|name| cx.ledger.hosts.find(name).is_some_and(|at| cx.is_up(at)));
        demand.hosts = up.map(|name| (name.clone(), None)).collect();
    }
    demand
}
