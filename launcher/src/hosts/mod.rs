//! Hosts as users list them: in files, and on the command line.

mod allocation;
mod file;
mod pattern;
pub mod rankfile;
mod roster;
mod slurm_gpus;
mod slurm_kill_wait;

use std::collections::BTreeSet;
use std::path::PathBuf;

use rlaunch_wire::host::{HostSpec, Slots};

pub use self::file::read;
pub use self::roster::Listing;
use self::roster::Roster;
pub use self::slurm_gpus::slurm_gpus;
pub use self::slurm_kill_wait::slurm_kill_wait;
use crate::cli::commands::HostOptions;
use crate::cli::options::HostfileOptions;
use crate::config::Config;
use crate::failure::Failure;

/// The hosts of `--host` lists, in which a bare name has one slot.
pub fn from_lists<'a>(lists: impl IntoIterator<Item = &'a String>) -> Result<Listing, Failure> {
    let mut roster = Roster::default();
    for list in lists {
        roster
            .add_list(list, &Default::default())
            .map_err(|e| Failure::usage(format!("host list: {e}")))?;
    }
    Ok(roster.finish(Slots::One))
}

/// The hosts of the file that the options name. With `use_default`, a batch system's allocation
/// comes next, and then a file that the configuration or the environment names.
pub fn from_file(
    options: &HostfileOptions,
    config: &Config,
    use_default: bool,
) -> Result<Option<Listing>, Failure> {
    let first_of = |files: &[(Option<PathBuf>, Slots)]| {
        files.iter().find_map(|(path, bare)| Some(read(path.as_ref()?, *bare))).transpose()
    };
    let named = first_of(&[
        (options.hostfile.clone(), Slots::PerCore),
        (options.hydra_hostfile.clone(), Slots::One),
    ])?;
    if named.is_some() || !use_default || is_in_rank() {
        return Ok(named);
    } else if let Some(allocated) = allocation::hosts()? {
        return Ok(Some(allocated));
    }
    let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(Into::into);
    first_of(&[
        (config.hostfile.clone(), Slots::PerCore),
        (options.default_hostfile.clone(), Slots::PerCore),
        (variable("OMPI_MCA_orte_default_hostfile"), Slots::PerCore),
        (variable("PRTE_MCA_prte_default_hostfile"), Slots::PerCore),
        (variable("HYDRA_HOST_FILE"), Slots::One),
        (variable("I_MPI_HYDRA_HOST_FILE"), Slots::PerCore),
    ])
}

/// The hosts of a DVM that is not made for one job.
pub fn of_dvm(options: &HostOptions, config: &Config) -> Result<Vec<HostSpec>, Failure> {
    let listed = from_lists(&options.host)?.hosts;
    Ok(match from_file(&options.hostfile, config, options.host.is_empty())? {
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

/// Whether srun can reach them all, by these names.
pub fn are_in_slurm_allocation(hosts: &[HostSpec]) -> bool {
    let nodes = allocation::of_slurm().ok().flatten().filter(|_| !is_in_rank());
    let nodes = BTreeSet::from_iter(nodes.into_iter().flatten().map(|node| node.name));
    hosts
        .iter()
        .all(|host| nodes.contains(&host.name) && host.user.is_none() && host.port.is_none())
}

/// The file's hosts that `wanted` names, in the file's order.
pub fn select(mut listed: Vec<HostSpec>, wanted: &[HostSpec]) -> Result<Vec<HostSpec>, Failure> {
    let key = |host: &HostSpec| host.name.to_ascii_lowercase();
    let known = BTreeSet::from_iter(listed.iter().map(key));
    if let Some(HostSpec { name, .. }) = wanted.iter().find(|host| !known.contains(&key(host))) {
        let nearest = rlaunch_core::text::nearest(name, listed.iter().map(|host| &*host.name));
        let nearest = nearest.unwrap_or_default();
        return Err(Failure::usage(format!(
            "the hostfile has no host {name}; the nearest name is {nearest}"
        )));
    }
    let wanted = BTreeSet::from_iter(wanted.iter().map(key));
    listed.retain(|host| wanted.contains(&key(host)));
    Ok(listed)
}

/// For when no host is listed.
pub fn this_machine() -> HostSpec {
    HostSpec::new(rlaunch_actors::os::host_name(), Slots::PerCore)
}

/// As far as its name tells. The head asks a name server too.
pub fn is_this_machine(name: &str, own_name: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    ["localhost", "127.0.0.1", "::1", own_name].iter().any(|own| name.eq_ignore_ascii_case(own))
        || is_short_for(name, own_name)
        || is_short_for(own_name, name)
}
