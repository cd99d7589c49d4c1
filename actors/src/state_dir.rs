//! The private directory in which a user's DVMs keep their control sockets, logs and journals.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    handle: File,
}

impl StateDir {
    /// Creates it if need be, and refuses one that another user could reach.
    pub fn open() -> io::Result<Self> {
        let path = path_or_default(chosen());
        let handle = open_private(&path).map_err(|error| {
            let path = path.display();
            io::Error::other(format!(
                "cannot use the state directory {path}: {error}\n\
                 set RLAUNCH_STATE_DIR to a directory that only you can reach"
            ))
        })?;
        Ok(Self { path, handle })
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { path: self.path.clone(), handle: self.handle.try_clone()? })
    }

    /// By way of the open directory, since a socket's address has room for only 107 bytes.
    fn entry(&self, file: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{file}", self.handle.as_raw_fd()).into()
    }

    fn socket(&self, dvm: &str) -> PathBuf {
        self.entry(&format!("{dvm}.sock"))
    }

    /// Where a head that has no terminal would write a panic.
    pub fn log(&self, dvm: &str) -> PathBuf {
        self.path.join(format!("{dvm}.log"))
    }

    /// The journal, and the file in which its next form is prepared.
    pub(crate) fn journal(&self, dvm: &str) -> [PathBuf; 2] {
        ["journal", "journal-new"].map(|suffix| self.path.join(format!("{dvm}.{suffix}")))
    }

    /// Claims the name, which a dead DVM's socket does not stand in the way of.
    pub fn listen(&self, dvm: &str) -> io::Result<UnixListener> {
        let _lock = self.lock()?;
        if self.is_live(dvm) {
            return Err(ErrorKind::AddrInUse.into());
        }
        UnixListener::bind(self.socket(dvm))
    }

    pub fn connect(&self, dvm: &str) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket(dvm))
    }

    pub fn release(&self, dvm: &str) {
        if fs::metadata(self.log(dvm)).is_ok_and(|log| log.len() == 0) {
            let _ = fs::remove_file(self.log(dvm));
        }
        // The socket goes last: whoever next finds it dead removes what has stayed behind.
        for path in self.journal(dvm).into_iter().chain([self.socket(dvm)]) {
            let _ = fs::remove_file(path);
        }
    }

    pub fn live_dvms(&self) -> io::Result<Vec<String>> {
        let _lock = self.lock()?;
        let files = fs::read_dir(self.entry(""))?.flatten().map(|entry| entry.file_name());
        let names = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".sock")?.to_owned()));
        let mut live = Vec::from_iter(names.filter(|dvm| self.is_live(dvm)));
        live.sort();
        Ok(live)
    }

    /// Clears a dead socket away. The lock keeps that from hitting one that was just bound.
    fn is_live(&self, dvm: &str) -> bool {
        let connection = self.connect(dvm);
        if connection.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            self.release(dvm);
        }
        connection.is_ok()
    }

    fn lock(&self) -> io::Result<File> {
        let file = File::options().create(true).append(true).open(self.entry("lock"))?;
        file.lock().map(|()| file)
    }
}

pub(crate) fn chosen() -> Option<OsString> {
    let path = std::env::var_os("RLAUNCH_STATE_DIR")?;
    std::path::absolute(path).ok().map(Into::into)
}

pub(crate) fn path_or_default(chosen: Option<OsString>) -> PathBuf {
    chosen.map_or_else(|| format!("/tmp/rlaunch-{}", geteuid()).into(), PathBuf::from)
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let handle = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
    let (link, directory) = (path.symlink_metadata()?, handle.metadata()?);
    let me = geteuid().as_raw();
    if directory.uid() != me || ![me, 0].contains(&link.uid()) {
        return Err(io::Error::other("it belongs to another user"));
    }
    if directory.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write to it"));
    }
    // What `mkdir` made for the user has never been open to tampering, so it can just be closed.
    if directory.mode() & 0o077 != 0 {
        handle.set_permissions(Permissions::from_mode(0o700))?;
    }
    Ok(handle)
}

impl AsRawFd for StateDir {
    fn as_raw_fd(&self) -> RawFd {
        self.handle.as_raw_fd()
    }
}
