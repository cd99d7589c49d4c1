//! Reads the pieces of the files that a job preloads.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::needs::Preload;

use crate::driver::off_thread;
use crate::os;

pub(super) async fn read_piece(job: Arc<JobRequest>, number: u64) -> Result<Bytes, String> {
    let piece = off_thread(move || job.launch.needs.preload.as_ref().map(|all| read(all, number)));
    let piece = piece.await.map_err(|error| format!("cannot preload: {}", os::diagnose(&error)))?;
    piece.unwrap_or(Ok(Bytes::new()))
}

/// It may block, as on a slow file server.
fn read(preload: &Preload, number: u64) -> Result<Bytes, String> {
    let (mut piece, mut offset) = (Vec::new(), number * Preload::PIECE_BYTES);
    for file in &preload.files {
        let (start, room) = (piece.len(), Preload::PIECE_BYTES - piece.len() as u64);
        let length = file.bytes.saturating_sub(offset).min(room) as usize;
        if length > 0 {
            piece.resize(start + length, 0);
            let read =
                File::open(&file.source).and_then(|f| f.read_exact_at(&mut piece[start..], offset));
            read.map_err(|error| explain(&file.source.to_string_lossy(), &error))?;
        }
        offset = offset.saturating_sub(file.bytes);
    }
    Ok(piece.into())
}

fn explain(path: &str, error: &io::Error) -> String {
    let why = match error.kind() {
        ErrorKind::UnexpectedEof => "it has become shorter".into(),
        _ => os::describe(error),
    };
    format!("cannot preload {path}: {why}\nit must stay as it is until the job has ended")
}
