//! What of the caller's environment goes with a job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rlaunch_actors::daemon::environment::{matches, travels};
use rlaunch_actors::os::describe;
use rlaunch_wire::job::Environment;

use crate::failure::{Failure, quote};
use crate::verbosity::warn;

pub fn forwarded(excluded: &[String]) -> Environment {
    let wanted = |(name, value): &(OsString, OsString)| {
        travels(name, value) && !excluded.iter().any(|pattern| matches(name, pattern))
    };
    std::env::vars_os().filter(wanted).collect()
}

/// Each of `NAME=VALUE`, `NAME` and `PREFIX*`.
pub(super) fn exports<'a>(
    words: impl Iterator<Item = &'a OsString>,
) -> Result<Environment, Failure> {
    let mut env = Environment::new();
    for word in words {
        let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (name, value) = (parts.next().unwrap_or_default(), parts.next());
        let pattern = name.to_string_lossy();
        if name.is_empty() {
            let word = quote(&word.to_string_lossy());
            return Err(Failure::usage(format!("{word}: expected a variable's name")));
        } else if let Some(value) = value {
            env.push((name.into(), value.into()));
        } else {
            let before = env.len();
            env.extend(std::env::vars_os().filter(|(name, _)| matches(name, &pattern)));
            if env.len() == before && !pattern.ends_with('*') {
                warn(&format!(
                    "{} is not set here, so there is nothing to forward",
                    quote(&pattern)
                ));
            }
        }
    }
    Ok(env)
}

/// Which end of a list, such as `PATH`, gets a new entry.
#[derive(Clone, Copy)]
pub(super) enum End {
    Front,
    Back,
}

/// Each word is `NAME=ENTRY`, or `NAME[;]=ENTRY` for another separator than a colon. The list is
/// the one that `env` has, or else the caller's.
pub(super) fn extend_lists(env: &mut Environment, words: &[OsString], end: End) {
    for word in words {
        let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let head = parts.next().unwrap_or_default().to_string_lossy();
        let entry = parts.next().unwrap_or_default();
        let (name, separator) = head.trim_end_matches(']').split_once('[').unwrap_or((&head, ":"));
        let chosen = env.iter().rfind(|(known, _)| known == name).map(|(_, list)| list.clone());
        let old = chosen.or_else(|| std::env::var_os(name)).unwrap_or_default();
        let list = match end {
            _ if old.is_empty() => entry.to_owned(),
            End::Front => [entry, &old].join(OsStr::new(separator)),
            End::Back => [&old, entry].join(OsStr::new(separator)),
        };
        env.retain(|(known, _)| known != name);
        env.push((name.into(), list));
    }
}

pub fn working_directory(chosen: Option<&Path>) -> Result<PathBuf, Failure> {
    match chosen {
        Some(chosen) if chosen.is_absolute() => Ok(chosen.into()),
        Some(chosen) => Ok(current_directory()?.join(chosen).components().collect()),
        None => current_directory(),
    }
}

/// By the name that the shell has for it. A link such as /home often leads to a mount point that
/// is named differently on other hosts.
fn current_directory() -> Result<PathBuf, Failure> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let logical = std::env::var_os("PWD").map(PathBuf::from).filter(|path| {
        path.is_absolute() && identity(path).is_some_and(|id| Some(id) == identity(".".as_ref()))
    });
    logical.map_or_else(std::env::current_dir, Ok).map_err(|error| {
        let error = describe(&error);
        Failure::usage(format!("cannot tell the working directory: {error}; give --wdir"))
    })
}
