//! The task that srun starts on each node, which is the keeper's parent.
//!
//! Most sites' Slurm signals a step's task and none of its descendants, and kills those as soon as
//! the task has ended. So this process survives each signal, and tells the daemon of it.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getppid};
use rlaunch_os::signals::Received;
use rlaunch_os::{self as os, children};
use rlaunch_wire::exit;
use rlaunch_wire::job::{self, ExitStatus};

use super::keeper::{self, StartDaemon};

/// The first argument with which srun runs rlaunch. With a second, rlaunch only exits with 0, to
/// show that it can be run there and knows this flag.
pub const SLURM_TASK_FLAG: &str = "--slurm-task";
/// Each task prints this and its exit code, since srun reports no single task's exit reliably.
pub(crate) const EXIT_MARK: &str = "@rlaunch exit ";

pub(super) fn run(start: StartDaemon) -> ! {
    let mut stdout = io::stdout();
    // srun may be gone, and then nobody needs to know.
    let exit_code = run_keeper(start).unwrap_or_else(|error| {
        let _ = writeln!(stdout, "cannot start a keeper: {}", os::diagnose(&error));
        exit::FAILED
    });
    let _ = writeln!(stdout, "{EXIT_MARK}{exit_code}");
    os::exit(0)
}

/// Returns the keeper's exit code.
fn run_keeper(start: StartDaemon) -> io::Result<u8> {
    os::reset_signals()?;
    keeper::handled_signals().thread_block()?;
    let (relay, daemon_end) = UnixStream::pair()?;
    let Some(keeper) = os::fork()? else {
        drop(relay);
        keeper::run(start, Some(daemon_end))
    };
    drop(daemon_end);
    nix::sys::prctl::set_name(c"rlaunch-step")?;
    relay.set_nonblocking(true)?;
    relay_signals(keeper, relay)
}

/// Each signal from Slurm goes to the daemon as one byte, which is its number.
fn relay_signals(keeper: Pid, mut relay: UnixStream) -> io::Result<u8> {
    let signals = SignalFd::new(&keeper::handled_signals())?;
    loop {
        let Some(received) = signals.read_signal()?.map(Received::from) else { continue };
        if received.is_child_exit() {
            match children::reap_until(keeper) {
                Some(ExitStatus::Code(code)) => return Ok(code),
                Some(ExitStatus::Signal(signal)) => return Ok(exit::by_signal(signal)),
                _ => {}
            }
        } else if received.sender == getppid() {
            // The task's parent is slurmstepd.
            let Received { signal: job::Signal(number), .. } = received;
            // This fails only once the keeper has gone, whose exit is about to be read.
            let _ = relay.write(&[number]);
        } else if received.is_termination() {
            kill(keeper, Signal::SIGTERM)?;
        }
    }
}
