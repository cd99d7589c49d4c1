//! Makes, reads, passes and closes file descriptors.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// The most descriptors that go with one message.
const MAX_PASSED_DESCRIPTORS: usize = 2;

/// Closes all but the standard streams and `keep`. It is for a process that has just begun, which
/// must never use or drop another handle that it had.
pub fn close_descriptors_except(keep: &[RawFd]) -> io::Result<()> {
    close_descriptors_if(|fd| !keep.contains(&fd))
}

/// Closes those that this process has from its caller, but for the standard ones. All that rlaunch
/// opens or claims is closed on exec, which tells the two kinds apart.
pub fn close_inherited_descriptors() -> io::Result<()> {
    // SAFETY: it takes integers.
    close_descriptors_if(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } & libc::FD_CLOEXEC == 0)
}

fn close_descriptors_if(is_unwanted: impl Fn(RawFd) -> bool) -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in open {
        if fd > libc::STDERR_FILENO && is_unwanted(fd) {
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
    send_with_descriptors(socket, &[byte], &[fd.as_fd()]).map(drop)
}

/// One write to a Unix socket, with up to two descriptors. Returns how many of the bytes it took.
pub fn send_with_descriptors(
    socket: impl AsFd,
    bytes: &[u8],
    fds: &[BorrowedFd],
) -> io::Result<usize> {
    debug_assert!(fds.len() <= MAX_PASSED_DESCRIPTORS);
    let fds = Vec::from_iter(fds.iter().map(AsRawFd::as_raw_fd));
    let buffers = [IoSlice::new(bytes)];
    let rights = [ControlMessage::ScmRights(&fds)];
    let control = if fds.is_empty() { &[][..] } else { &rights };
    Ok(sendmsg::<()>(socket.as_fd().as_raw_fd(), &buffers, control, MsgFlags::empty(), None)?)
}

/// Takes one byte from a Unix socket without waiting, and the descriptor that was sent with it.
pub fn receive_descriptor(socket: impl AsFd) -> io::Result<(u8, Option<OwnedFd>)> {
    let mut byte = [0];
    let mut fds = Vec::new();
    receive_with_descriptors(socket, &mut byte, &mut fds)?;
    Ok((byte[0], fds.pop()))
}

/// One read from a Unix socket, without waiting. Adds the descriptors that come with the bytes to
/// `fds`, and returns how many bytes it has read.
pub fn receive_with_descriptors(
    socket: impl AsFd,
    bytes: &mut [u8],
    fds: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut control = nix::cmsg_space!([RawFd; MAX_PASSED_DESCRIPTORS]);
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let buffers = &mut [IoSliceMut::new(bytes)];
    let message = recvmsg::<()>(socket.as_fd().as_raw_fd(), buffers, Some(&mut control), flags)?;

    let first_control = message.cmsgs().ok().and_then(|mut all| all.next());
    if let Some(ControlMessageOwned::ScmRights(received)) = first_control {
        // SAFETY: the kernel has just made each, and nothing else owns it.
        fds.extend(received.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
    }
    Ok(message.bytes)
}
