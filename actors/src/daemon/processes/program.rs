//! Finds a program on this host, with the directory and variables that it starts with.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use rlaunch_core::binding::Cpus;
use rlaunch_os::gpus::VisibleGpus;
use rlaunch_os::{self as os, Executable, StringList, limits};
use rlaunch_wire::job::{Environment, JobSpec, Program, StartError};
use rlaunch_wire::needs::{Rendezvous, When};
use rlaunch_wire::{Rank, exit};

use super::start_error;
use crate::daemon::environment::{self, PRELOAD_DIR};
use crate::daemon::exec::EXEC_FLAG;

/// What the host has prepared for one job's ranks.
#[derive(Debug, Default)]
pub struct RankResources {
    pub credentials: Environment,
    /// Where the preloaded files are.
    pub folder: Option<PathBuf>,
    pub gpus: BTreeMap<Rank, VisibleGpus>,
    pub cpus: BTreeMap<Rank, Cpus>,
    /// Empty if the local ranks follow the order of the ranks.
    pub local_ranks: BTreeMap<Rank, u32>,
    pub rendezvous: Option<Rendezvous>,
    /// Filled in last, by [`resolve_programs`].
    pub programs: Programs,
}

/// Each program that has ranks here, by its index in the job.
pub type Programs = BTreeMap<usize, Result<ResolvedProgram, StartError>>;

/// What all ranks of one program have in common here.
#[derive(Debug)]
pub struct ResolvedProgram {
    pub path: PathBuf,
    pub argv: Vec<OsString>,
    pub directory: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    /// The folder of preloaded files, if the program is in there.
    folder: Option<PathBuf>,
}

/// Finds the job's programs that have these indices. Call it on a spare thread: it blocks on a dead
/// file server, so that the exec does not block the thread that spawns for all jobs.
pub fn resolve_programs(
    spec: &JobSpec,
    indices: BTreeSet<usize>,
    resources: &RankResources,
) -> Programs {
    let resolve = |index| ResolvedProgram::new(spec, &spec.launch.programs[index], resources);
    indices.into_iter().map(|index| (index, resolve(index))).collect()
}

impl ResolvedProgram {
    fn new(
        spec: &JobSpec,
        program: &Program,
        resources: &RankResources,
    ) -> Result<Self, StartError> {
        let folder = resources.folder.as_deref();
        let mut env = environment::of_program(spec, program, &resources.credentials);
        environment::drop_missing_tmpdir(&mut env, program);
        if let Some(folder) = folder {
            env.insert(PRELOAD_DIR.into(), folder.into());
        }

        let directory = match other_directory(spec, program, folder)? {
            Some(other) => {
                env.insert("PWD".into(), other.clone().into());
                other
            }
            None => PathBuf::from(&program.directory),
        };

        let search_path = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        let Found { mut name, path } = find_program(program, &search_path, folder)?;
        // A program may find its own files by its name, as a venv's Python does. So a relative
        // path must lead to it from where it starts.
        if has_slash(&name) && directory.join(&name) != path {
            name = path.clone().into();
        }
        let mut argv = program.argv.clone();
        argv[0] = name;
        // NFS may answer all of the above from its cache, but asks its server about an open.
        let _ = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);

        let folder = folder.filter(|folder| path.starts_with(folder)).map(Path::to_owned);
        let mut resolved = Self { path, argv, directory, env, folder };
        if spec.launch.kind.is_exec() {
            resolved.run_by_stand_in();
        }
        Ok(resolved)
    }

    /// The rank stands in for a command of `ctl exec`.
    fn run_by_stand_in(&mut self) {
        let path = std::mem::replace(&mut self.path, os::OWN_BINARY.into());
        self.argv.splice(..0, ["rlaunch".into(), EXEC_FLAG.into(), path.into()]);
    }

    pub(crate) fn with_env<'a>(&'a self, env: &'a [&'a StringList]) -> Executable<'a> {
        Executable { path: &self.path, argv: &self.argv, directory: &self.directory, env }
    }

    /// Puts a failure to start one of the program's ranks in words.
    pub fn explain_failure(&self, error: &io::Error) -> StartError {
        if limits::is_shortage(error) {
            return start_error::from_io("cannot start all ranks", error);
        }
        let why = match (error.kind(), self.folder.as_deref().and_then(Path::parent)) {
            (ErrorKind::NotFound, _) => {
                "the interpreter on its #! line, or its loader, is missing".into()
            }
            (ErrorKind::PermissionDenied, Some(parent)) => format!(
                "Permission denied\nif {} is mounted noexec, set preload.directory",
                parent.display()
            ),
            _ => os::describe(error),
        };
        // Each host's folder has another name, and the message must read the same for all.
        let shown = self.folder.as_ref().and_then(|folder| self.path.strip_prefix(folder).ok());
        let message = format!("cannot run {}: {why}", shown.unwrap_or(&self.path).display());
        StartError::lasting(exit::CANNOT_RUN, message)
    }
}

/// Where the program starts, if not in its own directory: in the folder of preloaded files, or for
/// `ctl exec` at home. Fails if it must have its own, and this host lacks that.
fn other_directory(
    spec: &JobSpec,
    program: &Program,
    folder: Option<&Path>,
) -> Result<Option<PathBuf>, StartError> {
    let other = match folder {
        Some(folder) => Some(folder.to_owned()),
        None if spec.launch.kind.is_exec() => std::env::home_dir(),
        None => None,
    };
    let when = if other.is_some() { program.folder.as_directory } else { When::Never };
    match (when, check_directory(program.directory.as_ref())) {
        (When::Always, _) | (When::IfItsOwnIsMissing, Err(_)) => Ok(other),
        (When::Never, Err(error)) => Err(error),
        (_, Ok(())) => Ok(None),
    }
}

/// Fails, with advice, unless a rank could start in this directory.
pub fn check_directory(directory: &Path) -> Result<(), StartError> {
    // The dot makes the check fail for a plain file.
    access(&directory.join("."), AccessFlags::X_OK).map_err(|error| {
        let directory = directory.display();
        let error = error.desc();
        let message = format!(
            "cannot enter the working directory {directory}: {error}\n\
             create it there, or choose another with --wdir"
        );
        start_error::permanent(message)
    })
}

/// A program's file, and the name that has led to it.
struct Found {
    name: OsString,
    path: PathBuf,
}

/// Takes the preloaded copy if there is one, and a fallback if the name leads nowhere.
fn find_program(
    program: &Program,
    search_path: &OsStr,
    folder: Option<&Path>,
) -> Result<Found, StartError> {
    let name = match (folder, &program.folder.binary) {
        (Some(folder), Some(binary)) => folder.join(binary).into(),
        _ => program.argv[0].clone(),
    };
    let directory = Path::new(&program.directory);
    if let Some(path) = search(&name, search_path, folder, directory) {
        return Ok(Found { name, path });
    }
    match program.fallbacks.iter().find(|fallback| can_run(fallback.as_ref())) {
        Some(fallback) => Ok(Found { name: fallback.clone(), path: fallback.into() }),
        None => Err(not_found(&name, directory)),
    }
}

/// Looks in `search_path` for a bare name, then in the folder, and then in the program's directory.
fn search(
    name: &OsStr,
    search_path: &OsStr,
    folder: Option<&Path>,
    directory: &Path,
) -> Option<PathBuf> {
    let is_bare = !has_slash(name);
    let mut places = Vec::new();
    if is_bare {
        places.extend(std::env::split_paths(search_path).map(|entry| directory.join(entry)));
    }
    if let Some(folder) = folder {
        places.push(folder.to_owned());
    }
    places.push(directory.to_owned());

    let mut first_present = None;
    for place in places {
        // This takes out each `.` in the path.
        let path: PathBuf = place.join(name).components().collect();
        let is_present = if is_bare { path.is_file() } else { path.exists() };
        if is_present && can_run(&path) {
            return Some(path);
        } else if is_present {
            first_present.get_or_insert(path);
        }
    }
    // If none can be run, the first is tried so that the error says why.
    first_present
}

fn not_found(name: &OsStr, directory: &Path) -> StartError {
    let place = if Path::new(name).is_absolute() {
        String::new()
    } else if has_slash(name) {
        format!(" in {}", directory.display())
    } else {
        format!(" in PATH or in {}", directory.display())
    };
    let message = format!("the program {} was not found{place}", name.display());
    StartError::lasting(exit::NOT_FOUND, message)
}

fn has_slash(name: &OsStr) -> bool {
    name.as_encoded_bytes().contains(&b'/')
}

fn can_run(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}
