//! Finds a program on this host, with the directory and variables that it starts with.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use rlaunch_core::binding::Cpus;
use rlaunch_wire::job::{Environment, JobKind, JobSpec, Program, Share, StartError};
use rlaunch_wire::needs::{Rendezvous, When};
use rlaunch_wire::{Rank, exit};

use super::start_error;
use crate::daemon::environment::{self, PRELOAD_DIR};
use crate::daemon::exec::EXEC_FLAG;
use crate::os::gpus::VisibleGpus;
use crate::os::{self, Executable, limits};

/// Makes rlaunch a task list's runner. The program's name and its path follow.
pub const RUNNER_FLAG: &str = "--task-runner";

/// What the host has prepared for one job's ranks.
#[derive(Debug, Default)]
pub struct RankResources {
    pub credentials: Environment,
    /// Where the preloaded files are.
    pub folder: Option<PathBuf>,
    pub gpus: BTreeMap<Rank, VisibleGpus>,
    pub cpus: BTreeMap<Rank, Cpus>,
    /// Where these do not follow the order of the ranks.
    pub local_ranks: BTreeMap<Rank, u32>,
    pub rendezvous: Option<Rendezvous>,
}

/// By each program's index in the job.
pub type Programs = BTreeMap<usize, Result<ResolvedProgram, StartError>>;

/// What all ranks of one program have in common here.
#[derive(Debug)]
pub struct ResolvedProgram {
    path: PathBuf,
    argv: Vec<OsString>,
    pub directory: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    /// The folder of preloaded files, if the program is in there.
    folder: Option<PathBuf>,
}

/// Finds each program that the share has ranks of. Call it on a spare thread: it blocks on a dead
/// file server, so that the exec does not block the thread that spawns for all jobs.
pub fn resolve_programs(spec: &JobSpec, share: &Share, resources: &RankResources) -> Programs {
    let indices = BTreeSet::from_iter(share.runs.iter().map(|run| run.program as usize));
    let resolve = |index| ResolvedProgram::new(spec, &spec.launch.programs[index], resources);
    indices.into_iter().map(|index| (index, resolve(index))).collect()
}

impl ResolvedProgram {
    fn new(
        spec: &JobSpec,
        program: &Program,
        resources: &RankResources,
    ) -> Result<Self, StartError> {
        let (own, folder) = (Path::new(&program.directory), resources.folder.as_deref());
        let mut env = environment::of_program(spec, program, &resources.credentials);
        environment::drop_missing_tmpdir(&mut env, program);
        let home = std::env::home_dir().filter(|_| spec.launch.kind == JobKind::Exec);
        let directory =
            match (folder.or(home.as_deref()), program.folder.as_directory, check_directory(own)) {
                (Some(folder), When::Always, _)
                | (Some(folder), When::IfItsOwnIsMissing, Err(_)) => {
                    env.insert("PWD".into(), folder.into());
                    folder
                }
                (.., checked) => checked.map(|()| own)?,
            };
        env.extend(folder.map(|folder| (PRELOAD_DIR.into(), folder.into())));
        let mut argv = program.argv.clone();
        if let Some((folder, name)) = folder.zip(program.folder.binary.as_ref()) {
            argv[0] = folder.join(name).into();
        }
        let search_path = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        let mut path = match find(Path::new(&argv[0]), &search_path, folder, own) {
            Ok(path) => path,
            Err(missing) => {
                let can_run =
                    |path: &&OsString| access(path.as_os_str(), AccessFlags::X_OK).is_ok();
                argv[0] = program.fallbacks.iter().find(can_run).ok_or(missing)?.clone();
                PathBuf::from(&argv[0])
            }
        };
        // A program may find its own files by its name, as a venv's Python does. So a relative
        // path must lead to it from where it starts.
        if argv[0].as_encoded_bytes().contains(&b'/') && directory.join(&argv[0]) != path {
            argv[0] = path.clone().into();
        }
        // NFS may answer all of the above from its cache, but asks its server about an open.
        let _ = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
        let folder = folder.filter(|folder| path.starts_with(folder)).map(Into::into);
        if spec.launch.kind == JobKind::Tasks {
            let program = std::mem::replace(&mut path, os::OWN_BINARY.into());
            argv.splice(1.., [program.into()]);
            argv.splice(..0, ["rlaunch-runner".into(), RUNNER_FLAG.into()]);
        }
        if spec.launch.kind == JobKind::Exec {
            let program = std::mem::replace(&mut path, os::OWN_BINARY.into());
            argv.splice(..0, ["rlaunch".into(), EXEC_FLAG.into(), program.into()]);
        }
        Ok(Self { path, argv, directory: directory.into(), env, folder })
    }

    pub(crate) fn with<'a>(&'a self, env: BTreeMap<&'a OsStr, &'a OsStr>) -> Executable<'a> {
        Executable { path: &self.path, argv: &self.argv, directory: &self.directory, env }
    }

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

pub fn check_directory(directory: &Path) -> Result<(), StartError> {
    // The dot makes the check fail for a plain file.
    access(&directory.join("."), AccessFlags::X_OK).map_err(|error| {
        let (directory, error) = (directory.display(), error.desc());
        let message = format!(
            "cannot enter the working directory {directory}: {error}\n\
             create it there, or choose another with --wdir"
        );
        start_error::permanent(message)
    })
}

fn find(
    name: &Path,
    search_path: &OsStr,
    folder: Option<&Path>,
    directory: &Path,
) -> Result<PathBuf, StartError> {
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let searched = std::env::split_paths(search_path).filter(|_| is_bare);
    let candidates = searched
        .map(|entry| directory.join(entry))
        .chain(folder.into_iter().chain([directory]).map(Path::to_owned));
    let present = candidates.map(|folder| folder.join(name).components().collect::<PathBuf>());
    let present = present.filter(|path| if is_bare { path.is_file() } else { path.exists() });
    // If none can be run, the first is tried so that the error says why.
    present.min_by_key(|path| access(path, AccessFlags::X_OK).is_err()).ok_or_else(|| {
        let place = match (is_bare, name.is_absolute()) {
            (true, _) => format!(" in PATH or in {}", directory.display()),
            (false, false) => format!(" in {}", directory.display()),
            (false, true) => String::new(),
        };
        let message = format!("the program {} was not found{place}", name.display());
        StartError::lasting(exit::NOT_FOUND, message)
    })
}
