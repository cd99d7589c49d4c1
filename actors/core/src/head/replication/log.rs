//! One replica's Raft log, and the ledger that its committed entries give. It is all in memory.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::prelude::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use rlaunch_wire::frame;

use crate::Time;
use crate::head::ledger::{Ledger, Record};

/// A larger batch of records takes several entries.
pub(super) const ENTRY_BYTES: usize = 256 << 10;
/// Of entries that have been applied. A replica that lacks older ones is sent the whole ledger.
const KEPT_BYTES: usize = 256 << 10;
/// What an entry takes besides its data.
const ENTRY_OVERHEAD: usize = size_of::<Entry>();

/// What a leader has decided on one input, at this moment of the DVM's time. All of it holds, or none.
pub(super) fn entries_of(
    now: Time,
    records: &[Record],
) -> impl Iterator<Item = (Vec<u8>, bool)> + use<> {
    let frames = [frame::encode(&now)].into_iter().chain(records.iter().map(frame::encode));
    let mut rest = Bytes::from(Vec::from_iter(frames).concat());
    std::iter::from_fn(move || {
        let piece = rest.split_to(rest.len().min(ENTRY_BYTES));
        (!piece.is_empty()).then(|| (piece.into(), rest.is_empty()))
    })
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub ledger: Ledger,
    /// The DVM's time, as of the last batch.
    pub dvm_time: Time,
    pub members: ConfState,
    /// The entries of a batch that has yet to end.
    partial: Vec<u8>,
    entries: VecDeque<Entry>,
    bytes: usize,
    /// The index and the term of the entry before the first.
    base: (u64, u64),
    applied: u64,
}

impl Log {
    /// It begins past entry 1, so that every later replica is sent a snapshot, which names the members.
    pub fn founded_by(id: u64) -> Self {
        let members = ConfState::from((vec![id], vec![]));
        Self { members, base: (1, 1), applied: 1, ..Self::default() }
    }

    pub fn append(&mut self, entries: Vec<Entry>) {
        let Some(first) = entries.first() else { return };
        let overwritten = self.entries.drain((first.index - self.base.0 - 1) as usize..);
        self.bytes -= overwritten.map(|entry| weight(&entry)).sum::<usize>();
        self.bytes += entries.iter().map(weight).sum::<usize>();
        self.entries.extend(entries);
    }

    /// `data` is `None` for an entry of Raft's own. Returns the records, if this ends their batch.
    pub fn apply(&mut self, index: u64, data: Option<(&[u8], bool)>) -> Option<Vec<Record>> {
        self.applied = index;
        let (piece, is_last) = data?;
        // A new leader's first entry is empty, and its predecessor's last batch will never end.
        if piece.is_empty() {
            self.partial.clear();
        }
        self.partial.extend(piece);
        let batch = is_last.then(|| std::mem::take(&mut self.partial))?;
        let frames = &mut &batch[..];
        self.dvm_time = frame::read(frames).expect("a leader has written it");
        let mut records = Vec::new();
        while !frames.is_empty() {
            records.push(frame::read::<Record>(frames).expect("a leader has written it"));
        }
        records.iter().for_each(|record| self.ledger.apply(record.clone()));
        Some(records)
    }

    pub fn restore(&mut self, snapshot: &Snapshot) {
        let (dvm_time, partial, ledger): (_, Bytes, Record) =
            frame::read(&mut &snapshot.data[..]).expect("a leader has written it");
        let metadata = snapshot.get_metadata();
        *self = Self {
            ledger: Ledger::replay([ledger]),
            dvm_time,
            members: metadata.get_conf_state().clone(),
            partial: partial.into(),
            base: (metadata.index, metadata.term),
            applied: metadata.index,
            ..Self::default()
        };
    }

    /// Some replica still needs the entries from `needed` on.
    pub fn compact(&mut self, needed: u64) {
        while self.bytes > KEPT_BYTES
            && let Some(old) =
                self.entries.pop_front_if(|it| it.index <= self.applied && it.index < needed)
        {
            (self.base, self.bytes) = ((old.index, old.term), self.bytes - weight(&old));
        }
    }
}

fn weight(entry: &Entry) -> usize {
    entry.data.len() + ENTRY_OVERHEAD
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let (commit, term) = self.base;
        Ok(RaftState::new(HardState { term, commit, ..HardState::default() }, self.members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let start = low.checked_sub(self.base.0 + 1).ok_or(StorageError::Compacted)?;
        let (max_bytes, mut bytes) = (max_bytes.into().unwrap_or(u64::MAX), 0);
        let wanted = self.entries.range(start as usize..(start + high - low) as usize);
        let fitting = wanted.take_while(|entry| {
            let has_room = bytes == 0 || bytes < max_bytes;
            bytes += weight(entry) as u64;
            has_room
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.0).ok_or(StorageError::Compacted)? {
            0 => Ok(self.base.1),
            past => Ok(self.entries.get(past as usize - 1).ok_or(StorageError::Unavailable)?.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.entries.len() as u64)
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let ledger = Record::Snapshot(self.ledger.clone().into());
        let data = frame::encode(&(self.dvm_time, Bytes::copy_from_slice(&self.partial), ledger));
        let mut snapshot = Snapshot { data: data.into(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.applied, self.term(self.applied)?);
        metadata.set_conf_state(self.members.clone());
        Ok(snapshot)
    }
}
