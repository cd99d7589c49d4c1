//! Forks a daemon, ends all that it leaves, and forks the next if it has crashed.

use std::error::Error;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use rlaunch_core::backoff;
use rlaunch_os::{self as os, children, logger, signals};
use rlaunch_wire::bootstrap::Bootstrap;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::policy::Policy;

use super::messages::tell_head;
use super::rejoin::Rejoins;
use super::watch::{DaemonEnd, Watch};
use crate::daemon::scratch;
use crate::driver;

/// A daemon that is stopped must not hold its keeper up.
const WRITE_TIMEOUT: Duration = Duration::from_millis(1);

/// Starts the daemon's actors, given its end of the socket to its keeper, and of any to a Slurm task.
pub(in crate::daemon) type StartDaemon =
    fn(Bootstrap, UnixStream, Option<UnixStream>) -> io::Result<()>;

/// The keeper blocks these signals. A new daemon starts with them blocked too.
pub(in crate::daemon) fn handled_signals() -> SigSet {
    signals::requests() | Signal::SIGCHLD
}

/// Returns when a daemon has left of its own accord, or has crashed with no respawn left.
pub(super) fn run_daemons(
    mut bootstrap: Bootstrap,
    start: StartDaemon,
    slurm_task: Option<UnixStream>,
) -> Result<(), Box<dyn Error>> {
    let signals = become_keeper()?;
    let mut rejoins = Rejoins::listen();
    let mut early_crashes = 0;
    loop {
        let started = os::now();
        let respawn = bootstrap.assignment.id.incarnation.respawn;
        let (socket, daemon_socket) = UnixStream::pair()?;
        let forked = if respawn == 0 { os::fork()? } else { os::fork_patiently()? };
        let Some(daemon) = forked else {
            drop((socket, signals, rejoins));
            become_daemon(bootstrap, daemon_socket, slurm_task, start)
        };
        drop(daemon_socket);
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;

        let assignment = &mut bootstrap.assignment;
        let watch = Watch {
            daemon,
            socket,
            signals: &signals,
            rejoins: &mut rejoins,
            assignment,
            is_in_slurm_step: slurm_task.is_some(),
        };
        let end = watch.until_end();
        clean_up(&end);
        let DaemonEnd::Crashed(how) = end? else { return Ok(()) };
        tell_head(&Notice::Crashed { respawn, how: how.clone() });
        log::warn!("the daemon {how}");

        if assignment.respawns.is_spent() {
            return Ok(());
        }
        assignment.respawns = assignment.respawns.less(1);
        assignment.id.incarnation.respawn += 1;

        // With an endless budget, a daemon that dies at its start would otherwise keep a core busy.
        let Policy { initial_delay, max_delay, .. } = assignment.policy;
        if os::now() - started < max_delay {
            early_crashes += 1;
            std::thread::sleep(backoff::steady_delay(initial_delay, max_delay, early_crashes));
        } else {
            early_crashes = 0;
        }
    }
}

/// Returns the descriptor from which the keeper reads its signals.
fn become_keeper() -> Result<SignalFd, Box<dyn Error>> {
    // This fails if the agent has made us a group's leader, which serves as well.
    let _ = nix::unistd::setsid();
    nix::sys::prctl::set_name(c"rlaunch-keeper")?;
    children::adopt_orphans()?;
    handled_signals().thread_block()?;
    Ok(SignalFd::new(&handled_signals())?)
}

fn become_daemon(
    bootstrap: Bootstrap,
    keeper: UnixStream,
    slurm_task: Option<UnixStream>,
    start: StartDaemon,
) -> ! {
    std::panic::set_hook(Box::new(|panic| {
        // The process aborts next, and would not wait for another thread to write the line.
        logger::write_at_once();
        log::warn!("{panic}");
    }));
    let error = driver::run_system(|| start(bootstrap, keeper, slurm_task));
    tell_head(&Notice::Failed(os::diagnose(&error)));
    // Exit code 0 spares the host another daemon, which would fail in the same way.
    os::exit(0)
}

/// Kills the daemon if it is still there, and all that it has started. Then removes their files.
fn clean_up(end: &io::Result<DaemonEnd>) {
    let patience = match end {
        // The daemon has waited for its processes already.
        Ok(DaemonEnd::Left) => children::SECOND_DEATH_WAIT,
        _ => children::DEATH_WAIT,
    };
    children::end_all(patience);
    scratch::remove_abandoned();
}
