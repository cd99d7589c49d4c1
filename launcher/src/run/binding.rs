//! What the options, taken together, say about each rank's CPUs.

use rlaunch_wire::cpus::{Binding, Level, LocalOrder, Objects, Pinning};

use crate::cli::mapping::{BindTarget, BindTo, MapPolicy, Mapping, Ranking};
use crate::cli::options::{Dialect, RunOptions};
use crate::failure::Failure;

/// What a list of CPUs counts.
pub(super) fn cpu_level(options: &RunOptions, mapping: &Mapping) -> Level {
    let counts_threads = options.preparation.use_hwthread_cpus || mapping.counts_threads;
    if counts_threads { Level::HwThread } else { Level::Core }
}

/// A fixed pattern, if the options give one.
pub(super) fn pinning(options: &RunOptions, mapping: &Mapping) -> Result<Option<Pinning>, Failure> {
    let bind_to = options.preparation.bind_to.clone().unwrap_or_default();
    let one = |level| Objects { level: Some(level), count: 1 };
    let step = match mapping.policy {
        Some(MapPolicy::Step(objects)) => Some(objects),
        _ => mapping.object().map(one),
    };
    let list = options.preparation.cpu_list.as_ref().or(mapping.cpu_list.as_ref());
    Ok(match (bind_to.target, list) {
        (BindTarget::Pinned(pinning), None) => Some(pinning),
        (BindTarget::Width(width), None) => {
            Some(Pinning::Strided { step: step.unwrap_or(width), width })
        }
        (BindTarget::Object(level), None) if let Some(MapPolicy::Step(step)) = mapping.policy => {
            Some(Pinning::Strided { step, width: one(level) })
        }
        (BindTarget::CpuList, None) => {
            return Err(Failure::usage("--bind-to cpu-list needs --cpu-list"));
        }
        (target, Some(list)) => {
            let is_narrow = matches!(target, BindTarget::Object(Level::Core | Level::HwThread));
            let is_each =
                bind_to.is_ordered || mapping.is_ordered || (is_narrow && !bind_to.is_optional);
            let level = Some(cpu_level(options, mapping));
            Some(Pinning::ByLocalRank(if is_each {
                list.apart(level)
            } else {
                vec![list.together(level)]
            }))
        }
        (_, None) => None,
    })
}

/// With `is_pinned`, it only counts ranks and has them reported.
pub(super) fn binding(
    options: &RunOptions,
    mapping: &Mapping,
    oversubscribe: bool,
    is_pinned: bool,
) -> Result<Option<Binding>, Failure> {
    let cpus = match (options.preparation.cpus_per_rank, mapping.cpus_per_rank) {
        (Some(one), Some(other)) if one != other => {
            return Err(Failure::usage(format!(
                "--cpus-per-rank says {one}, and :PE says {other}; give only one"
            )));
        }
        (one, other) => one.or(other),
    };
    let (cpu, object) = (cpu_level(options, mapping), mapping.object());
    let implied =
        if cpus.is_some() { Some(object.map_or(cpu, |object| object.min(cpu))) } else { object };
    let chosen = options.preparation.bind_to.as_ref();
    let bind_to = match chosen.map(|chosen| &chosen.target) {
        _ if is_pinned => None,
        Some(&BindTarget::Object(level)) => Some(level),
        Some(_) => None,
        None => implied,
    };
    let BindTo { may_overload, is_optional, is_reported, .. } = chosen.cloned().unwrap_or_default();
    let is_reported = is_reported || options.preparation.report_bindings;
    let counts_threads = cpu == Level::HwThread;
    // Open MPI 5 fills one object to bind to after another, where 4 deals ranks round them.
    let is_packed = options.dialect == Some(Dialect::Openmpi);
    let unmapped = bind_to.map(|level| if is_packed { level.min(cpu) } else { level });
    Ok((bind_to.or(implied).is_some() || is_reported || counts_threads).then(|| Binding {
        map_by: object.or(unmapped).unwrap_or(cpu),
        ranks_per_object: object.and(mapping.ranks_per_object),
        bind_to,
        cpus_per_rank: cpus.unwrap_or(1),
        may_overload: may_overload || (oversubscribe && !is_optional),
        is_reported,
        counts_threads,
        is_optional,
        numbers_as_chosen: is_packed,
        spreads: options.dialect == Some(Dialect::Openmpi4) && cpus.is_none(),
        order: match (options.placement.rank_by, object) {
            (Some(Ranking::Deal(level)), Some(_)) => LocalOrder::Deal(level),
            (Some(Ranking::Span(level)), Some(object)) => LocalOrder::Deal(level.unwrap_or(object)),
            (Some(Ranking::Fill(level)), Some(object)) => LocalOrder::Fill(level.unwrap_or(object)),
            _ => LocalOrder::AsChosen,
        },
    }))
}
