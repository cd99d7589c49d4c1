//! Looks at directories that may be missing, or may change meanwhile, as those in /proc and /sys do.

use std::fs::{self, DirEntry};
use std::path::Path;

/// The entries of a directory that can be read. One that cannot be opened has none.
pub fn entries_in(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let listing = fs::read_dir(directory).ok();
    listing.into_iter().flat_map(|entries| entries.filter_map(Result::ok))
}
