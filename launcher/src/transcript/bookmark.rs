//! Files that a writer on another machine can go on with, after this one has died at any moment.
//!
//! It goes on at the length that the ledger has, and the hosts send the rest again. Each write names its
//! offset, so a deposed writer that still runs adds nothing twice. Files are cut to their lengths only
//! at the job's end, which a deposed writer never hears of.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rlaunch_actors::os;
use rlaunch_wire::PartId;
use rlaunch_wire::client::Bookmark;

use super::files::naming;

/// Holds the bookmark's token while the job runs.
const MARKER: &str = ".rlaunch-writer";

pub(super) struct BookmarkedFiles {
    token: u64,
    marker: Option<PathBuf>,
    lengths: BTreeMap<OsString, u64>,
    /// Those that this writer has written to.
    own: BTreeSet<PathBuf>,
    /// Those whose lengths the head has yet to hear.
    unsaved: BTreeSet<PathBuf>,
}

impl BookmarkedFiles {
    pub fn new(token: u64, lengths: BTreeMap<OsString, u64>) -> Self {
        Self { token, marker: None, lengths, own: BTreeSet::new(), unsaved: BTreeSet::new() }
    }

    /// If it is not the directory that the last writer had, the bookmark begins anew.
    pub fn enter_directory(&mut self, directory: &Path) -> io::Result<()> {
        let marker = directory.join(MARKER);
        if self.marker.is_none() && fs::read_to_string(&marker).ok() != Some(self.token.to_string())
        {
            (self.token, self.lengths) = (os::random_seed(), BTreeMap::new());
            let written = File::create(&marker).and_then(|mut file| {
                file.write_all(self.token.to_string().as_bytes()).and_then(|()| file.sync_data())
            });
            written.map_err(|error| naming(&marker, &error))?;
        }
        self.marker = Some(marker);
        Ok(())
    }

    /// What lies beyond is from an earlier writer, and was lost with its host before it could come again.
    pub fn finish(&self) {
        for path in &self.own {
            let file = File::options().write(true).open(path);
            let _ = file.and_then(|file| file.set_len(self.lengths[path.as_os_str()]));
        }
        let _ = self.marker.as_ref().map(fs::remove_file);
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
        let length = self.lengths.entry(path.clone().into()).or_default();
        let written =
            File::options().write(true).create(true).truncate(false).open(&path).and_then(|file| {
                if self.own.insert(path.clone()) {
                    *length = file.metadata()?.len().min(*length);
                }
                file.write_all_at(bytes, *length)
            });
        written.map_err(|error| naming(&path, &error))?;
        *length += bytes.len() as u64;
        self.unsaved.insert(path);
        Ok(())
    }

    /// Puts what is new on the disk. `None` if nothing is.
    pub fn save(&mut self, chunks: BTreeMap<PartId, u64>) -> io::Result<Option<Bookmark>> {
        let mut lengths = BTreeMap::new();
        for path in std::mem::take(&mut self.unsaved) {
            // A device such as /dev/null refuses a sync.
            if self.own.contains(&path) && path.is_file() {
                File::open(&path)
                    .and_then(|file| file.sync_data())
                    .map_err(|error| naming(&path, &error))?;
            }
            lengths.insert(path.clone().into(), self.lengths[path.as_os_str()]);
        }
        let has_news = !(chunks.is_empty() && lengths.is_empty());
        Ok(has_news.then_some(Bookmark { token: self.token, chunks, lengths }))
    }
}
