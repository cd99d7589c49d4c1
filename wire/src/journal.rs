//! The bytes of a head's journal: a header, and then entries.
//!
//! Only a head of the same binary reads a journal, so an entry is encoded as a frame's message is,
//! and its layout may change with any release. Before each entry come its length, the length's
//! complement and a CRC-32, as four little-endian bytes each.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::frame;

pub const HEADER: &[u8] = b"rlaunch journal 2\n";
const PREFIX_BYTES: usize = 3 * size_of::<u32>();

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JournalError {
    #[error("it is not a journal")]
    Format,
    #[error("it is damaged at byte {0}")]
    Damaged(usize),
}

pub fn encode(entry: &impl Serialize) -> Vec<u8> {
    with_prefix(&frame::to_bytes(entry))
}

/// Returns the entries and the length that they take up. A torn last entry is left out: its writer
/// died before it could act on it.
pub fn decode<T: DeserializeOwned>(journal: &[u8]) -> Result<(Vec<T>, usize), JournalError> {
    let mut rest = journal.strip_prefix(HEADER).ok_or(JournalError::Format)?;
    let mut entries = Vec::new();
    loop {
        let offset = journal.len() - rest.len();
        match first_entry(rest) {
            Entry::Whole { body, after } => {
                let entry = frame::from_bytes(body).map_err(|_| JournalError::Damaged(offset))?;
                entries.push(entry);
                rest = after;
            }
            Entry::Incomplete => return Ok((entries, offset)),
            Entry::Damaged => return Err(JournalError::Damaged(offset)),
        }
    }
}

pub(crate) fn with_prefix(body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(body.len()).expect("one input decides far less than 4 GiB");
    let mut entry = Vec::with_capacity(PREFIX_BYTES + body.len());
    for word in [length, !length, crc32fast::hash(body)] {
        entry.extend_from_slice(&word.to_le_bytes());
    }
    entry.extend_from_slice(body);
    entry
}

pub(crate) enum Entry<'a> {
    Whole {
        body: &'a [u8],
        after: &'a [u8],
    },
    /// The bytes end before the entry does, or with an entry that was not written to its end.
    Incomplete,
    Damaged,
}

pub(crate) fn first_entry(bytes: &[u8]) -> Entry<'_> {
    let Some((prefix, tail)) = bytes.split_first_chunk::<PREFIX_BYTES>() else {
        return Entry::Incomplete;
    };
    let (words, _) = prefix.as_chunks();
    let length = u32::from_le_bytes(words[0]);
    let complement = u32::from_le_bytes(words[1]);
    let checksum = u32::from_le_bytes(words[2]);

    // A damaged length could otherwise pass for a torn end, and hide all that follows.
    if length != !complement {
        return Entry::Damaged;
    }
    let Some((body, after)) = tail.split_at_checked(length as usize) else {
        return Entry::Incomplete;
    };
    if crc32fast::hash(body) == checksum {
        Entry::Whole { body, after }
    } else if after.is_empty() {
        Entry::Incomplete
    } else {
        Entry::Damaged
    }
}
