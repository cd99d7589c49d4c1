//! The bytes of a head's journal: a line with the format's version, then entries.
//!
//! An entry is its length and CRC-32, four little-endian bytes each, and then CBOR. Unlike a frame
//! it names its fields, so a later release can add one, with a default, and still read it.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const HEADER: &[u8] = b"rlaunch journal 1\n";
const PREFIX_BYTES: usize = 2 * size_of::<u32>();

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
    prefix.copy_from_slice(
        [body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes).as_flattened(),
    );
    bytes
}

/// Returns the entries and the length that they take up. A torn last entry is left out: its writer
/// died before it could act on it.
pub fn decode<T: DeserializeOwned>(journal: &[u8]) -> Result<(Vec<T>, usize), JournalError> {
    let mut rest = journal.strip_prefix(HEADER).ok_or(JournalError::Format)?;
    let mut entries = Vec::new();
    while let Some((checksum, body, after)) = split_entry(rest) {
        let damaged = || JournalError::Damaged(journal.len() - rest.len());
        match crc32fast::hash(body) == checksum {
            true => entries.push(ciborium::from_reader(body).map_err(|_| damaged())?),
            false if after.is_empty() => break,
            false => return Err(damaged()),
        }
        rest = after;
    }
    Ok((entries, journal.len() - rest.len()))
}

fn split_entry(bytes: &[u8]) -> Option<(u32, &[u8], &[u8])> {
    let (length, bytes) = bytes.split_first_chunk()?;
    let (checksum, bytes) = bytes.split_first_chunk()?;
    let (body, after) = bytes.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((u32::from_le_bytes(*checksum), body, after))
}
