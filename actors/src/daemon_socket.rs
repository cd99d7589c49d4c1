//! The socket by which front ends reach a DVM through the daemon on their host.
//!
//! It has no file, so it needs no directory, and leaves nothing behind when its daemon is killed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::unistd::geteuid;
use rlaunch_os::{self as os, state_dir, unix_socket};
use socket2::SockAddr;

/// How long a daemon may take to accept a call that only looks whether it is there.
const PROBE_PATIENCE: Duration = Duration::from_millis(100);

/// A daemon's socket on this machine. Its abstract address is `rlaunch/USER/ORIGIN/STATE_DIR/PID/DVM`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DaemonSocket {
    pub dvm: String,
    /// Stands for the machine where the DVM was started, since each machine has names of its own.
    origin: String,
    /// Stands for the state directory that was chosen there.
    state_dir: String,
    address: String,
}

/// With the longest name of a DVM, the address still fits the 107 bytes that there are.
pub(crate) fn listen(
    dvm: &str,
    origin: &str,
    state_dir: Option<&OsStr>,
) -> io::Result<UnixListener> {
    let origin = digest(origin.as_ref());
    let state_dir = digest(state_dir.unwrap_or_default());
    let address = format!("{}{origin}/{state_dir}/{:x}/{dvm}", prefix(), std::process::id());
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(address)?)
}

impl DaemonSocket {
    /// This user's daemons here. Of the DVMs that were started on this machine, only those of this
    /// state directory count.
    pub fn all() -> Vec<Self> {
        let table = std::fs::read("/proc/net/unix").unwrap_or_default();
        let table = String::from_utf8_lossy(&table);
        let prefix = prefix();
        // A set, since each call that a daemon has taken is listed under its address too.
        let listed: BTreeSet<Self> =
            table.lines().filter_map(|line| Self::parse(line, &prefix)).collect();

        let here = digest(os::host_name().as_ref());
        let own_state_dir = digest(&state_dir::chosen().unwrap_or_default());
        listed
            .into_iter()
            .filter(|socket| socket.origin != here || socket.state_dir == own_state_dir)
            .filter(|socket| socket.connect(PROBE_PATIENCE).is_ok())
            .collect()
    }

    /// Whether the two DVMs were started on one machine, with one state directory. Only then does a
    /// name stand for one DVM.
    pub fn shares_names_with(&self, other: &Self) -> bool {
        self.origin == other.origin && self.state_dir == other.state_dir
    }

    /// Reads a line of `/proc/net/unix`, where an abstract address follows an `@`.
    fn parse(line: &str, prefix: &str) -> Option<Self> {
        let (_, address) = line.split_once(" @")?;
        let fields: Vec<&str> = address.strip_prefix(prefix)?.split('/').collect();
        let [origin, state_dir, _pid, dvm] = fields[..] else { return None };
        Some(Self {
            dvm: dvm.into(),
            origin: origin.into(),
            state_dir: state_dir.into(),
            address: address.into(),
        })
    }

    /// Fails if another user listens at the address. `patience` bounds the call and each read.
    pub fn connect(&self, patience: Duration) -> io::Result<UnixStream> {
        let address = SockAddr::unix(format!("\0{}", self.address))?;
        let stream = unix_socket::connect_within(&address, Some(patience))?;
        unix_socket::check_same_user(&stream)?;
        Ok(stream)
    }
}

fn prefix() -> String {
    format!("rlaunch/{:x}/", geteuid().as_raw())
}

fn digest(text: &OsStr) -> String {
    format!("{:x}", crc32fast::hash(text.as_encoded_bytes()))
}
