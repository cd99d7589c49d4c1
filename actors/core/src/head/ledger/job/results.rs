//! Where the files are that a job's ranks have written, and whether those asked for have come back.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use rlaunch_wire::results::{Directories, FileSample, ResultsReport, Survey};
use rlaunch_wire::{PartId, Position};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// For each part, the directories that it has not accounted for. A part that is lost stays here.
    unsettled: BTreeMap<PartId, Directories>,
    /// The folders of preloaded files that were last seen to hold results.
    kept: BTreeMap<(Position, OsString), FileSample>,
    /// The hosts whose files did not all come back, and will not be made again. Each has the
    /// files that it could not read, or none if it never finished sending.
    missing: BTreeMap<Position, Vec<String>>,
    /// The indexes of the patterns that have matched on some host.
    matched: BTreeSet<u32>,
}

impl Results {
    pub(super) fn apply(&mut self, part: PartId, report: ResultsReport) {
        let unsettled = self.unsettled.entry(part).or_default();
        match report {
            ResultsReport::Directories(directories) => *unsettled = directories,
            ResultsReport::Surveyed(Survey { folder, unsent }) => {
                unsettled.folder = None;
                let place = (part.position, folder);
                if let Some(files) = unsent {
                    self.kept.insert(place, files);
                } else {
                    self.kept.remove(&place);
                }
            }
            ResultsReport::Fetched(summary) => {
                self.matched.extend(summary.matched);
                if summary.problems.is_empty() {
                    unsettled.fetch_from.clear();
                } else {
                    self.missing.insert(part.position, summary.problems);
                }
            }
        }
        if *unsettled == Directories::default() {
            self.unsettled.remove(&part);
        }
    }

    /// The part has ended, and its ranks will not all make their files again.
    pub(super) fn give_up_on(&mut self, part: PartId) {
        if self.awaits_fetch(part) {
            self.missing.entry(part.position).or_default();
        }
    }

    /// The part was an executor. Its tasks whose files have not come run again, so no file is
    /// missing. A folder of preloaded files that it has not accounted for is still there.
    pub(super) fn excuse(&mut self, part: PartId) {
        let Some(unsettled) = self.unsettled.get_mut(&part) else { return };
        unsettled.fetch_from.clear();
        if unsettled.folder.is_none() {
            self.unsettled.remove(&part);
        }
    }

    /// All the job's ranks start again.
    pub(super) fn start_over(&mut self) {
        self.missing.clear();
    }

    pub fn awaits_fetch(&self, part: PartId) -> bool {
        self.unsettled.get(&part).is_some_and(|directories| !directories.fetch_from.is_empty())
    }

    pub fn missing(&self) -> &BTreeMap<Position, Vec<String>> {
        &self.missing
    }

    pub fn has_matched(&self, pattern: u32) -> bool {
        self.matched.contains(&pattern)
    }

    /// Each directory that holds results or may, with the files if they are known.
    pub fn places(&self) -> BTreeMap<(Position, &OsString), Option<&FileSample>> {
        let mut places = BTreeMap::new();
        for (part, directories) in &self.unsettled {
            for directory in directories.folder.iter().chain(&directories.fetch_from) {
                places.insert((part.position, directory), None);
            }
        }
        for ((host, folder), files) in &self.kept {
            places.insert((*host, folder), Some(files));
        }
        places
    }
}
