//! How ranks are mapped, numbered and bound. Each launcher has defaults of its own for these.

use rlaunch_wire::cpus::Level;

use crate::settings::options::Options;
use crate::settings::values::{BindChoice, Mapping, Ranking};

#[derive(Debug)]
pub struct Policies {
    pub mapping: Mapping,
    pub ranking: Option<Ranking>,
    pub bind_to: Option<BindChoice>,
    pub use_hwthread_cpus: bool,
}

/// An estimate, from before the hosts are known.
#[derive(Clone, Copy, Debug)]
pub struct JobSize {
    pub ranks: u64,
    /// Some host gets more ranks than it has slots.
    pub is_oversubscribed: bool,
}

impl Policies {
    /// As the options have them, with no dialect's defaults.
    pub fn given(options: &Options) -> Self {
        Self {
            mapping: options.placement.map_by.clone().unwrap_or_default(),
            ranking: options.placement.rank_by,
            bind_to: options.preparation.bind_to.clone(),
            use_hwthread_cpus: options.preparation.use_hwthread_cpus,
        }
    }

    /// What a CPU is, in a count or a list of them.
    pub fn cpu_level(&self) -> Level {
        let counts_threads = self.use_hwthread_cpus || self.mapping.counts_threads;
        if counts_threads { Level::HwThread } else { Level::Core }
    }
}
