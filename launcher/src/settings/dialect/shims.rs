//! `--make-shims`: scripts that stand in for the other launchers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rlaunch_os::{describe, find_in_path};

use crate::failure::Failure;
use crate::settings::values::Dialect;

const OPENING: &str = "#!/bin/sh\n# Made by `rlaunch --make-shims`.\n";

struct Shim {
    path: PathBuf,
    dialect: Dialect,
}

/// Without a `chosen` dialect of MPI's, the `mpicc` in `PATH` tells which to use.
pub fn make(directory: &Path, chosen: Option<Dialect>) -> Result<(), Failure> {
    let mpi = chosen.filter(|&dialect| dialect != Dialect::Torchrun).or_else(mpi_in_path);
    if mpi.is_none() && chosen.is_none() {
        return Err(Failure::usage(
            "--make-shims: no mpicc in PATH tells which MPI you use\n\
             put --as openmpi, openmpi4, hydra, intel or torchrun first",
        ));
    }

    let mut shims = Vec::new();
    if let Some(dialect) = mpi {
        shims.push(Shim { path: directory.join("mpirun"), dialect });
        shims.push(Shim { path: directory.join("mpiexec"), dialect });
    }
    shims.push(Shim { path: directory.join("torchrun"), dialect: Dialect::Torchrun });

    if let Some(shim) = shims.iter().find(|shim| shim.would_replace_other_file()) {
        let path = shim.path.display();
        return Err(Failure::usage(format!(
            "--make-shims: {path} is no shim; choose another directory"
        )));
    }
    for shim in &shims {
        if let Err(error) = fs::create_dir_all(directory).and_then(|()| shim.write()) {
            let path = shim.path.display();
            let error = describe(&error);
            return Err(Failure::usage(format!("--make-shims: cannot write {path}: {error}")));
        }
    }

    let advice = format!("put {} first in PATH", directory.display());
    match mpi {
        Some(mpi) => {
            log::warn!("mpirun and mpiexec run `rlaunch --as {}`; {advice}", mpi.name())
        }
        None => log::warn!("{advice}"),
    }
    Ok(())
}

impl Shim {
    fn would_replace_other_file(&self) -> bool {
        let is_taken = self.path.symlink_metadata().is_ok();
        is_taken && !fs::read(&self.path).is_ok_and(|text| text.starts_with(OPENING.as_bytes()))
    }

    fn write(&self) -> io::Result<()> {
        let binary = std::env::current_exe()?;
        let binary =
            shlex::bytes::try_quote(binary.as_os_str().as_bytes()).map_err(io::Error::other)?;

        let mut script = format!("{OPENING}exec ").into_bytes();
        script.extend_from_slice(&binary);
        writeln!(script, r#" --as {} "$@""#, self.dialect.name())?;

        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o777).open(&self.path)?;
        file.write_all(&script)
    }
}

/// Open MPI's compiler wrapper is a program, and the others' are scripts.
fn mpi_in_path() -> Option<Dialect> {
    let mpicc = find_in_path("mpicc".as_ref())?;
    let text = fs::read(&mpicc).ok()?;
    if text.starts_with(b"#!") {
        let has = |word: &str| memchr::memmem::find(&text, word.as_bytes()).is_some();
        if has("I_MPI_") {
            return Some(Dialect::Intel);
        }
        if has("MPICH") || has("MVAPICH") {
            return Some(Dialect::Hydra);
        }
    }

    let major = open_mpi_version(&mpicc)?;
    Some(if major < 5 { Dialect::Openmpi4 } else { Dialect::Openmpi })
}

fn open_mpi_version(mpicc: &Path) -> Option<u32> {
    let output = Command::new(mpicc).arg("--showme:version").stdin(Stdio::null()).output().ok()?;
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let (_, version) = said.split_once("Open MPI ")?;
    version.split('.').next()?.parse().ok()
}
