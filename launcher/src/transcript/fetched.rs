//! Stores the files that hosts send back, each host's in a directory of its name.
//!
//! A host removes its copies once its last message has been acknowledged, so by then all is on the
//! disk. Nothing here is overwritten, except an earlier copy of the very file that comes.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::fcntl::OFlag;
use rlaunch_core::text::count;
use rlaunch_os::{describe, random_seed};
use rlaunch_wire::results::{Entry, Fetched, FilePiece, FileTime};

/// How much of two files is compared at a time.
const COMPARED_BYTES: usize = 256 << 10;

/// The files that this process has begun and not finished. `None` once it has removed them.
static PARTIAL_FILES: Mutex<Option<BTreeSet<PathBuf>>> = Mutex::new(Some(BTreeSet::new()));

/// Call it when no more can come. The thread that stores files may still run, and then begins no other.
pub fn remove_partial_files() {
    for path in partial_files().take().unwrap_or_default() {
        let _ = fs::remove_file(path);
    }
}

fn partial_files() -> MutexGuard<'static, Option<BTreeSet<PathBuf>>> {
    PARTIAL_FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct FetchDirectory {
    root: PathBuf,
    /// The files that this process has stored, which a later copy from the same place may replace.
    stored: HashMap<PathBuf, StoredCopy>,
    /// The directories with entries that may not be on the disk yet.
    unsynced: BTreeSet<PathBuf>,
    /// The new names of the files that were in the way, until the user is told.
    set_aside: Vec<PathBuf>,
}

/// A file as it was just after it was stored.
#[derive(PartialEq)]
struct StoredCopy {
    /// The directory on its host.
    source: OsString,
    inode: u64,
    bytes: u64,
    modified: FileTime,
}

impl StoredCopy {
    fn at(path: &Path, source: &OsStr) -> io::Result<Self> {
        let file = path.symlink_metadata()?;
        let modified = FileTime::modified(&file);
        Ok(Self { source: source.into(), inode: file.ino(), bytes: file.len(), modified })
    }
}

impl FetchDirectory {
    pub fn new(root: PathBuf) -> Self {
        Self { root, stored: HashMap::new(), unsynced: BTreeSet::new(), set_aside: Vec::new() }
    }

    /// May return a note for the user.
    pub fn store(&mut self, host: &str, fetched: &Fetched) -> io::Result<Option<String>> {
        let Fetched::Entry { directory, path, entry } = fetched else {
            self.sync_directories()?;
            return Ok(self.tell_of_files_set_aside());
        };
        self.store_entry(host, directory, path.as_ref(), entry).map_err(|error| {
            io::Error::other(format!(
                "cannot fetch {} from {host}: {}\nthe results stay in {} there",
                path.display(),
                describe(&error),
                directory.display()
            ))
        })?;
        Ok(None)
    }

    fn store_entry(
        &mut self,
        host: &str,
        source: &OsStr,
        inner: &Path,
        entry: &Entry,
    ) -> io::Result<()> {
        let path = self.make_parents(host.as_ref(), inner)?;
        match entry {
            Entry::File(piece) => {
                if let Some(whole) = write_piece(&path, piece)? {
                    self.put_in_place(&whole, path, source)?;
                }
            }
            Entry::Link(target) => {
                let partial = partial_path(&path, random_seed());
                begin_partial(&partial, || symlink(target, &partial))?;
                self.put_in_place(&partial, path, source)?;
            }
            &Entry::Directory { mode, modified } => {
                make_directory(&path)?;
                // One that was there may be another user's, and its files have come all the same.
                let _ = fs::set_permissions(&path, Permissions::from_mode(mode & 0o777 | 0o700));
                if let Ok(directory) = File::open(&path) {
                    let _ = directory.set_modified(modified.into());
                }
            }
        }
        Ok(())
    }

    /// Returns the whole path. Neither a name nor a link on the way can lead out of the root.
    fn make_parents(&mut self, host: &Path, inner: &Path) -> io::Result<PathBuf> {
        let is_plain = |path: &Path| {
            let mut names = path.components();
            path.file_name().is_some() && names.all(|name| matches!(name, Component::Normal(_)))
        };
        if !is_plain(host) || !is_plain(inner) {
            return Err(io::Error::other("its path leads out of the directory"));
        }
        fs::create_dir_all(&self.root)?;
        let mut path = self.root.clone();
        for name in host.iter().chain(inner) {
            if path != self.root {
                make_directory(&path)?;
            }
            self.unsynced.insert(path.clone());
            path.push(name);
        }
        Ok(path)
    }

    fn put_in_place(&mut self, partial: &Path, path: PathBuf, source: &OsStr) -> io::Result<()> {
        match StoredCopy::at(&path, source) {
            Ok(there) if self.stored.get(&path) == Some(&there) => {}
            Ok(_) if have_same_contents(&path, partial).unwrap_or(false) => {}
            Ok(_) => self.set_aside(&path)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        fs::rename(partial, &path)?;
        if let Some(partials) = partial_files().as_mut() {
            partials.remove(partial);
        }
        let copy = StoredCopy::at(&path, source)?;
        self.stored.insert(path, copy);
        Ok(())
    }

    /// Gives the file the name that `cp --backup=numbered` would give it.
    fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let mut names = (1..).map(|number| path.with_added_extension(format!("~{number}~")));
        let free = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
        fs::rename(path, &free)?;
        self.set_aside.push(free);
        Ok(())
    }

    fn tell_of_files_set_aside(&mut self) -> Option<String> {
        let names = std::mem::take(&mut self.set_aside);
        let first = names.first()?.display();
        Some(match names.len() {
            1 => format!("the file that was in a fetched one's place is now {first}"),
            all => format!(
                "the {} that were in the places of fetched ones now have names such as {first}",
                count(all, "file")
            ),
        })
    }

    fn sync_directories(&mut self) -> io::Result<()> {
        for directory in std::mem::take(&mut self.unsynced) {
            // One that can be written to but not read cannot be synced.
            let Ok(handle) = File::open(&directory) else { continue };
            match handle.sync_all() {
                // Some file systems have no sync for directories.
                Err(error) if error.kind() != ErrorKind::InvalidInput => {
                    let why = describe(&error);
                    let message = format!("cannot fetch into {}: {why}", directory.display());
                    return Err(io::Error::other(message));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn make_directory(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => return made,
    }
    let there = path.symlink_metadata()?;
    if there.is_dir() {
        return Ok(());
    }
    let kind = if there.is_symlink() { "a link" } else { "not a directory" };
    Err(io::Error::other(format!("{} is {kind}", path.display())))
}

fn partial_path(path: &Path, transfer: u64) -> PathBuf {
    path.with_file_name(format!(".rlaunch-partial-{transfer:016x}"))
}

/// Runs `create` with the list of partial files locked, so that none is made after their removal.
fn begin_partial<T>(path: &Path, create: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut partials = partial_files();
    let partials = partials.as_mut().ok_or(ErrorKind::Interrupted)?;
    partials.insert(path.to_owned());
    create()
}

/// Returns the partial file, once that is whole and on the disk.
fn write_piece(path: &Path, piece: &FilePiece) -> io::Result<Option<PathBuf>> {
    let partial = partial_path(path, piece.transfer);
    let mut options = File::options();
    options.write(true).create(piece.offset == 0).mode(0o600);
    options.custom_flags(OFlag::O_NOFOLLOW.bits());
    let lost = || io::Error::other("its first part is not here, where the job's output now goes");
    // A writer that takes over from another gets again what that one had not acknowledged.
    let file = match begin_partial(&partial, || options.open(&partial)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return if is_stored_already(path, piece) { Ok(None) } else { Err(lost()) };
        }
        opened => opened?,
    };

    if file.metadata()?.len() < piece.offset {
        return Err(lost());
    }
    file.write_all_at(&piece.bytes, piece.offset)?;
    let end = piece.offset + piece.bytes.len() as u64;
    if end < piece.file_bytes {
        return Ok(None);
    }

    // The data first, since NFS sets the time anew when it writes them out.
    file.sync_data()?;
    file.set_permissions(Permissions::from_mode(piece.mode & 0o777))?;
    file.set_modified(piece.modified.into())?;
    Ok(Some(partial))
}

fn is_stored_already(path: &Path, piece: &FilePiece) -> bool {
    path.symlink_metadata().is_ok_and(|file| {
        file.len() == piece.file_bytes && FileTime::modified(&file) == piece.modified
    })
}

fn have_same_contents(one: &Path, other: &Path) -> io::Result<bool> {
    let first = one.symlink_metadata()?;
    let second = other.symlink_metadata()?;
    if first.file_type() != second.file_type() || first.len() != second.len() {
        return Ok(false);
    }
    if first.is_symlink() {
        return Ok(fs::read_link(one)? == fs::read_link(other)?);
    }

    let mut first = BufReader::with_capacity(COMPARED_BYTES, File::open(one)?);
    let mut second = File::open(other)?;
    let mut same_block = Vec::new();
    while let block @ [_, ..] = first.fill_buf()? {
        same_block.resize(block.len(), 0);
        second.read_exact(&mut same_block)?;
        if block != same_block {
            return Ok(false);
        }
        first.consume(same_block.len());
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(path: &str, transfer: u64, offset: u64, file_bytes: u64) -> Fetched {
        let modified = FileTime { seconds: -5, nanoseconds: 7 };
        let bytes = vec![b'0' + offset as u8].into();
        let piece = FilePiece { transfer, offset, bytes, file_bytes, mode: 0o4755, modified };
        let entry = Entry::File(piece);
        Fetched::Entry { directory: "/d".into(), path: path.into(), entry }
    }

    #[test]
    fn nothing_that_a_host_sends_is_written_outside_the_directory() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        let target = outside.path().join("target");
        fs::create_dir_all(root.join("h")).unwrap();
        symlink(outside.path(), root.join("h/door")).unwrap();
        symlink(&target, root.join("h/file")).unwrap();
        let mut directory = FetchDirectory::new(root.clone());
        let mut send = |host, path: &str| directory.store(host, &piece(path, 1, 0, 1)).is_ok();
        for path in
            ["../../target", "a/../../../target", target.to_str().unwrap(), "door/target", "", "."]
        {
            assert!(!send("h", path), "{path}");
        }
        assert!(!send("..", "target") && send("h", "file") && send("h", "a/b"));
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
        assert_eq!(root.join("h/file").symlink_metadata().unwrap().permissions().mode(), 0o100755);
    }

    #[test]
    fn a_writer_may_take_over_at_any_piece_and_get_any_earlier_ones_again() {
        let pieces =
            [("a", 1), ("b", 2)].map(|(name, id)| [0, 1, 2].map(|at| piece(name, id, at, 3)));
        let pieces = pieces.as_flattened();
        for written in 0..=pieces.len() {
            for acknowledged in 0..=written {
                let root = tempfile::tempdir().unwrap();
                for share in [&pieces[..written], &pieces[acknowledged..]] {
                    let mut writer = FetchDirectory::new(root.path().into());
                    for piece in share {
                        writer.store("h", piece).unwrap();
                    }
                }
                assert_eq!(fs::read_dir(root.path().join("h")).unwrap().count(), 2);
                for name in ["h/a", "h/b"] {
                    assert_eq!(fs::read(root.path().join(name)).unwrap(), b"012");
                }
            }
        }
        let elsewhere = tempfile::tempdir().unwrap();
        assert!(FetchDirectory::new(elsewhere.path().into()).store("h", &pieces[1]).is_err());
    }
}
