//! Which hosts a job has, and what each of its programs asks of them.

use rlaunch_actors::os;
use rlaunch_wire::client::HostState;
use rlaunch_wire::cpus::{CpuList, Level};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::{Demand, HostSlots};

use crate::cli::mapping::{MapPolicy, Mapping, PerHost};
use crate::cli::options::{Dialect, RunOptions};
use crate::config::Config;
use crate::failure::Failure;
use crate::hosts::{self, Listing, rankfile};
use crate::invocation::ProgramLine;
use crate::queries::status_of;

pub(super) struct Choice {
    /// Those of a DVM made for this job.
    pub hosts: Vec<HostSpec>,
    pub demands: Vec<Demand>,
    /// The user has listed none, so this machine stands in.
    pub is_alone: bool,
}

/// With `use_default`, an allocation or a default hostfile counts as listed.
pub(super) fn choose(
    options: &RunOptions,
    mapping: &Mapping,
    programs: &[ProgramLine],
    config: &Config,
    use_default: bool,
) -> Result<Choice, Failure> {
    let lists = programs.iter().map(|program| &program.options.host);
    let named = hosts::from_lists(lists.clone().flatten())?;
    let (dvm, unlisted) = (options.job.dvm.as_deref(), lists.clone().all(Vec::is_empty));
    let nolocal = options.placement.nolocal || mapping.nolocal;
    let mut file = match mapping.file.as_ref().filter(|_| mapping.policy == Some(MapPolicy::Seq)) {
        Some(path) => Some(hosts::read(path, Slots::One)?),
        None => {
            hosts::from_file(&options.hostfile, config, use_default && unlisted && dvm.is_none())?
        }
    };
    if nolocal && unlisted && file.is_none() && dvm.is_some() {
        file = Some(hosts_that_are_up(dvm)?.into());
    }
    let is_alone = unlisted && file.is_none() && dvm.is_none();
    // One program's list is the whole DVM, which then needs no selecting from.
    let selects = file.is_some() || dvm.is_some() || programs.len() > 1;
    let own_name = os::host_name();
    let is_here = |host: &HostSpec| hosts::is_this_machine(&host.name, &own_name);

    let mut demands = Vec::new();
    for program in programs {
        let own = hosts::from_lists(&program.options.host)?;
        if own.hosts.is_empty() && !program.options.host.is_empty() {
            return Err(Failure::usage(
                "the host list only excludes; name the hosts to use as well",
            ));
        }
        // Hydra's one list is for all programs, wherever it stands.
        let own = if options.dialect == Some(Dialect::Hydra) { &named } else { &own };
        let in_force = if own.hosts.is_empty() { file.as_ref().unwrap_or(&named) } else { own };
        let selected = if dvm.is_some() && file.is_some() { in_force } else { own };
        let selected = selected.hosts.iter().filter(|host| selects && !(nolocal && is_here(host)));
        let turns = turns(options, mapping, in_force);
        let ranks = program.options.ranks.or_else(|| ranks_of(&turns));
        demands.push(Demand { ranks, hosts: selected.map(declared).collect(), turns });
    }
    let mut hosts = match file {
        Some(file) if lists.clone().any(Vec::is_empty) => file.hosts,
        Some(file) => hosts::select(file.hosts, &named.hosts)?,
        None if is_alone => vec![hosts::this_machine()],
        None => named.hosts,
    };
    if nolocal {
        hosts.retain(|host| !is_here(host));
        if hosts.is_empty() && (dvm.is_none() || demands.iter().all(|own| own.hosts.is_empty())) {
            return Err(Failure::usage("--nolocal leaves no host for the ranks; list another"));
        }
    }
    if options.dialect == Some(Dialect::Openmpi4) {
        hosts.sort_by_key(|host| !is_here(host));
    }
    hosts.iter_mut().for_each(|host| host.slots = slots(options, host));
    Ok(Choice { hosts, demands, is_alone })
}

fn declared(host: &HostSpec) -> HostSlots {
    (host.name.clone(), if let Slots::Declared(slots) = host.slots { Some(slots) } else { None })
}

fn slots(options: &RunOptions, host: &HostSpec) -> Slots {
    let is_machinefile = options.hostfile.hydra_hostfile.is_some();
    match (host.slots, options.placement.default_slots) {
        (Slots::PerCore, Some(slots)) => Slots::Declared(slots),
        (Slots::One, _) if options.dialect == Some(Dialect::Intel) && !is_machinefile => {
            Slots::PerCore
        }
        (slots, _) => slots,
    }
}

/// Empty unless ranks go round the hosts in the order of their mention.
fn turns(options: &RunOptions, mapping: &Mapping, listing: &Listing) -> Vec<HostSlots> {
    let is_seq = mapping.policy == Some(MapPolicy::Seq);
    let ppn =
        if let Some(PerHost::Ranks(ranks)) = options.placement.ppn { Some(ranks) } else { None };
    if !is_seq && !options.placement.take_turns {
        Vec::new()
    } else if listing.mentions.is_empty() {
        let turn = |(name, slots): HostSlots| (name, is_seq.then_some(1).or(ppn).or(slots));
        listing.hosts.iter().map(declared).map(turn).collect()
    } else {
        let turns = listing.mentions.iter().map(|mentions| {
            let ranks = if is_seq { mentions.times } else { ppn.unwrap_or(mentions.slots) };
            (mentions.host.clone(), Some(ranks))
        });
        turns.collect()
    }
}

fn ranks_of(turns: &[HostSlots]) -> Option<u32> {
    let total = turns.iter().try_fold(0, |total: u32, (_, ranks)| total.checked_add((*ranks)?));
    total.filter(|&total| total > 0)
}

/// Puts each rank where the rankfile says. Returns their CPUs.
pub(super) fn follow_rankfile(
    path: &std::path::Path,
    choice: &mut Choice,
    cpu: Level,
) -> Result<Vec<CpuList>, Failure> {
    let (names, cpus): (Vec<_>, Vec<_>) =
        rankfile::read(path, &choice.hosts, cpu)?.into_iter().unzip();
    let named = hosts::from_lists(&names)?.hosts;
    if std::mem::take(&mut choice.is_alone) {
        choice.hosts = named;
    } else if !choice.hosts.is_empty() {
        choice.hosts = hosts::select(std::mem::take(&mut choice.hosts), &named)?;
    }
    let turns = Vec::from_iter(
        names.chunk_by(|a, b| a == b).map(|run| (run[0].clone(), Some(run.len() as u32))),
    );
    let mut asked = 0;
    for demand in &mut choice.demands {
        asked += *demand.ranks.get_or_insert(names.len() as u32) as usize;
        (demand.hosts, demand.turns) = (Vec::new(), turns.clone());
    }
    match asked > names.len() {
        true => {
            Err(Failure::usage(format!("{} has no line for rank {}", path.display(), names.len())))
        }
        false => Ok(cpus),
    }
}

pub(super) fn hosts_that_are_up(dvm: Option<&str>) -> Result<Vec<HostSpec>, Failure> {
    let up = status_of(dvm)?.hosts.into_iter().filter(|host| host.state == HostState::Up);
    Ok(up.map(|host| HostSpec::new(host.name, Slots::Declared(host.slots))).collect())
}
