//! Chooses CPUs for a host's ranks, away from those of other jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rlaunch_wire::cpus::{Binding, Level, LocalOrder};

use super::hardware::{Cpus, Hardware};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// No other rank holds these, unless `is_shared`.
    pub held: Cpus,
    /// Where the rank may run.
    pub bound: Cpus,
    pub is_shared: bool,
    /// The local rank that it was chosen for, before any [`LocalOrder`].
    pub chosen_for: u32,
}

/// A core, or a hardware thread.
struct Unit {
    cpus: Cpus,
    /// Its object at the level that ranks are mapped by.
    object: u32,
    /// And at the level that they are bound to.
    surrounding: u32,
    users: u32,
    /// Another job has one of its core's threads.
    is_crowded: bool,
}

/// A place for each rank, away from the CPUs that other jobs have `taken` if there is room.
pub fn assign(
    hardware: &Hardware,
    binding: &Binding,
    local_ranks: Range<u32>,
    taken: &Cpus,
) -> Vec<Place> {
    let (mut units, mut residents) = (units(hardware, binding, taken), BTreeMap::new());
    // A rank that starts again alone goes where its count had put it.
    if let Some(each) = binding.ranks_per_object {
        let objects = objects_in_order(&units);
        for earlier in 0..local_ranks.start {
            *residents.entry(objects[(earlier / each) as usize % objects.len()]).or_default() += 1;
        }
    }
    let places = local_ranks.map(|chosen_for| {
        let object = choose_object(binding, &units, &residents);
        *residents.entry(object).or_default() += 1;
        let mut neighbours = BTreeMap::<u32, u32>::new();
        for unit in units.iter().filter(|_| binding.spreads) {
            *neighbours.entry(unit.surrounding).or_default() += unit.users;
        }
        let mut chosen = Vec::from_iter(&mut units);
        chosen.sort_by_key(|unit| {
            let is_outside = unit.object != object;
            // A count for each object is a promise. Otherwise any free core beats sharing.
            let is_forbidden = is_outside && binding.ranks_per_object.is_some();
            (
                is_forbidden,
                unit.users,
                unit.is_crowded,
                is_outside,
                neighbours.get(&unit.surrounding),
            )
        });
        chosen.truncate(binding.cpus_per_rank as usize);
        let is_shared = chosen.iter().any(|unit| unit.users > 0);
        chosen.iter_mut().for_each(|unit| unit.users += 1);
        let held = Cpus::from_iter(chosen.iter().flat_map(|unit| &unit.cpus).copied());
        let bound = match binding.bind_to.unwrap_or(Level::Socket) {
            Level::HwThread => chosen.iter().flat_map(|unit| unit.cpus.first()).copied().collect(),
            level => surround(hardware, &held, level, taken),
        };
        Place { held, bound, is_shared, chosen_for }
    });
    let places = Vec::from_iter(places);
    reorder(hardware, binding.order, places)
}

fn reorder(hardware: &Hardware, order: LocalOrder, mut places: Vec<Place>) -> Vec<Place> {
    let (LocalOrder::Fill(level) | LocalOrder::Deal(level)) = order else { return places };
    let objects = hardware.split(Some(level));
    let mut rounds = vec![0; objects.len()];
    places.sort_by_cached_key(|place| {
        let has_it = |cpus: &Vec<u32>| cpus.iter().any(|cpu| place.held.contains(cpu));
        let object = objects.iter().position(has_it).unwrap_or_default();
        rounds[object] += u32::from(order == LocalOrder::Deal(level));
        (rounds[object], object)
    });
    places
}

fn units(hardware: &Hardware, binding: &Binding, taken: &Cpus) -> Vec<Unit> {
    let crowded = hardware.objects(Level::Core, taken.iter().copied());
    let unit_of = |cpu: &u32| hardware.object(binding.unit(), *cpu);
    let cpus = hardware.in_order();
    let units = cpus.chunk_by(|a, b| unit_of(a) == unit_of(b)).map(|cpus| Unit {
        cpus: cpus.iter().copied().collect(),
        object: hardware.object(binding.map_by, cpus[0]),
        surrounding: hardware.object(binding.bind_to.unwrap_or(Level::Core), cpus[0]),
        users: cpus.iter().any(|cpu| taken.contains(cpu)).into(),
        is_crowded: crowded.contains(&hardware.object(Level::Core, cpus[0])),
    });
    units.collect()
}

/// All of the objects that `held` lies in, less what other jobs have.
fn surround(hardware: &Hardware, held: &Cpus, level: Level, taken: &Cpus) -> Cpus {
    let objects = hardware.objects(level, held.iter().copied());
    let inside = hardware.cpus().filter(|&cpu| objects.contains(&hardware.object(level, cpu)));
    inside.filter(|cpu| held.contains(cpu) || !taken.contains(cpu)).collect()
}

/// A NUMA node may span sockets that are not neighbours, so its units need not be together.
fn objects_in_order(units: &[Unit]) -> Vec<u32> {
    let mut seen = BTreeSet::new();
    units.iter().map(|unit| unit.object).filter(|&object| seen.insert(object)).collect()
}

/// `residents` is how many of the job's ranks each object has so far.
fn choose_object(binding: &Binding, units: &[Unit], residents: &BTreeMap<u32, u32>) -> u32 {
    let objects = objects_in_order(units).into_iter().map(|object| {
        let units = Vec::from_iter(units.iter().filter(|unit| unit.object == object));
        let free = units.iter().filter(|unit| unit.users == 0 && !unit.is_crowded).count();
        let is_full = free < units.len().min(binding.cpus_per_rank as usize);
        let cost = match binding.ranks_per_object {
            Some(each) => (residents.get(&object).unwrap_or(&0) / each, is_full.into()),
            None => (is_full.into(), units.iter().map(|unit| unit.users).sum::<u32>()),
        };
        (cost, object)
    });
    objects.min_by_key(|&(cost, _)| cost).map_or(0, |(_, object)| object)
}
