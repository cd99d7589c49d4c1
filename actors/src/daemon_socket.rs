//! The socket by which front ends reach a DVM through the daemon on their host.
//!
//! It has no file, so it needs no directory, and leaves nothing behind when its daemon is killed.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use socket2::SockAddr;

use crate::{os, state_dir};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DaemonSocket {
    pub dvm: String,
    /// Stands for the machine where the DVM was started, since each machine has names of its own.
    pub origin: String,
    address: String,
}

/// With the longest name of a DVM, the address still fits the 107 bytes that there are.
pub(crate) fn listen(
    dvm: &str,
    origin: &str,
    state_dir: Option<&OsStr>,
) -> io::Result<UnixListener> {
    let (origin, state_dir) = (digest(origin.as_ref()), digest(state_dir.unwrap_or_default()));
    let address = format!("{}{origin}/{state_dir}/{:x}/{dvm}", prefix(), std::process::id());
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(address)?)
}

impl DaemonSocket {
    /// Of the DVMs that were started on this machine, only those of this state directory count.
    pub fn all() -> Vec<Self> {
        let table = std::fs::read("/proc/net/unix").unwrap_or_default();
        let (table, prefix) = (String::from_utf8_lossy(&table), prefix());
        let (here, own) =
            (digest(os::host_name().as_ref()), digest(&state_dir::chosen().unwrap_or_default()));
        let sockets = table.lines().filter_map(|line| {
            let address = line.split_once(" @")?.1;
            let fields = Vec::from_iter(address.strip_prefix(&prefix)?.split('/'));
            let [origin, state_dir, _, dvm] = fields[..] else { return None };
            (origin != here || state_dir == own).then(|| Self {
                dvm: dvm.into(),
                origin: origin.into(),
                address: address.into(),
            })
        });
        // Each call that a daemon has taken is listed under its address too.
        let sockets = std::collections::BTreeSet::from_iter(sockets).into_iter();
        sockets.filter(|socket| socket.connect(Duration::from_millis(100)).is_ok()).collect()
    }

    /// Any user can listen at such an address.
    pub fn connect(&self, patience: Duration) -> io::Result<UnixStream> {
        let address = SockAddr::unix(format!("\0{}", self.address))?;
        let stream = state_dir::connect_within(&address, Some(patience))?;
        match getsockopt(&stream, PeerCredentials)?.uid() == geteuid().as_raw() {
            true => Ok(stream),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

fn prefix() -> String {
    format!("rlaunch/{:x}/", geteuid().as_raw())
}

fn digest(text: &OsStr) -> String {
    format!("{:x}", crc32fast::hash(text.as_encoded_bytes()))
}
