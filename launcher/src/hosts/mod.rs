//! Hosts as users list them: in files, and on the command line.

mod allocation;
mod file;
mod pattern;
pub mod rankfile;
mod roster;
mod slurm_gpus;
mod slurm_kill_wait;

use std::collections::BTreeSet;

use rlaunch_core::text::nearest;
use rlaunch_wire::host::{HostSpec, Slots};

pub use self::file::read;
pub use self::roster::Listing;
use self::roster::Roster;
pub use self::slurm_gpus::slurm_gpus;
pub use self::slurm_kill_wait::slurm_kill_wait;
use crate::failure::Failure;
use crate::settings::commands::HostOptions;
use crate::settings::{Config, HostfileOptions};

/// The variables that name a default hostfile, strongest first, each with the slots of a bare name.
const HOSTFILE_VARIABLES: &[(&str, Slots)] = &[
    ("OMPI_MCA_orte_default_hostfile", Slots::PerCore),
    ("PRTE_MCA_prte_default_hostfile", Slots::PerCore),
    ("HYDRA_HOST_FILE", Slots::One),
    ("I_MPI_HYDRA_HOST_FILE", Slots::PerCore),
];

/// The hosts of `--host` lists, in which a bare name has one slot.
pub fn from_lists<'a>(lists: impl IntoIterator<Item = &'a String>) -> Result<Listing, Failure> {
    let mut roster = Roster::default();
    for list in lists {
        roster
            .add_list(list, &Default::default())
            .map_err(|problem| Failure::usage(format!("host list: {problem}")))?;
    }
    Ok(roster.finish(Slots::One))
}

/// The hosts of the file that `--hostfile` or `-f` names.
pub fn from_hostfile(options: &HostfileOptions) -> Result<Option<Listing>, Failure> {
    match (&options.hostfile, &options.hydra_hostfile) {
        (Some(path), _) => read(path, Slots::PerCore).map(Some),
        (None, Some(path)) => read(path, Slots::One).map(Some),
        (None, None) => Ok(None),
    }
}

/// The hosts for when the user names none: a batch system's allocation, or else a file that the
/// configuration or the environment names.
pub fn by_default(options: &HostfileOptions, config: &Config) -> Result<Option<Listing>, Failure> {
    if is_in_rank() {
        return Ok(None);
    }
    if let Some(allocated) = allocation::hosts()? {
        return Ok(Some(allocated));
    }
    if let Some(path) = config.hostfile.as_ref().or(options.default_hostfile.as_ref()) {
        return read(path, Slots::PerCore).map(Some);
    }
    for &(name, bare) in HOSTFILE_VARIABLES {
        if let Some(path) = std::env::var_os(name)
            && !path.is_empty()
        {
            return read(path.as_ref(), bare).map(Some);
        }
    }
    Ok(None)
}

/// The hosts of a DVM that is not made for one job.
pub fn of_dvm(options: &HostOptions, config: &Config) -> Result<Vec<HostSpec>, Failure> {
    let listed = from_lists(&options.host)?.hosts;
    let mut in_file = from_hostfile(&options.hostfile)?;
    if in_file.is_none() && options.host.is_empty() {
        in_file = by_default(&options.hostfile, config)?;
    }

    Ok(match in_file {
        Some(in_file) if listed.is_empty() => in_file.hosts,
        Some(in_file) => select(in_file.hosts, &listed)?,
        None if listed.is_empty() => vec![this_machine()],
        None => listed,
    })
}

/// A rank inherits its job's defaults, and must not start that job's hosts again.
fn is_in_rank() -> bool {
    std::env::var_os("RLAUNCH_RANK").is_some()
}

/// Whether srun can reach all these hosts, by these names.
pub fn are_in_slurm_allocation(hosts: &[HostSpec]) -> bool {
    let nodes: BTreeSet<_> = match allocation::of_slurm() {
        Ok(Some(nodes)) if !is_in_rank() => nodes.into_iter().map(|node| node.name).collect(),
        _ => BTreeSet::new(),
    };
    let is_node =
        |host: &HostSpec| nodes.contains(&host.name) && host.user.is_none() && host.port.is_none();
    hosts.iter().all(is_node)
}

/// The hosts of a file that `wanted` names, in the file's order.
pub fn select(mut in_file: Vec<HostSpec>, wanted: &[HostSpec]) -> Result<Vec<HostSpec>, Failure> {
    let key = |host: &HostSpec| host.name.to_ascii_lowercase();

    let known: BTreeSet<_> = in_file.iter().map(key).collect();
    if let Some(HostSpec { name, .. }) = wanted.iter().find(|host| !known.contains(&key(host))) {
        let nearest = nearest(name, in_file.iter().map(|host| &*host.name)).unwrap_or_default();
        return Err(Failure::usage(format!(
            "the hostfile has no host {name}; the nearest name is {nearest}"
        )));
    }

    let wanted: BTreeSet<_> = wanted.iter().map(key).collect();
    in_file.retain(|host| wanted.contains(&key(host)));
    Ok(in_file)
}

/// The host that stands in when none is listed.
pub fn this_machine() -> HostSpec {
    HostSpec::new(rlaunch_os::host_name(), Slots::PerCore)
}

/// Whether a host is this machine, as far as its name tells. The head asks a name server too.
pub fn is_this_machine(name: &str, own_name: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    ["localhost", "127.0.0.1", "::1", own_name].iter().any(|own| name.eq_ignore_ascii_case(own))
        || is_short_for(name, own_name)
        || is_short_for(own_name, name)
}
