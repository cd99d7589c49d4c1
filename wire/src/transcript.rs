//! How to write down what comes of a job, for whichever process does that.
//!
//! Paths are absolute. In a pattern, `%r` is the rank, `%R` the same with as many digits as the job's
//! size has, `%h` its host, `%a` its attempt, `%s` the stream, `%t` the time, `%_` a space,
//! and `%%` a percent sign.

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
    #[serde(default)]
    pub label_format: Option<String>,
    /// The first that fits applies. Output that none fits is shown.
    #[serde(default)]
    pub rules: Vec<OutputRule>,
    #[serde(default)]
    pub has_summary: bool,
    /// Fetched files go in a directory here that is named after their host.
    #[serde(default)]
    pub fetch_dir: Option<OsString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputRule {
    pub stream: Stream,
    /// `None` fits all.
    pub rank: Option<Rank>,
    /// A pattern.
    pub file: Option<OsString>,
    /// On the terminal, or in `output_dir`.
    pub is_shown: bool,
    /// A pattern to put before the lines that are shown, and not before those in the file.
    pub label: Option<String>,
}

impl Transcript {
    pub fn names_hosts(&self) -> bool {
        let files = self.rules.iter().flat_map(|rule| &rule.file);
        let labels = self.rules.iter().flat_map(|rule| &rule.label);
        let mut patterns = (files.map(|file| file.as_encoded_bytes()))
            .chain(labels.chain(&self.label_format).map(String::as_bytes));
        self.fetch_dir.is_some() || patterns.any(names_host)
    }
}

pub fn names_host(pattern: &[u8]) -> bool {
    pattern.windows(2).any(|pair| pair == b"%h")
}
