//! Reads the pieces of the files that a job preloads.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::needs::{Preload, PreloadedFile};

use crate::driver::off_thread;
use crate::os;

/// From where the user has them.
pub(crate) async fn read_original(job: Arc<JobRequest>, number: u64) -> Result<Bytes, String> {
    let (origin, here) = (job.launch.origin.clone(), os::host_name());
    let piece = off_thread(move || {
        let files = job.launch.needs.preload.as_ref();
        files.map_or(Ok(Bytes::new()), |files| {
            read(files, number, |file| file.source.clone().into())
        })
    });
    let piece = piece.await.map_err(|error| format!("cannot preload: {}", os::diagnose(&error)))?;
    piece.map_err(|why| match origin == here || origin.is_empty() {
        true => format!("{why}\nit must stay as it is until the job has ended"),
        false => format!(
            "{why}\nthe job came from {origin}, but its head is on {here}, and no host has a copy\n\
             submit it on {here}, or keep the file on a shared file system"
        ),
    })
}

/// It may block, as on a slow file server.
pub(crate) fn read(
    preload: &Preload,
    number: u64,
    path_of: impl Fn(&PreloadedFile) -> PathBuf,
) -> Result<Bytes, String> {
    let (mut piece, mut offset) = (Vec::new(), number * Preload::PIECE_BYTES);
    for file in &preload.files {
        let (start, room) = (piece.len(), Preload::PIECE_BYTES - piece.len() as u64);
        let length = file.bytes.saturating_sub(offset).min(room) as usize;
        if length > 0 {
            piece.resize(start + length, 0);
            let path = path_of(file);
            let read = File::open(&path).and_then(|f| f.read_exact_at(&mut piece[start..], offset));
            read.map_err(|error| explain(&path, &error))?;
        }
        offset = offset.saturating_sub(file.bytes);
    }
    Ok(piece.into())
}

fn explain(path: &Path, error: &io::Error) -> String {
    let why = match error.kind() {
        ErrorKind::UnexpectedEof => "it has become shorter".into(),
        _ => os::describe(error),
    };
    format!("cannot preload {}: {why}", path.display())
}
