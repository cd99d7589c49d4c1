//! How mpirun maps, ranks and binds when it is not told. It goes by the job's size.

use rlaunch_wire::cpus::Level;

use crate::settings::dialect::policies::{JobSize, Policies};
use crate::settings::options::Options;
use crate::settings::values::{BindChoice, BindTarget, MapPolicy, Mapping, Ranking};

/// Up to this many ranks, mpirun goes by CPUs. Above it, it goes by NUMA nodes.
const SMALL_JOB_RANKS: u64 = 2;

pub fn of_version_4(options: &Options, size: JobSize, given: Policies) -> Policies {
    let counts_cpus = counts_cpus(options, &given);
    let level_by_size = level_by_size(size, &given);
    let mapped_by = given.mapping.object().filter(|_| given.mapping.ranks_per_object.is_none());

    let default_binding = if size.is_oversubscribed {
        BindTarget::Nothing
    } else if counts_cpus {
        BindTarget::Object(given.cpu_level())
    } else {
        BindTarget::Object(mapped_by.unwrap_or(level_by_size))
    };
    let default_policy = if options.placement.ppn.is_some() {
        None
    } else if counts_cpus && size.ranks <= SMALL_JOB_RANKS {
        Some(MapPolicy::Slot)
    } else {
        Some(MapPolicy::Object(level_by_size))
    };

    Policies {
        mapping: Mapping { policy: given.mapping.policy.or(default_policy), ..given.mapping },
        ranking: given.ranking.or(mapped_by.map(Ranking::Deal)),
        bind_to: Some(given.bind_to.unwrap_or(if_possible(default_binding))),
        use_hwthread_cpus: given.use_hwthread_cpus,
    }
}

pub fn of_version_5(options: &Options, size: JobSize, given: Policies) -> Policies {
    let counts_cpus = counts_cpus(options, &given);
    let level_by_size = level_by_size(size, &given);
    let cpu = given.cpu_level();

    let default_policy = if counts_cpus || options.placement.ppn.is_some() {
        MapPolicy::Slot
    } else {
        match given.bind_to.as_ref().map(|chosen| &chosen.target) {
            Some(&BindTarget::Object(level)) => MapPolicy::Object(level),
            Some(_) => MapPolicy::Slot,
            None => MapPolicy::Object(cpu),
        }
    };
    let mapping =
        Mapping { policy: given.mapping.policy.or(Some(default_policy)), ..given.mapping };

    let default_binding = if counts_cpus {
        BindTarget::Object(cpu)
    } else if mapping.oversubscribe.unwrap_or(options.placement.oversubscribe) {
        BindTarget::Nothing
    } else {
        BindTarget::Object(mapping.object().unwrap_or(level_by_size))
    };
    let bind_to = given.bind_to.unwrap_or(if_possible(default_binding));

    let default_ranking = if mapping.object().is_none() || mapping.ranks_per_object.is_some() {
        None
    } else if mapping.spans {
        Some(Ranking::Span(None))
    } else {
        Some(Ranking::Fill(None))
    };

    // A rank's CPUs are cores if it is bound to cores, even under `--use-hwthread-cpus`.
    let counts_cores = counts_cpus && bind_to.target == BindTarget::Object(Level::Core);
    Policies {
        mapping,
        ranking: given.ranking.or(default_ranking),
        bind_to: Some(bind_to),
        use_hwthread_cpus: given.use_hwthread_cpus && !counts_cores,
    }
}

/// Whether the user has said how many CPUs a rank gets.
fn counts_cpus(options: &Options, given: &Policies) -> bool {
    given.mapping.cpus_per_rank.is_some() || options.preparation.cpus_per_rank.is_some()
}

fn level_by_size(size: JobSize, given: &Policies) -> Level {
    if size.ranks <= SMALL_JOB_RANKS { given.cpu_level() } else { Level::Numa }
}

fn if_possible(target: BindTarget) -> BindChoice {
    BindChoice { is_optional: true, ..target.into() }
}
