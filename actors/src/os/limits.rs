//! Resource limits: the user's soft ones, which travel with a job, and rlaunch's own.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{RLIM_INFINITY, Resource as Native, getrlimit, setrlimit};
use rlaunch_wire::job::Resource;

/// Each with its `ulimit` option, and the bytes in the unit that `ulimit` shows.
const TRAVELLING: [(Resource, Native, &str, u64); 8] = [
    (Resource::AddressSpace, Native::RLIMIT_AS, "-v", 1024),
    (Resource::CoreSize, Native::RLIMIT_CORE, "-c", 1024),
    (Resource::CpuTime, Native::RLIMIT_CPU, "-t", 1),
    (Resource::DataSize, Native::RLIMIT_DATA, "-d", 1024),
    (Resource::FileSize, Native::RLIMIT_FSIZE, "-f", 1024),
    (Resource::OpenFiles, Native::RLIMIT_NOFILE, "-n", 1),
    (Resource::Processes, Native::RLIMIT_NPROC, "-u", 1),
    (Resource::StackSize, Native::RLIMIT_STACK, "-s", 1024),
];

/// Enough for a thousand ranks or agents, in 32 KB of the kernel's memory.
const READY_DESCRIPTORS: u64 = 4096;
/// How long to wait before trying again what has failed for a shortage.
pub(crate) const SHORTAGE_WAIT: Duration = Duration::from_millis(100);

pub fn soft_limits() -> Vec<(Resource, u64)> {
    let known = TRAVELLING.into_iter();
    known.filter_map(|(resource, native, ..)| Some((resource, getrlimit(native).ok()?.0))).collect()
}

/// The soft and hard limits for a rank here, and a warning for each that had to be lowered.
pub(crate) fn clip(wanted: &[(Resource, u64)]) -> (Vec<(Native, u64, u64)>, Vec<String>) {
    let (mut limits, mut warnings) = (Vec::new(), Vec::new());
    for (resource, native, option, unit) in TRAVELLING {
        let soft = wanted.iter().find(|(wanted, _)| *wanted == resource);
        let (Some(&(_, soft)), Ok((_, hard))) = (soft, getrlimit(native)) else { continue };
        limits.push((native, soft.min(hard), hard));
        if soft > hard {
            let soft =
                if soft == RLIM_INFINITY { "unlimited".into() } else { (soft / unit).to_string() };
            let hard = hard / unit;
            warnings.push(format!("`ulimit {option}` is {hard}, the hard limit there, not {soft}"));
        }
    }
    // RDMA needs all that the host allows, which is far more than a login node does.
    let locked = getrlimit(Native::RLIMIT_MEMLOCK);
    limits.extend(locked.map(|(_, hard)| (Native::RLIMIT_MEMLOCK, hard, hard)));
    (limits, warnings)
}

/// The soft limits that rlaunch was started with are meant for ranks, which get them from their job.
pub fn lift() {
    use Native::*;
    for resource in [RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC]
    {
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
    }
    // At the hard limit, a write then fails as on a full disk.
    super::ignore_signal(libc::SIGXFSZ);
}

/// rlaunch needs a few descriptors for each rank and each agent. Call it before the first thread.
pub(crate) fn make_room_for_descriptors() {
    let hard = open_files();
    // Once threads share the table, Linux waits out an RCU grace period each time that it doubles.
    let highest = hard.min(READY_DESCRIPTORS).saturating_sub(1);
    let _ = fcntl(io::stdin(), FcntlArg::F_DUPFD_CLOEXEC(highest as RawFd)).map(nix::unistd::close);
}

pub(crate) fn open_files() -> u64 {
    getrlimit(Native::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard)
}

/// Fails if the descriptor is among the last `reserve`, or the last quarter. Linux hands out the lowest
/// that is free, so if all that can be refused is, those stay free for what cannot.
pub(crate) fn spare_descriptors(newest: impl AsFd, reserve: u64) -> io::Result<()> {
    let limit = open_files();
    match (newest.as_fd().as_raw_fd() as u64) < limit - reserve.min(limit / 4) {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::EMFILE)),
    }
}

/// Whether processes, descriptors or memory have run out, which may pass.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Words for a failure to start a process, if a limit was its cause.
pub(crate) fn explain(error: &io::Error) -> Option<String> {
    match error.raw_os_error()? {
        libc::EMFILE => Some(format!(
            "the hard limit of {} open files is too low\nraise `ulimit -Hn`, or start fewer",
            open_files()
        )),
        libc::EAGAIN => {
            Some("the limit on processes is too low\nraise `ulimit -u`, or start fewer".into())
        }
        _ => None,
    }
}
