//! The open state directory, and the files that each DVM has in it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSliceMut};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg};
use nix::unistd::geteuid;
use rlaunch_wire::ProcessId;
use socket2::{Domain, SockAddr, Socket, Type};

use super::location::{chosen, from_environment, open_private, path_or_default};
use crate::ambient::host_name;
use crate::errors::diagnose;
use crate::unix_socket::connect_within;

/// Several machines may share a directory that the user has chosen. This link in it names the machine
/// that uses its top, and each other has a subdirectory `machine-NAME`.
const MACHINE: &str = "machine";

/// This user's state directory on this machine.
#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    handle: File,
    /// No other machine uses the directory. Otherwise a socket that refuses may be that of a live DVM
    /// on another machine.
    is_this_machines: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    FindDvms,
    KeepFiles,
}

impl StateDir {
    /// Creates the directory if need be, and refuses one that another user could reach.
    pub fn open() -> io::Result<Self> {
        Self::find(Purpose::FindDvms)
    }

    /// As [`Self::open`], for a DVM that is to keep its files there.
    pub fn claim() -> io::Result<Self> {
        Self::find(Purpose::KeepFiles)
    }

    fn find(purpose: Purpose) -> io::Result<Self> {
        let Some(path) = from_environment() else {
            return Self::open_own(path_or_default(chosen()));
        };
        Self::find_in(path, purpose)
    }

    /// As [`Self::open`], as though the environment named this directory.
    pub fn open_named(path: PathBuf) -> io::Result<Self> {
        Self::find_in(path, Purpose::FindDvms)
    }

    /// Several machines may share a directory that the user has named.
    fn find_in(path: PathBuf, purpose: Purpose) -> io::Result<Self> {
        let top = Self::open_shared(path)?;
        let machine = host_name().replace('/', "-");
        let subdirectory = top.path.join(format!("{MACHINE}-{machine}"));
        if subdirectory.exists() {
            return Self::open_own(subdirectory);
        }

        if purpose == Purpose::KeepFiles {
            // This fails if the top has been claimed already.
            let _ = symlink(&machine, top.entry(MACHINE));
        }
        match fs::read_link(top.entry(MACHINE)) {
            Ok(owner) if owner == Path::new(&machine) => Ok(Self { is_this_machines: true, ..top }),
            Ok(_) => Self::open_own(subdirectory),
            Err(_) => Ok(top),
        }
    }

    fn open_own(path: PathBuf) -> io::Result<Self> {
        Ok(Self { is_this_machines: true, ..Self::open_shared(path)? })
    }

    fn open_shared(path: PathBuf) -> io::Result<Self> {
        match open_private(&path) {
            Ok(handle) => Ok(Self { path, handle, is_this_machines: false }),
            Err(error) => Err(io::Error::other(format!(
                "cannot use the state directory {}: {}\n\
                 set RLAUNCH_STATE_DIR to a directory that only you can reach",
                path.display(),
                diagnose(&error)
            ))),
        }
    }

    /// systemd-tmpfiles leaves a directory alone while somebody has a lock on it.
    pub(super) fn protect_from_cleaners(&self) {
        let _ = self.handle.try_lock_shared();
    }

    /// A file's path by way of the open directory, since a socket's address has room for only 107 bytes.
    fn entry(&self, file: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{file}", self.handle.as_raw_fd()).into()
    }

    pub(super) fn socket(&self, dvm: &str) -> PathBuf {
        self.entry(&format!("{dvm}.sock"))
    }

    /// A link to the text of [`Self::leader`], which takes no block of a disk that may be full.
    pub(super) fn leader_link(&self, dvm: &str) -> PathBuf {
        self.entry(&format!("{dvm}.pid"))
    }

    /// The standard error of a head that has no terminal.
    pub(super) fn log(&self, dvm: &str) -> PathBuf {
        self.path.join(format!("{dvm}.log"))
    }

    /// The journal, and the file in which its next form is prepared.
    pub(super) fn journal(&self, dvm: &str) -> [PathBuf; 2] {
        ["journal", "journal-new"].map(|suffix| self.path.join(format!("{dvm}.{suffix}")))
    }

    /// Where the directory was when it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The DVM's first process. It leads the process group of the head, and is the last to exit.
    pub fn leader(&self, dvm: &str) -> Option<ProcessId> {
        let text = fs::read_link(self.leader_link(dvm)).ok()?;
        ProcessId::parse(text.to_str()?)
    }

    /// Claims the name, which a dead DVM's socket does not stand in the way of. Fails with
    /// `AddrInUse` if a live DVM has it.
    pub fn listen(&self, dvm: &str) -> io::Result<UnixListener> {
        let _lock = self.lock()?;
        if self.is_live(dvm) {
            return Err(ErrorKind::AddrInUse.into());
        }
        UnixListener::bind(self.socket(dvm))
    }

    /// Calls a DVM's head. `patience` bounds the call and each read, since a stopped head answers neither.
    pub fn connect(&self, dvm: &str, patience: Option<Duration>) -> io::Result<UnixStream> {
        connect_within(&SockAddr::unix(self.socket(dvm))?, patience)
    }

    /// The program that the DVM's head runs, even if its file has been replaced. Any release's head
    /// speaks first, and the kernel says who has spoken.
    pub fn binary_of_head(&self, dvm: &str) -> io::Result<PathBuf> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_passcred(true)?;
        socket.connect(&SockAddr::unix(self.socket(dvm))?)?;

        let mut byte = [0];
        let mut control = nix::cmsg_space!(UnixCredentials);
        let buffers = &mut [IoSliceMut::new(&mut byte)];
        let heard =
            recvmsg::<()>(socket.as_raw_fd(), buffers, Some(&mut control), MsgFlags::empty())?;
        match heard.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmCredentials(head)) if head.uid() == geteuid().as_raw() => {
                Ok(format!("/proc/{}/exe", head.pid()).into())
            }
            _ => Err(ErrorKind::PermissionDenied.into()),
        }
    }

    /// Removes a DVM's files, but for a log that has entries.
    pub(super) fn release(&self, dvm: &str) {
        if fs::metadata(self.log(dvm)).is_ok_and(|log| log.len() == 0) {
            let _ = fs::remove_file(self.log(dvm));
        }
        for path in self.journal(dvm) {
            let _ = fs::remove_file(path);
        }
        let _ = fs::remove_file(self.leader_link(dvm));
        // The socket goes last: whoever next finds it dead removes what has stayed behind.
        let _ = fs::remove_file(self.socket(dvm));
    }

    /// The names of the DVMs whose heads take calls here, sorted. Dead DVMs' files are removed.
    pub fn live_dvms(&self) -> io::Result<Vec<String>> {
        let _lock = self.lock()?;
        let mut live: Vec<String> = self.names()?.filter(|dvm| self.is_live(dvm)).collect();
        live.sort();
        Ok(live)
    }

    /// The names of all the DVMs that have a socket here.
    fn names(&self) -> io::Result<impl Iterator<Item = String>> {
        let files = fs::read_dir(self.entry(""))?.flatten().map(|entry| entry.file_name());
        Ok(files.filter_map(|file| Some(file.to_str()?.strip_suffix(".sock")?.to_owned())))
    }

    /// Clears a dead DVM's files away. Hold the lock, or that might hit a socket that was just bound.
    pub(super) fn is_live(&self, dvm: &str) -> bool {
        let call = self.connect(dvm, Some(Duration::from_millis(1)));
        match call.map_err(|error| error.kind()) {
            // A stopped head's backlog may be full.
            Ok(_) | Err(ErrorKind::WouldBlock) => true,
            Err(ErrorKind::ConnectionRefused) if self.is_this_machines => {
                self.release(dvm);
                false
            }
            Err(_) => false,
        }
    }

    pub(super) fn lock(&self) -> io::Result<File> {
        let file = File::options().create(true).append(true).open(self.entry("lock"))?;
        file.lock()?;
        Ok(file)
    }
}

impl AsRawFd for StateDir {
    fn as_raw_fd(&self) -> RawFd {
        self.handle.as_raw_fd()
    }
}
