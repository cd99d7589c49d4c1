//! What a host has to give.

use rlaunch_wire::cpus::{Binding, Level, Shape};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::{Layout, Processor};

use super::error::Resource;

/// A host that may take ranks.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub host: &'a HostSpec,
    pub shape: Shape,
    pub used: Use,
    /// How many of the slots in use have just been given to the job that is being placed.
    placed: u32,
    /// How many of the slots in use count as other jobs'. Ranks past the slots keep away from them.
    pub(crate) rivals: u32,
}

/// What jobs hold of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Use {
    pub slots: u32,
    /// The cores that ranks are bound to.
    pub cores: u32,
    pub gpus: u32,
    /// What task lists have reserved.
    pub memory_bytes: u64,
}

/// How many more ranks can have cores and GPUs to themselves.
pub(super) struct HardwareLimit {
    pub ranks: u32,
    /// Whichever of the two runs out first.
    pub of: Resource,
}

impl<'a> Offer<'a> {
    pub fn new(host: &'a HostSpec, shape: Shape, used: Use) -> Self {
        Self { host, shape, used, placed: 0, rivals: used.slots }
    }

    pub(super) fn occupy(&mut self, ranks: u32) {
        self.used.slots += ranks;
        self.placed += ranks;
    }

    /// Where other jobs leave room for only some of the ranks that the host is to get, there is none.
    pub(super) fn withdraw_if_crowded(&mut self, layout: &Layout) {
        if self.used.slots == 0 {
            return;
        }
        let Some(asked) = self.ranks_asked(layout) else { return };
        let slots = self.slots(layout, None);
        let free = slots.saturating_sub(self.used.slots);
        if asked > free.min(self.hardware_limit(layout).ranks) {
            self.used.slots = self.used.slots.max(slots);
        }
    }

    pub(super) fn hardware_limit(&self, layout: &Layout) -> HardwareLimit {
        let mut by_cores = u32::MAX;
        if let Some(binding) = layout.binding.filter(Binding::is_strict) {
            let free_cores = self.shape.count(Level::Core).saturating_sub(self.used.cores);
            by_cores = binding.ranks_on(free_cores, self.shape).saturating_sub(self.placed);
        }
        let mut by_gpus = u32::MAX;
        if let Some(gpus) = layout.gpus {
            by_gpus = gpus.ranks_on(self.shape, self.used.gpus).saturating_sub(self.placed);
        }

        if by_gpus < by_cores {
            HardwareLimit { ranks: by_gpus, of: Resource::Gpus }
        } else {
            HardwareLimit { ranks: by_cores, of: Resource::Cores }
        }
    }

    /// How many ranks the job wants on this host, by `ppr`, `--nproc-per-node` or `--ppn`.
    pub(super) fn ranks_asked(&self, layout: &Layout) -> Option<u32> {
        if let Some(Binding { ranks_per_object: Some(each), map_by, .. }) = layout.binding {
            return Some(each.saturating_mul(self.shape.count(map_by)));
        }
        match layout.one_rank_per {
            Some(Processor::Gpu) => Some(self.shape.gpus),
            Some(Processor::GpuOrCpu) if self.shape.gpus > 0 => Some(self.shape.gpus),
            Some(Processor::GpuOrCpu | Processor::Cpu) => Some(self.shape.count(Level::HwThread)),
            None => layout.ranks_per_host,
        }
    }

    /// If the host's slots are only a guess, what the job asks for there declares them. `selected`
    /// is the number of slots that a program has named along with the host.
    pub(super) fn slot_kind(&self, layout: &Layout, selected: Option<u32>) -> Slots {
        if let Slots::Declared(_) = self.host.slots {
            return self.host.slots;
        }
        match selected.or(self.ranks_asked(layout)) {
            Some(slots) => Slots::Declared(slots),
            None => self.host.slots,
        }
    }

    /// All the host's slots, free or not.
    pub(super) fn slots(&self, layout: &Layout, selected: Option<u32>) -> u32 {
        let cores = self.shape.count(Level::Core);
        let mut fitting = match layout.binding {
            Some(binding) => binding.ranks_on(cores, self.shape),
            None => cores,
        };
        if let Some(gpus) = layout.gpus {
            fitting = fitting.min(gpus.ranks_on(self.shape, 0));
        }
        self.slot_kind(layout, selected).count(fitting.max(1)).min(self.host.slot_limit())
    }
}

/// The slots that a host has in the eyes of a job.
pub fn slots(layout: &Layout, offer: &Offer) -> u32 {
    offer.slots(layout, None)
}
