//! Lists the files that a job preloads, with their checksums.

mod links;
mod listing;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rlaunch_actors::os::{describe, find_in_path};
use rlaunch_wire::client::Outcome;
use rlaunch_wire::exit;
use rlaunch_wire::job::Program;
use rlaunch_wire::needs::{FileKind, Preload, PreloadedFile, When};
use rlaunch_wire::results::FileTime;

use self::links::Links;
use self::listing::{Listing, Source};
use super::environment::working_directory;
use crate::cli::options::PreparationOptions;
use crate::failure::Failure;
use crate::invocation::ProgramLine;
use crate::verbosity::warn;

/// Also tells each program what the job's folder is to it.
pub(super) fn plan(
    options: &PreparationOptions,
    lines: &[ProgramLine],
    programs: &mut [Program],
    directory: Option<&Path>,
) -> Result<Option<Preload>, Failure> {
    let named = Vec::from_iter(options.preload.iter().chain(&options.preload_files));
    if named.is_empty() && !options.preload_binary {
        return Ok(None);
    }
    let mut listing = Listing::default();
    for path in &named {
        let absolute = working_directory(Some(path))?;
        if path.file_name().is_some() {
            listing.add(&absolute)?;
        } else {
            listing.add_contents(&absolute)?;
        }
    }
    for (line, program) in lines.iter().zip(programs) {
        if options.preload_binary {
            let binary = find(&program.argv[0])?;
            refuse_venv_python(&binary)?;
            program.folder.binary = binary.file_name().map(Into::into);
            listing.add(&binary)?;
        }
        if line.options.wdir.is_none() {
            program.folder.as_directory =
                if named.is_empty() { When::IfItsOwnIsMissing } else { When::Always };
        }
    }
    let links = Links::new(&listing);
    let mut files = Vec::new();
    for (name, source) in &listing.sources {
        files.push(inspect(name, source, &links).map_err(|error| {
            let path = source.path.display();
            Failure::usage(format!("cannot preload {path}: {}", describe(&error)))
        })?);
    }
    if let Some(omissions) = listing.describe_omissions() {
        warn(&omissions);
    }
    Ok(Some(Preload { files, directory: directory.map(Into::into) }))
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

/// Python finds its venv by where it is, so a copy elsewhere would run with other packages.
fn refuse_venv_python(binary: &Path) -> Result<(), Failure> {
    let name = binary.file_name().unwrap_or_default().as_encoded_bytes();
    match binary.ancestors().nth(2) {
        Some(venv) if name.starts_with(b"python") && venv.join("pyvenv.cfg").exists() => {
            Err(Failure::usage(format!(
                "--preload-binary would take {} out of its venv\n\
                 send the whole venv with --preload {}, or keep it on a shared file system",
                binary.display(),
                venv.display()
            )))
        }
        _ => Ok(()),
    }
}

fn inspect(name: &Path, source: &Source, links: &Links) -> io::Result<PreloadedFile> {
    let path = &source.path;
    let mut listed = PreloadedFile {
        source: path.into(),
        name: name.into(),
        bytes: 0,
        mode: 0,
        modified: FileTime::default(),
        crc32: 0,
        kind: FileKind::Plain,
    };
    if !source.is_named && path.is_symlink() {
        listed.kind = links.kind_of(name, path)?;
        if listed.kind != FileKind::Plain {
            return Ok(listed);
        }
    }
    // Before it is opened, which would block on a pipe.
    let metadata = fs::metadata(path)?;
    listed.mode = metadata.mode() & 0o777;
    listed.modified = FileTime::modified(&metadata);
    if metadata.is_dir() {
        return Ok(PreloadedFile { kind: FileKind::Directory, ..listed });
    } else if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file or a directory"));
    }
    let mut file = BufReader::with_capacity(Preload::PIECE_BYTES as usize, File::open(path)?);
    let mut checksum = crc32fast::Hasher::new();
    while let block @ [_, ..] = file.fill_buf()? {
        let length = block.len();
        checksum.update(block);
        file.consume(length);
        listed.bytes += length as u64;
    }
    Ok(PreloadedFile { crc32: checksum.finalize(), ..listed })
}
