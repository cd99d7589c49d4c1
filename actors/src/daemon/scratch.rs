//! A directory in memory for one job's session files and shared memory on this host.
//!
//! Its owner holds a lock on it. One that nobody holds was left by a daemon that died, and the
//! next keeper to tidy up removes it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::inventory::Inventory;
use crate::os;

const SHARED_MEMORY: &str = "/dev/shm";
const PREFIX: &str = "rlaunch-";
/// Links to the directory of preloaded files, so that whoever removes this one sees to that too.
const PRELOAD_LINK: &str = "preloaded";
/// What was preloaded there. It is written before any rank starts.
const INVENTORY: &str = "inventory.json";
const PRELOAD_PREFIX: &str = "rlaunch-files-";

pub(super) struct Scratch {
    pub path: PathBuf,
    /// On itself, and on its directory of preloaded files.
    locks: Vec<File>,
}

impl Scratch {
    pub fn new(namespace: &str) -> io::Result<Self> {
        let hash = mpich_hash(namespace);
        loop {
            let path = parent().join(format!("{PREFIX}{hash:08x}{:08x}", os::random_seed() as u32));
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

    /// Makes a private directory in `parent`, for what is too large for memory.
    pub fn add_preload_dir(&mut self, parent: &Path) -> io::Result<PathBuf> {
        let directory = std::path::absolute(
            parent.join(format!("{PRELOAD_PREFIX}{:016x}", os::random_seed())),
        )?;
        std::os::unix::fs::symlink(&directory, self.path.join(PRELOAD_LINK))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        // systemd-tmpfiles would otherwise take old files from a job that runs for weeks.
        self.locks
            .extend(File::open(&directory).ok().filter(|lock| lock.try_lock_shared().is_ok()));
        Ok(directory)
    }

    /// Lets a keeper tell the results in the directory of preloaded files from the rest.
    pub fn record_inventory(&self, inventory: &Inventory) {
        let json = serde_json::to_vec(inventory).map_err(io::Error::from);
        if json.and_then(|json| fs::write(self.path.join(INVENTORY), json)).is_err() {
            self.disown_preload_dir();
        }
    }

    /// It then outlives this directory, and a daemon that dies.
    pub fn disown_preload_dir(&self) {
        let _ = fs::remove_file(self.path.join(PRELOAD_LINK));
    }

    fn give_up_preload_dir(&self) -> io::Result<()> {
        let directory = fs::read_link(self.path.join(PRELOAD_LINK))?;
        match fs::read(self.path.join(INVENTORY)) {
            Ok(json) => {
                serde_json::from_slice::<Inventory>(&json)?.remove_if_safe(&directory);
                Ok(())
            }
            // The files never all came, so no rank has run there.
            Err(error) if error.kind() == io::ErrorKind::NotFound => fs::remove_dir_all(directory),
            Err(error) => Err(error),
        }
    }

    fn claim(path: PathBuf) -> io::Result<Self> {
        let lock = File::options()
            .read(true)
            .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
            .open(&path)?;
        lock.try_lock()?;
        match path.symlink_metadata()?.uid() == nix::unistd::geteuid().as_raw() {
            true => Ok(Self { path, locks: vec![lock] }),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(hash) = hash_in(&self.path) {
            let starts = ["shm", "vci"].map(|kind| format!("/dev/shm/mpich_{kind}_{hash:x}_"));
            let is_ours =
                |path: &PathBuf| starts.iter().any(|s| path.to_string_lossy().starts_with(s));
            entries(SHARED_MEMORY.as_ref())
                .filter(is_ours)
                .for_each(|path| drop(fs::remove_file(path)));
        }
        let _ = self.give_up_preload_dir();
        // The link must never be found without the inventory.
        self.disown_preload_dir();
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// MPICH 5 cannot be told where to keep its shared memory, and names it by this FNV-1a hash.
fn mpich_hash(namespace: &str) -> u32 {
    namespace
        .bytes()
        .fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// `None` unless it is the path of a scratch directory.
fn hash_in(path: &Path) -> Option<u32> {
    let suffix =
        path.file_name()?.to_str()?.strip_prefix(PREFIX).filter(|suffix| suffix.len() == 16)?;
    Some((u64::from_str_radix(suffix, 16).ok()? >> 32) as u32)
}

/// Some containers have no shared memory to write to.
fn parent() -> &'static Path {
    Path::new(access(SHARED_MEMORY, AccessFlags::W_OK).map_or("/tmp", |()| SHARED_MEMORY))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(super) fn remove_abandoned() {
    let ours = entries(parent()).filter(|path| is_scratch_dir(path));
    ours.for_each(|path| drop(Scratch::claim(path)));
}

pub(super) fn is_scratch_dir(path: &Path) -> bool {
    path.is_absolute() && hash_in(path).is_some()
}

pub(crate) fn is_preload_dir(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(PRELOAD_PREFIX.as_bytes()))
}
