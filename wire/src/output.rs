//! What ranks print.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    /// No rank's: each chunk is the frame of a [`crate::results::Fetched`].
    Files,
}

/// Some of a rank's output: whole lines, unless the rank paused in the middle of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub rank: Rank,
    pub stream: Stream,
    pub bytes: Bytes,
}
