//! Which hosts a job has, and what each of its programs asks of them.

use std::path::Path;

use rlaunch_os as os;
use rlaunch_wire::client::HostState;
use rlaunch_wire::cpus::{CpuList, Level};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::{Demand, HostSlots};

use crate::failure::Failure;
use crate::hosts::{self, Listing, rankfile};
use crate::queries::status_of;
use crate::settings::values::{MapPolicy, Mapping, PerHost};
use crate::settings::{Config, Dialect, Options, Policies, ProgramLine};

pub(super) struct Choice {
    /// The hosts of a DVM that is made for this job.
    pub hosts: Vec<HostSpec>,
    /// One for each program.
    pub demands: Vec<Demand>,
    /// Each rank's CPUs, if there is a rankfile.
    pub cpus_by_rank: Option<Vec<CpuList>>,
}

/// The hosts that the user has named, in whichever way.
struct Named<'a> {
    options: &'a Options,
    mapping: &'a Mapping,
    /// The hosts of all programs' `--host` lists.
    in_lists: Listing,
    /// The hosts of a hostfile or an allocation, from which the lists select.
    in_file: Option<Listing>,
    own_name: String,
}

pub(super) fn choose(options: &Options, config: &Config) -> Result<Choice, Failure> {
    let given = Policies::given(options);
    let mapping = &given.mapping;
    let named = Named {
        options,
        mapping,
        in_lists: hosts::from_lists(options.of_each_program().flat_map(|program| &program.host))?,
        in_file: read_file(options, config, mapping)?,
        own_name: os::host_name(),
    };
    let is_alone = named.is_alone();

    let mut demands = Vec::new();
    for program in &options.programs {
        demands.push(named.demand_of(program)?);
    }
    let hosts = named.into_hosts(&demands)?;

    if let Some(path) = rankfile_path(options, mapping)? {
        let rankfile = Rankfile::read(path, &hosts, given.cpu_level())?;
        let hosts = if is_alone { rankfile.hosts()? } else { rankfile.select_from(hosts)? };
        let demands = rankfile.demands(&demands)?;
        return Ok(Choice { hosts, demands, cpus_by_rank: Some(rankfile.cpus) });
    }

    if is_alone && !fills_this_machine(options, mapping) {
        for demand in &mut demands {
            demand.ranks.get_or_insert(1);
        }
    }
    Ok(Choice { hosts, demands, cpus_by_rank: None })
}

pub fn hosts_that_are_up(dvm: &str) -> Result<Vec<HostSpec>, Failure> {
    let up = status_of(Some(dvm))?.hosts.into_iter().filter(|host| host.state == HostState::Up);
    Ok(up.map(|host| HostSpec::new(host.name, Slots::Declared(host.slots))).collect())
}

fn read_file(
    options: &Options,
    config: &Config,
    mapping: &Mapping,
) -> Result<Option<Listing>, Failure> {
    if let (Some(MapPolicy::Seq), Some(path)) = (mapping.policy, &mapping.file) {
        return hosts::read(path, Slots::One).map(Some);
    }
    if let Some(listing) = hosts::from_hostfile(&options.hostfile)? {
        return Ok(Some(listing));
    }
    if options.has_host_list() {
        return Ok(None);
    }

    match &options.job.dvm {
        // A job can leave this machine out only by naming all the others.
        Some(dvm) if options.is_nolocal() => Ok(Some(hosts_that_are_up(dvm)?.into())),
        Some(_) => Ok(None),
        None if options.is_one_torch_node() || options.placement.ignores_allocation => Ok(None),
        None => hosts::by_default(&options.hostfile, config),
    }
}

/// Whether a job that names no hosts and no `-n` takes all of this machine's slots, and not one.
fn fills_this_machine(options: &Options, mapping: &Mapping) -> bool {
    options.placement.ppn.is_some()
        || options.tasks.has_list()
        || mapping.ranks_per_object.is_some()
        || matches!(options.dialect, Some(Dialect::Openmpi | Dialect::Openmpi4 | Dialect::Intel))
}

impl Named<'_> {
    /// Whether the user has named no host, so that this machine stands in.
    fn is_alone(&self) -> bool {
        !self.options.has_host_list() && self.in_file.is_none() && self.options.job.dvm.is_none()
    }

    fn is_here(&self, host: &HostSpec) -> bool {
        hosts::is_this_machine(&host.name, &self.own_name)
    }

    fn demand_of(&self, program: &ProgramLine) -> Result<Demand, Failure> {
        let options = self.options;
        let own_list = hosts::from_lists(&program.options.host)?;
        if own_list.hosts.is_empty() && !program.options.host.is_empty() {
            return Err(Failure::usage(
                "the host list only excludes; name the hosts to use as well",
            ));
        }
        // Hydra's one list is for all programs, wherever it stands.
        let list = if options.dialect == Some(Dialect::Hydra) { &self.in_lists } else { &own_list };
        let in_force = match &self.in_file {
            _ if !list.hosts.is_empty() => list,
            Some(in_file) => in_file,
            None => &self.in_lists,
        };

        let allowed = match (&options.job.dvm, &self.in_file) {
            // A standing DVM has hosts of its own, so the file too selects among them.
            (Some(_), Some(_)) => &in_force.hosts[..],
            // The one program's list is the whole DVM, which then needs no selecting from.
            (None, None) if options.programs.len() == 1 => &[],
            _ => &list.hosts[..],
        };
        let allowed = allowed.iter().filter(|host| !(options.is_nolocal() && self.is_here(host)));

        let turns = self.turns(in_force);
        Ok(Demand {
            ranks: program.options.ranks.or_else(|| ranks_in_one_round(&turns)),
            hosts: allowed.map(declared_slots).collect(),
            turns,
        })
    }

    /// Empty unless ranks go round the hosts in the order of their mention.
    fn turns(&self, listing: &Listing) -> Vec<HostSlots> {
        let is_seq = self.mapping.policy == Some(MapPolicy::Seq);
        if !is_seq && !self.options.placement.takes_turns {
            return Vec::new();
        }

        let ppn = self.options.placement.ppn.and_then(PerHost::ranks);
        let mut turns = Vec::new();
        if listing.mentions.is_empty() {
            for host in &listing.hosts {
                let HostSlots { name, slots } = declared_slots(host);
                let ranks = if is_seq { Some(1) } else { ppn.or(slots) };
                turns.push(HostSlots { name, slots: ranks });
            }
        } else {
            for mentions in &listing.mentions {
                let ranks = if is_seq { mentions.times } else { ppn.unwrap_or(mentions.slots) };
                turns.push(HostSlots { name: mentions.host.clone(), slots: Some(ranks) });
            }
        }
        turns
    }

    /// The hosts of a DVM that is made for the job.
    fn into_hosts(mut self, demands: &[Demand]) -> Result<Vec<HostSpec>, Failure> {
        let options = self.options;
        let all_select = options.of_each_program().all(|program| !program.host.is_empty());
        let is_alone = self.is_alone();
        let mut hosts = match self.in_file.take() {
            Some(in_file) if all_select => hosts::select(in_file.hosts, &self.in_lists.hosts)?,
            Some(in_file) => in_file.hosts,
            None if is_alone => vec![hosts::this_machine()],
            None => std::mem::take(&mut self.in_lists.hosts),
        };

        if options.is_nolocal() {
            hosts.retain(|host| !self.is_here(host));
            let selects_in_dvm =
                options.job.dvm.is_some() && demands.iter().any(|demand| !demand.hosts.is_empty());
            if hosts.is_empty() && !selects_in_dvm {
                return Err(Failure::usage("--nolocal leaves no host for the ranks; list another"));
            }
        }
        // Open MPI 4 puts this machine first, wherever it is listed.
        if options.dialect == Some(Dialect::Openmpi4) {
            hosts.sort_by_key(|host| !self.is_here(host));
        }
        for host in &mut hosts {
            host.slots = slots_in_dialect(options, host.slots);
        }
        Ok(hosts)
    }
}

fn declared_slots(host: &HostSpec) -> HostSlots {
    let slots = match host.slots {
        Slots::Declared(slots) => Some(slots),
        Slots::One | Slots::PerCore => None,
    };
    HostSlots { name: host.name.clone(), slots }
}

fn slots_in_dialect(options: &Options, slots: Slots) -> Slots {
    // To Intel's mpiexec a bare name is a whole host, except in a `-machinefile`.
    let fills_bare_hosts =
        options.dialect == Some(Dialect::Intel) && options.hostfile.hydra_hostfile.is_none();
    match (slots, options.placement.default_slots) {
        (Slots::PerCore, Some(count)) => Slots::Declared(count),
        (Slots::One, _) if fills_bare_hosts => Slots::PerCore,
        _ => slots,
    }
}

/// `None` if there are no turns, or if one depends on its host's cores.
fn ranks_in_one_round(turns: &[HostSlots]) -> Option<u32> {
    let mut total: u32 = 0;
    for turn in turns {
        total = total.checked_add(turn.slots?)?;
    }
    (total > 0).then_some(total)
}

fn rankfile_path<'a>(
    options: &'a Options,
    mapping: &'a Mapping,
) -> Result<Option<&'a Path>, Failure> {
    match (&options.placement.rankfile, mapping.policy) {
        (Some(path), _) => Ok(Some(path)),
        (None, Some(MapPolicy::Rankfile)) => match &mapping.file {
            Some(path) => Ok(Some(path)),
            None => Err(Failure::usage("--map-by rankfile needs :file=FILE")),
        },
        (None, _) => Ok(None),
    }
}

/// Each rank's host and CPUs, by rank.
struct Rankfile<'a> {
    path: &'a Path,
    host_names: Vec<String>,
    cpus: Vec<CpuList>,
}

impl<'a> Rankfile<'a> {
    fn read(path: &'a Path, listed: &[HostSpec], cpu: Level) -> Result<Self, Failure> {
        let places = rankfile::read(path, listed, cpu)?;
        let (host_names, cpus) = places.into_iter().map(|place| (place.host, place.cpus)).unzip();
        Ok(Self { path, host_names, cpus })
    }

    fn hosts(&self) -> Result<Vec<HostSpec>, Failure> {
        Ok(hosts::from_lists(&self.host_names)?.hosts)
    }

    /// `listed` is empty for a job that may use all of a standing DVM.
    fn select_from(&self, listed: Vec<HostSpec>) -> Result<Vec<HostSpec>, Failure> {
        let wanted = self.hosts()?;
        if listed.is_empty() { Ok(listed) } else { hosts::select(listed, &wanted) }
    }

    /// The programs' demands, with each rank where this file says.
    fn demands(&self, asked: &[Demand]) -> Result<Vec<Demand>, Failure> {
        let runs = self.host_names.chunk_by(|one, next| one == next);
        let turns: Vec<_> = runs
            .map(|run| HostSlots { name: run[0].clone(), slots: Some(run.len() as u32) })
            .collect();

        let lines = self.host_names.len();
        let mut demands = Vec::new();
        let mut total = 0;
        for demand in asked {
            let ranks = demand.ranks.unwrap_or(lines as u32);
            total += ranks as usize;
            demands.push(Demand { ranks: Some(ranks), hosts: Vec::new(), turns: turns.clone() });
        }
        if total > lines {
            let path = self.path.display();
            return Err(Failure::usage(format!("{path} has no line for rank {lines}")));
        }
        Ok(demands)
    }
}
