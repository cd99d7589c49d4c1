//! Reads the text files that users write: hostfiles, rankfiles, appfiles and configuration.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rlaunch_os::describe;

use crate::failure::Failure;

/// A byte order mark is honoured and removed. Bytes that are not text become U+FFFD, which does no
/// harm in a comment; see [`check_decoded`].
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String, Failure> {
    let cannot_read =
        |problem: String| Failure::usage(format!("cannot read {}: {problem}", path.display()));

    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| cannot_read(describe(&error)))?;
    if bytes.len() as u64 > max_bytes {
        return Err(cannot_read(format!("it is over the limit of {} MiB", max_bytes >> 20)));
    }

    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

/// Refuses a part of a file that is put to use, if it is no longer what its author wrote.
pub fn check_decoded(text: &str) -> Result<(), &'static str> {
    if text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        return Err("this line is not UTF-8 text; save the file as UTF-8");
    }
    Ok(())
}
