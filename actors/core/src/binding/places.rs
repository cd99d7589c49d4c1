//! Chooses CPUs for a host's ranks, away from those of other jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rlaunch_wire::cpus::{Binding, Level, LocalOrder};

use super::hardware::{Cpus, Hardware};

/// One rank's CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// No other rank holds these, unless `is_shared`.
    pub held: Cpus,
    /// Where the rank may run.
    pub bound: Cpus,
    pub is_shared: bool,
    /// The local rank that the place was chosen for, before any [`LocalOrder`].
    pub chosen_for: u32,
}

/// A place for each rank, away from the CPUs that other jobs have `taken` if there is room.
pub fn assign(
    hardware: &Hardware,
    binding: &Binding,
    local_ranks: Range<u32>,
    taken: &Cpus,
) -> Vec<Place> {
    let mut assigner = Assigner::new(hardware, binding, taken);
    assigner.skip_ranks(local_ranks.start);
    let mut places = Vec::from_iter(local_ranks.map(|rank| assigner.next_place(rank)));
    reorder(hardware, binding.order, &mut places);
    places
}

/// What ranks hold, whole or not at all: a core, or a hardware thread.
struct Unit {
    cpus: Cpus,
    /// The unit's object at the level that ranks are mapped by.
    object: u32,
    /// The unit's object at the level that ranks are bound to.
    surrounding: u32,
    /// How many ranks hold the unit. All other jobs together count as one.
    users: u32,
    /// Another job has one of the threads of the unit's core.
    is_crowded: bool,
}

/// What speaks against giving a unit to a rank. The fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnitCost {
    /// It is outside the rank's object, and the user has set a number of ranks for each object.
    is_forbidden: bool,
    users: u32,
    is_crowded: bool,
    /// It is outside the rank's object. A free unit there is still better than sharing.
    is_outside: bool,
    /// The users of all units in its surrounding object, if ranks are to be spread.
    neighbours: u32,
}

struct Assigner<'a> {
    hardware: &'a Hardware,
    binding: &'a Binding,
    taken: &'a Cpus,
    units: Vec<Unit>,
    /// The objects that ranks are mapped by, with neighbours together.
    objects: Vec<u32>,
    /// How many of the job's ranks each of those objects has so far.
    residents: BTreeMap<u32, u32>,
}

impl<'a> Assigner<'a> {
    fn new(hardware: &'a Hardware, binding: &'a Binding, taken: &'a Cpus) -> Self {
        let crowded_cores = hardware.objects(Level::Core, taken.iter().copied());
        let unit_of = |&cpu: &u32| hardware.object(binding.unit(), cpu);
        let mut units = Vec::new();
        for cpus in hardware.in_order().chunk_by(|a, b| unit_of(a) == unit_of(b)) {
            let is_taken = cpus.iter().any(|cpu| taken.contains(cpu));
            units.push(Unit {
                cpus: cpus.iter().copied().collect(),
                object: hardware.object(binding.map_by, cpus[0]),
                surrounding: hardware.object(binding.bind_to.unwrap_or(Level::Core), cpus[0]),
                users: if is_taken { 1 } else { 0 },
                is_crowded: crowded_cores.contains(&hardware.object(Level::Core, cpus[0])),
            });
        }

        // A NUMA node may span sockets that are not neighbours, so its units need not be together.
        let mut objects = Vec::from_iter(units.iter().map(|unit| unit.object));
        let mut seen = BTreeSet::new();
        objects.retain(|&object| seen.insert(object));

        Self { hardware, binding, taken, units, objects, residents: BTreeMap::new() }
    }

    /// Counts the host's first ranks in, so that one which starts again alone returns to its object.
    fn skip_ranks(&mut self, ranks: u32) {
        let Some(ranks_each) = self.binding.ranks_per_object else { return };
        for rank in 0..ranks {
            let object = self.objects[(rank / ranks_each) as usize % self.objects.len()];
            *self.residents.entry(object).or_default() += 1;
        }
    }

    fn next_place(&mut self, local_rank: u32) -> Place {
        let object = self.choose_object();
        *self.residents.entry(object).or_default() += 1;

        let mut held = Cpus::new();
        let mut first_threads = Cpus::new();
        let mut is_shared = false;
        for index in self.choose_units(object) {
            let unit = &mut self.units[index];
            is_shared |= unit.users > 0;
            unit.users += 1;
            held.extend(&unit.cpus);
            if let Some(&thread) = unit.cpus.first() {
                first_threads.insert(thread);
            }
        }

        let bound = match self.binding.bind_to.unwrap_or(Level::Socket) {
            Level::HwThread => first_threads,
            level => self.surround(&held, level),
        };
        Place { held, bound, is_shared, chosen_for: local_rank }
    }

    /// The first of the objects that suit the next rank best.
    fn choose_object(&self) -> u32 {
        let objects = self.objects.iter().copied();
        let best = match self.binding.ranks_per_object {
            Some(ranks_each) => objects.min_by_key(|object| {
                let residents = self.residents.get(object).copied().unwrap_or(0);
                (residents / ranks_each, self.is_full(*object))
            }),
            None => objects.min_by_key(|&object| {
                let users: u32 = self.units_in(object).map(|unit| unit.users).sum();
                (self.is_full(object), users)
            }),
        };
        best.unwrap_or_default()
    }

    /// Whether the object has too few free units for a rank, though it might have had enough.
    fn is_full(&self, object: u32) -> bool {
        let free = self.units_in(object).filter(|unit| unit.users == 0 && !unit.is_crowded);
        let needed = self.units_in(object).count().min(self.binding.cpus_per_rank as usize);
        free.count() < needed
    }

    fn units_in(&self, object: u32) -> impl Iterator<Item = &Unit> {
        self.units.iter().filter(move |unit| unit.object == object)
    }

    /// The indices of the units for a rank that is mapped to this object.
    fn choose_units(&self, object: u32) -> Vec<usize> {
        let mut neighbours = BTreeMap::<u32, u32>::new();
        if self.binding.spreads {
            for unit in &self.units {
                *neighbours.entry(unit.surrounding).or_default() += unit.users;
            }
        }

        let mut chosen = Vec::from_iter(0..self.units.len());
        chosen.sort_by_key(|&index| {
            let unit = &self.units[index];
            let is_outside = unit.object != object;
            UnitCost {
                is_forbidden: is_outside && self.binding.ranks_per_object.is_some(),
                users: unit.users,
                is_crowded: unit.is_crowded,
                is_outside,
                neighbours: neighbours.get(&unit.surrounding).copied().unwrap_or(0),
            }
        });
        chosen.truncate(self.binding.cpus_per_rank as usize);
        chosen
    }

    /// All of the objects that `held` lies in, less what other jobs have.
    fn surround(&self, held: &Cpus, level: Level) -> Cpus {
        let hardware = self.hardware;
        let objects = hardware.objects(level, held.iter().copied());
        let inside = hardware.cpus().filter(|&cpu| objects.contains(&hardware.object(level, cpu)));
        inside.filter(|cpu| held.contains(cpu) || !self.taken.contains(cpu)).collect()
    }
}

/// Gives the places to the local ranks in another order.
fn reorder(hardware: &Hardware, order: LocalOrder, places: &mut [Place]) {
    let (LocalOrder::Fill(level) | LocalOrder::Deal(level)) = order else { return };
    let objects = hardware.split(Some(level));
    let object_of = |place: &Place| {
        let has_place = |cpus: &Vec<u32>| cpus.iter().any(|cpu| place.held.contains(cpu));
        objects.iter().position(has_place).unwrap_or_default()
    };

    if let LocalOrder::Fill(_) = order {
        places.sort_by_cached_key(object_of);
        return;
    }
    let mut seen_in_object = vec![0; objects.len()];
    // The key is made once for each place, in their present order.
    places.sort_by_cached_key(|place| {
        let object = object_of(place);
        seen_in_object[object] += 1;
        (seen_in_object[object], object)
    });
}
