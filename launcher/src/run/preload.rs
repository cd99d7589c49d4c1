//! Lists the files that a job preloads, with their checksums.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rlaunch_actors::os::{describe, find_in_path};
use rlaunch_wire::client::Outcome;
use rlaunch_wire::exit;
use rlaunch_wire::job::Program;
use rlaunch_wire::needs::{Preload, PreloadedFile, When};

use super::environment::working_directory;
use crate::cli::options::PreparationOptions;
use crate::failure::Failure;
use crate::invocation::ProgramLine;

/// The list goes to every host, and into the journal.
const MAX_FILES: usize = 10_000;

/// Also tells each program what the job's folder is to it.
pub(super) fn plan(
    options: &PreparationOptions,
    lines: &[ProgramLine],
    programs: &mut [Program],
    directory: Option<&Path>,
) -> Result<Option<Preload>, Failure> {
    let named = options.preload.iter().chain(&options.preload_files);
    let mut paths =
        named.map(|path| working_directory(Some(path))).collect::<Result<Vec<_>, _>>()?;
    let as_directory = if paths.is_empty() { When::IfItsOwnIsMissing } else { When::Always };
    if paths.is_empty() && !options.preload_binary {
        return Ok(None);
    }
    for (line, program) in lines.iter().zip(programs) {
        if options.preload_binary {
            let binary = find(&program.argv[0])?;
            program.folder.binary = binary.file_name().map(Into::into);
            paths.push(binary);
        }
        if line.options.wdir.is_none() {
            program.folder.as_directory = as_directory;
        }
    }
    if paths.len() > MAX_FILES {
        return Err(Failure::usage(format!(
            "that is over the limit of {MAX_FILES} files to preload; pack them into one"
        )));
    }
    let mut by_name = BTreeMap::<OsString, &PathBuf>::new();
    for path in &paths {
        let first = *by_name.entry(path.file_name().unwrap_or_default().into()).or_insert(path);
        if first != path && fs::canonicalize(first).ok() != fs::canonicalize(path).ok() {
            let (first, path) = (first.display(), path.display());
            return Err(Failure::usage(format!(
                "cannot preload both {first} and {path} into one folder; rename one"
            )));
        }
    }
    let files = by_name.into_iter().map(|(name, path)| {
        inspect(path, name).map_err(|error| {
            Failure::usage(format!("cannot preload {}: {}", path.display(), describe(&error)))
        })
    });
    Ok(Some(Preload {
        files: files.collect::<Result<_, _>>()?,
        directory: directory.map(Into::into),
    }))
}

/// As the caller's shell would, and then in the caller's directory.
fn find(program: &OsStr) -> Result<PathBuf, Failure> {
    let own = || Some(PathBuf::from(program)).filter(|path| path.is_file());
    let Some(path) = find_in_path(program).or_else(own) else {
        let message = format!(
            "the program {} was not found here, so it cannot be preloaded",
            program.display()
        );
        return Err(Failure(Outcome::failure(exit::NOT_FOUND, message)));
    };
    working_directory(Some(&path))
}

fn inspect(path: &Path, name: OsString) -> io::Result<PreloadedFile> {
    // Before it is opened, which would block on a pipe.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other(
            "it is not a plain file; name the files in it, or pack them into one",
        ));
    }
    let mut file = BufReader::with_capacity(Preload::PIECE_BYTES as usize, File::open(path)?);
    let (mut checksum, mut bytes) = (crc32fast::Hasher::new(), 0);
    while let block @ [_, ..] = file.fill_buf()? {
        let length = block.len();
        checksum.update(block);
        file.consume(length);
        bytes += length as u64;
    }
    let (source, mode) = (path.into(), metadata.mode() & 0o777);
    Ok(PreloadedFile { source, name, bytes, mode, crc32: checksum.finalize() })
}
