//! A host's CPUs, and the cores, caches and sockets that they make up. As in hwloc, any of those is
//! an *object*.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::cpus::{Level, Shape};

use crate::text::ranges_of;

pub type Cpus = BTreeSet<u32>;

/// The tags of a PMIx locality string, in its order. The two small caches count as the core's own.
const LOCALITY_TAGS: [(&str, Level); 7] = [
    ("SK", Level::Socket),
    ("NM", Level::Numa),
    ("L3", Level::L3Cache),
    ("L2", Level::Core),
    ("L1", Level::Core),
    ("CR", Level::Core),
    ("HT", Level::HwThread),
];

/// The CPUs that a daemon may use.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// For each CPU, the object that it belongs to at each level. An object goes by its lowest CPU.
    objects: BTreeMap<u32, [u32; Level::ALL.len()]>,
}

/// Where some CPUs are. Sockets and cores count from 0 among those that the daemon may use.
#[derive(Debug)]
pub struct CpuLocation {
    pub sockets: BTreeSet<u32>,
    pub cores: BTreeSet<u32>,
    pub cpus: Cpus,
}

impl Hardware {
    /// `siblings` gives all the CPUs of the object that has this one. It is asked once for each object.
    pub fn discover(allowed: &Cpus, mut siblings: impl FnMut(Level, u32) -> Cpus) -> Self {
        // Each CPU begins as an object of its own at every level, which is right for the lowest.
        let mut objects = BTreeMap::from_iter(allowed.iter().map(|&cpu| (cpu, [cpu; _])));
        for &level in &Level::ALL[1..] {
            let mut unplaced = allowed.clone();
            while let Some(lowest) = unplaced.pop_first() {
                for cpu in siblings(level, lowest) {
                    if unplaced.remove(&cpu) {
                        objects.entry(cpu).and_modify(|objects| objects[level as usize] = lowest);
                    }
                }
            }
        }
        Self { objects }
    }

    /// It says nothing of memory.
    pub fn shape(&self, gpus: u32) -> Shape {
        let objects = std::array::from_fn(|index| self.count(Level::ALL[index]));
        Shape { objects, gpus, memory_bytes: 0 }
    }

    pub fn cores(&self) -> u32 {
        self.count(Level::Core)
    }

    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.objects.keys().copied()
    }

    fn count(&self, level: Level) -> u32 {
        self.objects(level, self.cpus()).len().max(1) as u32
    }

    /// The object of this level that the CPU belongs to.
    pub(super) fn object(&self, level: Level, cpu: u32) -> u32 {
        self.objects[&cpu][level as usize]
    }

    pub(super) fn objects(&self, level: Level, cpus: impl Iterator<Item = u32>) -> BTreeSet<u32> {
        cpus.map(|cpu| self.object(level, cpu)).collect()
    }

    /// All CPUs, with neighbours together however the kernel has numbered them.
    pub(super) fn in_order(&self) -> Vec<u32> {
        let mut cpus = Vec::from_iter(self.cpus());
        cpus.sort_by_key(|cpu| {
            let mut largest_first = self.objects[cpu];
            largest_first.reverse();
            largest_first
        });
        cpus
    }

    /// The CPUs of each object of this level, with neighbours together. `None` is the whole host.
    pub(super) fn split(&self, level: Option<Level>) -> Vec<Vec<u32>> {
        let mut groups = Vec::<Vec<u32>>::new();
        let mut group_of_object = BTreeMap::new();
        for cpu in self.in_order() {
            let object = level.map(|level| self.object(level, cpu));
            let group = *group_of_object.entry(object).or_insert(groups.len());
            if group == groups.len() {
                groups.push(Vec::new());
            }
            groups[group].push(cpu);
        }
        groups
    }

    /// The objects that have any of these CPUs, counted from 0 among those allowed.
    fn touched(&self, level: Level, cpus: &Cpus) -> BTreeSet<u32> {
        let mut touched = BTreeSet::new();
        for (number, object) in (0..).zip(self.split(Some(level))) {
            if object.iter().any(|cpu| cpus.contains(cpu)) {
                touched.insert(number);
            }
        }
        touched
    }

    pub(super) fn locate(&self, cpus: &Cpus) -> CpuLocation {
        CpuLocation {
            sockets: self.touched(Level::Socket, cpus),
            cores: self.touched(Level::Core, cpus),
            cpus: cpus.clone(),
        }
    }

    /// `socket 1, cores 4-5 (CPUs 4-5,12-13)`.
    pub fn describe(&self, cpus: &Cpus) -> String {
        self.locate(cpus).to_string()
    }

    /// PMIx's locality string. Open MPI compares two of them to learn what their ranks share.
    pub fn locality(&self, cpus: &Cpus) -> String {
        let fields = LOCALITY_TAGS
            .map(|(tag, level)| format!("{tag}{}", ranges_of(&self.touched(level, cpus))));
        fields.join(":")
    }
}
