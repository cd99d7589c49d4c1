//! Forks without an exec, as the keepers do.

use std::io;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{ForkResult, Pid};
use rlaunch_wire::job::Environment;

use crate::limits;

/// Returns the child's pid in the parent, and `None` in the child. No thread may have started yet.
pub fn fork() -> io::Result<Option<Pid>> {
    // A directory has two links, and one for each directory in it.
    debug_assert!(
        std::fs::metadata("/proc/self/task")?.nlink() <= 3
            || std::env::var_os("LD_PRELOAD").is_some(),
        "a fork must come before the first thread"
    );
    // SAFETY: rlaunch has one thread, so none that the child lacks holds a lock of ours. An emulator or a
    // preloaded library may have more, and must cope with a fork as it does in a shell.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(Some(child)),
        ForkResult::Child => Ok(None),
    }
}

/// As [`fork`], but it waits out a shortage of processes or memory, which a job may have caused.
pub fn fork_patiently() -> io::Result<Option<Pid>> {
    loop {
        match fork() {
            Err(error) if limits::is_shortage(&error) => std::thread::sleep(limits::SHORTAGE_WAIT),
            forked => return forked,
        }
    }
}

/// As [`fork`], but the child has only these variables.
pub fn fork_with(env: Environment) -> io::Result<Option<Pid>> {
    if let Some(child) = fork()? {
        return Ok(Some(child));
    }
    // SAFETY: a new child has one thread.
    unsafe {
        libc::clearenv();
        for (name, value) in env {
            std::env::set_var(name, value);
        }
    }
    Ok(None)
}

/// Ends the process without libc's tidying, which pages code in only to do nothing. Flushes nothing.
pub fn exit(code: u8) -> ! {
    // SAFETY: it takes an integer.
    unsafe { libc::_exit(code.into()) }
}
