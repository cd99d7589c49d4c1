//! What has become of a job's standard input, and where its output goes.

use std::ffi::OsString;

use rlaunch_wire::PartId;
use rlaunch_wire::client::Bookmark;
use serde::{Deserialize, Serialize};

use crate::cause::InputLoss;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// Some rank was sent input from a file or a pipe, which a restart must give again.
    pub was_given: bool,
    /// It ended before the first byte, as `/dev/null` does.
    pub is_empty: bool,
    pub loss: Option<InputLoss>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InputChange {
    Given,
    WasEmpty,
    Lost(InputLoss),
}

impl Input {
    pub(super) fn apply(&mut self, change: InputChange) {
        match change {
            InputChange::Given => self.was_given = true,
            InputChange::WasEmpty => self.is_empty = true,
            InputChange::Lost(loss) => self.loss = Some(loss),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// It goes to files, through an output writer. The other fields are about those files.
    pub is_detached: bool,
    pub directory: Option<OsString>,
    pub bookmark: Bookmark,
    /// Each host and directory that has some of the files, oldest first.
    pub places: Vec<(String, OsString)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutputChange {
    Detached,
    /// The writer has made the files in this directory.
    FilesMade(OsString),
    /// The writer on this host has synced the files this far.
    Saved {
        news: Bookmark,
        host: String,
    },
}

impl Output {
    pub(super) fn apply(&mut self, change: OutputChange, is_running: impl Fn(PartId) -> bool) {
        match change {
            OutputChange::Detached => self.is_detached = true,
            OutputChange::FilesMade(directory) => self.directory = Some(directory),
            OutputChange::Saved { news, host } => {
                if self.bookmark.token != news.token {
                    self.bookmark.token = news.token;
                    self.bookmark.lengths.clear();
                    self.places.push((host, self.directory.clone().unwrap_or_default()));
                }
                let chunks = news.chunks.into_iter().filter(|&(part, _)| is_running(part));
                self.bookmark.chunks.extend(chunks);
                self.bookmark.lengths.extend(news.lengths);
            }
        }
    }
}
