//! What the user is told while a job's files are sent to its hosts.

use rlaunch_wire::needs::Preload;

use crate::text::{count, size};

const BAR_CHARS: u64 = 20;

/// How far the slowest of the hosts has come.
pub struct Progress {
    pub stored_pieces: u64,
    pub pieces: u64,
    pub bytes: u64,
    pub hosts: usize,
}

/// The progress line, with a bar.
pub fn progress(progress: &Progress) -> String {
    let filled = progress.stored_pieces * BAR_CHARS / progress.pieces;
    let bar = "#".repeat(filled as usize);
    let width = BAR_CHARS as usize;
    let stored = size(progress.stored_pieces * Preload::PIECE_BYTES);
    let total = size(progress.bytes);
    let hosts = count(progress.hosts, "host");
    format!("preloading [{bar:width$}] {stored} of {total} to {hosts}")
}
