//! When each of the last files had changed on its host, as it was read.
//!
//! Hosts that share a directory may each send the same file, and the earlier reading may come last.
//! A file's own time cannot tell which is the later, since `cp -p` or `tar` sets it back when it is whole.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use rlaunch_wire::results::FileTime;

use super::copies::Location;

/// At least this many files are remembered, which is far more than can overtake one on its way.
const GENERATION: usize = 50_000;

/// By the digest of a file's location.
#[derive(Default)]
pub(super) struct ChangeTimes {
    hasher: RandomState,
    recent: HashMap<u64, FileTime>,
    older: HashMap<u64, FileTime>,
}

impl ChangeTimes {
    pub fn note(&mut self, at: &Location, changed: FileTime) {
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(self.key(at), changed);
    }

    pub fn get(&self, at: &Location) -> Option<FileTime> {
        let key = self.key(at);
        self.recent.get(&key).or_else(|| self.older.get(&key)).copied()
    }

    fn key(&self, at: &Location) -> u64 {
        self.hasher.hash_one((&at.host, &at.path))
    }
}
