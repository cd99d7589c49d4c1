//! Reads a request to spawn.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rlaunch_wire::Rank;
use rlaunch_wire::job::Program;
use rlaunch_wire::layout::{Demand, MapBy};
use rlaunch_wire::pmix::Call;

use super::abi::{App, Info, Status, status};
use super::server::server;
use super::values::{find, find_text, os_string, os_strings, slice};
use crate::daemon::environment::travels;
use crate::daemon::is_preload_dir;

/// They would change where ranks run, so to ignore them would be worse than to refuse.
const UNSUPPORTED: [&str; 4] = ["pmix.hostfile", "pmix.addhost", "pmix.addhostfile", "pmix.ppr"];

pub fn split_variable(entry: &OsStr) -> Option<(OsString, OsString)> {
    let mut halves = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((halves.next()?.into(), halves.next()?.into()))
}

/// # Safety
/// `apps` are as libpmix has made them.
pub unsafe fn read(parent: Rank, for_job: &[Info], apps: &[App]) -> Result<Call, Status> {
    let (mut programs, mut mapping) = (Vec::new(), find_text(for_job, "pmix.mapby"));
    for app in apps {
        // SAFETY: as the caller has promised.
        let (own, mut argv, env, command, directory) = unsafe {
            let own = slice(app.infos, app.info_count);
            (
                own,
                os_strings(app.argv),
                os_strings(app.env),
                os_string(app.command),
                os_string(app.directory),
            )
        };
        let either = |key: &str| find(own, key).or(find(for_job, key));
        if UNSUPPORTED.into_iter().any(|key| either(key).is_some()) {
            return Err(status::NOT_SUPPORTED);
        }
        argv.splice(..argv.len().min(1), [command]);
        let set = for_job
            .iter()
            .chain(own)
            .filter(|info| info.key() == "pmix.envar.set")
            .filter_map(Info::variable);
        let env = env.iter().filter_map(|entry| split_variable(entry)).chain(set);
        // Each host has its own, and what is in a request reaches the journal.
        let secrets = server().spec.launch.needs.fabric.credentials.iter().flat_map(|c| &c.fields);
        let is_secret = |name: &OsStr| secrets.clone().any(|(secret, _)| name == secret.as_str());
        let env = env.filter(|(name, value)| travels(name, value) && !is_secret(name)).collect();
        let directory = either("pmix.wdir").and_then(Info::text).unwrap_or(directory);

        let hosts = either("pmix.host").and_then(Info::text).unwrap_or_default();
        let hosts = hosts.to_string_lossy();
        let hosts = hosts.split(',').filter(|host| !host.is_empty()).map(|host| {
            let counted = host
                .split_once(':')
                .and_then(|(name, slots)| Some((name, Some(slots.parse().ok()?))));
            let (name, slots) = counted.unwrap_or((host, None));
            (name.to_owned(), slots)
        });
        let ranks = u32::try_from(app.max_procs).map_err(|_| status::BAD_PARAM)?;
        programs.push((
            for_any_host(Program { argv, env, directory, ..Program::default() }),
            Demand { ranks: Some(ranks), hosts: hosts.collect(), turns: Vec::new() },
        ));
        mapping = mapping.or(find_text(own, "pmix.mapby"));
    }

    let (mut map_by, mut oversubscribe) = (None, false);
    for word in mapping.unwrap_or_default().to_ascii_lowercase().split([':', ',']) {
        match word {
            "slot" => map_by = Some(MapBy::Slot),
            "node" => map_by = Some(MapBy::Node),
            "oversubscribe" => oversubscribe = true,
            "" => {}
            _ => return Err(status::NOT_SUPPORTED),
        }
    }
    let call = Call::Spawn { parent, programs, map_by, oversubscribe };
    if apps.is_empty() { Err(status::BAD_PARAM) } else { Ok(call) }
}

/// The folder of preloaded files has another name on each host.
fn for_any_host(mut program: Program) -> Program {
    let command = Path::new(&program.argv[0]);
    if command.parent().is_some_and(is_preload_dir) {
        program.folder.binary = command.file_name().map(Into::into);
    }
    if is_preload_dir(program.directory.as_ref()) {
        program.directory.clear();
    }
    program
}
