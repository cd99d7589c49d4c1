//! Stores the files that hosts send back, each host's in a directory of its name.
//!
//! A host removes its copies once its last message has been acknowledged, so by then all is on the
//! disk. Nothing here is overwritten, except an earlier copy of the very file that comes.
//!
//! A task list has a store of its own, which shares the functions here.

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
use rlaunch_wire::results::{Entry, Fetched, FilePiece, FileTime, INCOMING_DIRECTORY};

/// How much of two files is compared at a time.
const COMPARED_BYTES: usize = 256 << 10;

/// The files that this process has begun and not finished. `None` once it has removed them.
static PARTIAL_FILES: Mutex<Option<BTreeSet<PathBuf>>> = Mutex::new(Some(BTreeSet::new()));

/// Call it when no more can come. The thread that stores files may still run, and then begins no other.
pub fn remove_partial_files() {
    for path in partial_files().take().unwrap_or_default() {
        remove_partial(&path);
    }
}

/// For a file, or for the directory in which a list's files wait.
pub fn remove_partial(path: &Path) {
    if fs::remove_file(path).is_ok() {
        return;
    }
    let _ = fs::remove_dir_all(path);
    if let Some(parent) = path.parent().filter(|parent| parent.ends_with(INCOMING_DIRECTORY)) {
        let _ = fs::remove_dir(parent);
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
        match fetched {
            Fetched::Entry { directory, path, entry } => {
                let path = Path::new(path);
                let stored = self.store_entry(host, directory, path, entry);
                stored.map_err(|error| describe_failure(path, host, directory.as_ref(), &error))?;
                Ok(None)
            }
            Fetched::End => {
                sync_names(std::mem::take(&mut self.unsynced))?;
                let names = std::mem::take(&mut self.set_aside);
                Ok(names.first().map(|first| describe_set_aside(first, names.len())))
            }
            // Only the parts of a list send it.
            Fetched::Round(_) => Ok(None),
        }
    }

    fn store_entry(
        &mut self,
        host: &str,
        source: &OsStr,
        inner: &Path,
        entry: &Entry,
    ) -> io::Result<()> {
        let path = make_parents(&self.root, host.as_ref(), inner, &mut self.unsynced)?;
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
            &Entry::Directory { mode, modified } => finish_directory(&path, mode, modified)?,
            // Only the parts of a list send it.
            Entry::Removed => {}
        }
        Ok(())
    }

    fn put_in_place(&mut self, partial: &Path, path: PathBuf, source: &OsStr) -> io::Result<()> {
        match StoredCopy::at(&path, source) {
            Ok(there) if self.stored.get(&path) == Some(&there) => {}
            Ok(_) if compare(&path, partial) == Likeness::Same => {}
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

    fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let free = backup_path(path, first_free_backup(path));
        fs::rename(path, &free)?;
        self.set_aside.push(free);
        Ok(())
    }
}

/// `source` is the directory on the host.
pub fn describe_failure(path: &Path, host: &str, source: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!(
        "cannot fetch {} from {host}: {}\nthe results stay in {} there",
        path.display(),
        describe(error),
        source.display()
    ))
}

pub fn describe_set_aside(first: &Path, files: usize) -> String {
    let first = first.display();
    match files {
        1 => format!("the file that was in a fetched one's place is now {first}"),
        all => format!(
            "the {} that were in the places of fetched ones now have names such as {first}",
            count(all, "file")
        ),
    }
}

/// The name that `cp --backup=numbered` would give the file.
pub fn backup_path(path: &Path, number: u32) -> PathBuf {
    path.with_added_extension(format!("~{number}~"))
}

pub fn first_free_backup(path: &Path) -> u32 {
    (1..).find(|&number| backup_path(path, number).symlink_metadata().is_err()).unwrap_or_default()
}

/// Fails if a name leads out of the host's directory.
pub fn check_path(host: &Path, inner: &Path) -> io::Result<()> {
    let is_plain = |path: &Path| {
        let mut names = path.components();
        path.file_name().is_some() && names.all(|name| matches!(name, Component::Normal(_)))
    };
    if !is_plain(host) || !is_plain(inner) {
        return Err(io::Error::other("its path leads out of the directory"));
    }
    Ok(())
}

/// Returns the whole path, and adds its parents to `unsynced`. Neither a name nor a link on the way
/// can lead out of the root.
pub fn make_parents(
    root: &Path,
    host: &Path,
    inner: &Path,
    unsynced: &mut BTreeSet<PathBuf>,
) -> io::Result<PathBuf> {
    check_path(host, inner)?;
    fs::create_dir_all(root)?;
    let mut path = root.to_owned();
    for name in host.iter().chain(inner) {
        if path != root {
            make_directory(&path)?;
        }
        unsynced.insert(path.clone());
        path.push(name);
    }
    Ok(path)
}

pub fn sync_names(directories: BTreeSet<PathBuf>) -> io::Result<()> {
    for directory in directories {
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

pub fn finish_directory(path: &Path, mode: u32, modified: FileTime) -> io::Result<()> {
    make_directory(path)?;
    // One that was there may be another user's, and its files have come all the same.
    let _ = fs::set_permissions(path, Permissions::from_mode(mode & 0o777 | 0o700));
    if let Ok(directory) = File::open(path) {
        let _ = directory.set_modified(modified.into());
    }
    Ok(())
}

pub fn make_directory(path: &Path) -> io::Result<()> {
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
pub fn begin_partial<T>(path: &Path, create: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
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

/// What one file is to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Same,
    /// The other has all its contents, and then more.
    Beginning,
    Different,
}

/// Files that cannot be read are different.
pub fn compare(one: &Path, other: &Path) -> Likeness {
    let (Ok(first), Ok(second)) = (one.symlink_metadata(), other.symlink_metadata()) else {
        return Likeness::Different;
    };
    if first.is_symlink() && second.is_symlink() {
        let are_same = fs::read_link(one).ok() == fs::read_link(other).ok();
        return if are_same { Likeness::Same } else { Likeness::Different };
    }
    let may_be_alike = first.is_file() && second.is_file() && first.len() <= second.len();
    if !may_be_alike || !is_beginning_of(one, other).unwrap_or(false) {
        Likeness::Different
    } else if first.len() == second.len() {
        Likeness::Same
    } else {
        Likeness::Beginning
    }
}

fn is_beginning_of(one: &Path, other: &Path) -> io::Result<bool> {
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
        let piece = FilePiece {
            transfer,
            offset,
            bytes,
            file_bytes,
            mode: 0o4755,
            modified,
            changed: modified,
            revises: None,
        };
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
