//! Makes, reads, passes and closes file descriptors.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// Closes all but the standard streams and `keep`. It is for a process that has just begun, which
/// must never use or drop another handle that it had.
pub fn close_descriptors_except(keep: &[RawFd]) -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in open {
        if fd > libc::STDERR_FILENO && !keep.contains(&fd) {
            // SAFETY: nothing that will still run owns it. The listing's own is closed already.
            unsafe { libc::close(fd) };
        }
    }
    Ok(())
}

/// Takes a descriptor that this process has inherited, and keeps it from the programs that it runs.
/// Fails if there is none with this number, or if it has been claimed already.
pub fn claim_descriptor(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it takes integers.
    let flags = Errno::result(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    if number <= libc::STDERR_FILENO || flags & libc::FD_CLOEXEC != 0 {
        return Err(Errno::EBADF.into());
    }
    // SAFETY: it takes integers.
    Errno::result(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: it is open. Nothing else owns it, since all that rlaunch opens is closed on exec.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// A file in memory that has no path: `memfd_create`, which glibc has only since 2.27.
pub fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: it reads the name up to its NUL.
    let result = unsafe { libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC) };
    let fd = Errno::result(result)? as RawFd;
    // SAFETY: the kernel has just made it, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// The path by which the user's other processes can open a file that this one has open.
pub fn path_to_descriptor(file: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// Whether the other end is still open, for the writing end of a pipe or socket.
pub fn has_reader(fd: impl AsFd) -> bool {
    // With nothing asked for, only an error or a hang-up is reported.
    let mut fds = [PollFd::new(fd.as_fd(), PollFlags::empty())];
    poll(&mut fds, PollTimeout::ZERO) == Ok(0)
}

/// Appends one `read` of up to `limit` bytes, in memory that is not cleared first: to clear it would
/// cost more than most reads do. No spare room is left, since the bytes may be kept for long.
pub fn read_onto(fd: impl AsFd, bytes: &mut Vec<u8>, limit: usize) -> nix::Result<usize> {
    bytes.reserve_exact(limit);
    let room = bytes.spare_capacity_mut().as_mut_ptr();
    // SAFETY: the kernel writes no more than there is room for.
    let result = unsafe { libc::read(fd.as_fd().as_raw_fd(), room.cast(), limit) };
    let count = Errno::result(result).map(isize::cast_unsigned);
    if let Ok(count) = count {
        // SAFETY: the kernel has written that many bytes.
        unsafe { bytes.set_len(bytes.len() + count) };
    }

    if bytes.len() < limit / 4 {
        // To shrink in place would cut each small piece from fresh memory, and the heap would grow for ever.
        *bytes = bytes.to_vec();
    } else {
        bytes.shrink_to_fit();
    }
    count
}

/// Sends one byte and a descriptor over a Unix socket.
pub fn send_descriptor(socket: impl AsFd, byte: u8, fd: impl AsFd) -> io::Result<()> {
    let byte = [byte];
    let fds = [fd.as_fd().as_raw_fd()];
    let buffers = [IoSlice::new(&byte)];
    let control = [ControlMessage::ScmRights(&fds)];
    sendmsg::<()>(socket.as_fd().as_raw_fd(), &buffers, &control, MsgFlags::empty(), None)?;
    Ok(())
}

/// Takes one byte from a Unix socket without waiting, and the descriptor that was sent with it.
pub fn receive_descriptor(socket: impl AsFd) -> io::Result<(u8, Option<OwnedFd>)> {
    let mut byte = [0];
    let mut control = nix::cmsg_space!(RawFd);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let buffers = &mut [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(socket.as_fd().as_raw_fd(), buffers, Some(&mut control), flags)?;

    let first_control = message.cmsgs().ok().and_then(|mut all| all.next());
    let received = match first_control {
        Some(ControlMessageOwned::ScmRights(fds)) => fds.first().copied(),
        _ => None,
    };
    // SAFETY: the kernel has just made it, and nothing else owns it.
    let received = received.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
    Ok((byte[0], received))
}
