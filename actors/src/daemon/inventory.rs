//! The rule for when a job's folder of preloaded files is removed. Nothing else removes one in
//! which a rank may have run.
//!
//! A file is safe if the user has it too: rlaunch preloaded it or has fetched it, and it has not
//! changed since. The folder is removed if all in it is safe, and is otherwise left whole. It makes
//! no difference how the job ended, or whether its daemon lived to see that.
//!
//! What holds no work does not count: sockets, named pipes, and Python's caches of bytecode.

use std::collections::BTreeSet;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rlaunch_wire::results::FileTime;
use serde::{Deserialize, Serialize};

const BYTECODE_CACHE: &str = "__pycache__";

/// One state of one file, under whatever name it was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Stamp {
    /// A directory's times follow its entries, which are judged by themselves.
    Directory {
        inode: u64,
    },
    File {
        inode: u64,
        bytes: u64,
        modified: FileTime,
        changed: FileTime,
    },
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        if file.is_dir() {
            return Self::Directory { inode: file.ino() };
        }
        Self::File {
            inode: file.ino(),
            bytes: file.len(),
            modified: FileTime::modified(file),
            changed: FileTime::changed(file),
        }
    }
}

/// The files that are safe.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Inventory {
    stamps: BTreeSet<Stamp>,
}

/// What a look through a folder has found.
#[derive(Default)]
struct Contents {
    /// Each directory comes before its entries.
    directories: Vec<PathBuf>,
    /// The other entries that may go.
    dispensable: Vec<PathBuf>,
    /// What is not safe, or could not be looked at.
    results: Vec<PathBuf>,
}

impl Inventory {
    pub fn add(&mut self, stamps: impl IntoIterator<Item = Stamp>) {
        self.stamps.extend(stamps);
    }

    /// The paths within the folder that are not safe, sorted.
    pub fn results_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut results = Vec::new();
        for path in self.look_through(folder).results {
            results.push(path.strip_prefix(folder).unwrap_or(&path).to_owned());
        }
        results.sort();
        results
    }

    /// Returns whether the folder is gone.
    pub fn remove_if_safe(&self, folder: &Path) -> bool {
        let contents = self.look_through(folder);
        if !contents.results.is_empty() {
            return false;
        }
        // Only what was looked at goes, since a dead daemon's ranks may be writing still.
        for directory in &contents.directories {
            let _ = fs::set_permissions(directory, Permissions::from_mode(0o700));
        }
        for file in &contents.dispensable {
            let _ = fs::remove_file(file);
        }
        for directory in contents.directories.iter().rev() {
            let _ = fs::remove_dir(directory);
        }
        !folder.exists()
    }

    fn look_through(&self, folder: &Path) -> Contents {
        let mut contents = Contents::default();
        let mut pending = vec![folder.to_owned()];
        while let Some(path) = pending.pop() {
            match self.look_at(&path, &mut contents) {
                Ok(entries) => pending.extend(entries),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => contents.results.push(path),
            }
        }
        contents
    }

    /// Sorts one path into `contents`. For a directory, it returns the entries to look at next.
    fn look_at(&self, path: &Path, contents: &mut Contents) -> io::Result<Vec<PathBuf>> {
        let metadata = path.symlink_metadata()?;
        let is_safe = self.stamps.contains(&Stamp::of(&metadata)) || holds_no_work(path, &metadata);
        if !metadata.is_dir() {
            let list = if is_safe { &mut contents.dispensable } else { &mut contents.results };
            list.push(path.to_owned());
            return Ok(Vec::new());
        }
        let entries = entries_of(path)?;
        if entries.is_empty() && !is_safe {
            contents.results.push(path.to_owned());
        }
        contents.directories.push(path.to_owned());
        Ok(entries)
    }
}

pub(super) fn entries_of(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

fn holds_no_work(path: &Path, metadata: &Metadata) -> bool {
    if metadata.is_dir() {
        return path.ends_with(BYTECODE_CACHE);
    }
    let is_in_cache = path.parent().is_some_and(|parent| parent.ends_with(BYTECODE_CACHE));
    let is_bytecode = is_in_cache && path.extension().is_some_and(|ending| ending == "pyc");
    let is_special = !metadata.is_file() && !metadata.is_symlink();
    is_bytecode || is_special
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::SystemTime;

    use super::*;

    const FILES: [&str; 4] = ["a", "d/b", "d/e/c", "d/e/d"];

    fn preloaded(folder: &Path) -> Inventory {
        fs::create_dir_all(folder.join("d/e")).unwrap();
        for name in FILES {
            fs::write(folder.join(name), "old").unwrap();
            File::open(folder.join(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let mut inventory = Inventory::default();
        for name in FILES.into_iter().chain(["", "d", "d/e"]) {
            inventory.add([Stamp::of(&folder.join(name).metadata().unwrap())]);
        }
        inventory
    }

    #[test]
    fn a_folder_goes_only_if_every_write_in_it_was_fetched_afterwards() {
        let parent = tempfile::tempdir().unwrap();
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let folder = parent.path().join(seed.to_string());
            let mut inventory = preloaded(&folder);
            let mut unfetched = BTreeSet::new();
            for step in 0..random.usize(0..6) {
                let name = random.choice(["a", "d/e/c", "new", "d/new"]).unwrap();
                let path = folder.join(name);
                match random.u8(0..3) {
                    0 => {
                        fs::write(&path, "new".repeat(step + 1)).unwrap();
                        unfetched.insert(PathBuf::from(name));
                    }
                    1 => {
                        inventory.add(path.metadata().as_ref().map(Stamp::of));
                        unfetched.remove(Path::new(name));
                    }
                    _ => {
                        let _ = fs::remove_file(&path);
                        unfetched.remove(Path::new(name));
                    }
                }
            }
            assert_eq!(inventory.results_in(&folder), Vec::from_iter(unfetched.clone()), "{seed}");
            assert_eq!(inventory.remove_if_safe(&folder), unfetched.is_empty(), "{seed}");
            assert_eq!(folder.join("d/b").exists(), !unfetched.is_empty(), "{seed}");
        }
    }
}
