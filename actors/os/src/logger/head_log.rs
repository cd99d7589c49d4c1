//! The log file that is a head's standard error.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

/// About 30,000 lines, and short enough to copy between two leases.
const MAX_BYTES: u64 = 4 << 20;
/// This leads to the log file even after that has been made anew, or in another directory.
const STDERR: &str = "/proc/self/fd/2";

pub(super) fn append(line: &str) {
    let mut stderr = io::stderr().lock();
    let _ = rotate_if_full();
    let _ = stderr.write_all(line.as_bytes());
}

/// Copies the log to `NAME.log.1` and empties it. After a rename, the keeper and the output writers,
/// which have it open too, would go on writing to the older file.
fn rotate_if_full() -> io::Result<()> {
    let log = fs::metadata(STDERR)?;
    if log.len() < MAX_BYTES {
        return Ok(());
    }
    // A file that has been deleted has no name to put a copy beside.
    if log.nlink() > 0 {
        let older = fs::read_link(STDERR)?.with_added_extension("1");
        // On a full disk the copy fails, and the bound matters more.
        let _ = fs::copy(STDERR, older);
    }
    File::options().write(true).open(STDERR)?.set_len(0)
}
