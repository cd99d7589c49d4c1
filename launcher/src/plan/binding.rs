//! Which CPUs each rank gets.

use rlaunch_wire::cpus::{Binding, Level, LocalOrder, Objects, Pinning};

use crate::failure::Failure;
use crate::settings::values::{BindChoice, BindTarget, MapPolicy, Numbers, Ranking};
use crate::settings::{Dialect, Options, Policies};

/// A fixed pattern, if the settings give one.
pub(super) fn pinning(options: &Options, policies: &Policies) -> Result<Option<Pinning>, Failure> {
    let mapping = &policies.mapping;
    let choice = policies.bind_to.clone().unwrap_or_default();
    if let Some(list) = options.preparation.cpu_list.as_ref().or(mapping.cpu_list.as_ref()) {
        return Ok(Some(to_listed_cpus(list, &choice, policies)));
    }

    Ok(match (choice.target, mapping.policy) {
        (BindTarget::Pinned(pinning), _) => Some(pinning),
        (BindTarget::Width(width), Some(MapPolicy::Step(step))) => {
            Some(Pinning::Strided { step, width })
        }
        (BindTarget::Width(width), _) => {
            let step = mapping.object().map_or(width, Objects::one);
            Some(Pinning::Strided { step, width })
        }
        (BindTarget::Object(level), Some(MapPolicy::Step(step))) => {
            Some(Pinning::Strided { step, width: Objects::one(level) })
        }
        (BindTarget::CpuList, _) => {
            return Err(Failure::usage("--bind-to cpu-list needs --cpu-list"));
        }
        (BindTarget::Object(_) | BindTarget::Nothing, _) => None,
    })
}

fn to_listed_cpus(list: &Numbers, choice: &BindChoice, policies: &Policies) -> Pinning {
    let is_to_one_cpu = matches!(choice.target, BindTarget::Object(Level::Core | Level::HwThread));
    let gives_one_each =
        choice.is_ordered || policies.mapping.is_ordered || (is_to_one_cpu && !choice.is_optional);

    let level = Some(policies.cpu_level());
    let lists = if gives_one_each { list.apart(level) } else { vec![list.together(level)] };
    Pinning::ByLocalRank(lists)
}

/// Beside a `pinning`, the binding only counts ranks and has them reported.
pub(super) fn binding(
    options: &Options,
    policies: &Policies,
    pinning: Option<&Pinning>,
) -> Result<Option<Binding>, Failure> {
    let cpus_per_rank = cpus_per_rank(options, policies)?;
    let cpu = policies.cpu_level();
    let mapped_by = policies.mapping.object();

    // To map by an object, or to count a rank's CPUs, is to bind, unless the user says otherwise.
    let implied = match (cpus_per_rank, mapped_by) {
        (Some(_), Some(level)) => Some(level.min(cpu)),
        (Some(_), None) => Some(cpu),
        (None, level) => level,
    };
    let bind_to = match &policies.bind_to {
        _ if pinning.is_some() => None,
        Some(BindChoice { target: BindTarget::Object(level), .. }) => Some(*level),
        Some(_) => None,
        None => implied,
    };

    let choice = policies.bind_to.clone().unwrap_or_default();
    let is_reported = choice.is_reported || options.preparation.report_bindings;
    let counts_threads = cpu == Level::HwThread;
    if bind_to.is_none() && implied.is_none() && !is_reported && !counts_threads {
        return Ok(None);
    }

    // Open MPI 5 fills one object to bind to after another, where 4 deals ranks round them.
    let is_packed = options.dialect == Some(Dialect::Openmpi);
    let map_by = match (mapped_by, bind_to) {
        (Some(level), _) => level,
        (None, Some(level)) if is_packed => level.min(cpu),
        (None, Some(level)) => level,
        (None, None) => cpu,
    };
    Ok(Some(Binding {
        map_by,
        ranks_per_object: mapped_by.and(policies.mapping.ranks_per_object),
        bind_to,
        cpus_per_rank: cpus_per_rank.unwrap_or(1),
        may_overload: choice.may_overload || (options.may_oversubscribe() && !choice.is_optional),
        is_reported,
        counts_threads,
        is_optional: choice.is_optional,
        order: local_order(policies),
        numbers_as_chosen: is_packed,
        spreads: options.dialect == Some(Dialect::Openmpi4) && cpus_per_rank.is_none(),
    }))
}

fn cpus_per_rank(options: &Options, policies: &Policies) -> Result<Option<u32>, Failure> {
    match (options.preparation.cpus_per_rank, policies.mapping.cpus_per_rank) {
        (Some(one), Some(other)) if one != other => Err(Failure::usage(format!(
            "--cpus-per-rank says {one}, and :PE says {other}; give only one"
        ))),
        (one, other) => Ok(one.or(other)),
    }
}

fn local_order(policies: &Policies) -> LocalOrder {
    let Some(mapped_by) = policies.mapping.object() else { return LocalOrder::AsChosen };
    match policies.ranking {
        Some(Ranking::Deal(level)) => LocalOrder::Deal(level),
        Some(Ranking::Span(level)) => LocalOrder::Deal(level.unwrap_or(mapped_by)),
        Some(Ranking::Fill(level)) => LocalOrder::Fill(level.unwrap_or(mapped_by)),
        Some(Ranking::Slot | Ranking::Node) | None => LocalOrder::AsChosen,
    }
}
