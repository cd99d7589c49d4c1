//! What rlaunch needs from Linux beyond the standard library.

pub mod children;
mod exec;
pub mod gpus;
pub mod hardware;
pub mod leftovers;
pub mod limits;
pub(crate) mod peer;
pub(crate) mod pipe;
pub mod process;
mod raw;
pub mod signals;

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::time::ClockId;
use nix::unistd::{AccessFlags, Pid, access};
use rlaunch_core::Time;
use rlaunch_wire::job::{ExitStatus, Signal};

pub(crate) use self::exec::{Executable, RankSetup};
pub(crate) use self::raw::{
    close_descriptors_except, exit, fork, fork_with, memory_file, queue_signal, receive_descriptor,
    register, reset_signals, set_terminal_size, signal_process, unblock_signals_in,
};
pub use self::raw::{
    ignore_signal, is_ignored, read_onto, signal_group, terminal_size, tune_malloc,
};

/// This very program, even if its installed file has since been replaced.
pub(crate) const OWN_BINARY: &str = "/proc/self/exe";

/// This clock runs on while the machine is suspended, as a lease does.
pub fn now() -> Time {
    let uptime = ClockId::CLOCK_BOOTTIME.now().expect("every Linux since 2.6.39 has this clock");
    Time::default() + Duration::from(uptime)
}

/// As [`fork`], but it waits out a shortage of processes or memory, which a job may have caused.
pub(crate) fn fork_patiently() -> std::io::Result<Option<Pid>> {
    loop {
        match fork() {
            Err(error) if limits::is_shortage(&error) => std::thread::sleep(limits::SHORTAGE_WAIT),
            forked => return forked,
        }
    }
}

pub fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

pub fn host_name() -> String {
    nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into())
}

/// The linker's hash of this binary's content, in hexadecimal.
pub fn build_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        // An ELF note, which linkers put in the first page: two lengths, a type and its owner.
        let header = [[4, 20, 3].map(u32::to_ne_bytes).as_flattened(), b"GNU\0"].concat();
        let mut page = [0; 4096];
        let _ = File::open(OWN_BINARY).and_then(|mut exe| exe.read_exact(&mut page));
        let note = page.windows(header.len() + 20).find_map(|note| note.strip_prefix(&header[..]));
        let id = note.map(|id| id.iter().map(|byte| format!("{byte:02x}")).collect());
        id.unwrap_or_else(|| env!("CARGO_PKG_VERSION").into())
    });
    &ID
}

/// As the caller's shell would.
pub fn find_in_path(program: &OsStr) -> Option<PathBuf> {
    find_in(&std::env::var_os("PATH").filter(|_| !program.as_bytes().contains(&b'/'))?, program)
}

pub(crate) fn find_in(search_path: &OsStr, program: &OsStr) -> Option<PathBuf> {
    let mut candidates = std::env::split_paths(search_path).map(|entry| entry.join(program));
    candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

pub(crate) fn is_in_slurm_step() -> bool {
    std::env::var_os("SLURM_STEP_ID").is_some()
}

/// Omni-Path, whose ranks need a key that is made for each job.
pub(crate) fn has_fabric() -> bool {
    std::path::Path::new("/sys/class/infiniband/hfi1_0").exists()
}

/// There is no way to read it but to set it, so call this before any thread starts.
pub fn current_umask() -> u32 {
    let current = umask(Mode::empty());
    umask(current);
    current.bits()
}

/// For a child that we trace: lets go of it at the end of its exec, so that a debugger can attach.
pub(crate) fn leave_stopped(child: Pid) {
    // If it has died instead, that stays to be reaped.
    let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    let _ = waitid(Id::Pid(child), flags);
    let _ = nix::sys::ptrace::detach(child, nix::sys::signal::SIGSTOP);
}

/// `None` while this child runs.
pub(crate) fn try_wait(child: Pid) -> Option<std::process::ExitStatus> {
    raw::wait(Some(child), libc::WNOHANG).map(|(_, status, _)| status)
}

pub(crate) fn exit_status(status: std::process::ExitStatus) -> ExitStatus {
    match status.signal() {
        Some(signal) => ExitStatus::Signal(Signal(signal as u8)),
        None => ExitStatus::Code(status.code().unwrap_or_default() as u8),
    }
}

/// As [`describe`], but where a resource limit is the cause, it says which.
pub fn diagnose(error: &std::io::Error) -> String {
    limits::explain(error).unwrap_or_else(|| describe(error))
}

/// An error as people word it, without the "(os error 2)".
pub fn describe(error: &std::io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => nix::errno::Errno::from_raw(code).desc().to_owned(),
        None => error.to_string(),
    }
}

/// By which the user's other processes can open a file of ours that has no name.
pub(crate) fn path_to_descriptor(file: &impl std::os::fd::AsRawFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}
