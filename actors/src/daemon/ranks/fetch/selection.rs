//! Finds what `--fetch` patterns name.
//!
//! The glob crate matches each name, but does not walk: its walk takes a final `**` for directories
//! only, skips names that are not UTF-8, and follows links round in circles.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::daemon::inventory::entries_of;

pub(super) const ANY_DEPTH: &str = "**";

/// One component of a pattern. A name such as `a[1]` also matches itself.
pub(super) struct NamePattern {
    text: String,
    /// `None` for a plain name.
    glob: Option<glob::Pattern>,
}

impl NamePattern {
    pub fn new(text: &str) -> Self {
        let glob = glob::Pattern::new(text).ok().filter(|_| glob::Pattern::escape(text) != text);
        Self { text: text.to_owned(), glob }
    }

    pub fn matches(&self, name: &OsStr) -> bool {
        let matches_glob = |glob: &glob::Pattern| glob.matches(&name.to_string_lossy());
        name == self.text.as_str() || self.glob.as_ref().is_some_and(matches_glob)
    }
}

/// All that the patterns name in one directory.
#[derive(Debug, Default)]
pub(super) struct Selection {
    /// Plain files, and links that lead to one.
    pub files: BTreeSet<PathBuf>,
    /// The links that come back as links.
    pub links: BTreeSet<PathBuf>,
    /// The directories that come back whole.
    pub directories: BTreeSet<PathBuf>,
    /// What could not be looked at.
    pub errors: Vec<(PathBuf, io::Error)>,
}

impl Selection {
    /// Returns whether the pattern matches anything.
    pub fn add_matches(&mut self, directory: &Path, pattern: &str) -> bool {
        let mut paths = BTreeSet::from([directory.to_owned()]);
        let mut names = pattern.split('/').peekable();
        while let Some(name) = names.next() {
            // Since a directory comes whole, a final `**` is a `*`.
            let name = if name == ANY_DEPTH && names.peek().is_none() { "*" } else { name };
            let mut next = BTreeSet::new();
            for path in paths.iter().filter(|path| path.is_dir()) {
                if name == ANY_DEPTH {
                    next.extend(self.directories_from(path));
                } else {
                    next.extend(self.entries_named(path, name));
                }
            }
            paths = next;
        }
        let mut has_match = false;
        for path in paths {
            has_match |= self.add_named(path);
        }
        has_match
    }

    /// For a path that a pattern names. Returns whether it is there to be fetched.
    fn add_named(&mut self, path: PathBuf) -> bool {
        if path.is_file() {
            self.files.insert(path);
            return true;
        }
        if !path.is_dir() {
            // A link that leads nowhere is not the result that was asked for.
            self.add_inner(path);
            return false;
        }
        self.links.remove(&path);
        let mut pending = vec![path];
        while let Some(directory) = pending.pop() {
            for entry in self.entries(&directory) {
                if is_real_directory(&entry) {
                    pending.push(entry);
                } else {
                    self.add_inner(entry);
                }
            }
            self.directories.insert(directory);
        }
        true
    }

    /// A link to a directory is not followed here, since it may lead round in a circle.
    fn add_inner(&mut self, path: PathBuf) {
        match path.symlink_metadata() {
            Ok(_) if path.is_file() => {
                self.files.insert(path);
            }
            Ok(metadata) if metadata.is_symlink() => {
                self.links.insert(path);
            }
            Ok(_) => {}
            Err(error) => self.errors.push((path, error)),
        }
    }

    /// Whether some pattern has gone through this link, which then comes back as a directory.
    pub fn is_followed(&self, link: &Path) -> bool {
        // What is below a path sorts right after it.
        let has_path_below = |paths: &BTreeSet<PathBuf>| {
            let next = paths.range(link.to_owned()..).find(|path| *path != link);
            next.is_some_and(|path| path.starts_with(link))
        };
        self.directories.contains(link)
            || has_path_below(&self.files)
            || has_path_below(&self.links)
            || has_path_below(&self.directories)
    }

    /// `top` and every directory below it.
    fn directories_from(&mut self, top: &Path) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut pending = vec![top.to_owned()];
        while let Some(directory) = pending.pop() {
            let entries = self.entries(&directory);
            pending.extend(entries.into_iter().filter(|entry| is_real_directory(entry)));
            found.push(directory);
        }
        found
    }

    fn entries_named(&mut self, directory: &Path, name: &str) -> Vec<PathBuf> {
        let mut found = vec![directory.join(name)];
        let pattern = NamePattern::new(name);
        if pattern.glob.is_some() {
            let matches = |path: &PathBuf| pattern.matches(path.file_name().unwrap_or_default());
            found.extend(self.entries(directory).into_iter().filter(matches));
        }
        found
    }

    fn entries(&mut self, directory: &Path) -> Vec<PathBuf> {
        entries_of(directory).unwrap_or_else(|error| {
            self.errors.push((directory.to_owned(), error));
            Vec::new()
        })
    }
}

/// What is not there was never made, or has been removed by a rank that still runs.
pub(super) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn is_real_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn patterns_select_as_in_a_shell_and_directories_come_whole() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("out/sub")).unwrap();
        for name in [&b"a[1]"[..], b"a1", b"out/.m.pt", b"out/\xff.pt", b"out/sub/log"] {
            fs::write(top.path().join(OsStr::from_bytes(name)), "").unwrap();
        }
        std::os::unix::fs::symlink("..", top.path().join("out/sub/up")).unwrap();
        let whole = "out/.m.pt out/sub/log out/\u{fffd}.pt";
        for (pattern, expected) in [
            ("out", whole),
            ("out/**", whole),
            ("o*/**", whole),
            ("**/*.pt", "out/.m.pt out/\u{fffd}.pt"),
            ("**/**/log", "out/sub/log"),
            ("a[1]", "a1 a[1]"),
            ("a1/**", ""),
            ("out/nothing", ""),
        ] {
            let mut selection = Selection::default();
            assert_eq!(selection.add_matches(top.path(), pattern), !expected.is_empty());
            let names = selection.files.iter().map(|path| path.strip_prefix(&top).unwrap());
            let names = Vec::from_iter(names.map(Path::to_string_lossy));
            assert_eq!(names.join(" "), expected, "{pattern}");
            assert!(selection.errors.iter().all(|(_, error)| is_absence(error)), "{pattern}");
        }
    }
}
