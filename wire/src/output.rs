//! What a part sends to its job's output client.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Rank;
use crate::results::{Entry, Fetched};
use crate::tasks::TaskReport;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Some of a rank's output: whole lines, unless the rank paused in the middle of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub rank: Rank,
    pub stream: Stream,
    pub bytes: Bytes,
}

/// One item of a part's output stream. The three kinds share a stream because they must keep their
/// order: a file is fetched after the last line, and a task ends after its output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutputItem {
    Printed(Chunk),
    Fetched(Box<Fetched>),
    /// From a task list's executor.
    Tasks(TaskReport),
}

impl OutputItem {
    /// About how much memory it holds besides its own size. Windows count this.
    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Printed(chunk) => chunk.bytes.len(),
            Self::Fetched(fetched) => match &**fetched {
                Fetched::Entry { directory, path, entry } => {
                    let contents = match entry {
                        Entry::File(piece) => piece.bytes.len(),
                        Entry::Link(target) => target.len(),
                        Entry::Directory { .. } | Entry::Removed => 0,
                    };
                    directory.len() + path.len() + contents
                }
                Fetched::End => 0,
                Fetched::Round(round) => size_of_val(round.writers.as_slice()),
            },
            Self::Tasks(report) => size_of_val(report.news.as_slice()) + report.output.len(),
        }
    }

    /// The data that relays and the head pass on uncopied.
    pub fn bulk(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Printed(chunk) => Some(&mut chunk.bytes),
            Self::Fetched(fetched) => match &mut **fetched {
                Fetched::Entry { entry: Entry::File(piece), .. } => Some(&mut piece.bytes),
                _ => None,
            },
            Self::Tasks(report) => Some(&mut report.output),
        }
    }
}
