//! Finds and ends what a subreaper has started or inherited.
//!
//! When a child is killed its own children become ours, and a child's pid cannot be reused before
//! we reap it, so no stranger is ever signalled.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::utsname::uname;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use rlaunch_core::backoff;
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::ExitStatus;

use crate::ambient::now;
use crate::process::{self, Process};
use crate::raw::wait::{exit_status, wait};

/// How long a killed process may take to go, as while it frees much memory. One that a tracer or a
/// dead file server holds may never go, but it runs no more code of its own.
pub const DEATH_WAIT: Duration = Duration::from_secs(10);
/// The wait for processes that have outlasted [`DEATH_WAIT`] once already.
pub const SECOND_DEATH_WAIT: Duration = Duration::from_millis(200);
/// The pause between two looks for killed processes doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The name of a process that holds what a command of `ctl exec` has left, and is therefore spared.
pub const HOLDER_NAME: &str = "rlaunch-holder";

/// Makes this process a subreaper: a descendant whose parent dies becomes its child.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

/// Whether we have a child, dead or alive.
pub fn any() -> bool {
    exists(Id::All)
}

/// Our children, dead or alive.
pub fn all() -> impl Iterator<Item = Pid> {
    all_except(|_| false)
}

/// Our children, without those that the caller knows. It walks over every process of the host.
pub fn all_except(is_known: impl Fn(&Pid) -> bool) -> impl Iterator<Item = Pid> {
    let mut children = Vec::new();
    // To have no child is the usual case, which spares the walk.
    if any() {
        // Asking the kernel whether a process is ours is far cheaper than reading its parent from /proc.
        children.extend(process::all().filter(|pid| !is_known(pid) && exists(Id::Pid(*pid))));
    }
    children.into_iter()
}

/// The children that were inherited, at a cost that does not grow with the others. Linux 4 and later
/// give orphans to a subreaper's first thread, and list each thread's children if built to. On any
/// other kernel this returns `None`.
pub fn orphans() -> Option<Vec<Pid>> {
    static IS_RECENT: LazyLock<bool> = LazyLock::new(|| {
        uname().is_ok_and(|kernel| !kernel.release().as_encoded_bytes().starts_with(b"3."))
    });
    if *IS_RECENT { process::children_of(Pid::this()) } else { None }
}

/// The children of another process, which has one thread. It may reap any of them at any time.
pub fn of(parent: Pid) -> Vec<Pid> {
    process::children_of(parent).unwrap_or_else(|| {
        let children = process::read_all().filter(|other| other.parent == parent);
        children.map(|child| child.pid).collect()
    })
}

/// Whether we have such a child, dead or alive. A dead one stays to be reaped.
fn exists(id: Id) -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(id, peek) != Err(Errno::ECHILD)
}

/// A child that has ended.
pub struct Reaped {
    /// The pid that it had, which the kernel may now use again.
    pub pid: Pid,
    /// How it ended.
    pub status: ExitStatus,
    /// What it used, with the children that it waited for.
    pub consumption: Consumption,
}

/// Collects a child that has ended, if there is one.
pub fn reap() -> Option<Reaped> {
    let child = wait(None, libc::WNOHANG)?;
    let status = exit_status(child.status);
    Some(Reaped { pid: child.pid, status, consumption: child.consumption })
}

/// As [`reap`], with the status as the kernel gives it.
pub fn reap_raw() -> Option<(Pid, std::process::ExitStatus)> {
    wait(None, libc::WNOHANG).map(|child| (child.pid, child.status))
}

/// Collects the children that have ended, up to this one. Returns `None` if this one still runs.
pub fn reap_until(child: Pid) -> Option<ExitStatus> {
    loop {
        let reaped = reap()?;
        if reaped.pid == child {
            return Some(reaped.status);
        }
    }
}

/// Collects all children that have ended, whatever their status.
pub fn reap_all() {
    while reap().is_some() {}
}

/// Lets those of our children go on that a signal has stopped, and that `is_needed`.
pub fn resume(is_needed: impl Fn(Pid) -> bool) {
    let stopped = || waitid(Id::All, WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG).ok()?.pid();
    while let Some(pid) = stopped() {
        if is_needed(pid) {
            let _ = kill(pid, Signal::SIGCONT);
        }
    }
}

/// Sends SIGKILL. Returns false for a process that has become another user's, as under sudo.
pub fn end(pid: Pid) -> bool {
    kill(pid, Signal::SIGKILL).is_ok()
}

/// Kills the descendants of a process that does not die, which will therefore never become ours.
pub fn end_descendants_of(pid: Pid) {
    let children: Vec<Process> = process::read_all().filter(|other| other.parent == pid).collect();
    for child in children {
        end_descendants_of(child.pid);
        end(child.pid);
    }
}

/// Returns when every descendant that can be killed is gone, or after `patience`. Holders stay.
pub fn end_all(patience: Duration) {
    let survivors = end_until_gone(patience, || {
        reap_all();
        all().filter(|&pid| !is_holder(pid)).collect()
    });
    for survivor in survivors {
        end_descendants_of(survivor);
    }
}

/// Kills the holders. What they hold becomes the caller's, which must exit without ending any more.
pub fn end_holders() {
    end_until_gone(SECOND_DEATH_WAIT, || {
        reap_all();
        all().filter(|&pid| is_holder(pid)).collect()
    });
}

fn is_holder(pid: Pid) -> bool {
    Process::read(pid).is_ok_and(|process| process.name == HOLDER_NAME)
}

/// Kills what `find` returns, until none of that can be killed. Returns what outlasts `patience`.
pub fn end_until_gone(patience: Duration, find: impl Fn() -> Vec<Pid>) -> Vec<Pid> {
    let deadline = now() + patience;
    let mut rounds = 0;
    loop {
        let mut killed = find();
        killed.retain(|&pid| end(pid));
        if killed.is_empty() || deadline <= now() {
            return killed;
        }
        rounds += 1;
        std::thread::sleep(backoff::steady_delay(FIRST_PAUSE, LONGEST_PAUSE, rounds));
    }
}
