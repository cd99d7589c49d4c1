//! Hosts as users list them: in files, and on the command line.

mod file;
mod pattern;
mod roster;

use std::collections::BTreeSet;
use std::path::Path;

use rlaunch_wire::host::{HostSpec, Slots};

use self::roster::Roster;
use crate::cli::options::HostfileOptions;
use crate::config::{Config, read_text};
use crate::failure::Failure;

/// Room for a PBS file, with its line for each slot, at the limit on ranks.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// The hosts of `--host` lists, in which a bare name has one slot.
pub fn from_lists<'a>(
    lists: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<HostSpec>, Failure> {
    let mut roster = Roster::default();
    for list in lists {
        roster
            .add_list(list, &Default::default())
            .map_err(|e| Failure::usage(format!("host list: {e}")))?;
    }
    Ok(roster.finish(Slots::One))
}

/// The hosts of the file that the options name. With `use_default`, the configuration and the
/// environment may name one too.
pub fn from_file(
    options: &HostfileOptions,
    config: &Config,
    use_default: bool,
) -> Result<Option<Vec<HostSpec>>, Failure> {
    let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(Into::into);
    // A rank inherits its job's defaults, and must not start that job's hosts again.
    let use_default = use_default && std::env::var_os("RLAUNCH_RANK").is_none();
    let sources = [
        (options.hostfile.clone(), Slots::PerCore),
        (options.hydra_hostfile.clone(), Slots::One),
        (config.hostfile.clone(), Slots::PerCore),
        (variable("OMPI_MCA_orte_default_hostfile"), Slots::PerCore),
        (variable("HYDRA_HOST_FILE"), Slots::One),
    ];
    let mut sources = sources.into_iter().take(if use_default { usize::MAX } else { 2 });
    sources.find_map(|(path, bare)| Some(read(&path?, bare))).transpose()
}

fn read(path: &Path, bare: Slots) -> Result<Vec<HostSpec>, Failure> {
    let hosts =
        file::parse(&read_text(path, MAX_FILE_BYTES)?, bare).map_err(|(line, problem)| {
            Failure::usage(format!("{}:{line}: {problem}", path.display()))
        })?;
    match hosts.is_empty() {
        true => Err(Failure::usage(format!("{} lists no host", path.display()))),
        false => Ok(hosts),
    }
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
