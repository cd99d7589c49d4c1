//! Keeps other users away from libpmix's own port.
//!
//! libpmix listens on loopback TCP, believes whatever user id a client sends, and has no working
//! hook for its listener. So this program defines `accept`, and the dynamic linker gives libpmix
//! this one in place of libc's. Rust itself only calls `accept4`.

use std::ffi::{c_int, c_void};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, IntoRawFd};

use nix::errno::Errno;
use rlaunch_os::peer;

#[unsafe(no_mangle)]
unsafe extern "C" fn accept(
    listener: c_int,
    address: *mut libc::sockaddr,
    length: *mut libc::socklen_t,
) -> c_int {
    // SAFETY: the arguments are the caller's, for the same purpose.
    let fd = unsafe { libc::accept4(listener, address, length, 0) };
    if fd < 0 {
        return fd;
    }
    // SAFETY: it is new, and nothing else owns it.
    let stream = unsafe { TcpStream::from_raw_fd(fd) };
    if peer::is_ours(&stream).unwrap_or(false) {
        return stream.into_raw_fd();
    }
    drop(stream);
    // After any graver error, libpmix 5 stops listening.
    Errno::EAGAIN.set();
    -1
}

/// Fails if libpmix would get libc's `accept` after all.
pub fn check_linked() -> Result<(), &'static str> {
    // SAFETY: it only looks a name up.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"accept".as_ptr()) };
    if found != accept as *mut c_void {
        return Err("this rlaunch was linked so that it cannot guard libpmix's port");
    }
    Ok(())
}
