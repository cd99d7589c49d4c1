//! Resource limits: the user's soft ones, which travel with a job, and rlaunch's own.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{RLIM_INFINITY, Resource as Native, getrlimit, setrlimit};
use rlaunch_wire::job::Resource;

use crate::raw::signals::ignore_signal;

/// Enough for a thousand ranks or agents, in 32 KB of the kernel's memory.
const READY_DESCRIPTORS: u64 = 4096;
/// How long to wait before trying again what has failed for a shortage.
pub const SHORTAGE_WAIT: Duration = Duration::from_millis(100);

/// A limit that travels with a job.
struct Travelling {
    resource: Resource,
    native: Native,
    /// The option of `ulimit` that shows the limit.
    option: &'static str,
    /// How many of the kernel's units make one of those that `ulimit` shows.
    unit: u64,
}

#[rustfmt::skip]
const TRAVELLING: [Travelling; 8] = [
    Travelling { resource: Resource::AddressSpace, native: Native::RLIMIT_AS, option: "-v", unit: 1024 },
    Travelling { resource: Resource::CoreSize, native: Native::RLIMIT_CORE, option: "-c", unit: 1024 },
    Travelling { resource: Resource::CpuTime, native: Native::RLIMIT_CPU, option: "-t", unit: 1 },
    Travelling { resource: Resource::DataSize, native: Native::RLIMIT_DATA, option: "-d", unit: 1024 },
    Travelling { resource: Resource::FileSize, native: Native::RLIMIT_FSIZE, option: "-f", unit: 1024 },
    Travelling { resource: Resource::OpenFiles, native: Native::RLIMIT_NOFILE, option: "-n", unit: 1 },
    Travelling { resource: Resource::Processes, native: Native::RLIMIT_NPROC, option: "-u", unit: 1 },
    Travelling { resource: Resource::StackSize, native: Native::RLIMIT_STACK, option: "-s", unit: 1024 },
];

impl Travelling {
    fn explain_lowering(&self, wanted: u64, hard: u64) -> String {
        let option = self.option;
        let hard = hard / self.unit;
        let wanted = match wanted {
            RLIM_INFINITY => "unlimited".to_owned(),
            finite => (finite / self.unit).to_string(),
        };
        format!("`ulimit {option}` is {hard}, the hard limit there, not {wanted}")
    }
}

/// One resource's limits, as a process has them or is to have them.
#[derive(Clone, Copy)]
pub struct Limit {
    resource: Native,
    soft: u64,
    hard: u64,
}

impl Limit {
    fn current(resource: Native) -> Option<Self> {
        let (soft, hard) = getrlimit(resource).ok()?;
        Some(Self { resource, soft, hard })
    }

    /// Whether this process has it already, so that a child would inherit it.
    pub fn is_current(self) -> bool {
        getrlimit(self.resource) == Ok((self.soft, self.hard))
    }

    /// The soft limit is raised as far as it can go.
    fn raised(self) -> Self {
        Self { soft: self.hard, ..self }
    }

    /// Makes one system call, and allocates nothing.
    pub(crate) fn apply(self) -> nix::Result<()> {
        setrlimit(self.resource, self.soft, self.hard)
    }
}

/// A job's limits, as far as this host allows them.
#[derive(Default)]
pub struct Clipped {
    /// What the ranks get.
    pub limits: Vec<Limit>,
    /// One for each limit that had to be lowered.
    pub warnings: Vec<String>,
}

/// This process's soft limits, of the kinds that travel with a job.
pub fn soft_limits() -> Vec<(Resource, u64)> {
    let mut limits = Vec::new();
    for kind in &TRAVELLING {
        if let Some(limit) = Limit::current(kind.native) {
            limits.push((kind.resource, limit.soft));
        }
    }
    limits
}

/// Holds a job's soft limits to the hard limits here.
pub fn clip(soft_limits: &[(Resource, u64)]) -> Clipped {
    let mut clipped = Clipped::default();
    for kind in &TRAVELLING {
        let asked = soft_limits.iter().find(|(resource, _)| *resource == kind.resource);
        let Some(&(_, wanted)) = asked else { continue };
        let Some(here) = Limit::current(kind.native) else { continue };

        clipped.limits.push(Limit { soft: wanted.min(here.hard), ..here });
        if wanted > here.hard {
            clipped.warnings.push(kind.explain_lowering(wanted, here.hard));
        }
    }

    // RDMA needs all the locked memory that the host allows, which is far more than a login node does.
    if let Some(locked_memory) = Limit::current(Native::RLIMIT_MEMLOCK) {
        clipped.limits.push(locked_memory.raised());
    }
    clipped
}

/// Raises this process's soft limits. Those that rlaunch was started with are meant for ranks, which
/// get them from their job.
pub fn lift() {
    use Native::*;
    for resource in [RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC]
    {
        if let Some(limit) = Limit::current(resource) {
            let _ = limit.raised().apply();
        }
    }
    // At the hard limit on a file's size, a write then fails as on a full disk.
    ignore_signal(libc::SIGXFSZ);
}

/// Grows the table of descriptors, of which rlaunch needs a few for each rank and each agent. Call it
/// before the first thread: once threads share the table, Linux waits out an RCU grace period each
/// time that it doubles.
pub fn make_room_for_descriptors() {
    let highest = open_files().min(READY_DESCRIPTORS).saturating_sub(1);
    if let Ok(copy) = fcntl(io::stdin(), FcntlArg::F_DUPFD_CLOEXEC(highest as RawFd)) {
        let _ = nix::unistd::close(copy);
    }
}

/// The hard limit on open files.
pub fn open_files() -> u64 {
    Limit::current(Native::RLIMIT_NOFILE).map_or(0, |limit| limit.hard)
}

/// Fails if the descriptor is among the last `reserve`, or the last quarter if that is fewer. Linux
/// hands out the lowest that is free, so a caller that then gives up leaves those for work that cannot.
pub fn spare_descriptors(newest: impl AsFd, reserve: u64) -> io::Result<()> {
    let limit = open_files();
    let first_reserved = limit - reserve.min(limit / 4);
    if newest.as_fd().as_raw_fd() as u64 >= first_reserved {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    Ok(())
}

/// Whether processes, descriptors or memory have run out, which may pass.
pub fn is_shortage(error: &io::Error) -> bool {
    use libc::{EAGAIN, EMFILE, ENFILE, ENOMEM, ETOOMANYREFS};
    matches!(error.raw_os_error(), Some(EAGAIN | EMFILE | ENFILE | ENOMEM | ETOOMANYREFS))
}
