//! Places the ranks that a rank spawns. They are a new world, and more parts of the same job, so
//! they share its output, its signals and its end.

use std::path::Path;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{MAX_RANKS, Program};
use rlaunch_wire::layout::{Demand, Layout, MapBy};
use rlaunch_wire::needs::{FolderUse, When};
use rlaunch_wire::pmix::{Refusal, Role, WorldRank};
use rlaunch_wire::{AttemptId, PartId, Rank};

use crate::head::context::Context;
use crate::head::events::{HeadEvent, PmiEvent};
use crate::head::ledger::World;
use crate::head::scheduler::{Offers, Usage};
use crate::placement::{self, PlacementError};
use crate::text::count;

pub(super) struct Spawn {
    pub from: PartId,
    /// Counted within its world.
    pub parent: Rank,
    pub programs: Vec<(Program, Demand)>,
    pub map_by: Option<MapBy>,
    pub oversubscribe: bool,
}

impl Spawn {
    pub fn carry_out(self, cx: &mut Context, usage: &Usage) -> Result<AttemptId, Refusal> {
        let Self { from, parent, programs, map_by, oversubscribe } = self;
        let (id, job) = (from.job(), &cx.ledger.jobs[from.job()]);
        let spawner = parent + job.first_rank_of(from.attempt);
        let own = job.parts[&from].share.ranks().find(|&(rank, _)| rank == spawner);
        let (_, program) = own.filter(|_| !job.is_stopping()).ok_or(Refusal::NotFound)?;
        let (model, given) = (&job.programs_of(from.attempt)[program], &job.request.layout);
        // As under Hydra, which goes on round its hosts.
        let is_free =
            map_by.is_none() && programs.iter().all(|(_, demand)| demand.hosts.is_empty());
        let takes_turns = is_free && given.map_by == MapBy::Cycle && given.oversubscribe;
        let turns =
            given.demands.last().filter(|_| takes_turns).map_or(&[][..], |last| &last.turns);
        let (programs, demands) = (programs.into_iter())
            .map(|(program, demand)| {
                (
                    inherit_program(model, program),
                    inherit_hosts(cx, given, Demand { turns: turns.to_vec(), ..demand }),
                )
            })
            .unzip();
        let layout = Layout {
            demands,
            map_by: map_by.unwrap_or(match given.map_by {
                inherited if takes_turns || inherited == MapBy::Node => inherited,
                _ => MapBy::Slot,
            }),
            slots_are_limits: given.slots_are_limits,
            oversubscribe: oversubscribe || given.oversubscribe,
            binding: given
                .binding
                .map(|binding| Binding { may_overload: true, ..binding.for_any_number() }),
            ..Layout::default()
        };
        match place(cx, usage, &layout, job.next_rank()) {
            Ok(world) => {
                let ranks = world.homes.iter().map(|(_, share)| share.size());
                let ranks = count(ranks.sum::<u32>(), "rank");
                cx.log_job(EventKind::JobSpawned, id, format!("rank {spawner} spawned {ranks}"));
                let role =
                    Role::Spawned { parent: WorldRank { world: from.attempt, rank: Some(parent) } };
                let world = cx.ledger.add_world(id, World { role, programs, ..world });
                cx.emit(HeadEvent::Pmi(id, PmiEvent::Spawned(world)));
                Ok(world)
            }
            Err(why) => {
                let message = format!("rank {spawner} could not spawn: {why}");
                cx.emit(HeadEvent::Pmi(id, PmiEvent::SpawnRefused(message)));
                Err(Refusal::NoRoom)
            }
        }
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
    Program {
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
