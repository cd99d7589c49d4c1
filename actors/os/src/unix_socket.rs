//! Calls between one user's processes, over Unix sockets.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};

/// Connects. `patience` bounds that and each later read, since a stopped process answers neither.
pub fn connect_within(address: &SockAddr, patience: Option<Duration>) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // Linux applies the write timeout to `connect` too.
    socket.set_write_timeout(patience)?;
    socket.set_read_timeout(patience)?;
    socket.connect(address)?;
    socket.set_write_timeout(None)?;
    Ok(socket.into())
}

/// Fails unless the other end is this user's. Anybody can listen at an abstract address, or call one.
pub fn check_same_user(socket: &impl AsFd) -> io::Result<()> {
    let peer = getsockopt(socket, PeerCredentials)?;
    if peer.uid() != geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}
