//! Starts a rank as `vfork` would. The standard library must `fork` to do this much before the exec,
//! and then the daemon pays for copying its page tables, and again for each page that it next writes.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sched::{CloneFlags, CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

/// Besides a pointer for each argument, which `execvpe` needs for a script with no `#!` line. At
/// this size it is mapped, not cleared, so only the part that is used costs anything.
const STACK_BYTES: usize = 1 << 20;
/// All that the daemon or Rust's runtime handles or ignores.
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

pub(crate) struct Executable<'a> {
    pub path: &'a Path,
    pub argv: &'a [OsString],
    pub directory: &'a Path,
    pub env: BTreeMap<&'a OsStr, &'a OsStr>,
}

/// What a rank's process does before its exec.
pub(crate) struct RankSetup<'a> {
    /// Each with the number that the rank finds it under, in rising order. None is itself below 3.
    pub descriptors: [(OwnedFd, RawFd); 4],
    pub umask: u32,
    pub cpus: Option<CpuSet>,
    /// Each with its soft and hard value.
    pub limits: &'a [(Resource, u64, u64)],
    /// A debugger that is not its ancestor is to attach to it.
    pub is_debugged: bool,
    /// It stops when its exec has succeeded, with the calling thread as its tracer.
    pub is_traced: bool,
    /// Its standard input is to be its controlling terminal.
    pub has_terminal: bool,
}

impl RankSetup<'_> {
    pub fn spawn(&self, program: &Executable) -> io::Result<Pid> {
        let text = |text: &OsStr| CString::new(text.as_bytes());
        let (path, directory) = (text(program.path.as_ref())?, text(program.directory.as_ref())?);
        let argv = StringList::new(program.argv.iter().map(|word| [word.as_bytes()]))?;
        let variables = program.env.iter();
        let env =
            StringList::new(variables.map(|(n, value)| [n.as_bytes(), b"=", value.as_bytes()]))?;
        let (argv, env) = (argv.pointers(), env.pointers());

        let failure = Cell::new(None);
        let child = Box::new(|| {
            failure.set(self.apply(&directory).err().or_else(|| {
                // SAFETY: both lists end with a null, and their strings outlive the child's use of them.
                unsafe { libc::execvpe(path.as_ptr(), argv.as_ptr(), env.as_ptr()) };
                Some(Errno::last())
            }));
            127
        });
        thread_local!(static STACK: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (mut stack, needed) = (STACK.take(), STACK_BYTES + size_of_val(&argv[..]));
        if stack.len() < needed {
            stack = vec![0; needed];
        }
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: this thread sleeps until the child has called exec or has exited. The child only makes
        // system calls, and writes nothing but its own stack, `failure` and this thread's errno. No
        // handler of ours can run in it, since it resets them all before it lets a signal in.
        let pid = unsafe { nix::sched::clone(child, &mut stack, flags, Some(libc::SIGCHLD)) };
        STACK.set(stack);
        mask.thread_set_mask()?;
        let pid = pid?;
        let Some(failure) = failure.get() else { return Ok(pid) };
        super::raw::wait(Some(pid), 0);
        Err(failure.into())
    }

    fn apply(&self, directory: &CString) -> nix::Result<()> {
        nix::unistd::setsid()?;
        // A safeguard for when daemon and keeper are killed together.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        for (from, to) in &self.descriptors {
            // SAFETY: the child has a table of its own. `dup2` leaves the close-on-exec flag alone if
            // the two are equal, hence the `fcntl`.
            unsafe {
                Errno::result(libc::dup2(from.as_raw_fd(), *to))?;
                Errno::result(libc::fcntl(*to, libc::F_SETFD, 0))?;
            }
        }
        if self.has_terminal {
            // SAFETY: it takes integers.
            Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
        }
        // SAFETY: it reads one string.
        Errno::result(unsafe { libc::chdir(directory.as_ptr()) })?;
        umask(Mode::from_bits_truncate(self.umask));
        self.cpus.iter().try_for_each(|cpus| sched_setaffinity(Pid::from_raw(0), cpus))?;
        self.limits
            .iter()
            .try_for_each(|&(resource, soft, hard)| setrlimit(resource, soft, hard))?;
        // Under Yama, this lets the daemon's other children take the rank's stack.
        let daemon = nix::unistd::getppid().as_raw() as libc::c_ulong;
        let tracer = if self.is_debugged { libc::PR_SET_PTRACER_ANY } else { daemon };
        // SAFETY: it takes integers. It fails where there is no Yama, and so no need.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer, 0, 0, 0) };
        for signal in HANDLED {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        SigSet::empty().thread_set_mask()?;
        if self.is_traced { nix::sys::ptrace::traceme() } else { Ok(()) }
    }
}

/// C strings in one block, since a rank has a hundred variables.
#[derive(Default)]
struct StringList {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl StringList {
    /// Each string is given in parts.
    fn new<'a, const N: usize>(strings: impl Iterator<Item = [&'a [u8]; N]>) -> io::Result<Self> {
        let mut list = Self::default();
        for parts in strings {
            list.starts.push(list.bytes.len());
            parts.iter().for_each(|part| list.bytes.extend_from_slice(part));
            list.bytes.push(0);
        }
        match memchr::memchr_iter(0, &list.bytes).count() == list.starts.len() {
            true => Ok(list),
            false => Err(io::Error::other("an argument or a variable has a NUL byte")),
        }
    }

    fn pointers(&self) -> Vec<*const c_char> {
        let strings = self.starts.iter().map(|&start| self.bytes[start..].as_ptr().cast());
        strings.chain([std::ptr::null()]).collect()
    }
}
