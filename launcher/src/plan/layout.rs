//! How the ranks are spread over the hosts.

use rlaunch_os as os;
use rlaunch_wire::cpus::{GpuDemand, Pinning};
use rlaunch_wire::host::HostSpec;
use rlaunch_wire::job::Launch;
use rlaunch_wire::layout::{Layout, MapBy, Processor, RankBy};
use rlaunch_wire::tasks::TaskLayout;

use super::binding::{binding, pinning};
use super::hosts::{self, Choice};
use crate::failure::Failure;
use crate::settings::values::{MapPolicy, PerHost, Ranking};
use crate::settings::{self, Config, JobSize, Options, Policies};

pub(super) struct Placing {
    /// The hosts of a DVM that is made for this job.
    pub hosts: Vec<HostSpec>,
    /// Still without GPUs; see [`with_gpus`].
    pub layout: Layout,
    pub pinning: Option<Pinning>,
    /// The settings say how to bind, or not to, beyond a number of CPUs.
    pub has_binding_options: bool,
}

pub(super) fn plan(options: &Options, config: &Config) -> Result<Placing, Failure> {
    let choice = hosts::choose(options, config)?;
    let policies = settings::policies(options, |given| estimate_size(options, given, &choice))?;
    check(options, &policies)?;

    let placement = &options.placement;
    let mapping = &policies.mapping;
    let has_rankfile = choice.cpus_by_rank.is_some();
    let pinning = match choice.cpus_by_rank {
        Some(lists) => Some(Pinning::ByRank(lists)),
        None => pinning(options, &policies)?,
    };

    let map_by = match mapping.policy {
        _ if placement.takes_turns || has_rankfile => MapBy::Cycle,
        Some(MapPolicy::Seq) => MapBy::Cycle,
        Some(MapPolicy::Node) => MapBy::Node,
        Some(MapPolicy::Object(level)) if mapping.spans => MapBy::Span(level),
        _ => MapBy::Slot,
    };
    let per_host = match (mapping.ranks_per_object, mapping.object()) {
        // That is `ppr:N:node`.
        (Some(ranks), None) => Some(PerHost::Ranks(ranks)),
        _ => placement.ppn,
    };

    let layout = Layout {
        demands: choice.demands,
        map_by,
        rank_by: if has_rankfile { RankBy::AsMapped } else { rank_by(&policies) },
        ranks_per_host: per_host.and_then(PerHost::ranks),
        one_rank_per: per_host.and_then(PerHost::processor),
        oversubscribe: options.may_oversubscribe(),
        slots_are_limits: placement.nooversubscribe && map_by != MapBy::Cycle,
        spares: options.faults.spares,
        // For one node of a PyTorch job, `--nnodes` counts the commands that make up the job.
        host_count: placement.nnodes.filter(|_| !options.is_one_torch_node()),
        binding: binding(options, &policies, pinning.as_ref())?,
        gpus: None,
        universe_size: placement.universe_size.unwrap_or_default(),
        is_shown: placement.display_map,
        tasks: TaskLayout::default(),
    };
    let has_binding_options =
        policies.bind_to.is_some() || mapping.object().is_some() || pinning.is_some();
    Ok(Placing { hosts: choice.hosts, layout, pinning, has_binding_options })
}

fn check(options: &Options, policies: &Policies) -> Result<(), Failure> {
    let Some(mapped_by) = policies.mapping.object() else { return Ok(()) };
    if policies.mapping.ranks_per_object.is_some() && options.placement.ppn.is_some() {
        return Err(Failure::usage(
            "--ppn and --map-by ppr both say how many ranks a host gets; give only one",
        ));
    }
    if let Some(Ranking::Span(Some(level))) = policies.ranking
        && level != mapped_by
    {
        return Err(Failure::usage(format!("--rank-by {level}:span needs --map-by {level}")));
    }
    Ok(())
}

fn rank_by(policies: &Policies) -> RankBy {
    match policies.ranking {
        None => RankBy::AsMapped,
        Some(Ranking::Node) => RankBy::Node,
        Some(Ranking::Span(level)) => match level.or(policies.mapping.object()) {
            Some(level) => RankBy::Span(level),
            None => RankBy::Node,
        },
        Some(Ranking::Slot | Ranking::Deal(_) | Ranking::Fill(_)) => RankBy::Slot,
    }
}

/// The job's size if each host is like this machine.
fn estimate_size(options: &Options, given: &Policies, choice: &Choice) -> Result<JobSize, Failure> {
    let shape = os::hardware::discover().shape(0);
    let hosts = match &options.job.dvm {
        Some(dvm) => &hosts::hosts_that_are_up(dvm)?,
        None => &choice.hosts,
    };
    let cpus = shape.count(given.cpu_level());
    let slots: Vec<u64> = hosts.iter().map(|host| host.slots.count(cpus).into()).collect();
    let all_slots = slots.iter().sum();

    let objects = given.mapping.object().map_or(1, |level| shape.count(level));
    let per_host = match (options.placement.ppn, given.mapping.ranks_per_object) {
        (Some(PerHost::Ranks(ranks)), _) => Some(u64::from(ranks)),
        (_, Some(ranks)) => Some(u64::from(ranks) * u64::from(objects)),
        _ => None,
    };
    let default_ranks = per_host.map_or(all_slots, |ranks| ranks * hosts.len() as u64);
    let ranks_by_program =
        choice.demands.iter().map(|demand| demand.ranks.map_or(default_ranks, u64::from));
    let ranks = ranks_by_program.sum();

    let overfills_a_host = per_host.is_some_and(|each| overfills_a_host(ranks, each, &slots));
    Ok(JobSize { ranks, is_oversubscribed: ranks > all_slots || overfills_a_host })
}

/// Whether a host gets more than its slots, when each in turn gets `per_host` of the ranks.
fn overfills_a_host(ranks: u64, per_host: u64, slots: &[u64]) -> bool {
    let mut left = ranks;
    for &slots in slots {
        let share = left.min(per_host);
        if share > slots {
            return true;
        }
        left -= share;
    }
    false
}

/// Adds what depends on the ranks' environment: a variable there that lists GPUs says how many each
/// host has for this job.
pub(super) fn with_gpus(mut layout: Layout, launch: &Launch) -> Result<Layout, Failure> {
    let programs = launch.programs.iter();
    let listed = programs.filter_map(|program| os::gpus::listed(&launch.env, &program.env)).min();
    layout.gpus = launch.needs.gpus_per_rank.map(|per_rank| GpuDemand { per_rank, listed });

    match (layout.one_rank_per, listed) {
        (Some(Processor::Gpu), Some(0)) => {
            return Err(Failure::usage("--nproc-per-node gpu: CUDA_VISIBLE_DEVICES lists none"));
        }
        (Some(Processor::GpuOrCpu), Some(0)) => layout.one_rank_per = Some(Processor::Cpu),
        (Some(Processor::Gpu | Processor::GpuOrCpu), Some(gpus)) => {
            layout.one_rank_per = None;
            layout.ranks_per_host = Some(gpus);
        }
        _ => {}
    }
    Ok(layout)
}
