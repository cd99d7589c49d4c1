//! The bytes of a head's journal: a line with the format's version, then entries.
//!
//! An entry is its length, the length's complement and a CRC-32, four little-endian bytes each, and
//! then CBOR. Unlike a frame it names its fields, so a later release can add one, with a default,
//! and still read it.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const HEADER: &[u8] = b"rlaunch journal 1\n";
const PREFIX_BYTES: usize = 3 * size_of::<u32>();

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JournalError {
    #[error("it is not a journal of format 1, which is the newest that this rlaunch reads")]
    Format,
    #[error("it is damaged at byte {0}")]
    Damaged(usize),
}

pub fn encode(entry: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; PREFIX_BYTES];
    ciborium::into_writer(entry, &mut bytes).expect("entries are plain data");
    let (prefix, body) = bytes.split_at_mut(PREFIX_BYTES);
    let (length, checksum) = (body.len() as u32, crc32fast::hash(body));
    prefix.copy_from_slice([length, !length, checksum].map(u32::to_le_bytes).as_flattened());
    bytes
}

/// Returns the entries and the length that they take up. A torn last entry is left out: its writer
/// died before it could act on it.
pub fn decode<T: DeserializeOwned>(journal: &[u8]) -> Result<(Vec<T>, usize), JournalError> {
    let mut rest = journal.strip_prefix(HEADER).ok_or(JournalError::Format)?;
    let mut entries = Vec::new();
    while let Some((prefix, tail)) = rest.split_first_chunk::<PREFIX_BYTES>() {
        let damaged = || JournalError::Damaged(journal.len() - rest.len());
        let [length, complement, checksum] =
            std::array::from_fn(|at| u32::from_le_bytes(prefix.as_chunks().0[at]));
        // A damaged length could otherwise pass for a torn end, and hide all that follows.
        if length != !complement {
            return Err(damaged());
        }
        let Some((body, after)) = tail.split_at_checked(length as usize) else { break };
        match crc32fast::hash(body) == checksum {
            true => entries.push(ciborium::from_reader(body).map_err(|_| damaged())?),
            false if after.is_empty() => break,
            false => return Err(damaged()),
        }
        rest = after;
    }
    Ok((entries, journal.len() - rest.len()))
}
