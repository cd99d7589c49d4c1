//! Finds and ends what a subreaper has started or inherited.
//!
//! When a child is killed its own children become ours, and a child's pid cannot be reused before
//! we reap it, so no stranger is ever signalled.

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use rlaunch_core::backoff;
use rlaunch_wire::job::ExitStatus;

use super::process::{self, Process};

/// How long a killed process may take to go, as while it frees much memory. One that a tracer or a
/// dead file server holds may never go, but it runs no more code of its own.
pub(crate) const DEATH_WAIT: Duration = Duration::from_secs(10);
/// For when all that is left has been waited for before.
pub(crate) const SECOND_DEATH_WAIT: Duration = Duration::from_millis(200);

pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

pub(crate) fn children() -> Vec<Process> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    // The usual case, and it spares a walk over every process of the host.
    if waitid(Id::All, peek) == Err(Errno::ECHILD) {
        return Vec::new();
    }
    children_of(Pid::this())
}

fn children_of(parent: Pid) -> Vec<Process> {
    process::all().flat_map(Process::read).filter(|child| child.parent == parent).collect()
}

/// Fails for a process that has become another user's, as under sudo.
pub(crate) fn end(pid: Pid) -> bool {
    kill(pid, Signal::SIGKILL).is_ok()
}

/// For a process that does not die, whose children will therefore never become ours.
pub(crate) fn end_descendants_of(pid: Pid) {
    for child in children_of(pid) {
        end_descendants_of(child.pid);
        end(child.pid);
    }
}

/// Collects a child that has ended, if there is one.
pub(crate) fn reap() -> Option<(Pid, ExitStatus)> {
    let (pid, status) = super::raw::wait(None, libc::WNOHANG)?;
    Some((pid, super::exit_status(status)))
}

/// Returns when every descendant that can be killed is gone, or after `patience`.
pub(crate) fn end_all(patience: Duration) {
    let left = end_until_gone(patience, || {
        while reap().is_some() {}
        children().into_iter().map(|child| child.pid).collect()
    });
    left.into_iter().for_each(end_descendants_of);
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
