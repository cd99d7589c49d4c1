//! One replica's Raft log, and the ledger that its committed entries give. It is all in memory.

use std::collections::VecDeque;

use raft::prelude::{ConfState, Entry, HardState, Snapshot, SnapshotMetadata};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use rlaunch_wire::frame;
use rlaunch_wire::stream::Fragment;
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::head::{Ledger, Record};
use crate::stream::Joiner;

/// How much is kept of the entries that have been applied. A replica that lacks older ones is sent a
/// snapshot.
const KEPT_BYTES: usize = 256 << 10;

/// What a leader has decided on one input. All of it holds, or none. Each of its fragments is an entry.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Batch {
    pub dvm_time: Time,
    pub records: Vec<Record>,
}

/// All that the committed batches add up to.
#[derive(Clone, Debug, Default)]
pub(super) struct State {
    pub ledger: Ledger,
    /// The DVM's time, as of the last batch.
    pub dvm_time: Time,
}

#[derive(Clone, Copy, Debug, Default)]
struct EntryId {
    index: u64,
    term: u64,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    state: State,
    members: ConfState,
    /// Holds the applied fragments of a batch that has yet to end.
    joiner: Joiner,
    /// The index of the last applied entry that left no batch unfinished. `state` and `members` are
    /// as of that entry, so a snapshot is taken there, and all later entries are kept.
    settled: u64,
    /// The entry before the first of `entries`.
    base: EntryId,
    entries: VecDeque<Entry>,
    /// The sum of [`size_of_entry`] over `entries`.
    bytes: usize,
}

impl Log {
    /// It begins past entry 1, so that every later replica is sent a snapshot, which names the members.
    pub fn founded_by(id: u64) -> Self {
        let members = ConfState::from((vec![id], vec![]));
        Self { members, settled: 1, base: EntryId { index: 1, term: 1 }, ..Self::default() }
    }

    /// The log of a replica that has been sent a snapshot.
    pub fn restored(metadata: &SnapshotMetadata, state: State) -> Self {
        Self {
            state,
            members: metadata.get_conf_state().clone(),
            settled: metadata.index,
            base: EntryId { index: metadata.index, term: metadata.term },
            ..Self::default()
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The entries replace any that have their indexes, and all after those.
    pub fn append(&mut self, entries: Vec<Entry>) {
        let Some(first) = entries.first() else { return };
        let kept = (first.index - self.base.index - 1) as usize;
        for overwritten in self.entries.drain(kept..) {
            self.bytes -= size_of_entry(&overwritten);
        }
        for entry in entries {
            self.bytes += size_of_entry(&entry);
            self.entries.push_back(entry);
        }
    }

    /// Applies a committed entry that holds a fragment. Returns the records, if it ends their batch.
    pub fn apply_fragment(&mut self, entry: &Entry) -> Option<Vec<Record>> {
        let fragment: Fragment = frame::from_bytes(&entry.data).expect("a leader has written it");
        let bytes = self.joiner.join(fragment)?;
        let Batch { dvm_time, records } =
            frame::from_bytes(&bytes).expect("a leader has written it");

        for record in &records {
            self.state.ledger.apply(record.clone());
        }
        self.state.dvm_time = dvm_time;
        self.settled = entry.index;
        Some(records)
    }

    /// Applies a new leader's first entry. A batch that its predecessor left unfinished never ends.
    pub fn apply_new_term(&mut self, entry: &Entry) {
        self.joiner = Joiner::default();
        self.settled = entry.index;
    }

    /// Applies an entry that changes the members. None comes between the fragments of a batch.
    pub fn apply_members(&mut self, entry: &Entry, members: ConfState) {
        self.members = members;
        self.settled = entry.index;
    }

    /// Drops old entries, but none from `first_needed` on: some replica still lacks those.
    pub fn compact(&mut self, first_needed: u64) {
        let is_spare =
            |entry: &mut Entry| entry.index <= self.settled && entry.index < first_needed;
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.entries.pop_front_if(is_spare)
        {
            self.base = EntryId { index: oldest.index, term: oldest.term };
            self.bytes -= size_of_entry(&oldest);
        }
    }

    /// Says where in the log [`Self::state`] belongs. The state itself travels apart from it.
    pub fn snapshot_header(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        metadata.index = self.settled;
        metadata.term = self.term(self.settled).expect("the log reaches back to what is settled");
        metadata.set_conf_state(self.members.clone());
        snapshot
    }

    /// It looks only at the ends, since a log of small entries is long.
    pub fn check_invariants(&self) {
        let last_index = self.base.index + self.entries.len() as u64;
        if let (Some(first), Some(last)) = (self.entries.front(), self.entries.back()) {
            let has_no_gap = first.index == self.base.index + 1 && last.index == last_index;
            assert!(has_no_gap, "invariant: Raft's log has a gap");
        }
        assert!(
            (self.base.index..=last_index).contains(&self.settled),
            "invariant: the log does not reach the entry that its ledger is as of"
        );
        assert!(
            self.bytes >= self.entries.len() * size_of::<Entry>()
                && (self.bytes == 0) == self.entries.is_empty(),
            "invariant: the log has miscounted its bytes"
        );
    }
}

/// Counting the entry itself bounds a flood of tiny ones too.
fn size_of_entry(entry: &Entry) -> usize {
    entry.data.len() + size_of::<Entry>()
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let hard_state =
            HardState { term: self.base.term, commit: self.base.index, ..HardState::default() };
        Ok(RaftState::new(hard_state, self.members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let start = low.checked_sub(self.base.index + 1).ok_or(StorageError::Compacted)? as usize;
        let end = start + (high - low) as usize;
        let max_bytes = max_bytes.into().unwrap_or(u64::MAX);

        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in self.entries.range(start..end) {
            entries.push(entry.clone());
            bytes += size_of_entry(entry) as u64;
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let past_base = index.checked_sub(self.base.index).ok_or(StorageError::Compacted)?;
        if past_base == 0 {
            return Ok(self.base.term);
        }
        let entry = self.entries.get(past_base as usize - 1).ok_or(StorageError::Unavailable)?;
        Ok(entry.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + self.entries.len() as u64)
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.snapshot_header())
    }
}
