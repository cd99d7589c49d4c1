//! A directory in memory for one job's session files and shared memory on this host.
//!
//! Its owner holds a lock on it. One that nobody holds was left by a daemon that died, and the
//! next keeper to tidy up removes it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::os;

pub(super) const PREFIX: &str = "/dev/shm/rlaunch-";

pub(super) struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        loop {
            let path = PathBuf::from(format!("{PREFIX}{:016x}", os::random_seed()));
            DirBuilder::new().mode(0o700).create(&path)?;
            match Self::claim(path) {
                // A keeper has taken it for abandoned.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::WouldBlock
                    ) => {}
                claimed => return claimed,
            }
        }
    }

    fn claim(path: PathBuf) -> io::Result<Self> {
        let lock = File::options()
            .read(true)
            .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
            .open(&path)?;
        lock.try_lock()?;
        match path.symlink_metadata()?.uid() == nix::unistd::geteuid().as_raw() {
            true => Ok(Self { path, _lock: lock }),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

pub(super) fn remove_abandoned() {
    let entries = Path::new(PREFIX).parent().and_then(|parent| fs::read_dir(parent).ok());
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    let is_scratch = |path: &PathBuf| {
        let suffix = path.to_str().and_then(|path| path.strip_prefix(PREFIX));
        suffix.is_some_and(|suffix| suffix.len() == 16 && u64::from_str_radix(suffix, 16).is_ok())
    };
    paths.filter(is_scratch).for_each(|path| drop(Scratch::claim(path)));
}
