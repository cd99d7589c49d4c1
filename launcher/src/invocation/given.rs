//! One option of a command line, both as it was typed and as rlaunch reads it.

use std::ffi::OsStr;

#[derive(Debug)]
pub(super) struct Given {
    /// For messages, such as `-np` or `-outfile-pattern`.
    pub spelling: String,
    /// rlaunch's long name for it, with no dashes before it.
    pub name: String,
    /// Empty for a flag.
    pub value: String,
    /// The index of the program that it stands before.
    pub program: usize,
}

impl Given {
    /// `word` is `--name` or `--name=value`.
    pub fn new(spelling: &str, word: &OsStr, program: usize) -> Self {
        let word = word.to_string_lossy();
        let word = word.trim_start_matches('-');
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        Self { spelling: spelling.into(), name: name.into(), value: value.into(), program }
    }

    /// `names` have spaces between them.
    pub fn is_among(&self, names: &str) -> bool {
        names.split_whitespace().any(|name| name == self.name)
    }
}
