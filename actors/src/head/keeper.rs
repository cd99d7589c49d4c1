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
use rlaunch_os::state_dir::StateDir;
use rlaunch_os::{self as os, children, limits};
use rlaunch_wire::job::{self, ExitStatus};

use super::fd_store::{self, FdStore};
use super::journal::LedgerLength;
use super::resources::{FromKeeper, HeadResources, Origin};
use super::run::{SHORT_OF_RESOURCES, become_head};

/// A head that crashes this often, each time within [`EARLY`] of its start, will always do so. One
/// that was killed may have been unlucky, and is replaced without end.
const MAX_EARLY_CRASHES: u32 = 8;
const EARLY: Duration = Duration::from_secs(10);
/// The delay before the next head grows with each early crash, from the first to the longest.
const FIRST_CRASH_DELAY: Duration = Duration::from_millis(10);
const LONGEST_CRASH_DELAY: Duration = Duration::from_secs(1);
/// How long the agents that dead heads left have to end with the DVM.
const ORPHAN_WAIT: Duration = Duration::from_secs(2);

/// Starts one head after another. Returns when the DVM has ended.
pub(super) fn keep(resources: HeadResources, mut origin: Origin) -> io::Result<()> {
    nix::sys::prctl::set_name(c"rlaunch-keeper")?;
    children::adopt_orphans()?;
    let handled = os::signals::requests() | Signal::SIGCHLD;
    handled.thread_block()?;
    let signals = SignalFd::new(&handled)?;

    resources.authority.make_key();
    let (fd_sender, mut store) = fd_store::open()?;
    let ledger_length = LedgerLength::new()?;

    let mut restarts = Restarts::default();
    loop {
        let started = os::now();
        // A user waits for the first head, and would rather hear that it cannot be had.
        let forked = if origin.first_head.is_some() { os::fork()? } else { os::fork_patiently()? };
        let Some(head) = forked else {
            drop(store);
            origin.from_keeper = Some(FromKeeper { fd_sender, ledger_length });
            become_head(resources, origin)
        };
        origin.first_head = None;

        let status = await_exit(head, &signals, &mut store)?;
        if let Some(listener) = store.take_listener() {
            origin.listener = listener;
        }
        match restarts.delay_after(status, os::now() - started) {
            Some(delay) => std::thread::sleep(delay),
            None => break,
        }
    }

    // With the sockets and the agents' input closed, daemons and front ends know that it is over.
    drop(origin.listener);
    drop(resources.port);
    drop(store);
    // Listing the DVMs clears away the files of those that have ended.
    StateDir::open()?.live_dvms()?;
    await_orphans(&signals)
}

#[derive(Default)]
struct Restarts {
    /// How many heads in a row have crashed early.
    early_crashes: u32,
}

impl Restarts {
    /// How long to wait before the next head. `None` if there is to be none.
    fn delay_after(&mut self, status: ExitStatus, lifetime: Duration) -> Option<Duration> {
        let signal = match status {
            ExitStatus::Signal(signal) => signal,
            ExitStatus::Code(SHORT_OF_RESOURCES) => return Some(limits::SHORTAGE_WAIT),
            _ => return None,
        };
        log::warn!("the head {status}");
        if signal == job::Signal::KILL || lifetime >= EARLY {
            self.early_crashes = 0;
            return Some(Duration::ZERO);
        }

        self.early_crashes += 1;
        if self.early_crashes == MAX_EARLY_CRASHES {
            log::error!("the DVM ends, since its head crashed {MAX_EARLY_CRASHES} times in a row");
            return None;
        }
        Some(backoff::steady_delay(FIRST_CRASH_DELAY, LONGEST_CRASH_DELAY, self.early_crashes))
    }
}

/// Meanwhile it passes SIGTERM on to the head, and takes the descriptors that the head stores.
fn await_exit(head: Pid, signals: &SignalFd, store: &mut FdStore) -> io::Result<ExitStatus> {
    loop {
        let mut fds = [signals.as_fd(), store.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut fds, PollTimeout::NONE)?;
        let has_signal = fds[0].any() == Some(true);
        if has_signal
            && let Some(signal) = signals.read_signal()?
            && signal.ssi_signo == Signal::SIGTERM as u32
        {
            kill(head, Signal::SIGTERM)?;
        }

        // In this order, nothing that a dead head has stored is missed.
        let exit = children::reap_until(head);
        store.collect();
        if let Some(status) = exit {
            return Ok(status);
        }
    }
}

/// Waits for dead heads' agents to end. One that has left our session, such as ssh's
/// ControlPersist master, is meant to stay.
fn await_orphans(signals: &SignalFd) -> io::Result<()> {
    let session = getsid(None)?;
    let deadline = os::now() + ORPHAN_WAIT;
    loop {
        children::reap_all();
        let is_in_session = |&pid: &Pid| getsid(Some(pid)) == Ok(session);
        let orphans: Vec<Pid> = children::all().filter(is_in_session).collect();
        if orphans.is_empty() {
            return Ok(());
        }

        let time_left = PollTimeout::try_from(deadline - os::now()).unwrap_or(PollTimeout::ZERO);
        let ready = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], time_left)?;
        if ready == 0 {
            for orphan in orphans {
                os::signal_group(orphan, job::Signal::TERM);
            }
            return Ok(());
        }
        signals.read_signal()?;
    }
}
