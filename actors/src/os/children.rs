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

use super::process::{self, Process};

/// How long a killed process may take to go, as while it frees much memory. One that a tracer or a
/// dead file server holds may never go, but it runs no more code of its own.
pub const DEATH_WAIT: Duration = Duration::from_secs(10);
/// The wait for processes that have outlasted [`DEATH_WAIT`] once already.
pub(crate) const SECOND_DEATH_WAIT: Duration = Duration::from_millis(200);

/// The name of a process that holds what a command of `ctl exec` has left, and is therefore spared.
pub(crate) const HOLDER_NAME: &str = "rlaunch-holder";

pub fn adopt_orphans() -> io::Result<()> {
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

/// Whether we have a child, dead or alive.
pub fn any() -> bool {
    exists(Id::All)
}

pub fn all() -> impl Iterator<Item = Pid> {
    all_except(|_| false)
}

/// Asking the kernel whether a process is ours is far cheaper than reading its parent from /proc.
pub(crate) fn all_except(is_known: impl Fn(&Pid) -> bool) -> impl Iterator<Item = Pid> {
    // To have no child is the usual case, which spares a walk over every process of the host.
    let candidates = any().then(process::all).into_iter().flatten();
    Vec::from_iter(candidates.filter(|pid| !is_known(pid) && exists(Id::Pid(*pid)))).into_iter()
}

/// The children that were inherited, at a cost that does not grow with the others. Linux 4 and later
/// give orphans to a subreaper's first thread, and list each thread's children if built to.
pub fn orphans() -> Option<Vec<Pid>> {
    static IS_RECENT: LazyLock<bool> = LazyLock::new(|| {
        uname().is_ok_and(|kernel| !kernel.release().as_encoded_bytes().starts_with(b"3."))
    });
    process::children_of(Pid::this()).filter(|_| *IS_RECENT)
}

/// Whether we have such a child, dead or alive. It stays to be reaped.
fn exists(id: Id) -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(id, peek) != Err(Errno::ECHILD)
}

/// Fails for a process that has become another user's, as under sudo.
pub(crate) fn end(pid: Pid) -> bool {
    kill(pid, Signal::SIGKILL).is_ok()
}

/// For a process that does not die, whose children will therefore never become ours.
pub(crate) fn end_descendants_of(pid: Pid) {
    let all = process::all().flat_map(Process::read);
    for child in Vec::from_iter(all.filter(|child| child.parent == pid)) {
        end_descendants_of(child.pid);
        end(child.pid);
    }
}

/// Collects a child that has ended, if there is one.
pub(crate) fn reap() -> Option<(Pid, ExitStatus, Consumption)> {
    let (pid, status, consumption) = super::raw::wait(None, libc::WNOHANG)?;
    Some((pid, super::exit_status(status), consumption))
}

/// As [`reap`], with the status as the kernel gives it.
pub fn reap_raw() -> Option<(Pid, std::process::ExitStatus)> {
    super::raw::wait(None, libc::WNOHANG).map(|(pid, status, _)| (pid, status))
}

/// Returns when every descendant that can be killed is gone, or after `patience`. Holders stay.
pub fn end_all(patience: Duration) {
    let left = end_until_gone(patience, || {
        while reap().is_some() {}
        all().filter(|&pid| !is_holder(pid)).collect()
    });
    left.into_iter().for_each(end_descendants_of);
}

/// For a process that is about to exit, and ends nothing more: what they hold becomes its own.
pub(crate) fn end_holders() {
    end_until_gone(SECOND_DEATH_WAIT, || {
        while reap().is_some() {}
        all().filter(|&pid| is_holder(pid)).collect()
    });
}

fn is_holder(pid: Pid) -> bool {
    Process::read(pid).is_ok_and(|process| process.name == HOLDER_NAME)
}

/// Kills what `find` returns, until none of that can be killed. Returns what outlasts `patience`.
pub(crate) fn end_until_gone(patience: Duration, find: impl Fn() -> Vec<Pid>) -> Vec<Pid> {
    let (deadline, mut rounds) = (super::now() + patience, 0);
    loop {
        let mut killed = find();
        killed.retain(|&pid| end(pid));
        if killed.is_empty() || deadline <= super::now() {
            return killed;
        }
        rounds += 1;
        let (first, longest) = (Duration::from_micros(200), Duration::from_millis(100));
        std::thread::sleep(backoff::steady_delay(first, longest, rounds));
    }
}
