//! The parent of a standing DVM's head. It holds the sockets and keys, so that when a head dies the
//! next is the same to everybody else, and meanwhile whatever is sent to it just waits.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getsid};
use rlaunch_core::backoff;
use rlaunch_wire::job::{self, ExitStatus};

use super::fd_store::{self, FdStore};
use super::journal::LedgerLength;
use super::resources::{FromKeeper, HeadResources, Origin};
use super::run::{SHORT_OF_RESOURCES, become_head};
use crate::os::{self, children, limits};
use crate::state_dir::StateDir;

/// A head that crashes this often, each time this soon after its start, will always do so. One
/// that was killed may have been unlucky, and is replaced without end.
const MAX_EARLY_CRASHES: u32 = 8;
const EARLY: Duration = Duration::from_secs(10);
const CRASH_DELAYS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
/// How long the agents that dead heads left have to end with the DVM.
const ORPHAN_WAIT: Duration = Duration::from_secs(2);

/// Returns when the DVM has ended.
pub(super) fn keep(resources: HeadResources, mut origin: Origin) -> io::Result<()> {
    nix::sys::prctl::set_name(c"rlaunch-keeper")?;
    children::adopt_orphans()?;
    let handled = os::signals::requests() | Signal::SIGCHLD;
    handled.thread_block()?;
    let signals = SignalFd::new(&handled)?;
    resources.authority.make_key();
    let ((fd_sender, mut store), ledger_length) = (fd_store::open()?, LedgerLength::new()?);

    let mut early_crashes = 0;
    while early_crashes < MAX_EARLY_CRASHES {
        let started = os::now();
        let Some(head) =
            (if origin.founding.is_some() { os::fork() } else { os::fork_patiently() })?
        else {
            drop(store);
            origin.from_keeper = Some(FromKeeper { fd_sender, ledger_length });
            become_head(resources, origin)
        };
        origin.founding = None;
        let status = await_exit(head, &signals, &mut store)?;
        if let Some(listener) = store.take_listener() {
            origin.listener = listener;
        }
        if let ExitStatus::Signal(_) = status {
            log::warn!("the head {status}");
        }
        match status {
            ExitStatus::Code(SHORT_OF_RESOURCES) => std::thread::sleep(limits::SHORTAGE_WAIT),
            ExitStatus::Signal(job::Signal::KILL) => early_crashes = 0,
            ExitStatus::Signal(_) if os::now() - started >= EARLY => early_crashes = 0,
            ExitStatus::Signal(_) => {
                early_crashes += 1;
                let (first, longest) = CRASH_DELAYS;
                std::thread::sleep(backoff::steady_delay(first, longest, early_crashes));
            }
            _ => break,
        }
    }
    if early_crashes == MAX_EARLY_CRASHES {
        log::error!("the DVM ends, since its head crashed {early_crashes} times in a row");
    }
    // With the sockets and the agents' input closed, daemons and front ends know that it is over.
    drop((origin.listener, resources.port, store));
    StateDir::open()?.live_dvms()?;
    await_orphans(&signals)
}

fn await_exit(head: Pid, signals: &SignalFd, store: &mut FdStore) -> io::Result<ExitStatus> {
    loop {
        let mut fds = [signals.as_fd(), store.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut fds, PollTimeout::NONE)?;
        if fds[0].any() == Some(true)
            && signals.read_signal()?.is_some_and(|info| info.ssi_signo == Signal::SIGTERM as u32)
        {
            kill(head, Signal::SIGTERM)?;
        }
        let exit = std::iter::from_fn(children::reap).find(|&(pid, ..)| pid == head);
        store.collect();
        if let Some((_, status, _)) = exit {
            return Ok(status);
        }
    }
}

/// Waits for dead heads' agents to end. One that has left our session, such as ssh's
/// ControlPersist master, is meant to stay.
fn await_orphans(signals: &SignalFd) -> io::Result<()> {
    let (session, deadline) = (getsid(None)?, os::now() + ORPHAN_WAIT);
    loop {
        while children::reap().is_some() {}
        let orphans =
            Vec::from_iter(children::all().filter(|&pid| getsid(Some(pid)) == Ok(session)));
        let left = PollTimeout::try_from(deadline - os::now()).unwrap_or(PollTimeout::ZERO);
        if orphans.is_empty()
            || poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], left)? == 0
        {
            orphans.iter().for_each(|&orphan| os::signal_group(orphan, job::Signal::TERM));
            return Ok(());
        }
        signals.read_signal()?;
    }
}
