//! What the options, taken together, say about where the ranks go.

use rlaunch_actors::os;
use rlaunch_wire::cpus::Pinning;
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::layout::{Layout, MapBy, RankBy};

use super::binding::{binding, cpu_level, pinning};
use super::hosts::{self, Choice};
use crate::cli::mapping::{MapPolicy, Mapping, PerHost, Ranking};
use crate::cli::options::{Dialect, RunOptions};
use crate::config::Config;
use crate::dialect;
use crate::failure::Failure;
use crate::invocation::ProgramLine;

pub(super) struct Whereabouts {
    /// Those of a DVM made for this job.
    pub hosts: Vec<HostSpec>,
    pub layout: Layout,
    pub pinning: Option<Pinning>,
}

/// With `use_default`, an allocation or a default hostfile counts as listed.
pub(super) fn resolve(
    options: &mut RunOptions,
    programs: &[ProgramLine],
    config: &Config,
    use_default: bool,
) -> Result<Whereabouts, Failure> {
    let given = options.placement.map_by.clone().unwrap_or_default();
    let mut choice = hosts::choose(options, &given, programs, config, use_default)?;
    let rankfile = match (&options.placement.rankfile, given.policy) {
        (None, Some(MapPolicy::Rankfile)) => {
            Some(given.file.as_ref().ok_or(Failure::usage("--map-by rankfile needs :file=FILE"))?)
        }
        (path, _) => path.as_ref(),
    };
    let by_rank =
        rankfile.map(|path| hosts::follow_rankfile(path, &mut choice, cpu_level(options, &given)));
    let by_rank = by_rank.transpose()?.map(Pinning::ByRank);
    let fills_hosts = options.placement.ppn.is_some()
        || options.tasks.has_list()
        || given.ranks_per_object.is_some()
        || matches!(options.dialect, Some(Dialect::Openmpi | Dialect::Openmpi4 | Dialect::Intel));
    if choice.is_alone && !fills_hosts {
        choice.demands.iter_mut().for_each(|demand| _ = demand.ranks.get_or_insert(1));
    }
    let (ranks, is_oversubscribed) = match options.dialect {
        Some(Dialect::Openmpi | Dialect::Openmpi4) => estimate(options, &given, &choice)?,
        _ => (0, false),
    };
    dialect::complete(options, ranks, is_oversubscribed);

    let (placement, mapping) =
        (&options.placement, options.placement.map_by.clone().unwrap_or_default());
    if mapping.object().and(mapping.ranks_per_object).and(placement.ppn).is_some() {
        return Err(Failure::usage(
            "--ppn and --map-by ppr both say how many ranks a host gets; give only one",
        ));
    }
    if let (Some(Ranking::Span(Some(ranked))), Some(mapped)) = (placement.rank_by, mapping.object())
        && ranked != mapped
    {
        return Err(Failure::usage(format!("--rank-by {ranked}:span needs --map-by {ranked}")));
    }
    let per_host = mapping.ranks_per_object.filter(|_| mapping.object().is_none());
    let (ranks_per_host, one_rank_per) = match per_host.map(PerHost::Ranks).or(placement.ppn) {
        Some(PerHost::Ranks(ranks)) => (Some(ranks), None),
        Some(PerHost::OnePer(processor)) => (None, Some(processor)),
        None => (None, None),
    };
    let takes_turns =
        placement.take_turns || by_rank.is_some() || mapping.policy == Some(MapPolicy::Seq);
    let oversubscribe = placement.oversubscribe || mapping.oversubscribe == Some(true);
    let rank_by =
        if by_rank.is_some() { RankBy::AsMapped } else { rank_by(placement.rank_by, &mapping) };
    let pinning = if by_rank.is_some() { by_rank } else { pinning(options, &mapping)? };
    let layout = Layout {
        demands: choice.demands,
        map_by: match mapping.policy {
            _ if takes_turns => MapBy::Cycle,
            Some(MapPolicy::Node) => MapBy::Node,
            Some(MapPolicy::Object(level)) if mapping.spans => MapBy::Span(level),
            _ => MapBy::Slot,
        },
        rank_by,
        ranks_per_host,
        one_rank_per,
        oversubscribe,
        slots_are_limits: !takes_turns && placement.nooversubscribe,
        spares: options.faults.spares,
        host_count: placement.nnodes,
        binding: binding(options, &mapping, oversubscribe, pinning.is_some())?,
        gpus: None,
        universe_size: placement.universe_size.unwrap_or_default(),
        is_shown: placement.display_map,
    };
    Ok(Whereabouts { hosts: choice.hosts, layout, pinning })
}

fn rank_by(ranking: Option<Ranking>, mapping: &Mapping) -> RankBy {
    match ranking {
        None => RankBy::AsMapped,
        Some(Ranking::Node) => RankBy::Node,
        Some(Ranking::Span(level)) => level.or(mapping.object()).map_or(RankBy::Node, RankBy::Span),
        Some(Ranking::Slot | Ranking::Deal(_) | Ranking::Fill(_)) => RankBy::Slot,
    }
}

/// The job's ranks, and whether any host gets more than its slots, if each host is like this machine.
fn estimate(
    options: &RunOptions,
    mapping: &Mapping,
    choice: &Choice,
) -> Result<(u64, bool), Failure> {
    let shape = os::hardware::discover().shape(0);
    let in_dvm =
        options.job.dvm.as_deref().map(|dvm| hosts::hosts_that_are_up(Some(dvm))).transpose()?;
    let hosts = in_dvm.as_ref().unwrap_or(&choice.hosts);
    let cpus = shape.count(cpu_level(options, mapping));
    let slots = || hosts.iter().map(|host| u64::from(host.slots.count(cpus)));
    let objects = mapping.object().map_or(1, |level| shape.count(level));
    let per_host = match options.placement.ppn {
        Some(PerHost::Ranks(ranks)) => Some(u64::from(ranks)),
        _ => mapping.ranks_per_object.map(|ranks| u64::from(ranks) * u64::from(objects)),
    };
    let all = per_host.map_or(slots().sum(), |ranks| ranks * hosts.len() as u64);
    let ranks =
        choice.demands.iter().map(|demand| demand.ranks.map_or(all, u64::from)).sum::<u64>();
    let is_crowded = |each: u64| {
        (0..).zip(slots()).any(|(at, slots)| ranks.saturating_sub(at * each).min(each) > slots)
    };
    Ok((ranks, ranks > slots().sum() || per_host.is_some_and(is_crowded)))
}
