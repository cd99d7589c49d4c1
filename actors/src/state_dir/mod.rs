//! The private directory in which a user's DVMs keep their control sockets, logs and journals.

mod registration;

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, IoSliceMut};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg};
use nix::unistd::{AccessFlags, access, geteuid};
use rlaunch_wire::ProcessId;
use socket2::{Domain, SockAddr, Socket, Type};

pub(crate) use self::registration::Registration;
use crate::os;

/// A link to the name of the machine that uses the top of a directory which several may share.
const MACHINE: &str = "machine";

#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    handle: File,
    /// Otherwise a socket that refuses may be that of a live DVM on another machine.
    is_this_machines: bool,
}

impl StateDir {
    /// Creates it if need be, and refuses one that another user could reach.
    pub fn open() -> io::Result<Self> {
        Self::find(false)
    }

    /// The same, for a DVM that is to keep its files there.
    pub fn claim() -> io::Result<Self> {
        Self::find(true)
    }

    fn find(claims: bool) -> io::Result<Self> {
        let open = |path: PathBuf, is_this_machines| match open_private(&path) {
            Ok(handle) => Ok(Self { path, handle, is_this_machines }),
            Err(error) => Err(io::Error::other(format!(
                "cannot use the state directory {}: {}\n\
                 set RLAUNCH_STATE_DIR to a directory that only you can reach",
                path.display(),
                os::diagnose(&error)
            ))),
        };
        let Some(path) = from_environment() else { return open(path_or_default(chosen()), true) };
        let (top, machine) = (open(path, false)?, os::host_name().replace('/', "-"));
        let own = top.path.join(format!("{MACHINE}-{machine}"));
        if own.exists() {
            return open(own, true);
        } else if claims && fs::read_link(top.entry(MACHINE)).is_err() {
            // Release 0.1.0 made no claim, so a socket that refuses may be its, on another machine.
            if top.names()?.next().is_some() && top.live_dvms()?.is_empty() {
                return open(own, true);
            }
            // This fails if another machine has been quicker.
            let _ = symlink(&machine, top.entry(MACHINE));
        }
        match fs::read_link(top.entry(MACHINE)) {
            Ok(owner) if owner == Path::new(&machine) => Ok(Self { is_this_machines: true, ..top }),
            Ok(_) => open(own, true),
            Err(_) => Ok(top),
        }
    }

    /// By way of the open directory, since a socket's address has room for only 107 bytes.
    fn entry(&self, file: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{file}", self.handle.as_raw_fd()).into()
    }

    fn socket(&self, dvm: &str) -> PathBuf {
        self.entry(&format!("{dvm}.sock"))
    }

    /// A link to the text of [`Self::leader`], which takes no block of a disk that may be full.
    fn leader_link(&self, dvm: &str) -> PathBuf {
        self.entry(&format!("{dvm}.pid"))
    }

    /// The standard error of a head that has no terminal.
    fn log(&self, dvm: &str) -> PathBuf {
        self.path.join(format!("{dvm}.log"))
    }

    /// The journal, and the file in which its next form is prepared.
    fn journal(&self, dvm: &str) -> [PathBuf; 2] {
        ["journal", "journal-new"].map(|suffix| self.path.join(format!("{dvm}.{suffix}")))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The DVM's first process. It leads the process group of the head, and is the last to exit.
    pub fn leader(&self, dvm: &str) -> Option<ProcessId> {
        ProcessId::parse(fs::read_link(self.leader_link(dvm)).ok()?.to_str()?)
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

    /// `patience` bounds the call and each read, since a stopped head answers neither.
    pub fn connect(&self, dvm: &str, patience: Option<Duration>) -> io::Result<UnixStream> {
        connect_within(&SockAddr::unix(self.socket(dvm))?, patience)
    }

    /// The program that the DVM's head runs, even if its file has been replaced. Any release's head
    /// speaks first, and the kernel says who has spoken.
    pub fn binary_of_head(&self, dvm: &str) -> io::Result<PathBuf> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_passcred(true)?;
        socket.connect(&SockAddr::unix(self.socket(dvm))?)?;
        let (mut byte, mut control) = ([0], nix::cmsg_space!(UnixCredentials));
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

    fn release(&self, dvm: &str) {
        if fs::metadata(self.log(dvm)).is_ok_and(|log| log.len() == 0) {
            let _ = fs::remove_file(self.log(dvm));
        }
        // The socket goes last: whoever next finds it dead removes what has stayed behind.
        for path in self.journal(dvm).into_iter().chain([self.leader_link(dvm), self.socket(dvm)]) {
            let _ = fs::remove_file(path);
        }
    }

    pub fn live_dvms(&self) -> io::Result<Vec<String>> {
        let _lock = self.lock()?;
        let mut live = Vec::from_iter(self.names()?.filter(|dvm| self.is_live(dvm)));
        live.sort();
        Ok(live)
    }

    /// Of all the DVMs that have a socket here.
    fn names(&self) -> io::Result<impl Iterator<Item = String>> {
        let files = fs::read_dir(self.entry(""))?.flatten().map(|entry| entry.file_name());
        Ok(files.filter_map(|file| Some(file.to_str()?.strip_suffix(".sock")?.to_owned())))
    }

    /// Clears a dead socket away. The lock keeps that from hitting one that was just bound.
    fn is_live(&self, dvm: &str) -> bool {
        match self.connect(dvm, Some(Duration::from_millis(1))).map_err(|error| error.kind()) {
            Ok(_) | Err(ErrorKind::WouldBlock) => true,
            Err(ErrorKind::ConnectionRefused) if self.is_this_machines => {
                self.release(dvm);
                false
            }
            Err(_) => false,
        }
    }

    fn lock(&self) -> io::Result<File> {
        let file = File::options().create(true).append(true).open(self.entry("lock"))?;
        file.lock().map(|()| file)
    }
}

pub(crate) fn connect_within(
    address: &SockAddr,
    patience: Option<Duration>,
) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_write_timeout(patience)?;
    socket.set_read_timeout(patience)?;
    socket.connect(address)?;
    socket.set_write_timeout(None)?;
    Ok(socket.into())
}

fn from_environment() -> Option<PathBuf> {
    std::path::absolute(std::env::var_os("RLAUNCH_STATE_DIR")?).ok()
}

/// `None` for the usual one, in /tmp.
pub(crate) fn chosen() -> Option<OsString> {
    let elsewhere = || {
        access("/tmp", AccessFlags::W_OK).err()?;
        std::path::absolute(std::env::temp_dir().join(default_name())).ok()
    };
    from_environment().or_else(elsewhere).map(Into::into)
}

fn default_name() -> String {
    format!("rlaunch-{}", geteuid())
}

pub(crate) fn path_or_default(chosen: Option<OsString>) -> PathBuf {
    chosen.map_or_else(|| Path::new("/tmp").join(default_name()), PathBuf::from)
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
