//! A directory in memory for one job's session files and shared memory on this host.
//!
//! Its owner holds a lock on it. One that nobody holds was left by a daemon that died, and the
//! next keeper to tidy up removes it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::io::ErrorKind::{NotFound, PermissionDenied, WouldBlock};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use rlaunch_os as os;

use super::inventory::Inventory;

const SHARED_MEMORY: &str = "/dev/shm";
const PREFIX: &str = "rlaunch-";
/// Links to the directory of preloaded files, so that whoever removes this one sees to that too.
const PRELOAD_LINK: &str = "preloaded";
/// Lists what was preloaded. It is written before any rank starts.
const INVENTORY: &str = "inventory.json";
const PRELOAD_PREFIX: &str = "rlaunch-files-";

/// Dropping it removes the directory, and what else the job has left in shared memory.
pub(super) struct Scratch {
    /// Its name is the prefix, the job's MPICH hash and a random number, each of 8 hexadecimal digits.
    pub path: PathBuf,
    /// The locks on this directory, and on its directory of preloaded files.
    locks: Vec<File>,
}

impl Scratch {
    pub fn new(namespace: &str) -> io::Result<Self> {
        let hash = mpich_hash(namespace);
        loop {
            let path = parent().join(format!("{PREFIX}{hash:08x}{:08x}", os::random_seed() as u32));
            DirBuilder::new().mode(0o700).create(&path)?;
            match Self::claim(path) {
                // A keeper has taken the new directory for abandoned.
                Err(error) if matches!(error.kind(), NotFound | WouldBlock) => {}
                claimed => return claimed,
            }
        }
    }

    /// Makes a private directory in `parent`, for what is too large for memory.
    pub fn add_preload_dir(&mut self, parent: &Path) -> io::Result<PathBuf> {
        let name = format!("{PRELOAD_PREFIX}{:016x}", os::random_seed());
        let directory = std::path::absolute(parent.join(name))?;
        std::os::unix::fs::symlink(&directory, self.path.join(PRELOAD_LINK))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;

        // systemd-tmpfiles would otherwise take old files from a job that runs for weeks.
        if let Ok(lock) = File::open(&directory)
            && lock.try_lock_shared().is_ok()
        {
            self.locks.push(lock);
        }
        Ok(directory)
    }

    /// Lets a keeper tell the results in the directory of preloaded files from the rest.
    pub fn record_inventory(&self, inventory: &Inventory) {
        if self.write_inventory(inventory).is_err() {
            self.disown_preload_dir();
        }
    }

    fn write_inventory(&self, inventory: &Inventory) -> io::Result<()> {
        fs::write(self.path.join(INVENTORY), serde_json::to_vec(inventory)?)
    }

    /// The directory of preloaded files then outlives this one, and a daemon that dies.
    pub fn disown_preload_dir(&self) {
        let _ = fs::remove_file(self.path.join(PRELOAD_LINK));
    }

    fn give_up_preload_dir(&self) -> io::Result<()> {
        let directory = fs::read_link(self.path.join(PRELOAD_LINK))?;
        match fs::read(self.path.join(INVENTORY)) {
            Ok(json) => {
                let inventory: Inventory = serde_json::from_slice(&json)?;
                inventory.remove_if_safe(&directory);
                Ok(())
            }
            // The files never all came, so no rank has run there.
            Err(error) if error.kind() == NotFound => fs::remove_dir_all(directory),
            Err(error) => Err(error),
        }
    }

    /// Fails if another process holds the directory, or another user owns it.
    fn claim(path: PathBuf) -> io::Result<Self> {
        let lock = File::options()
            .read(true)
            .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
            .open(&path)?;
        lock.try_lock()?;
        if path.symlink_metadata()?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(PermissionDenied.into());
        }
        Ok(Self { path, locks: vec![lock] })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(hash) = hash_in(&self.path) {
            remove_mpich_files(hash);
        }
        let _ = self.give_up_preload_dir();
        // The link must never be found without the inventory.
        self.disown_preload_dir();
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// MPICH 5 cannot be told where to keep its shared memory, and names it by this FNV-1a hash.
fn mpich_hash(namespace: &str) -> u32 {
    const OFFSET_BASIS: u32 = 0x811c_9dc5;
    const PRIME: u32 = 0x0100_0193;
    namespace.bytes().fold(OFFSET_BASIS, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(PRIME))
}

fn remove_mpich_files(hash: u32) {
    let prefixes = ["shm", "vci"].map(|kind| format!("{SHARED_MEMORY}/mpich_{kind}_{hash:x}_"));
    for path in entries(SHARED_MEMORY.as_ref()) {
        if prefixes.iter().any(|prefix| path.to_string_lossy().starts_with(prefix)) {
            let _ = fs::remove_file(path);
        }
    }
}

/// The MPICH hash in a scratch directory's name. `None` for any other path.
fn hash_in(path: &Path) -> Option<u32> {
    let digits = path.file_name()?.to_str()?.strip_prefix(PREFIX)?;
    if digits.len() != 16 {
        return None;
    }
    let hash_and_random = u64::from_str_radix(digits, 16).ok()?;
    Some((hash_and_random >> 32) as u32)
}

/// Some containers have no shared memory to write to.
fn parent() -> &'static Path {
    let is_writable = access(SHARED_MEMORY, AccessFlags::W_OK).is_ok();
    Path::new(if is_writable { SHARED_MEMORY } else { "/tmp" })
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    os::entries_in(directory).map(|entry| entry.path())
}

/// Removes this user's scratch directories that no process holds.
pub(super) fn remove_abandoned() {
    for path in entries(parent()).filter(|path| is_scratch_dir(path)) {
        drop(Scratch::claim(path));
    }
}

pub(super) fn is_scratch_dir(path: &Path) -> bool {
    path.is_absolute() && hash_in(path).is_some()
}

pub(crate) fn is_preload_dir(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(PRELOAD_PREFIX.as_bytes()))
}
