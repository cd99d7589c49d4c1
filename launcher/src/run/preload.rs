//! Lists the files that a job preloads, with their checksums.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};
use rlaunch_actors::os::{describe, find_in_path};
use rlaunch_wire::client::Outcome;
use rlaunch_wire::exit;
use rlaunch_wire::job::Program;
use rlaunch_wire::needs::{FileKind, Preload, PreloadedFile, When};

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
    let paths = named.map(|path| Ok((working_directory(Some(path))?, path.file_name().is_none())));
    let mut paths = paths.collect::<Result<Vec<_>, Failure>>()?;
    let as_directory = if paths.is_empty() { When::IfItsOwnIsMissing } else { When::Always };
    if paths.is_empty() && !options.preload_binary {
        return Ok(None);
    }
    for (line, program) in lines.iter().zip(programs) {
        if options.preload_binary {
            let binary = find(&program.argv[0])?;
            program.folder.binary = binary.file_name().map(Into::into);
            paths.push((binary, false));
        }
        if line.options.wdir.is_none() {
            program.folder.as_directory = as_directory;
        }
    }
    let mut by_name = BTreeMap::<PathBuf, PathBuf>::new();
    for entry in paths.iter().flat_map(|(path, is_spread)| entries(path, *is_spread)) {
        let (name, path) = entry?;
        let first = by_name.entry(name).or_insert_with(|| path.clone());
        if *first != path && fs::canonicalize(&first).ok() != fs::canonicalize(&path).ok() {
            let (first, path) = (first.display(), path.display());
            return Err(Failure::usage(format!(
                "cannot preload both {first} and {path} into one folder; rename one"
            )));
        } else if by_name.len() > MAX_FILES {
            return Err(Failure::usage(format!(
                "that is over the limit of {MAX_FILES} files to preload; pack them into one, or list some in .gitignore"
            )));
        }
    }
    let named = BTreeSet::from_iter(paths.iter().map(|(path, _)| path));
    let files = by_name.into_iter().map(|(name, path)| {
        inspect(&path, name.into(), named.contains(&path)).map_err(|error| {
            Failure::usage(format!("cannot preload {}: {}", path.display(), describe(&error)))
        })
    });
    Ok(Some(Preload {
        files: files.collect::<Result<_, _>>()?,
        directory: directory.map(Into::into),
    }))
}

/// Each with its path in the job's folder. A directory that `is_spread` is that folder.
fn entries(
    root: &Path,
    is_spread: bool,
) -> impl Iterator<Item = Result<(PathBuf, PathBuf), Failure>> {
    let top = PathBuf::from(root.file_name().filter(|_| !is_spread).unwrap_or_default());
    let walk = root.is_dir().then(|| {
        let mut walk = WalkBuilder::new(root);
        walk.hidden(false).ignore(false).require_git(false).parents(is_in_repository(root));
        walk.filter_entry(|entry| entry.file_name() != ".git").build()
    });
    let own = (!is_spread).then(|| Ok((top.clone(), root.to_owned())));
    let inner =
        walk.into_iter().flatten().filter(|entry| !entry.as_ref().is_ok_and(|it| it.depth() == 0));
    // A socket or a pipe means nothing on another host.
    let is_special = |entry: &DirEntry| {
        entry.file_type().is_some_and(|it| !(it.is_file() || it.is_dir() || it.is_symlink()))
    };
    own.into_iter().chain(inner.filter(move |entry| !entry.as_ref().is_ok_and(is_special)).map(
        move |entry| {
            let path = entry
                .map_err(|error| Failure::usage(format!("cannot preload {error}")))?
                .into_path();
            Ok((top.join(path.strip_prefix(root).unwrap_or(&path)), path))
        },
    ))
}

/// Outside one, a `.gitignore` further up is about something else.
fn is_in_repository(path: &Path) -> bool {
    path.ancestors().any(|directory| directory.join(".git").exists())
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

/// A link that the user has named is followed, and one within a directory stays a link.
fn inspect(path: &Path, name: OsString, is_named: bool) -> io::Result<PreloadedFile> {
    // Before it is opened, which would block on a pipe.
    let metadata = if is_named { fs::metadata(path) } else { fs::symlink_metadata(path) }?;
    let (source, mode) = (path.into(), metadata.mode() & 0o777);
    let empty = PreloadedFile { source, name, bytes: 0, mode, crc32: 0, kind: FileKind::Plain };
    if metadata.is_dir() {
        return Ok(PreloadedFile { kind: FileKind::Directory, ..empty });
    } else if metadata.is_symlink() {
        return Ok(PreloadedFile { kind: FileKind::Link(fs::read_link(path)?.into()), ..empty });
    } else if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file or a directory"));
    }
    let mut file = BufReader::with_capacity(Preload::PIECE_BYTES as usize, File::open(path)?);
    let (mut checksum, mut bytes) = (crc32fast::Hasher::new(), 0);
    while let block @ [_, ..] = file.fill_buf()? {
        let length = block.len();
        checksum.update(block);
        file.consume(length);
        bytes += length as u64;
    }
    Ok(PreloadedFile { bytes, crc32: checksum.finalize(), ..empty })
}
