//! Files that a writer on another machine can go on with, after this one has died at any moment.
//!
//! The next writer goes on at the length that the ledger has, and the hosts send the rest again. Each write names its
//! offset, so a deposed writer that still runs adds nothing twice. Files are cut to their lengths only
//! at the job's end, which a deposed writer never hears of.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rlaunch_os as os;
use rlaunch_wire::PartId;
use rlaunch_wire::client::Bookmark;

use super::files::naming;

/// Holds the bookmark's token while the job runs.
const MARKER: &str = ".rlaunch-writer";

pub(super) struct BookmarkedFiles {
    /// A random number, which tells whether a directory is the one that the lengths were taken in.
    token: u64,
    /// `None` until the directory has been entered.
    marker: Option<PathBuf>,
    lengths: BTreeMap<OsString, u64>,
    /// The files that this writer has written to.
    own: BTreeSet<PathBuf>,
    /// The files whose lengths the head has yet to hear.
    unsaved: BTreeSet<PathBuf>,
}

impl BookmarkedFiles {
    pub fn new(token: u64, lengths: BTreeMap<OsString, u64>) -> Self {
        Self { token, marker: None, lengths, own: BTreeSet::new(), unsaved: BTreeSet::new() }
    }

    /// If it is not the directory that the last writer had, the bookmark begins anew.
    pub fn enter_directory(&mut self, directory: &Path) -> io::Result<()> {
        let marker = directory.join(MARKER);
        if self.marker.is_none() && !holds_token(&marker, self.token) {
            self.token = os::random_seed();
            self.lengths.clear();
            write_token(&marker, self.token).map_err(|error| naming(&marker, &error))?;
        }
        self.marker = Some(marker);
        Ok(())
    }

    /// Cuts the files to their lengths. What lies beyond is from an earlier writer, and was lost with
    /// its host before it could come again.
    pub fn finish(&self) {
        for path in &self.own {
            if let Ok(file) = File::options().write(true).open(path) {
                let _ = file.set_len(self.lengths[path.as_os_str()]);
            }
        }
        if let Some(marker) = &self.marker {
            let _ = fs::remove_file(marker);
        }
    }

    /// What a file holds when it is first heard of stays.
    pub fn note(&mut self, path: PathBuf) -> io::Result<()> {
        if !self.lengths.contains_key(path.as_os_str()) {
            let length = path.metadata().map_err(|error| naming(&path, &error))?.len();
            self.lengths.insert(path.clone().into(), length);
            self.unsaved.insert(path);
        }
        Ok(())
    }

    pub fn append(&mut self, path: PathBuf, bytes: &[u8]) -> io::Result<()> {
        self.write_at_length(&path, bytes).map_err(|error| naming(&path, &error))?;
        self.unsaved.insert(path);
        Ok(())
    }

    fn write_at_length(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let length = self.lengths.entry(path.into()).or_default();
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        if self.own.insert(path.into()) {
            // The file may be shorter here than the bookmark says, and must get no hole.
            *length = file.metadata()?.len().min(*length);
        }
        file.write_all_at(bytes, *length)?;
        *length += bytes.len() as u64;
        Ok(())
    }

    /// Puts what is new on the disk, and returns a bookmark of that. `None` if nothing is new.
    pub fn save(&mut self, chunks: BTreeMap<PartId, u64>) -> io::Result<Option<Bookmark>> {
        let mut lengths = BTreeMap::new();
        for path in std::mem::take(&mut self.unsaved) {
            // A device such as /dev/null refuses a sync.
            if self.own.contains(&path) && path.is_file() {
                let synced = File::open(&path).and_then(|file| file.sync_data());
                synced.map_err(|error| naming(&path, &error))?;
            }
            lengths.insert(path.clone().into(), self.lengths[path.as_os_str()]);
        }
        let has_news = !chunks.is_empty() || !lengths.is_empty();
        Ok(has_news.then_some(Bookmark { token: self.token, chunks, lengths }))
    }
}

fn holds_token(marker: &Path, token: u64) -> bool {
    fs::read_to_string(marker).is_ok_and(|text| text == token.to_string())
}

fn write_token(marker: &Path, token: u64) -> io::Result<()> {
    let mut file = File::create(marker)?;
    file.write_all(token.to_string().as_bytes())?;
    file.sync_data()
}
