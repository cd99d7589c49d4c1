//! What of the caller's environment goes with a job.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rlaunch_actors::daemon::environment::{matches, travels};
use rlaunch_os::describe;
use rlaunch_wire::job::Environment;

use crate::failure::{Failure, quote};
use crate::settings::values::{ListItem, Variable};

/// The caller's variables that can hold on another host. `excluded` has names and `PREFIX*`es.
pub fn forwarded(excluded: &[String]) -> Environment {
    let is_wanted = |(name, value): &(OsString, OsString)| {
        travels(name, value) && !excluded.iter().any(|pattern| matches(name, pattern))
    };
    std::env::vars_os().filter(is_wanted).collect()
}

/// The variables that options name, each with its own value or else the caller's.
pub(super) fn named(variables: &[Variable]) -> Result<Environment, Failure> {
    let mut env = Environment::new();
    for Variable { name, value } in variables {
        if name.is_empty() {
            let word = value.as_ref().map(|value| format!("={}", value.display()));
            let word = quote(&word.unwrap_or_default());
            return Err(Failure::usage(format!("{word}: expected a variable's name")));
        }
        match value {
            Some(value) => env.push((name.clone(), value.clone())),
            None => env.extend(of_caller(&name.to_string_lossy())),
        }
    }
    Ok(env)
}

/// The caller's variables that match `NAME` or `PREFIX*`.
fn of_caller(pattern: &str) -> Environment {
    let found: Environment =
        std::env::vars_os().filter(|(name, _)| matches(name, pattern)).collect();
    if found.is_empty() && !pattern.ends_with('*') {
        log::warn!("{} is not set here, so there is nothing to forward", quote(pattern));
    }
    found
}

/// Which end of a list, such as `PATH`, gets a new item.
#[derive(Clone, Copy)]
pub(super) enum End {
    Front,
    Back,
}

/// Each item is added to the list that `env` has, or else to the caller's.
pub(super) fn extend_lists(env: &mut Environment, items: &[ListItem], end: End) {
    for ListItem { name, separator, item } in items {
        let name = OsStr::new(name);
        let old = match env.iter().rfind(|(known, _)| known == name) {
            Some((_, list)) => list.clone(),
            None => std::env::var_os(name).unwrap_or_default(),
        };

        let separator = OsStr::new(separator);
        let list = match end {
            // An empty item in a search path would stand for the working directory.
            _ if old.is_empty() => item.clone(),
            End::Front => [item.as_os_str(), &old].join(separator),
            End::Back => [old.as_os_str(), item].join(separator),
        };
        env.retain(|(known, _)| known != name);
        env.push((name.to_owned(), list));
    }
}

/// `chosen` as an absolute path, or else the caller's directory.
pub fn working_directory(chosen: Option<&Path>) -> Result<PathBuf, Failure> {
    match chosen {
        Some(chosen) => absolute(chosen),
        None => current_directory(),
    }
}

pub(super) fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    if path.is_absolute() {
        return Ok(path.into());
    }
    Ok(current_directory()?.join(path).components().collect())
}

/// The caller's directory, by the name that the shell has for it. A link such as /home often leads
/// to a mount point that is named differently on other hosts.
pub(super) fn current_directory() -> Result<PathBuf, Failure> {
    if let Some(logical) = std::env::var_os("PWD").map(PathBuf::from)
        && logical.is_absolute()
        && is_current_directory(&logical)
    {
        return Ok(logical);
    }
    std::env::current_dir().map_err(|error| {
        let error = describe(&error);
        Failure::usage(format!("cannot tell the working directory: {error}; give --wdir"))
    })
}

fn is_current_directory(path: &Path) -> bool {
    match (path.metadata(), Path::new(".").metadata()) {
        (Ok(named), Ok(current)) => named.dev() == current.dev() && named.ino() == current.ino(),
        _ => false,
    }
}
