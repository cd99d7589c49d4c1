//! Collects children that have ended. nix's `waitpid` loses the status of one that a real-time signal
//! killed, and does not say what it consumed.

use std::os::unix::process::ExitStatusExt;
use std::process;
use std::time::Duration;

use nix::unistd::Pid;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::{ExitStatus, Signal};

pub(crate) struct Waited {
    pub pid: Pid,
    pub status: process::ExitStatus,
    pub consumption: Consumption,
}

/// `wait4` for one child, or with `None` for any.
pub(crate) fn wait(child: Option<Pid>, flags: libc::c_int) -> Option<Waited> {
    let wanted = child.map_or(-1, Pid::as_raw);
    let mut status = 0;
    // SAFETY: all zeroes is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: it writes one integer and one `rusage`.
    let pid = unsafe { libc::wait4(wanted, &mut status, flags, &mut usage) };
    if pid <= 0 {
        return None;
    }

    let consumption = Consumption {
        cpu_time: duration(usage.ru_utime) + duration(usage.ru_stime),
        max_rss_bytes: usage.ru_maxrss as u64 * 1024,
    };
    let status = process::ExitStatus::from_raw(status);
    Some(Waited { pid: Pid::from_raw(pid), status, consumption })
}

fn duration(time: libc::timeval) -> Duration {
    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
}

/// Collects this child, or returns `None` while it runs.
pub fn try_wait(child: Pid) -> Option<process::ExitStatus> {
    wait(Some(child), libc::WNOHANG).map(|waited| waited.status)
}

/// The standard library's status in the form that travels.
pub fn exit_status(status: process::ExitStatus) -> ExitStatus {
    match status.signal() {
        Some(signal) => ExitStatus::Signal(Signal(signal as u8)),
        None => ExitStatus::Code(status.code().unwrap_or_default() as u8),
    }
}
