//! A host's CPUs, and the cores, caches and sockets that they make up.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::cpus::{Level, Shape};

use crate::text::{listed, ranges_of};

pub type Cpus = BTreeSet<u32>;

/// The CPUs that a daemon may use, each with the object that it belongs to at each level.
#[derive(Clone, Debug)]
pub struct Hardware(BTreeMap<u32, [u32; Level::ALL.len()]>);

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
    pub(super) fn object(&self, level: Level, cpu: u32) -> u32 {
        self.0[&cpu][level as usize]
    }

    pub(super) fn objects(&self, level: Level, cpus: impl Iterator<Item = u32>) -> BTreeSet<u32> {
        cpus.map(|cpu| self.object(level, cpu)).collect()
    }

    /// Neighbours come together, however the kernel has numbered them.
    pub(super) fn in_order(&self) -> Vec<u32> {
        let mut cpus = Vec::from_iter(self.cpus());
        cpus.sort_by_key(|cpu| Vec::from_iter(self.0[cpu].into_iter().rev()));
        cpus
    }

    /// The CPUs of each object of this level, with neighbours together. `None` is the whole host.
    pub(super) fn split(&self, level: Option<Level>) -> Vec<Vec<u32>> {
        let (mut objects, mut indices) = (Vec::new(), BTreeMap::new());
        for cpu in self.in_order() {
            let object = level.map(|level| self.object(level, cpu));
            let index = *indices.entry(object).or_insert(objects.len());
            objects.resize(indices.len(), Vec::new());
            objects[index].push(cpu);
        }
        objects
    }

    /// The objects that have any of these CPUs, counted from 0 among those allowed.
    fn touched(&self, level: Level, cpus: &Cpus) -> BTreeSet<u32> {
        let objects = (0..).zip(self.split(Some(level)));
        objects
            .filter(|(_, all)| all.iter().any(|cpu| cpus.contains(cpu)))
            .map(|(n, _)| n)
            .collect()
    }

    /// `socket 1, cores 4-5 (CPUs 4-5,12-13)`.
    pub fn describe(&self, cpus: &Cpus) -> String {
        let [sockets, cores] = [Level::Socket, Level::Core]
            .map(|level| listed(&level.to_string(), &self.touched(level, cpus)));
        format!("{sockets}, {cores} ({})", listed("CPU", cpus))
    }

    /// PMIx's locality string. Open MPI compares two of them to learn what their ranks share.
    pub fn locality(&self, cpus: &Cpus) -> String {
        use Level::*;
        let levels = [Socket, Numa, L3Cache, Core, Core, Core, HwThread];
        let parts = ["SK", "NM", "L3", "L2", "L1", "CR", "HT"].into_iter().zip(levels);
        let parts =
            parts.map(|(tag, level)| tag.to_owned() + &ranges_of(&self.touched(level, cpus)));
        Vec::from_iter(parts).join(":")
    }
}
