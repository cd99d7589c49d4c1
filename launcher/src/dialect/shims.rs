//! `--make-shims`: scripts that stand in for the other launchers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use clap::ValueEnum;
use rlaunch_actors::os::{describe, find_in_path};

use crate::cli::options::Dialect;
use crate::failure::Failure;
use crate::verbosity::warn;

const OPENING: &str = "#!/bin/sh\n# Made by `rlaunch --make-shims`.\n";

pub fn make(directory: &Path, chosen: Option<Dialect>) -> Result<(), Failure> {
    let mpi = chosen.filter(|&dialect| dialect != Dialect::Torchrun).or_else(mpi_in_path);
    if mpi.is_none() && chosen.is_none() {
        return Err(Failure::usage(
            "--make-shims: no mpicc in PATH tells which MPI you use\n\
             put --as openmpi, openmpi4, hydra, intel or torchrun first",
        ));
    }
    let shims = [("mpirun", mpi), ("mpiexec", mpi), ("torchrun", Some(Dialect::Torchrun))];
    let shims =
        Vec::from_iter(shims.iter().filter_map(|(name, of)| Some((directory.join(name), (*of)?))));
    let is_ours =
        |path: &Path| fs::read(path).is_ok_and(|text| text.starts_with(OPENING.as_bytes()));
    if let Some((path, _)) =
        shims.iter().find(|(path, _)| path.symlink_metadata().is_ok() && !is_ours(path))
    {
        let path = path.display();
        return Err(Failure::usage(format!(
            "--make-shims: {path} is no shim; choose another directory"
        )));
    }
    for (path, dialect) in shims {
        fs::create_dir_all(directory).and_then(|()| write(&path, dialect)).map_err(|error| {
            Failure::usage(format!(
                "--make-shims: cannot write {}: {}",
                path.display(),
                describe(&error)
            ))
        })?;
    }
    let mpi = mpi.map(|mpi| format!("mpirun and mpiexec run `rlaunch --as {}`; ", name(mpi)));
    warn(&format!("{}put {} first in PATH", mpi.unwrap_or_default(), directory.display()));
    Ok(())
}

fn name(dialect: Dialect) -> String {
    dialect.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn write(path: &Path, dialect: Dialect) -> io::Result<()> {
    let binary = std::env::current_exe()?;
    let binary =
        shlex::bytes::try_quote(binary.as_os_str().as_bytes()).map_err(io::Error::other)?;
    let rest = format!(" --as {} \"$@\"\n", name(dialect));
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o777).open(path)?;
    file.write_all(&[OPENING.as_bytes(), b"exec ", &binary, rest.as_bytes()].concat())
}

/// Open MPI's compiler wrapper is a program, and the others' are scripts.
fn mpi_in_path() -> Option<Dialect> {
    let mpicc = find_in_path("mpicc".as_ref())?;
    let text = fs::read(&mpicc).ok()?;
    let has = |word: &str| memchr::memmem::find(&text, word.as_bytes()).is_some();
    if text.starts_with(b"#!") && has("I_MPI_") {
        return Some(Dialect::Intel);
    } else if text.starts_with(b"#!") && (has("MPICH") || has("MVAPICH")) {
        return Some(Dialect::Hydra);
    }
    let output = Command::new(mpicc).arg("--showme:version").stdin(Stdio::null()).output().ok()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let major: u32 = said.split_once("Open MPI ")?.1.split('.').next()?.parse().ok()?;
    Some(if major < 5 { Dialect::Openmpi4 } else { Dialect::Openmpi })
}
