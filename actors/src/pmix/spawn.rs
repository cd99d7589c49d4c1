//! Reads a request to spawn. What it cannot honour, it refuses.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use rlaunch_wire::Rank;
use rlaunch_wire::env_edit::{EnvAction, EnvEdit, split_variable};
use rlaunch_wire::job::{Environment, Program};
use rlaunch_wire::layout::{Demand, MapBy};
use rlaunch_wire::pmi::parse_hosts;
use rlaunch_wire::pmix::SpawnRequest;

use super::abi::{App, Info, Status, status};
use super::server::server;
use super::values::{os_string, os_strings, slice};
use crate::daemon::environment::is_the_parents;
use crate::daemon::is_preload_dir;

/// The keys that say who asks, or ask for what is done anyway.
const NEED_NO_ACTION: &[&str] = &[
    "pmix.pers",
    "pmix.pgm.model",
    "pmix.euid",
    "pmix.egid",
    "pmix.parent",
    "pmix.spawned",
    "pmix.req.client",
    "pmix.req.tool",
    "pmix.nonpmi",
    "pmix.wdir.user",
    // The client has put the variables that these ask for in each program's list.
    "pmix.setup.env",
    "pmix.evar.hvstd",
    // All output goes where the job's does.
    "pmix.fwd.stdout",
    "pmix.fwd.stderr",
    "pmix.fwd.stddiag",
];

#[derive(Default)]
pub struct Spawn {
    pub request: SpawnRequest,
    pub timeout: Option<Duration>,
}

/// Why a request is refused: a status for the rank, and words for the user.
pub struct Rejection {
    pub status: Status,
    pub why: String,
}

impl Rejection {
    fn malformed(why: impl Into<String>) -> Self {
        Self { status: status::BAD_PARAM, why: why.into() }
    }

    fn unsupported(what: &str) -> Self {
        Self { status: status::NOT_SUPPORTED, why: format!("rlaunch does not support {what}") }
    }
}

/// # Safety
/// `apps` are as libpmix has made them.
pub unsafe fn read(parent: Rank, for_job: &[Info], apps: &[App]) -> Result<Spawn, Rejection> {
    if apps.is_empty() {
        return Err(Rejection::malformed("the request has no program"));
    }
    let mut spawn = Spawn::default();
    spawn.request.parent = parent;
    for app in apps {
        // SAFETY: as the caller has promised.
        let mut program = unsafe { read_program(app) }?;
        let Ok(ranks @ 1..) = u32::try_from(app.max_procs) else {
            return Err(Rejection::malformed(format!(
                "{} is not a number of ranks",
                app.max_procs
            )));
        };
        let mut demand = Demand { ranks: Some(ranks), ..Demand::default() };
        // SAFETY: as the caller has promised.
        let own = unsafe { slice(app.infos, app.info_count) };
        for info in for_job.iter().chain(own) {
            spawn.apply(info, &mut program, &mut demand)?;
        }
        spawn.request.programs.push((for_any_host(program), demand));
    }
    Ok(spawn)
}

/// # Safety
/// `app` is as libpmix has made it.
unsafe fn read_program(app: &App) -> Result<Program, Rejection> {
    // SAFETY: as the caller has promised.
    let (command, directory) = unsafe { (os_string(app.command), os_string(app.directory)) };
    // SAFETY: as the caller has promised.
    let (mut argv, entries) = unsafe { (os_strings(app.argv), os_strings(app.env)) };
    if !command.is_empty() {
        match argv.first_mut() {
            Some(name) => *name = command,
            None => argv.push(command),
        }
    }
    if argv.first().is_none_or(|name| name.is_empty()) {
        return Err(Rejection::malformed("a program has no name"));
    }
    let mut env = Environment::new();
    for entry in entries.iter().filter(|entry| !entry.is_empty()) {
        let (name, value) = split_variable(entry).ok_or_else(|| {
            Rejection::malformed(format!("{entry:?} in its environment is not NAME=VALUE"))
        })?;
        if !is_the_parents(&name, &value) && !is_credential(&name) {
            env.push((name, value));
        }
    }
    Ok(Program { argv, env, directory, ..Program::default() })
}

/// A credential is not passed on: each host has its own, and what is in a request reaches the journal.
fn is_credential(name: &OsString) -> bool {
    let sources = &server().spec.launch.needs.fabric.credentials;
    sources.iter().flat_map(|source| &source.fields).any(|(field, _)| name == field.as_str())
}

impl Spawn {
    /// Does what one key of the request asks for one of its programs.
    fn apply(
        &mut self,
        info: &Info,
        program: &mut Program,
        demand: &mut Demand,
    ) -> Result<(), Rejection> {
        let key = info.key();
        let malformed = || Rejection::malformed(format!("the value of {key} is malformed"));
        let text = || info.text().ok_or_else(malformed);
        let words = || text().map(|text| text.to_string_lossy().to_ascii_lowercase());
        match &*key {
            "pmix.wdir" if is_preload_dir(program.directory.as_ref()) => {
                program.directory = text()?
            }
            "pmix.wdir" => program.directory = Path::new(&program.directory).join(text()?).into(),
            "pmix.host" => demand.hosts = parse_hosts(&words()?).ok_or_else(malformed)?,
            "pmix.mapby" => self.apply_mapping(&words()?)?,
            "pmix.bindto" if words()? == "none" => self.request.is_unbound = true,
            "pmix.timeout" | "pmix.sp.time" => self.timeout = info.seconds(),
            _ if key.starts_with("pmix.envar.") => {
                if let Some(edit) = read_edit(&key, info)? {
                    program.env_edits.push(edit);
                }
            }
            _ if NEED_NO_ACTION.contains(&&*key) || info.is_false() => {}
            // It is meant for another launcher.
            _ if !key.starts_with("pmix.") && !info.is_required() => {}
            _ => return Err(Rejection::unsupported(&format!("the key {key}"))),
        }
        Ok(())
    }

    fn apply_mapping(&mut self, mapping: &str) -> Result<(), Rejection> {
        for word in mapping.split([':', ',']) {
            match word {
                "slot" => self.map_by(MapBy::Slot)?,
                "node" => self.map_by(MapBy::Node)?,
                "oversubscribe" => self.request.oversubscribe = true,
                "" => {}
                _ => return Err(Rejection::unsupported(&format!("the mapping {mapping}"))),
            }
        }
        Ok(())
    }

    fn map_by(&mut self, map_by: MapBy) -> Result<(), Rejection> {
        if self.request.map_by.is_some_and(|earlier| earlier != map_by) {
            return Err(Rejection::unsupported("two mappings in one spawn"));
        }
        self.request.map_by = Some(map_by);
        Ok(())
    }
}

/// `None` for a variable that the new ranks must have their own value of.
fn read_edit(key: &str, info: &Info) -> Result<Option<EnvEdit>, Rejection> {
    let malformed = || Rejection::malformed(format!("the value of {key} names no variable"));
    let (name, value) = match info.text() {
        // To unset a variable takes only its name.
        Some(name) if key == "pmix.envar.unset" => (name, OsString::new()),
        _ => info.variable().ok_or_else(malformed)?,
    };
    if name.is_empty() || name.as_encoded_bytes().contains(&b'=') {
        return Err(malformed());
    }
    if is_the_parents(&name, &value) || is_credential(&name) {
        return Ok(None);
    }
    let separator = info.separator().unwrap_or(b':');
    let action = match key {
        "pmix.envar.set" => EnvAction::Set(value),
        "pmix.envar.add" => EnvAction::SetIfUnset(value),
        "pmix.envar.unset" => EnvAction::Unset,
        "pmix.envar.prepnd" => EnvAction::Prepend { item: value, separator },
        "pmix.envar.appnd" => EnvAction::Append { item: value, separator },
        "pmix.envar.first" => EnvAction::MoveToFront { item: value, separator },
        _ => return Err(Rejection::unsupported(&format!("the key {key}"))),
    };
    Ok(Some(EnvEdit { name, action }))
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
