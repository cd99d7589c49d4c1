//! The process that forks one list's starters, one for each socket that its executor sends it.
//!
//! A fork of this small process is cheap, and has touched so little memory that a task's peak, which
//! begins at its parent's, is the task's own. It is also a subreaper, so when a task kills its starter,
//! what is left of that try comes here and not among the daemon's orphans.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, dup2_stdin, getsid};
use rlaunch_os::{self as os, children};
use rlaunch_wire::exit;

use super::channel::{Channel, StarterNews};
use super::starter;

/// Makes rlaunch a list's fork server. Its standard input is the socket to its executor.
pub const FORK_SERVER_FLAG: &str = "--fork-server";

pub fn run_fork_server() -> ! {
    let result = serve();
    // If the daemon has died with its keeper, nobody else is left to end the tasks.
    children::end_all(children::SECOND_DEATH_WAIT);
    os::exit(if result.is_ok() { 0 } else { exit::FAILED })
}

/// Whether this child of a fork server is one of its starters. A task leads a session of its own, so
/// none of its processes can be in the daemon's.
pub(super) fn is_starter(child: Pid) -> bool {
    getsid(Some(child)) == getsid(None)
}

/// Returns when the executor has gone.
fn serve() -> io::Result<()> {
    // A signal that comes here or to a starter is Slurm's or a task's, and is never meant for them.
    SigSet::all().thread_block()?;
    // Tasks would inherit what `posix_spawn` has left ignored.
    os::restore_default_actions();
    nix::sys::prctl::set_name(c"rlaunch-forker")?;
    children::adopt_orphans()?;
    // The executor learns of this process's death from the socket, so no starter may keep a copy.
    let executor = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let exits = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags)?;

    loop {
        let mut fds =
            [executor.as_fd(), exits.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut fds, PollTimeout::NONE)?;
        let has_request = fds[0].any() == Some(true);

        if exits.read_signal()?.is_some() {
            children::reap_all();
            // A task may stop its parent, which would then never tell of the task's exit.
            children::resume(is_starter);
        }
        if has_request {
            let (_, Some(socket)) = os::receive_descriptor(&executor)? else { return Ok(()) };
            if let Some(channel) = fork(socket) {
                drop((executor, exits));
                starter::run(channel);
            }
        }
    }
}

/// Returns the channel in the new starter, and `None` in the fork server.
fn fork(socket: OwnedFd) -> Option<Channel> {
    let mut channel = Channel::new(socket.into());
    match os::fork() {
        Ok(None) => return Some(channel),
        Ok(Some(_)) => {}
        Err(error) => {
            channel.add(&StarterNews::NotForked(error.into()));
            // The executor may have no more use for a starter.
            let _ = channel.flush(&[]);
        }
    }
    None
}
