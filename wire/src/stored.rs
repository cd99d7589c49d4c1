//! The bytes of a small file in the state directory that another release may read: how a detached
//! job ended, or how to reach a DVM whose head has moved.
//!
//! The value is CBOR, which names its fields. So a stored type keeps the names of its fields, and a
//! new field needs a `serde(default)`.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::journal::{self, Entry};

/// Users have files from release 0.2.0 that begin with this.
const HEADER: &[u8] = b"rlaunch journal 1\n";

/// The whole file.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut body = Vec::new();
    ciborium::into_writer(value, &mut body).expect("stored values are plain data");

    let mut file = HEADER.to_vec();
    file.extend(journal::with_prefix(&body));
    file
}

/// `None` if the file is incomplete or damaged.
pub fn decode<T: DeserializeOwned>(file: &[u8]) -> Option<T> {
    match journal::first_entry(file.strip_prefix(HEADER)?) {
        Entry::Whole { body, .. } => ciborium::from_reader(body).ok(),
        Entry::Incomplete | Entry::Damaged => None,
    }
}
