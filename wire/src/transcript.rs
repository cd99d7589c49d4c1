//! How to write down what comes of a job, for whichever process does that.
//!
//! Paths are absolute. In a pattern, `%r` is the rank, `%R` the same with as many digits as the job's
//! size has, `%h` its host, `%a` its attempt, `%s` the stream, `%t` the time, `%_` a space,
//! and `%%` a percent sign. `%l` is its rank on its host, and `%w` its rank among all of torchrun's nodes.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::Rank;
use crate::output::Stream;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    pub label: bool,
    pub timestamp: bool,
    pub output_dir: Option<OsString>,
    /// Where a detached job without an `output_dir` gets one.
    pub submit_dir: OsString,
    pub result_file: Option<OsString>,
    /// A pattern that takes the place of `label`'s.
    pub label_format: Option<String>,
    /// The first rule that fits applies. Output that no rule fits is shown.
    pub rules: Vec<OutputRule>,
    pub has_summary: bool,
    /// Fetched files go in a directory here that is named after their host.
    pub fetch_dir: Option<OsString>,
    /// torchrun's number for this machine, if each node is a job of its own. Otherwise 0.
    pub node_rank: u32,
    /// A detached job's events go into its log.
    pub is_verbose: bool,
}

/// What is to become of one stream, of one rank or of all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputRule {
    pub stream: Stream,
    /// `None` fits every rank.
    pub rank: Option<Rank>,
    /// The pattern of a file that gets the output.
    pub file: Option<OsString>,
    /// Whether the output also goes to the terminal, or to `output_dir`.
    pub is_shown: bool,
    /// A pattern to put before the lines that are shown, and not before those in the file.
    pub label: Option<String>,
}

impl OutputRule {
    pub fn fits(&self, rank: Rank, stream: Stream) -> bool {
        self.stream == stream && self.rank.is_none_or(|own| own == rank)
    }
}

impl Transcript {
    /// Whether the writer must be told which host each piece of output is from.
    pub fn names_hosts(&self) -> bool {
        self.fetch_dir.is_some() || self.patterns().any(|pattern| has_field(pattern, b'h'))
    }

    /// Whether the writer must be told the local rank of each piece of output.
    pub fn names_local_ranks(&self) -> bool {
        self.patterns().any(|pattern| has_field(pattern, b'l'))
    }

    fn patterns(&self) -> impl Iterator<Item = &[u8]> {
        let files = self.rules.iter().flat_map(|rule| &rule.file);
        let labels = self.rules.iter().flat_map(|rule| &rule.label).chain(&self.label_format);
        files.map(|file| file.as_encoded_bytes()).chain(labels.map(String::as_bytes))
    }
}

/// Whether the pattern can be filled in only once the rank's place is known.
pub fn names_place(pattern: &[u8]) -> bool {
    has_field(pattern, b'h') || has_field(pattern, b'l')
}

fn has_field(pattern: &[u8], letter: u8) -> bool {
    pattern.windows(2).any(|pair| pair == [b'%', letter])
}
