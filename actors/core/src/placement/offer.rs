//! What a host has to give.

use rlaunch_wire::cpus::{Binding, Level, Shape};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::{Layout, Processor};

use super::error::{CORES, GPUS, Scarcity};

/// A host that may take ranks.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub host: &'a HostSpec,
    pub shape: Shape,
    pub used: Use,
    /// How many of the slots in use have just been given to the job that is being placed.
    placed: u32,
    /// How many count as other jobs', which ranks past the slots keep away from.
    pub(crate) rivals: u32,
}

/// What jobs hold of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Use {
    pub slots: u32,
    /// Those that ranks are bound to.
    pub cores: u32,
    pub gpus: u32,
}

impl<'a> Offer<'a> {
    pub fn new(host: &'a HostSpec, shape: Shape, used: Use) -> Self {
        Self { host, shape, used, placed: 0, rivals: used.slots }
    }

    pub(super) fn occupy(&mut self, ranks: u32) {
        self.used.slots += ranks;
        self.placed += ranks;
    }

    /// How many more ranks can have cores and GPUs to themselves, with whichever runs out first.
    pub(super) fn hardware_limit(&self, layout: &Layout) -> (u32, &'static Scarcity) {
        let strict = layout.binding.filter(Binding::is_strict);
        let free_cores = self.shape.count(Level::Core).saturating_sub(self.used.cores);
        let limits = [
            (strict.map(|binding| binding.ranks_on(free_cores, self.shape)), &CORES),
            (layout.gpus.map(|gpus| gpus.ranks_on(self.shape, self.used.gpus)), &GPUS),
        ];
        let limits = limits
            .map(|(ranks, of)| (ranks.map_or(u32::MAX, |n| n.saturating_sub(self.placed)), of));
        limits[usize::from(limits[1].0 < limits[0].0)]
    }

    /// What `--ppn` or `ppr` comes to here.
    pub(super) fn ranks_asked(&self, layout: &Layout) -> Option<u32> {
        let per_object = layout.binding.and_then(|binding| {
            Some(binding.ranks_per_object?.saturating_mul(self.shape.count(binding.map_by)))
        });
        let per_processor = layout.one_rank_per.map(|processor| match processor {
            Processor::Gpu => self.shape.gpus,
            Processor::GpuOrCpu if self.shape.gpus > 0 => self.shape.gpus,
            Processor::GpuOrCpu | Processor::Cpu => self.shape.count(Level::HwThread),
        });
        per_object.or(per_processor).or(layout.ranks_per_host)
    }

    /// `selected` is the number of slots that a program asked for here.
    pub(super) fn slots(&self, layout: &Layout, selected: Option<u32>) -> (Slots, u32) {
        let kind = match self.host.slots {
            Slots::Declared(_) => self.host.slots,
            guess => selected.or(self.ranks_asked(layout)).map_or(guess, Slots::Declared),
        };
        let cores = self.shape.count(Level::Core);
        let fitting = layout.binding.map_or(cores, |binding| binding.ranks_on(cores, self.shape));
        let fitting =
            layout.gpus.map_or(fitting, |gpus| gpus.ranks_on(self.shape, 0).min(fitting)).max(1);
        (kind, kind.count(fitting).min(max_slots(self.host)))
    }
}

/// The slots that a host has in the eyes of a job.
pub fn slots(layout: &Layout, offer: &Offer) -> u32 {
    offer.slots(layout, None).1
}

pub(super) fn max_slots(host: &HostSpec) -> u32 {
    host.max_slots.unwrap_or(u32::MAX)
}
