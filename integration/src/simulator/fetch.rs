//! Hosts that send a job's files back after its ranks have ended, and the check that all of them arrive.

use std::collections::{BTreeMap, BTreeSet};

use rlaunch_core::daemon::JobInput;
use rlaunch_wire::output::{Chunk, OutputItem};
use rlaunch_wire::results::{Directories, Entry, FetchSummary, Fetched, FilePiece, FileTime};
use rlaunch_wire::{AttemptId, PartId};

use super::ranks::{number_of, numbered};
use super::{Event, Pid, Work, World};

/// The longest that a host takes to read one chunk, in milliseconds.
const READ_MS: u64 = 300;
const CHUNK_BYTES: usize = 1000;

/// One part's files, from its start until they are sent or given up.
pub(super) struct Fetch {
    chunks: u64,
    sent: u64,
    /// Its ranks have ended.
    has_begun: bool,
}

/// The chunks of each part's files that an output client has written.
#[derive(Default)]
pub(super) struct FetchedFiles(BTreeMap<PartId, BTreeSet<u64>>);

impl FetchedFiles {
    /// Stores a piece of a file, and hands back what a rank has printed. An output client that takes
    /// over may write some again.
    pub fn sift(&mut self, part: PartId, item: OutputItem) -> Option<Chunk> {
        match item {
            OutputItem::Printed(chunk) => Some(chunk),
            OutputItem::Fetched(fetched) => {
                if let Fetched::Entry { entry: Entry::File(piece), .. } = *fetched {
                    self.0.entry(part).or_default().insert(number_of(&piece.bytes));
                }
                None
            }
            OutputItem::Tasks(_) => panic!("output: news of tasks in a job of ranks"),
        }
    }

    pub fn count(&self, part: PartId) -> u64 {
        self.0.get(&part).map_or(0, |chunks| chunks.len() as u64)
    }
}

impl World {
    /// For a part whose ranks are about to start.
    pub(super) fn plan_fetch(&mut self, pid: Pid, id: AttemptId, chunks: u64) {
        let fetch = Fetch { chunks, sent: 0, has_begun: false };
        self.daemon(pid).unwrap().fetches.insert(id, fetch);
        let directories = Directories { folder: None, fetch_from: vec!["/work".into()] };
        self.tell_job(pid, id, JobInput::Directories(directories));
    }

    /// For a part whose ranks have ended.
    pub(super) fn fetch_and_finish(&mut self, pid: Pid, id: AttemptId) {
        match self.daemon(pid).unwrap().fetches.get_mut(&id) {
            Some(fetch) => {
                fetch.has_begun = true;
                self.read_next_chunk(pid, id);
            }
            None => self.tell_job(pid, id, JobInput::Finished),
        }
    }

    fn read_next_chunk(&mut self, pid: Pid, id: AttemptId) {
        let delay = self.up_to(READ_MS);
        self.schedule(delay, Event::In(pid, Work::Fetch(id)));
    }

    pub(super) fn send_file_chunk(&mut self, pid: Pid, id: AttemptId) {
        let fetches = &mut self.daemon(pid).unwrap().fetches;
        let Some(fetch) = fetches.get_mut(&id) else { return };
        if fetch.sent < fetch.chunks {
            let piece = FilePiece {
                transfer: 0,
                offset: fetch.sent * CHUNK_BYTES as u64,
                bytes: numbered(fetch.sent, CHUNK_BYTES),
                file_bytes: fetch.chunks * CHUNK_BYTES as u64,
                mode: 0o644,
                modified: FileTime::default(),
                changed: FileTime::default(),
                revises: None,
            };
            let entry = Entry::File(piece);
            let fetched = Fetched::Entry { directory: "/work".into(), path: "out".into(), entry };
            fetch.sent += 1;
            self.tell_job(pid, id, JobInput::Fetched(fetched));
            return self.read_next_chunk(pid, id);
        }
        fetches.remove(&id);
        let summary = FetchSummary { matched: vec![0], problems: Vec::new() };
        self.tell_job(pid, id, JobInput::FilesSent(summary));
        self.tell_job(pid, id, JobInput::Finished);
    }

    pub(super) fn give_up_fetch(&mut self, pid: Pid, id: AttemptId) {
        let fetch = self.daemon(pid).and_then(|daemon| daemon.fetches.remove(&id));
        if fetch.is_some_and(|fetch| fetch.has_begun) {
            self.tell_job(pid, id, JobInput::Finished);
        }
    }
}
