//! Which of a host's CPUs each rank gets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rlaunch_wire::cpus::{Binding, Level, Shape};

use crate::text::ranges_of;

pub type Cpus = BTreeSet<u32>;

/// The CPUs that a daemon may use, each with the object that it belongs to at each level.
#[derive(Clone, Debug)]
pub struct Hardware(BTreeMap<u32, [u32; Level::ALL.len()]>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// No other rank holds these, unless `is_shared`.
    pub held: Cpus,
    /// Where the rank may run.
    pub bound: Cpus,
    pub is_shared: bool,
}

/// A core, or a hardware thread.
struct Unit {
    cpus: Cpus,
    /// Its object at the level that ranks are mapped by.
    object: u32,
    users: u32,
    /// Another job has one of its core's threads.
    is_crowded: bool,
}

impl Hardware {
    /// `siblings` gives all the CPUs of the object that has this one. It is asked once for each.
    pub fn discover(allowed: &Cpus, mut siblings: impl FnMut(Level, u32) -> Cpus) -> Self {
        let mut cpus = BTreeMap::from_iter(allowed.iter().map(|&cpu| (cpu, [cpu; _])));
        for level in &Level::ALL[1..] {
            let mut left = allowed.clone();
            while let Some(first) = left.pop_first() {
                for cpu in siblings(*level, first).into_iter().filter(|cpu| left.remove(cpu)) {
                    cpus.entry(cpu).and_modify(|objects| objects[*level as usize] = first);
                }
            }
        }
        Self(cpus)
    }

    pub fn shape(&self, gpus: u32) -> Shape {
        let count = |at| self.objects(Level::ALL[at], self.cpus()).len().max(1) as u32;
        Shape { objects: std::array::from_fn(count), gpus }
    }

    pub fn cores(&self) -> u32 {
        self.shape(0).count(Level::Core)
    }

    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    /// An object goes by its lowest CPU.
    fn object(&self, level: Level, cpu: u32) -> u32 {
        self.0[&cpu][level as usize]
    }

    fn objects(&self, level: Level, cpus: impl Iterator<Item = u32>) -> BTreeSet<u32> {
        cpus.map(|cpu| self.object(level, cpu)).collect()
    }

    /// Neighbours come together, however the kernel has numbered them.
    fn in_order(&self) -> Vec<u32> {
        let mut cpus = Vec::from_iter(self.cpus());
        cpus.sort_by_key(|cpu| Vec::from_iter(self.0[cpu].into_iter().rev()));
        cpus
    }

    fn units(&self, binding: &Binding, taken: &Cpus) -> Vec<Unit> {
        let crowded = self.objects(Level::Core, taken.iter().copied());
        let unit_of = |cpu: &u32| self.object(binding.unit(), *cpu);
        let cpus = self.in_order();
        let units = cpus.chunk_by(|a, b| unit_of(a) == unit_of(b)).map(|cpus| Unit {
            cpus: cpus.iter().copied().collect(),
            object: self.object(binding.map_by, cpus[0]),
            users: cpus.iter().any(|cpu| taken.contains(cpu)).into(),
            is_crowded: crowded.contains(&self.object(Level::Core, cpus[0])),
        });
        units.collect()
    }

    /// A place for each rank, away from the CPUs that other jobs have `taken` if there is room.
    pub fn assign(&self, binding: &Binding, local_ranks: Range<u32>, taken: &Cpus) -> Vec<Place> {
        let (mut units, mut residents) = (self.units(binding, taken), BTreeMap::new());
        // A rank that starts again alone goes where its count had put it.
        if let Some(each) = binding.ranks_per_object {
            let objects = objects_in_order(&units);
            for earlier in 0..local_ranks.start {
                *residents
                    .entry(objects[(earlier / each) as usize % objects.len()])
                    .or_default() += 1;
            }
        }
        let places = local_ranks.map(|_| {
            let object = choose_object(binding, &units, &residents);
            *residents.entry(object).or_default() += 1;
            let mut chosen = Vec::from_iter(&mut units);
            chosen.sort_by_key(|unit| {
                let is_outside = unit.object != object;
                // A count for each object is a promise. Otherwise any free core beats sharing.
                let is_forbidden = is_outside && binding.ranks_per_object.is_some();
                (is_forbidden, unit.users, unit.is_crowded, is_outside)
            });
            chosen.truncate(binding.cpus_per_rank as usize);
            let is_shared = chosen.iter().any(|unit| unit.users > 0);
            chosen.iter_mut().for_each(|unit| unit.users += 1);
            let held = Cpus::from_iter(chosen.iter().flat_map(|unit| &unit.cpus).copied());
            let bound = match binding.bind_to.unwrap_or(Level::Socket) {
                Level::HwThread => {
                    chosen.iter().flat_map(|unit| unit.cpus.first()).copied().collect()
                }
                level => self.surround(&held, level, taken),
            };
            Place { held, bound, is_shared }
        });
        places.collect()
    }

    /// All of the objects that `held` lies in, less what other jobs have.
    fn surround(&self, held: &Cpus, level: Level, taken: &Cpus) -> Cpus {
        let objects = self.objects(level, held.iter().copied());
        let inside = self.cpus().filter(|&cpu| objects.contains(&self.object(level, cpu)));
        inside.filter(|cpu| held.contains(cpu) || !taken.contains(cpu)).collect()
    }

    /// `socket 1, cores 4-5 (CPUs 4-5,12-13)`. Sockets and cores count from 0 among those allowed.
    pub fn describe(&self, cpus: &Cpus) -> String {
        let in_order = self.in_order();
        let [sockets, cores] = [Level::Socket, Level::Core].map(|level| {
            let objects =
                in_order.chunk_by(|&a, &b| self.object(level, a) == self.object(level, b));
            let touched =
                (0..).zip(objects).filter(|(_, all)| all.iter().any(|c| cpus.contains(c)));
            listed(&level.to_string(), &touched.map(|(index, _)| index).collect())
        });
        format!("{sockets}, {cores} ({})", listed("CPU", cpus))
    }
}

fn listed(noun: &str, numbers: &BTreeSet<u32>) -> String {
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, ranges_of(numbers))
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

#[cfg(test)]
mod tests;
