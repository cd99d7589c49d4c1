//! Reads the pieces of the files that a job preloads.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_os as os;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::needs::{Preload, PreloadedFile};

use crate::driver::off_thread;

/// Reads one piece from where the user has the files.
pub(crate) async fn read_original(job: Arc<JobRequest>, number: u64) -> Result<Bytes, String> {
    let origin = job.launch.origin.clone();
    let reading = off_thread(move || match &job.launch.needs.preload {
        Some(preload) => read(preload, number, |file| file.source.clone().into()),
        None => Ok(Bytes::new()),
    });
    match reading.await {
        Ok(Ok(piece)) => Ok(piece),
        Ok(Err(why)) => Err(format!("{why}\n{}", advise(&origin))),
        Err(error) => Err(format!("cannot preload: {}", os::diagnose(&error))),
    }
}

/// What to do about a file that cannot be read, for a job that was submitted on `origin`.
fn advise(origin: &str) -> String {
    let here = os::host_name();
    if origin == here || origin.is_empty() {
        return "it must stay as it is until the job has ended".to_owned();
    }
    format!(
        "the job came from {origin}, but its head is on {here}, and no host has a copy\n\
         submit it on {here}, or keep the file on a shared file system"
    )
}

/// Reads one piece, which may span several files. It may block, as on a slow file server.
pub(crate) fn read(
    preload: &Preload,
    number: u64,
    path_of: impl Fn(&PreloadedFile) -> PathBuf,
) -> Result<Bytes, String> {
    let mut piece = Vec::new();
    // Where the piece begins, counted from the start of the file at hand.
    let mut offset = number * Preload::PIECE_BYTES;
    for file in &preload.files {
        let filled = piece.len();
        let room = Preload::PIECE_BYTES - filled as u64;
        let length = file.bytes.saturating_sub(offset).min(room) as usize;
        if length > 0 {
            piece.resize(filled + length, 0);
            let path = path_of(file);
            read_at(&path, offset, &mut piece[filled..]).map_err(|error| explain(&path, &error))?;
        }
        offset = offset.saturating_sub(file.bytes);
    }
    Ok(piece.into())
}

fn read_at(path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    File::open(path)?.read_exact_at(buffer, offset)
}

fn explain(path: &Path, error: &io::Error) -> String {
    let why = match error.kind() {
        ErrorKind::UnexpectedEof => "it has become shorter".into(),
        _ => os::describe(error),
    };
    format!("cannot preload {}: {why}", path.display())
}
