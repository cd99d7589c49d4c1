//! Finds and ends what a subreaper has started or inherited.
//!
//! Only direct children are ever killed. When one is killed its own children become ours, and
//! a child's pid cannot be reused before we reap it, so no stranger is ever signalled.

use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use rlaunch_wire::job::ExitStatus;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Child {
    pub pid: Pid,
    pub session: Pid,
}

impl Child {
    /// Fails for a process that has become another user's, as under sudo.
    pub fn kill(self) -> bool {
        kill(self.pid, Signal::SIGKILL).is_ok()
    }
}

/// Every process of the host, the oldest first unless pids have wrapped round.
pub(crate) fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// The value that a variable had when the process last called exec.
pub(crate) fn variable(pid: Pid, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    Some(String::from_utf8_lossy(value?).into())
}

pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

pub(crate) fn children() -> Vec<Child> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    // The usual case, and it spares a walk over every process of the host.
    if waitid(Id::All, peek) == Err(Errno::ECHILD) {
        return Vec::new();
    }
    let me = Pid::this();
    let children = all().filter_map(|pid| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name in brackets may hold anything. After it: state, parent, group, session.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let mut ids = fields.split_whitespace().skip(1).map(|id| id.parse().map(Pid::from_raw));
        let (parent, session) = (ids.next()?.ok()?, ids.nth(1)?.ok()?);
        (parent == me).then_some(Child { pid, session })
    });
    children.collect()
}

/// Collects a child that has ended, if there is one.
pub(crate) fn reap() -> Option<(Pid, ExitStatus)> {
    let (pid, status) = super::raw::wait(None, libc::WNOHANG)?;
    Some((pid, super::exit_status(status)))
}

/// Returns when every descendant that can be killed is gone.
pub(crate) fn end_all() {
    loop {
        let killed = Vec::from_iter(children().into_iter().filter(|child| child.kill()));
        if killed.is_empty() {
            return;
        }
        for child in killed {
            super::raw::wait(Some(child.pid), 0);
        }
    }
}
