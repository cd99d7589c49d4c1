//! How a job wants its ranks spread over the hosts.

use serde::{Deserialize, Serialize};

use crate::cpus::{Binding, GpuDemand, Level};
use crate::tasks::TaskLayout;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// One for each of the job's programs.
    pub demands: Vec<Demand>,
    pub map_by: MapBy,
    pub ranks_per_host: Option<u32>,
    pub oversubscribe: bool,
    /// How many of the last hosts to leave empty at the start.
    pub spares: u32,
    pub binding: Option<Binding>,
    pub gpus: Option<GpuDemand>,
    pub rank_by: RankBy,
    /// Slots that were not declared are a limit too.
    pub slots_are_limits: bool,
    /// One rank for each CPU or GPU of a host, in place of `ranks_per_host`.
    pub one_rank_per: Option<Processor>,
    /// How many of the hosts to use. The rest are spares.
    pub host_count: Option<HostCount>,
    pub universe_size: UniverseSize,
    /// The user wants to see the placement.
    pub is_shown: bool,
    /// For a list that has executors. Its demand and `ranks_per_host` count tasks at once.
    pub tasks: TaskLayout,
}

impl Layout {
    /// Whether each attempt may take another number of hosts.
    pub fn is_elastic(&self) -> bool {
        self.host_count.is_some_and(|count| count.min < count.max)
    }
}

/// Decides how many ranks each host gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MapBy {
    #[default]
    Slot,
    Node,
    /// Round the hosts, with one rank for each object of this level at a time.
    Span(Level),
    /// Round [`Demand::turns`], for as long as there are ranks.
    Cycle,
}

/// Decides which ranks each host gets, once their number is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RankBy {
    #[default]
    AsMapped,
    Slot,
    Node,
    Span(Level),
}

/// How many ranks MPI is told that there is room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum UniverseSize {
    #[default]
    Slots,
    /// 0 means any number.
    Fixed(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Processor {
    Cpu,
    Gpu,
    /// A CPU on a host that has no GPU.
    GpuOrCpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostCount {
    pub min: u32,
    pub max: u32,
}

/// Some of a host's slots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostSlots {
    pub name: String,
    /// `None` means all of them.
    pub slots: Option<u32>,
}

impl HostSlots {
    pub fn all_of(name: impl Into<String>) -> Self {
        Self { name: name.into(), slots: None }
    }
}

/// What one program asks of the hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    /// `None` asks for one rank per slot.
    pub ranks: Option<u32>,
    /// The hosts that this program may use, each with the slots it may take there. Empty means all.
    pub hosts: Vec<HostSlots>,
    /// For [`MapBy::Cycle`]. Empty means each host once. A program goes on where the last one
    /// stopped, if they have the same.
    pub turns: Vec<HostSlots>,
}
