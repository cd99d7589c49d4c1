//! Lists the files that a job preloads, with their checksums.

mod links;
mod listing;
mod products;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rlaunch_os::{describe, find_in_path};
use rlaunch_wire::client::Outcome;
use rlaunch_wire::exit;
use rlaunch_wire::job::Program;
use rlaunch_wire::needs::{FileKind, Preload, PreloadedFile, When};
use rlaunch_wire::results::FileTime;

use self::links::Links;
use self::listing::{Listing, Source};
use self::products::Products;
use super::environment::absolute;
use crate::failure::Failure;
use crate::settings::{Config, Options};

/// Also tells each program what the job's folder is to it.
pub(super) fn plan(
    options: &Options,
    config: &Config,
    programs: &mut [Program],
) -> Result<Option<Preload>, Failure> {
    let chosen = &options.preparation;
    let listed = chosen.preload_files.iter().flatten();
    let named: Vec<_> = chosen.preload.iter().chain(listed).collect();
    if named.is_empty() && !chosen.preload_binary {
        return Ok(None);
    }

    let mut listing = Listing::new(Products::of(options));
    for path in &named {
        // `.` and `..` have no name to go by.
        if path.file_name().is_some() {
            listing.add(&absolute(path)?)?;
        } else {
            listing.add_contents(&absolute(path)?)?;
        }
    }
    for (own, program) in options.of_each_program().zip(programs) {
        if chosen.preload_binary {
            let binary = find(&program.argv[0])?;
            refuse_venv_python(&binary)?;
            program.folder.binary = binary.file_name().map(Into::into);
            listing.add(&binary)?;
        }
        if options.wdir_of(own).is_none() {
            program.folder.as_directory =
                if named.is_empty() { When::IfItsOwnIsMissing } else { When::Always };
        }
    }

    let files = inspect_all(&listing)?;
    if let Some(omissions) = listing.describe_omissions() {
        log::warn!("{omissions}");
    }
    Ok(Some(Preload { files, directory: config.preload_directory.clone().map(Into::into) }))
}

/// Looks where the caller's shell would, and then in the caller's directory.
fn find(program: &OsStr) -> Result<PathBuf, Failure> {
    let here = Path::new(program);
    let Some(path) = find_in_path(program).or_else(|| here.is_file().then(|| here.into())) else {
        let message = format!(
            "the program {} was not found here, so it cannot be preloaded",
            program.display()
        );
        return Err(Failure(Outcome::failure(exit::NOT_FOUND, message)));
    };
    absolute(&path)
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

fn inspect_all(listing: &Listing) -> Result<Vec<PreloadedFile>, Failure> {
    let links = Links::new(listing);
    let mut files = Vec::new();
    for (name, source) in &listing.sources {
        let file = inspect(name, source, &links).map_err(|error| {
            let path = source.path.display();
            Failure::usage(format!("cannot preload {path}: {}", describe(&error)))
        })?;
        files.push(file);
    }
    Ok(files)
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

    // The kind is checked before the file is opened, which would block on a pipe.
    let metadata = fs::metadata(path)?;
    listed.mode = metadata.mode() & 0o777;
    listed.modified = FileTime::modified(&metadata);
    if metadata.is_dir() {
        return Ok(PreloadedFile { kind: FileKind::Directory, ..listed });
    }
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file or a directory"));
    }

    let mut file = BufReader::with_capacity(Preload::PIECE_BYTES as usize, File::open(path)?);
    let mut checksum = crc32fast::Hasher::new();
    loop {
        let block = file.fill_buf()?;
        let length = block.len();
        if length == 0 {
            break;
        }
        checksum.update(block);
        file.consume(length);
        listed.bytes += length as u64;
    }
    Ok(PreloadedFile { crc32: checksum.finalize(), ..listed })
}
