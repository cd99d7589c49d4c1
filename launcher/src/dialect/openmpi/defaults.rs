//! How mpirun maps, ranks and binds when it is not told. It goes by the job's size.

use rlaunch_wire::cpus::Level;

use crate::cli::mapping::{BindTarget, BindTo, MapPolicy, Mapping, Ranking};
use crate::cli::options::RunOptions;

/// What the defaults depend on.
struct Given {
    mapping: Mapping,
    cpu: Level,
    has_many_cpus: bool,
    is_small: bool,
}

impl Given {
    fn of(options: &RunOptions, ranks: u64) -> Self {
        let mapping = options.placement.map_by.clone().unwrap_or_default();
        let counts_threads = mapping.counts_threads || options.preparation.use_hwthread_cpus;
        Self {
            cpu: if counts_threads { Level::HwThread } else { Level::Core },
            has_many_cpus: mapping.cpus_per_rank.or(options.preparation.cpus_per_rank).is_some(),
            is_small: ranks <= 2,
            mapping,
        }
    }

    fn by_size(&self, large: Level) -> Level {
        if self.is_small { self.cpu } else { large }
    }
}

fn bind_if_possible(level: Option<Level>) -> BindTo {
    let target = level.map_or(BindTarget::Nothing, BindTarget::Object);
    BindTo { target, is_optional: true, ..BindTo::default() }
}

pub fn of_version_4(options: &mut RunOptions, ranks: u64, is_oversubscribed: bool) {
    let given = Given::of(options, ranks);
    let object = given.mapping.object().filter(|_| given.mapping.ranks_per_object.is_none());
    options.preparation.bind_to.get_or_insert(bind_if_possible(match object {
        _ if is_oversubscribed => None,
        _ if given.has_many_cpus => Some(given.cpu),
        object => Some(object.unwrap_or(given.by_size(Level::Numa))),
    }));
    if let Some(level) = object {
        options.placement.rank_by.get_or_insert(Ranking::Deal(level));
    }
    if options.placement.ppn.is_none() {
        let policy = match given.has_many_cpus && given.is_small {
            true => MapPolicy::Slot,
            false => MapPolicy::Object(given.by_size(Level::Numa)),
        };
        options.placement.map_by.get_or_insert_default().policy.get_or_insert(policy);
    }
}

pub fn of_version_5(options: &mut RunOptions, ranks: u64) {
    let given = Given::of(options, ranks);
    let (placement, bind_to) = (&mut options.placement, &mut options.preparation.bind_to);
    let policy = match bind_to.as_ref().map(|chosen| &chosen.target) {
        _ if given.has_many_cpus || placement.ppn.is_some() => MapPolicy::Slot,
        Some(&BindTarget::Object(level)) => MapPolicy::Object(level),
        Some(_) => MapPolicy::Slot,
        None => MapPolicy::Object(given.cpu),
    };
    let mapping = placement.map_by.get_or_insert_default();
    mapping.policy.get_or_insert(policy);
    let default = bind_if_possible(match mapping.object() {
        _ if given.has_many_cpus => Some(given.cpu),
        _ if mapping.oversubscribe.unwrap_or(placement.oversubscribe) => None,
        object => Some(object.unwrap_or(given.by_size(Level::Numa))),
    });
    let is_to_cores = bind_to.get_or_insert(default).target == BindTarget::Object(Level::Core);
    options.preparation.use_hwthread_cpus &= !(given.has_many_cpus && is_to_cores);
    if mapping.object().is_some() && mapping.ranks_per_object.is_none() {
        let ranking = if mapping.spans { Ranking::Span(None) } else { Ranking::Fill(None) };
        placement.rank_by.get_or_insert(ranking);
    }
}
