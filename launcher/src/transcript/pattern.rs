//! Fills in the patterns of labels and file names. `wire/src/transcript.rs` lists their fields.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::SystemTime;

use rlaunch_wire::Rank;
use rlaunch_wire::output::Stream;

/// What is known of where some output is from, besides its rank and its stream.
#[derive(Default)]
pub(super) struct Origin {
    pub host: String,
    /// The head says it only if a pattern asks for it. A task's is its number.
    pub local_rank: u32,
    /// torchrun's number for this machine. Each node before it has as many ranks as this job.
    pub node_rank: u32,
    pub attempt: u32,
    /// How many ranks or tasks there are, or 0 if that is not known.
    pub job_size: u32,
}

impl Origin {
    /// A `%` before a letter that names no field stays as it is.
    pub fn fill(&self, pattern: &[u8], rank: Rank, stream: Stream) -> Vec<u8> {
        let mut filled = Vec::new();
        let mut rest = pattern;
        while let Some((&byte, after)) = rest.split_first() {
            rest = after;
            if byte == b'%'
                && let Some((&letter, after)) = rest.split_first()
                && let Some(value) = self.field(letter, rank, stream)
            {
                filled.extend(value.bytes());
                rest = after;
            } else {
                filled.push(byte);
            }
        }
        filled
    }

    pub fn path(&self, pattern: &OsStr, rank: Rank, stream: Stream) -> PathBuf {
        OsString::from_vec(self.fill(pattern.as_bytes(), rank, stream)).into()
    }

    fn field(&self, letter: u8, rank: Rank, stream: Stream) -> Option<String> {
        let value = match letter {
            b'r' => rank.to_string(),
            b'R' => {
                let digits = self.job_size.to_string().len();
                format!("{rank:0digits$}")
            }
            b'l' => self.local_rank.to_string(),
            b'w' => {
                let on_earlier_nodes = u64::from(self.node_rank) * u64::from(self.job_size);
                (on_earlier_nodes + u64::from(rank)).to_string()
            }
            b'h' => self.host.clone(),
            b'a' => self.attempt.to_string(),
            b's' => match stream {
                Stream::Stdout => "stdout".into(),
                Stream::Stderr => "stderr".into(),
            },
            b't' => humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            b'_' => " ".into(),
            b'%' => "%".into(),
            _ => return None,
        };
        Some(value)
    }
}

/// Whether no two tasks share the file that the pattern names.
pub(super) fn names_task(pattern: &[u8]) -> bool {
    has_any_field(pattern, b"rRlw")
}

pub(super) fn names_attempt(pattern: &[u8]) -> bool {
    has_any_field(pattern, b"a")
}

fn has_any_field(pattern: &[u8], letters: &[u8]) -> bool {
    let mut bytes = pattern.iter();
    while let Some(byte) = bytes.next() {
        if *byte == b'%' && bytes.next().is_some_and(|letter| letters.contains(letter)) {
            return true;
        }
    }
    false
}
