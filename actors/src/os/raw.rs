//! The system calls that no crate offers safely.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, Pid};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{self, Environment, TerminalSize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

// Loading libgcc_s, only for backtraces, would be a tenth of the work of starting a daemon's process.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// Returns the child's pid in the parent, and `None` in the child.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // A directory has two links, and one for each directory in it.
    debug_assert!(
        std::fs::metadata("/proc/self/task")?.nlink() <= 3
            || std::env::var_os("LD_PRELOAD").is_some(),
        "a fork must come before the first thread"
    );
    // SAFETY: rlaunch has one thread, so none that the child lacks holds a lock of ours. An emulator or a
    // preloaded library may have more, and must cope with a fork as it does in a shell.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// As [`fork`], but the child has only these variables.
pub(crate) fn fork_with(env: Environment) -> io::Result<Option<Pid>> {
    let child = fork()?;
    if child.is_none() {
        // SAFETY: a new child has one thread.
        unsafe {
            libc::clearenv();
            env.into_iter().for_each(|(name, value)| std::env::set_var(name, value));
        }
    }
    Ok(child)
}

/// Without libc's tidying, which pages code in only to do nothing. Flushes nothing.
pub(crate) fn exit(code: u8) -> ! {
    // SAFETY: it takes an integer.
    unsafe { libc::_exit(code.into()) }
}

/// For a process that has just begun. It must never use or drop another handle that it had.
pub(crate) fn close_descriptors_except(keep: &[RawFd]) -> io::Result<()> {
    let open = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = open.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > libc::STDERR_FILENO && !keep.contains(fd)) {
        // SAFETY: nothing that will still run owns it. The listing's own is closed already.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Undoes what `nohup` or a shell ignored or blocked. SIGPIPE stays as Rust wants it, and
/// `Command` restores that one in each child.
pub(crate) fn reset_signals() -> io::Result<()> {
    for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGPIPE) {
        // Not through libc, which refuses to touch the two signals that its `posix_spawn` ignores.
        let (default, no_old) = ([0u64; 4], std::ptr::null_mut::<u64>());
        // SAFETY: all zeroes is the kernel's `sigaction` for the default, which runs none of our
        // code. Signals that cannot be set just fail.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default, no_old, size_of::<u64>())
        };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// `memfd_create`, which glibc has only since 2.27.
pub(crate) fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: it reads the name up to its NUL, and returns a descriptor that nothing else owns.
    unsafe {
        let fd = libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC);
        Ok(File::from_raw_fd(Errno::result(fd)? as RawFd))
    }
}

pub fn ignore_signal(signal: libc::c_int) {
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Unlike ignoring the signal, this is undone by an exec.
pub(super) fn catch_and_do_nothing(signal: libc::c_int) {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(signal, do_nothing as *const () as libc::sighandler_t) };
}

/// The command's process starts with no signal blocked, whichever its parent has.
pub(crate) fn unblock_signals_in(command: &mut Command) {
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// `None` unless it is a terminal.
pub fn terminal_size(terminal: impl AsFd) -> Option<TerminalSize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`.
    let result = unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
    (result == 0).then_some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

pub(crate) fn set_terminal_size(terminal: impl AsFd, size: TerminalSize) {
    let size =
        libc::winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`.
    unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) };
}

/// glibc maps an arena for each thread, which costs more than the few threads here contend. And
/// under a flow of output it would give memory back and fault it in again for each few chunks.
pub fn tune_malloc() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, 512 << 10),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: it takes two integers.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// `wait4`. nix's `waitpid` loses the status of a child that a real-time signal killed.
pub(super) fn wait(pid: Option<Pid>, flags: libc::c_int) -> Option<(Pid, ExitStatus, Consumption)> {
    let mut status = 0;
    // SAFETY: all zeroes is a valid `rusage`. The call writes that and one integer.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid.map_or(-1, Pid::as_raw), &mut status, flags, &mut usage), usage)
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let cpu_time = time(usage.ru_utime) + time(usage.ru_stime);
    let consumption = Consumption { cpu_time, max_rss_bytes: (usage.ru_maxrss as u64) << 10 };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status), consumption))
}

/// `kill`, for any signal. A process that has just ended is no error.
pub(crate) fn signal_process(pid: Pid, signal: job::Signal) {
    // SAFETY: it takes two integers.
    unsafe { libc::kill(pid.as_raw(), signal.0.into()) };
}

/// `sigqueue`, which the receiver can tell from `kill`. A process that has just ended is no error.
pub(crate) fn queue_signal(pid: Pid, signal: job::Signal) {
    let value = libc::sigval { sival_ptr: std::ptr::null_mut() };
    // SAFETY: it takes integers, and a value that it only copies.
    unsafe { libc::sigqueue(pid.as_raw(), signal.0.into(), value) };
}

/// It means nothing if the kernel has sent the signal for a reason of its own.
pub(super) fn sender_of(info: &libc::siginfo_t) -> Pid {
    // SAFETY: whichever member of the union was written, these bytes are an integer.
    Pid::from_raw(unsafe { info.si_pid() })
}

/// `killpg`, for any signal. A group that has just ended is no error.
pub fn signal_group(leader: Pid, signal: job::Signal) {
    // SAFETY: it takes two integers.
    unsafe { libc::killpg(leader.as_raw(), signal.0.into()) };
}

/// Appends one `read` of up to `limit` bytes, in memory that is not cleared first: to clear it would
/// cost more than most reads do. No spare room is left, since the bytes may be kept for long.
pub fn read_onto(fd: impl AsFd, bytes: &mut Vec<u8>, limit: usize) -> nix::Result<usize> {
    bytes.reserve_exact(limit);
    let room = bytes.spare_capacity_mut().as_mut_ptr();
    // SAFETY: the kernel writes no more than there is room for, and says how much it has written.
    let count = unsafe {
        let count = Errno::result(libc::read(fd.as_fd().as_raw_fd(), room.cast(), limit));
        count.map(isize::cast_unsigned).inspect(|count| bytes.set_len(bytes.len() + count))
    };
    // To shrink in place would cut each small piece from fresh memory, and the heap would grow for ever.
    match bytes.len() < limit / 4 {
        true => *bytes = bytes.to_vec(),
        false => bytes.shrink_to_fit(),
    }
    count
}

/// Takes one byte from a Unix socket without waiting, and the descriptor that was sent with it.
pub(crate) fn receive_descriptor(socket: impl AsFd) -> io::Result<(u8, Option<OwnedFd>)> {
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let buffers = &mut [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(socket.as_fd().as_raw_fd(), buffers, Some(&mut control), flags)?;
    let fd = match message.cmsgs().into_iter().flatten().next() {
        Some(ControlMessageOwned::ScmRights(fds)) => fds.first().copied(),
        _ => None,
    };
    // SAFETY: the kernel has just made it, and nothing else owns it.
    Ok((byte[0], fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })))
}

/// Lets the runtime wait on a descriptor.
pub(crate) fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
