//! A host's CPUs and GPUs, and how a job wants its ranks laid out on them.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

vocabulary!(Level {
    HwThread = "hwthread",
    Core = "core",
    L3Cache = "l3cache",
    Numa = "numa",
    Socket = "socket",
});

/// The CPUs, GPUs and memory that a daemon may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// How many of each [`Level`].
    pub objects: [u32; Level::ALL.len()],
    pub gpus: u32,
    /// 0 until the host has said.
    pub memory_bytes: u64,
}

impl Shape {
    /// One socket, with no hardware threads to speak of.
    pub fn plain(cores: u32) -> Self {
        Self { objects: [cores, cores, 1, 1, 1], gpus: 0, memory_bytes: 0 }
    }

    /// False for what stands in for a host that has not been heard from.
    pub fn is_known(self) -> bool {
        self.memory_bytes > 0
    }

    pub fn count(self, level: Level) -> u32 {
        self.objects[level as usize].max(1)
    }
}

/// How ranks get cores of their own, among those that no other job holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// A host's ranks are dealt round the objects of this level.
    pub map_by: Level,
    /// With this, ranks fill each object with this many, and are not dealt round.
    pub ranks_per_object: Option<u32>,
    /// `None` leaves ranks unbound, and only their number is affected.
    pub bind_to: Option<Level>,
    /// Counted in [`Self::unit`]s.
    pub cpus_per_rank: u32,
    /// Ranks may share cores, once there are no free ones.
    pub may_overload: bool,
    pub is_reported: bool,
    /// Ranks hold hardware threads rather than cores, whatever they are mapped by.
    pub counts_threads: bool,
    /// A host with too few free cores leaves its ranks unbound.
    pub is_optional: bool,
    pub order: LocalOrder,
    /// Local ranks follow the order in which the places were chosen, and not `order`.
    pub numbers_as_chosen: bool,
    /// Within what they are mapped by, ranks are dealt round what they are bound to.
    pub spreads: bool,
}

/// Which of a host's ranks gets which of the places that were chosen there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LocalOrder {
    #[default]
    AsChosen,
    /// All of one object's places before the next object's.
    Fill(Level),
    /// One place in each object in turn.
    Deal(Level),
}

impl Binding {
    /// One core for each rank, in order.
    pub const BY_CORE: Self = Self {
        map_by: Level::Core,
        ranks_per_object: None,
        bind_to: Some(Level::Core),
        cpus_per_rank: 1,
        may_overload: false,
        is_reported: false,
        counts_threads: false,
        is_optional: false,
        order: LocalOrder::AsChosen,
        numbers_as_chosen: false,
        spreads: false,
    };

    /// Whether a host takes only as many ranks as it has free cores for.
    pub fn is_strict(&self) -> bool {
        self.bind_to.is_some() && !self.may_overload && !self.is_optional
    }

    /// The same binding, with no limit on the ranks in each object.
    pub fn for_any_number(self) -> Self {
        Self { ranks_per_object: None, ..self }
    }

    /// What a rank has to itself, whatever it is bound to.
    pub fn unit(&self) -> Level {
        if self.counts_threads { Level::HwThread } else { self.map_by.min(Level::Core) }
    }

    pub fn units_per_core(&self, shape: Shape) -> u32 {
        (shape.count(self.unit()) / shape.count(Level::Core)).max(1)
    }

    /// How many ranks these cores can have.
    pub fn ranks_on(&self, cores: u32, shape: Shape) -> u32 {
        let units = u64::from(shape.count(self.unit())) * u64::from(cores);
        let units = units / u64::from(shape.count(Level::Core));
        (units / u64::from(self.cpus_per_rank)) as u32
    }

    /// The cores that these ranks keep from other jobs.
    pub fn cores_held_by(&self, ranks: u32, shape: Shape) -> u32 {
        if self.bind_to.is_none() {
            return 0;
        }
        let units = ranks.saturating_mul(self.cpus_per_rank);
        units.div_ceil(self.units_per_core(shape))
    }
}

/// A binding that follows from a host's hardware alone. Unlike a [`Binding`], it keeps no core from
/// other jobs, and avoids none of theirs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pinning {
    /// A host's ranks take these lists in turn.
    ByLocalRank(Vec<CpuList>),
    /// A host's first ranks take one list each, and the others are not bound.
    FirstLocalRanks(Vec<CpuList>),
    /// A list for each rank of the job.
    ByRank(Vec<CpuList>),
    /// Each rank begins a step after the last. Those that come round again go further into their step.
    Strided { step: Objects, width: Objects },
    /// The host is cut into equal domains, which its ranks take in turn.
    Domains { size: DomainSize, order: DomainOrder },
}

/// Some neighbouring objects. A level of `None` is the whole host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objects {
    pub level: Option<Level>,
    pub count: u32,
}

impl Objects {
    pub fn one(level: Level) -> Self {
        Self { level: Some(level), count: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DomainSize {
    Fixed(Objects),
    /// As near to equal as whole sockets, caches and cores allow.
    EvenShare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DomainOrder {
    /// Neighbours first.
    Compact,
    /// As far apart as can be, beginning with the sockets.
    Scatter,
    /// Sockets and NUMA nodes get equal numbers of ranks, and neighbouring ranks share a socket.
    Bunch,
    /// By the kernel's numbers for the CPUs.
    Kernel,
}

pub type CpuList = Vec<CpuRange>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuRange {
    /// Threads or cores, counted from 0 among those allowed. `None` means the kernel's numbers.
    pub level: Option<Level>,
    /// With sockets, the count begins again in each of them.
    pub sockets: Option<RangeInclusive<u32>>,
    pub numbers: RangeInclusive<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuDemand {
    pub per_rank: u32,
    /// How many GPUs the job's environment lets it choose from. `None` means all that a host has.
    pub listed: Option<u32>,
}

impl GpuDemand {
    /// How many ranks a host can have, while other ranks hold `taken`.
    pub fn ranks_on(self, shape: Shape, taken: u32) -> u32 {
        self.listed.unwrap_or(shape.gpus).saturating_sub(taken) / self.per_rank
    }
}
