//! Reads the text files that users write: hostfiles, rankfiles, appfiles and configuration.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rlaunch_actors::os::describe;

use crate::failure::Failure;

/// A byte order mark is honoured and removed. Bytes that are not text become U+FFFD, which does no
/// harm in a comment; see [`check_decoded`].
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes));
    let problem = match read {
        Ok(length) if length as u64 <= max_bytes => {
            return Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned());
        }
        Ok(_) => format!("it is over the limit of {} MiB", max_bytes >> 20),
        Err(error) => describe(&error),
    };
    Err(Failure::usage(format!("cannot read {}: {problem}", path.display())))
}

/// Refuses a part of a file that is put to use, if it is no longer what its author wrote.
pub fn check_decoded(text: &str) -> Result<(), &'static str> {
    if text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        return Err("this line is not UTF-8 text; save the file as UTF-8");
    }
    Ok(())
}
