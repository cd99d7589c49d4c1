//! The fetch directory of a list. Files wait in a hidden directory until they get their names, so
//! that many share one sync, and a resume knows where to find those that a crash has left.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rlaunch_wire::results::{FileTime, INCOMING_DIRECTORY};

use super::copies::{Identity, Location};
use crate::transcript::fetched::{
    backup_path, begin_partial, make_directory, make_parents, remove_partial, sync_names,
};
use crate::transcript::files::naming;

/// For more files or directories than this, one sync of the whole file system is cheaper.
const MAX_SINGLE_SYNCS: usize = 64;

pub(super) struct Disk {
    root: PathBuf,
    /// Tells this list's hidden directories from those of others.
    list: String,
    /// For each host's directory that is in use, when its hidden one was made, by the disk's clock.
    opened: BTreeMap<String, FileTime>,
    last_number: u64,
    /// The directories with entries that may not be on the disk yet.
    unsynced: BTreeSet<PathBuf>,
}

impl Disk {
    pub fn new(root: PathBuf, list: String) -> Self {
        Self { root, list, opened: BTreeMap::new(), last_number: 0, unsynced: BTreeSet::new() }
    }

    /// Removes the files of this list that have not got their names, in this run or an earlier one.
    pub fn clear_up(&self, host: &str) {
        remove_partial(&self.incoming(host));
    }

    pub fn opened_hosts(&self) -> impl Iterator<Item = &String> {
        self.opened.keys()
    }

    /// Marks the host's directory, if an earlier run has made it.
    pub fn reopen(&mut self, host: &str) -> io::Result<()> {
        if self.root.join(host).is_dir() { self.open(host) } else { Ok(()) }
    }

    /// Makes the host's directory, and marks it as one that fetched files go to.
    pub fn open(&mut self, host: &str) -> io::Result<()> {
        if self.opened.contains_key(host) {
            return Ok(());
        }
        let inner = Path::new(INCOMING_DIRECTORY).join(&self.list);
        let incoming = make_parents(&self.root, host.as_ref(), &inner, &mut self.unsynced)?;
        begin_partial(&incoming, || make_directory(&incoming))?;
        self.opened.insert(host.to_owned(), FileTime::changed(&incoming.metadata()?));
        Ok(())
    }

    /// Where a file can wait until it is whole.
    pub fn new_partial(&mut self, host: &str) -> io::Result<PathBuf> {
        self.open(host)?;
        self.last_number += 1;
        Ok(self.incoming(host).join(self.last_number.to_string()))
    }

    pub fn path(&self, location: &Location) -> PathBuf {
        let path = self.root.join(&location.host).join(&location.path);
        match location.backup {
            Some(number) => backup_path(&path, number),
            None => path,
        }
    }

    /// Returns the whole path. Its name is on the disk after the next [`Self::sync_names`].
    pub fn make_parents(&mut self, location: &Location) -> io::Result<PathBuf> {
        self.open(&location.host)?;
        make_parents(&self.root, location.host.as_ref(), &location.path, &mut self.unsynced)
    }

    /// Whether this run has stored the file, as far as its times tell.
    pub fn is_from_this_run(&self, host: &str, file: &Metadata) -> bool {
        self.opened.get(host).is_some_and(|&opened| opened <= FileTime::changed(file))
    }

    /// Removes the copy unless the user has changed it, and the directories that this leaves empty.
    pub fn remove(&mut self, location: &Location, identities: &[Identity]) -> io::Result<()> {
        // A crash may have come before it got its backup number.
        for location in [location.clone(), Location { backup: None, ..location.clone() }] {
            let path = self.path(&location);
            if path.symlink_metadata().is_ok_and(|file| identities.contains(&Identity::of(&file))) {
                fs::remove_file(&path).map_err(|error| naming(&path, &error))?;
                self.remove_empty(&location.host, location.path.parent().unwrap_or(Path::new("")));
                break;
            }
        }
        Ok(())
    }

    /// Removes the directory if it is empty, and so on upwards.
    pub fn remove_empty(&mut self, host: &str, directory: &Path) {
        let top = self.root.join(host);
        for inner in directory.ancestors() {
            let path = top.join(inner);
            if path == top || fs::remove_dir(&path).is_err() {
                self.unsynced.insert(path);
                return;
            }
        }
    }

    pub fn sync_files(&self, files: &[&Path]) -> io::Result<()> {
        if files.len() > MAX_SINGLE_SYNCS && self.sync_file_systems()? {
            return Ok(());
        }
        for path in files {
            File::open(path)
                .and_then(|file| file.sync_data())
                .map_err(|error| naming(path, &error))?;
        }
        Ok(())
    }

    pub fn sync_names(&mut self) -> io::Result<()> {
        let directories = std::mem::take(&mut self.unsynced);
        if directories.len() > MAX_SINGLE_SYNCS && self.sync_file_systems()? {
            return Ok(());
        }
        sync_names(directories)
    }

    /// Returns false if that cannot stand in for the sync of each file.
    fn sync_file_systems(&self) -> io::Result<bool> {
        let mut devices = BTreeSet::new();
        for host in self.opened.keys() {
            let path = self.incoming(host);
            let directory = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            if !devices.insert(directory.metadata()?.dev()) {
                continue;
            }
            // FUSE passes the sync of a file on to its server, but not that of a file system.
            let file_system = nix::sys::statfs::fstatfs(&directory)?.filesystem_type();
            if file_system == nix::sys::statfs::FUSE_SUPER_MAGIC {
                return Ok(false);
            }
            nix::unistd::syncfs(&directory).map_err(|error| naming(&self.root, &error.into()))?;
        }
        Ok(true)
    }

    fn incoming(&self, host: &str) -> PathBuf {
        self.root.join(host).join(INCOMING_DIRECTORY).join(&self.list)
    }
}
