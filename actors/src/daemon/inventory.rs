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
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rlaunch_wire::results::FileTime;
use serde::{Deserialize, Serialize};

const BYTECODE_CACHE: &str = "__pycache__";

/// One state of one file, under whatever name it was reached. It is a digest, since a list may
/// write a million files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Stamp(u64);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let mut hasher = DefaultHasher::new();
        file.ino().hash(&mut hasher);
        // A directory's times follow its entries, which are judged by themselves.
        if !file.is_dir() {
            (file.len(), FileTime::modified(file), FileTime::changed(file)).hash(&mut hasher);
        }
        Self(hasher.finish())
    }

    /// Enough to tell two states of the same file apart.
    pub fn short(self) -> u32 {
        self.0 as u32
    }
}

/// The files that are safe.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Inventory {
    stamps: BTreeSet<Stamp>,
}

/// What a look through a folder takes a path for.
enum Finding {
    /// It comes before its entries.
    Directory,
    /// Any other entry that may go.
    Dispensable,
    /// It is not safe, or could not be looked at.
    Result,
}

impl Inventory {
    pub fn add(&mut self, stamps: impl IntoIterator<Item = Stamp>) {
        self.stamps.extend(stamps);
    }

    pub fn has(&self, stamp: Stamp) -> bool {
        self.stamps.contains(&stamp)
    }

    /// The paths within the folder that are not safe, sorted.
    pub fn results_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut results = Vec::new();
        self.look_through(folder, |path, finding| {
            if let Finding::Result = finding {
                results.push(path.strip_prefix(folder).unwrap_or(path).to_owned());
            }
        });
        results.sort();
        results
    }

    /// Returns whether the folder is gone.
    pub fn remove_if_safe(&self, folder: &Path) -> bool {
        let mut has_results = false;
        let mut directories = Vec::new();
        // To remove one name of a file changes its stamp, so those with several are settled first.
        let mut linked = BTreeSet::new();
        self.look_through(folder, |path, finding| match finding {
            Finding::Directory => directories.push(path.to_owned()),
            Finding::Dispensable => {
                if path.symlink_metadata().is_ok_and(|file| file.nlink() > 1) {
                    linked.insert(path.to_owned());
                }
            }
            Finding::Result => has_results = true,
        });
        if has_results {
            return false;
        }
        for directory in &directories {
            let _ = fs::set_permissions(directory, Permissions::from_mode(0o700));
        }
        // Each file is looked at again, since a dead daemon's ranks may be writing still.
        self.look_through(folder, |path, finding| {
            if matches!(finding, Finding::Dispensable) || linked.contains(path) {
                let _ = fs::remove_file(path);
            }
        });
        for directory in directories.iter().rev() {
            let _ = fs::remove_dir(directory);
        }
        !folder.exists()
    }

    fn look_through(&self, folder: &Path, mut found: impl FnMut(&Path, Finding)) {
        let mut pending = vec![folder.to_owned()];
        while let Some(directory) = pending.pop() {
            match self.look_into(&directory, &mut pending, &mut found) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => found(&directory, Finding::Result),
            }
        }
    }

    /// The directories in this one are added to `pending`.
    fn look_into(
        &self,
        directory: &Path,
        pending: &mut Vec<PathBuf>,
        found: &mut impl FnMut(&Path, Finding),
    ) -> io::Result<()> {
        let own = directory.symlink_metadata()?;
        if !own.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        let mut entries = fs::read_dir(directory)?.peekable();
        if entries.peek().is_none() && !self.is_safe(directory, &own) {
            found(directory, Finding::Result);
        }
        found(directory, Finding::Directory);
        for entry in entries {
            let path = entry?.path();
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => pending.push(path),
                Ok(metadata) if self.is_safe(&path, &metadata) => {
                    found(&path, Finding::Dispensable)
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Ok(_) | Err(_) => found(&path, Finding::Result),
            }
        }
        Ok(())
    }

    fn is_safe(&self, path: &Path, metadata: &Metadata) -> bool {
        self.has(Stamp::of(metadata)) || holds_no_work(path, metadata)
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
