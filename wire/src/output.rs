//! What ranks print.

use std::ffi::OsString;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    /// No rank's: each chunk is the frame of a [`Fetched`].
    Files,
}

/// What a host sends of the files that a job fetches. Paths are relative to the ranks' directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    /// That directory, for messages.
    pub directory: OsString,
    pub path: OsString,
    pub piece: Result<FilePiece, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FilePiece {
    pub offset: u64,
    pub bytes: Bytes,
    /// The file's permissions, with its last piece.
    pub mode: Option<u32>,
}

/// Some of a rank's output: whole lines, unless the rank paused in the middle of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub rank: Rank,
    pub stream: Stream,
    pub bytes: Bytes,
}
