//! Starts a rank or a task as `vfork` would. The standard library must `fork` to do this much before the
//! exec, and then the caller pays for copying its page tables, and again for each page that it next writes.
//!
//! Until its exec the child shares the caller's memory, so it may neither allocate nor take a lock.

use std::cell::Cell;
use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sched::{CloneCb, CloneFlags};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::affinity::CpuMask;
use super::wait::wait;
use crate::limits::Limit;

/// The child's stack, besides a pointer for each argument, which `execvpe` needs for a script with no
/// `#!` line. At this size it is mapped, not cleared, so only the part that is used costs anything.
const STACK_BYTES: usize = 1 << 20;
/// All the signals that the daemon or Rust's runtime handles or ignores.
const HANDLED: [libc::c_int; 8] = [
    libc::SIGBUS,
    libc::SIGCHLD,
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGPIPE,
    libc::SIGSEGV,
    libc::SIGTERM,
    libc::SIGXFSZ,
];

thread_local! {
    /// The child's stack, which is kept from one spawn to the next.
    static STACK: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// What a rank's process runs.
pub struct Executable<'a> {
    /// The program's file.
    pub path: &'a Path,
    /// Its name, then its arguments.
    pub argv: &'a [OsString],
    /// Its working directory.
    pub directory: &'a Path,
    /// All of its variables, in parts so that one can serve many processes. No name is there twice.
    pub env: &'a [&'a StringList],
}

/// What a rank's process does before its exec. A task's does the same.
pub struct RankSetup<'a> {
    /// Each with the number that the rank finds it under, in rising order. None is itself below 3.
    pub descriptors: &'a [(BorrowedFd<'a>, RawFd)],
    /// The rank's umask.
    pub umask: u32,
    /// The CPUs that the rank is bound to. With `None` it has the daemon's.
    pub cpus: Option<&'a CpuMask>,
    /// The rank's resource limits.
    pub limits: &'a [Limit],
    /// Under Yama, this process and its descendants may take the rank's stack.
    pub daemon: Pid,
    /// A debugger that is not the rank's ancestor is to attach to it.
    pub is_debugged: bool,
    /// The rank stops when its exec has succeeded, with the calling thread as its tracer. See
    /// [`leave_stopped`].
    pub is_traced: bool,
    /// The rank's standard input is to be its controlling terminal.
    pub has_terminal: bool,
}

impl RankSetup<'_> {
    /// Returns once the exec has succeeded, or with the error of whichever step has failed.
    pub fn spawn(&self, program: &Executable) -> io::Result<Pid> {
        let path = CString::new(program.path.as_os_str().as_bytes())?;
        let directory = CString::new(program.directory.as_os_str().as_bytes())?;
        let arguments = StringList::of_arguments(program.argv)?;
        let argv = StringList::pointers(&[&arguments]);
        let envp = StringList::pointers(program.env);

        let set_up_and_exec = || -> nix::Result<Infallible> {
            self.apply(&directory)?;
            // SAFETY: both lists end with a null, and their strings outlive the child's use of them.
            unsafe { libc::execvpe(path.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
            Err(Errno::last())
        };
        let failure = Cell::new(None);
        let child = Box::new(|| {
            let Err(error) = set_up_and_exec();
            failure.set(Some(error));
            127
        });
        let stack_bytes = STACK_BYTES + size_of_val(argv.as_slice());
        // SAFETY: the child only makes system calls, and writes nothing but its own stack, `failure`
        // and this thread's errno. It resets all our handlers before it lets a signal in.
        let pid = unsafe { vfork(child, stack_bytes) }?;

        if let Some(failure) = failure.get() {
            wait(Some(pid), 0);
            return Err(failure.into());
        }
        Ok(pid)
    }

    /// Runs in the child.
    fn apply(&self, directory: &CStr) -> nix::Result<()> {
        nix::unistd::setsid()?;
        // A safeguard for when daemon and keeper are killed together.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        self.place_descriptors()?;

        // SAFETY: it reads one string.
        Errno::result(unsafe { libc::chdir(directory.as_ptr()) })?;
        umask(Mode::from_bits_truncate(self.umask));
        if let Some(cpus) = self.cpus {
            cpus.apply()?;
        }
        for limit in self.limits {
            limit.apply()?;
        }
        self.allow_tracers();

        for signal in HANDLED {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        SigSet::empty().thread_set_mask()?;
        if self.is_traced {
            nix::sys::ptrace::traceme()?;
        }
        Ok(())
    }

    /// Runs in the child.
    fn place_descriptors(&self) -> nix::Result<()> {
        for (from, to) in self.descriptors {
            // SAFETY: the child has a table of its own.
            Errno::result(unsafe {
                if from.as_raw_fd() == *to {
                    // `dup2` would leave the close-on-exec flag set.
                    libc::fcntl(*to, libc::F_SETFD, 0)
                } else {
                    libc::dup2(from.as_raw_fd(), *to)
                }
            })?;
        }
        if self.has_terminal {
            // SAFETY: it takes integers.
            Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
        }
        Ok(())
    }

    /// Runs in the child.
    fn allow_tracers(&self) {
        let daemon = self.daemon.as_raw() as libc::c_ulong;
        let tracer = if self.is_debugged { libc::PR_SET_PTRACER_ANY } else { daemon };
        // SAFETY: it takes integers. It fails where there is no Yama, and so no need.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer, 0, 0, 0) };
    }
}

/// Runs `child` in a new process that starts with all signals blocked. The calling thread sleeps until
/// that process has called exec or has exited.
///
/// # Safety
///
/// `child` shares this process's memory, whose other threads run on. It must not allocate, take a
/// lock or let one of our signal handlers run, and must fit in `stack_bytes`.
unsafe fn vfork(child: CloneCb, stack_bytes: usize) -> nix::Result<Pid> {
    let mut stack = STACK.take();
    if stack.len() < stack_bytes {
        stack = vec![0; stack_bytes];
    }
    let own_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the caller vouches for `child`, and the stack outlives the child's use of it.
    let pid = unsafe { nix::sched::clone(child, &mut stack, flags, Some(libc::SIGCHLD)) };
    STACK.set(stack);
    own_mask.thread_set_mask()?;
    pid
}

/// Stops tracing a child at the end of its exec, and leaves it stopped for a debugger to attach to.
pub fn leave_stopped(child: Pid) {
    // If the child has died instead, it stays to be reaped.
    let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    let _ = waitid(Id::Pid(child), flags);
    let _ = nix::sys::ptrace::detach(child, Signal::SIGSTOP);
}

/// C strings in one block, since a rank has a hundred variables.
#[derive(Default)]
pub struct StringList {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl StringList {
    fn of_arguments(argv: &[OsString]) -> io::Result<Self> {
        let mut list = Self::default();
        for word in argv {
            list.push(&[word.as_bytes()]);
        }
        list.checked()
    }

    /// Each name with its value.
    pub fn of_variables(
        env: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> io::Result<Self> {
        let mut list = Self::default();
        for (name, value) in env {
            list.push(&[name.as_ref().as_bytes(), b"=", value.as_ref().as_bytes()]);
        }
        list.checked()
    }

    /// Adds one string, which is made of these parts.
    fn push(&mut self, parts: &[&[u8]]) {
        self.starts.push(self.bytes.len());
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
        self.bytes.push(0);
    }

    /// Fails if a string has a NUL besides the one that ends it.
    fn checked(self) -> io::Result<Self> {
        let nuls = memchr::memchr_iter(0, &self.bytes).count();
        if nuls != self.starts.len() {
            return Err(io::Error::other("an argument or a variable has a NUL byte"));
        }
        Ok(self)
    }

    /// A pointer to each string of each list, then a null.
    fn pointers(lists: &[&Self]) -> Vec<*const c_char> {
        let mut pointers = Vec::new();
        for list in lists {
            pointers.extend(list.starts.iter().map(|&start| list.bytes[start..].as_ptr().cast()));
        }
        pointers.push(std::ptr::null());
        pointers
    }
}
