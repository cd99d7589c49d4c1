//! A host's CPUs and GPUs, and how a job wants its ranks laid out on them.

use serde::{Deserialize, Serialize};

vocabulary!(Level {
    HwThread = "hwthread",
    Core = "core",
    L3Cache = "l3cache",
    Numa = "numa",
    Socket = "socket",
});

/// What a daemon may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// How many of each [`Level`].
    pub objects: [u32; Level::ALL.len()],
    pub gpus: u32,
}

impl Shape {
    /// One socket, with no hardware threads to speak of.
    pub fn plain(cores: u32) -> Self {
        Self { objects: [cores, cores, 1, 1, 1], gpus: 0 }
    }

    pub fn count(self, level: Level) -> u32 {
        self.objects[level as usize].max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// A host's ranks are dealt round the objects of this level.
    pub map_by: Level,
    /// Or else they fill each object with this many.
    pub ranks_per_object: Option<u32>,
    /// `None` leaves ranks unbound, and only their number is affected.
    pub bind_to: Option<Level>,
    /// Of [`Self::unit`].
    pub cpus_per_rank: u32,
    /// Ranks may share cores, once there are no free ones.
    pub may_overload: bool,
    pub is_reported: bool,
}

impl Binding {
    pub fn for_any_number(self) -> Self {
        Self { ranks_per_object: None, ..self }
    }

    /// What a rank has to itself, whatever it is bound to.
    pub fn unit(&self) -> Level {
        self.map_by.min(Level::Core)
    }

    pub fn units_per_core(&self, shape: Shape) -> u32 {
        (shape.count(self.unit()) / shape.count(Level::Core)).max(1)
    }

    /// How many ranks these cores can have.
    pub fn ranks_on(&self, cores: u32, shape: Shape) -> u32 {
        let units = u64::from(shape.count(self.unit())) * u64::from(cores);
        (units / u64::from(shape.count(Level::Core)) / u64::from(self.cpus_per_rank)) as u32
    }

    /// The cores that these ranks keep from other jobs.
    pub fn cores_held_by(&self, ranks: u32, shape: Shape) -> u32 {
        let units = self.bind_to.map_or(0, |_| ranks.saturating_mul(self.cpus_per_rank));
        units.div_ceil(self.units_per_core(shape))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuDemand {
    pub per_rank: u32,
    /// How many the job's environment lets it choose from. `None` means all that a host has.
    pub listed: Option<u32>,
}

impl GpuDemand {
    /// How many ranks a host can have, while other ranks hold `taken`.
    pub fn ranks_on(self, shape: Shape, taken: u32) -> u32 {
        self.listed.unwrap_or(shape.gpus).saturating_sub(taken) / self.per_rank
    }
}
